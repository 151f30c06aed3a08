"""accelci gives what plain pytest and pytest-xdist give: the outcomes, the exit status and the files.

CI has a few cases, with the plugins of `.venv`. `make plugins` has all, with pytest 7 and with the newest.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from differential.cases import CASES
from differential.compare import Comparison
from support.backends import on_cluster, over_ssh

VENVS = os.environ.get("ACCELCI_TEST_PLUGINS")
if VENVS:
    PYTHONS = {name: Path(VENVS, name, "bin/python") for name in ("oldest", "newest")}
    LOCAL = [(name, venv) for venv in PYTHONS for name, case in CASES.items() if venv == "oldest" or not case.oldest]
    REMOTE = [
        "hooks",
        "cleared folder",
        "file for each worker",
        "cov",
        "rerunfailures",
        "randomly",
        "html",
        "allure",
        "benchmark",
    ]
    [SITE] = Path(VENVS, "oldest").glob("lib/*/site-packages")
    PACKAGES = [path for path in SITE.iterdir() if not path.name.startswith(("pip", "setuptools", "numpy"))]
else:
    PYTHONS = {"newest": sys.executable}
    LOCAL = [(name, "newest") for name in ("hooks", "cleared folder", "file for each worker", "cov", "xdist loadfile")]
    REMOTE, PACKAGES = ["hooks"], []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "venv"), LOCAL)
def test_on_this_machine(project, name, venv):
    """With pytest 7, pytest-xdist is left out where the case does not need it."""
    comparison = Comparison(project, CASES[name], PYTHONS[venv])
    expected = comparison.oracle()
    seen = comparison.accelci(*["xdist"] * (venv == "newest"))
    assert seen == expected, seen.output


def elsewhere(project, name):
    """The image has no plugins, so they travel with the source. It need not have pytest-xdist either."""
    comparison = Comparison(project, CASES[name], PYTHONS.get("oldest", sys.executable))
    expected = comparison.oracle()
    for path in PACKAGES:
        (project.root / "site").mkdir(exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, project.root / "site" / path.name)
    seen = comparison.accelci(runner={}, env={"PYTHONPATH": str(project.root / "site")})
    assert seen == expected, seen.output
    return comparison.run


@pytest.fixture(scope="module")
def second_host(ssh_client, tmp_path_factory):
    from rig.ssh import SshHost

    with SshHost.start("npu-d", ssh_client, tmp_path_factory.getbasetemp()) as host:
        host.rig.tools.ascend([0])
        yield host


@pytest.mark.extended
@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.xdist_group("ssh")
@pytest.mark.parametrize("name", REMOTE)
def test_in_containers_on_two_hosts(project, ssh_client, ssh_host, second_host, name):
    """The controller starts on the first host, and only the other has room for the wide test."""
    over_ssh(project, ssh_client, second_host, ssh_host)
    run = elsewhere(project, name)
    hosts = {attempt["host"] for test in run.tests().values() for attempt in test["attempts"]}
    assert len(hosts) == 2 or name == "benchmark"


@pytest.mark.extended
@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("name", REMOTE)
def test_in_pods(project, cluster, name):
    on_cluster(project, cluster, devices=2)
    elsewhere(project, name)
