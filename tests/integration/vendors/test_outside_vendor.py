"""The example of docs/vendors.md, installed as a package would be."""

import importlib.metadata
import re

import pytest

from accelci.errors import UsageError
from accelci.vendors import Registry
from accelci.vendors.base import Cpu
from support.project import REPOSITORY

[EXAMPLE] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/vendors.md").read_text(), re.DOTALL)


def install(project, source, module="accelci_acme"):
    project.write(f"site/{module}.py", source)
    project.write("site/accelci_acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: accelci-acme\nVersion: 1\n")
    project.write("site/accelci_acme-1.dist-info/entry_points.txt", f"[accelci.vendors]\nacme = {module}:Acme\n")
    return str(project.root / "site")


def test_a_test_runs_on_its_cards(project, fake_tools):
    fake_tools.answer("acme-smi", {"--list": "2,A100X,ok\n5,A100X,failed\n7,A100X,ok\n"})
    project.env |= {"PYTHONPATH": install(project, EXAMPLE), "PATH": f"{fake_tools.path}:{project.env['PATH']}"}
    project.runner = {"vendor": "acme"}
    project.workflow({"look": {"kind": "command", "devices": 2, "command": "echo $ACCELCI_DEVICES/$ACME_DEVICES"}})
    assert "2,7/0,2" in project.accelci("run").expect(0).log("look")


@pytest.mark.parametrize(
    ("module", "old", "new", "cause"),
    [
        ("acme_a", "from accelci", "import acme_sdk\nfrom accelci", "No module named 'acme_sdk'"),
        ("acme_b", "Acme(Vendor)", "Acme", "not a subclass"),
        ("acme_c", "def environment", "def variables", "abstract method.*environment"),
        ("acme_d", '"acme"', '"other"', "`name` is 'other'"),
        ("acme_e", ", **options", "", "`container_access` must take"),
    ],
)
def test_a_broken_one_is_named_with_its_cause(project, monkeypatch, module, old, new, cause):
    monkeypatch.syspath_prepend(install(project, EXAMPLE.replace(old, new), module))
    with pytest.raises(UsageError, match=f"vendor 'acme' cannot be loaded.*{cause}.*package accelci-acme"):
        Registry([Cpu()])["acme"]


def test_a_built_in_one_needs_no_search(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda **_: pytest.fail("it searched"))
    assert "cpu" in Registry([Cpu()])


@pytest.mark.variants
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("rows = [", "[][0]\n        rows = [", "`discover`: IndexError"),
        ("id=int(number)", "id=number", "`discover`: it must return a tuple of Device"),
        ('"acme"\n', '"acme"\n    def log_variables(self, folder): return {}[0]\n', "`log_variables`: KeyError"),
    ],
)
def test_a_bug_in_one_is_an_error_of_the_machine(project, fake_tools, old, new, cause):
    fake_tools.answer("acme-smi", {"--list": "2,A100X,ok\n"})
    site = install(project, EXAMPLE.replace(old, new))
    project.env |= {"PYTHONPATH": site, "PATH": f"{fake_tools.path}:{project.env['PATH']}"}
    project.runner = {"vendor": "acme"}
    project.workflow({"job": {"kind": "command", "command": "true"}})
    job = project.accelci("run").expect(3).test("job")
    assert (job["outcome"], job["reason"]) == ("not_run", "machine")
    assert f"the vendor 'acme' failed in {cause}" in job["message"]
