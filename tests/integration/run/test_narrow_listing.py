"""A card that cannot be leased now hides no test from the listing."""

import pytest

from support.backends import wait_for_start
from support.owner import HOLDS, wait_for_runs

TESTS = """
import os, subprocess, pytest
{count}
@pytest.mark.parametrize("w", [pytest.param(w, marks=pytest.mark.devices(w)) for w in (1, 2, 4) if w <= N])
def test_world(w): assert w < 4
"""
# As the real one does, it asks the driver, which Python's `os.environ` does not reach. And it opens what it counts.
TORCH_NPU = """
import ctypes
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
def _count(): return len(getenv(b"ASCEND_RT_VISIBLE_DEVICES").split(b","))
def device_count(): return _count()
def get_device_name(n): assert n < _count()
used = []
def is_initialized(): return bool(used)
def zeros(n): used.append(n); assert n < _count()
def initialize():
    for n in range(device_count()): get_device_name(n)
"""
PADDLE = """
from torch_npu.npu import _count
def zeros(place):
    if int(place[4:]) >= _count(): raise ValueError(place)
"""
THIRD_PARTY = """
import os, subprocess
subprocess.getoutput("uname -p")
def count(): return int(subprocess.getoutput("printenv ACCELCI_DEVICE_COUNT"))
def spawned():
    env = dict(each.split("=", 1) for each in open("/proc/self/environ").read().split("\\0") if each)
    return os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", "exit $ACCELCI_DEVICE_COUNT"], env), 0)[1] >> 8
def in_child():
    with __import__("multiprocessing").get_context("spawn").Pool(1) as pool: return pool.apply(count)
"""


@pytest.fixture
def host(project, fake_tools):
    project.write("../site-packages/site_cards.py", THIRD_PARTY)
    project.write("../site-packages/paddle.py", PADDLE)
    project.env["PYTHONPATH"] = str(project.root.parent / "site-packages")
    fake_tools.ascend([0, 1, 2, 3])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.runner = {"vendor": "ascend"}
    project.write("torch_npu/__init__.py", "from . import npu\nnpu.initialize()")
    project.write("torch_npu/npu.py", TORCH_NPU)
    project.write("count.sh", "echo $ACCELCI_DEVICE_COUNT")
    project.write("jax.py", "from torch_npu.npu import _count as count\ndef devices(): return [None] * count()")
    project.accelci("quarantine", 3, "--vendor", "ascend", "--reason", "ECC").expect(0)
    return project


@pytest.mark.variants
@pytest.mark.parametrize(
    "count",
    [
        "N = int(os.environ['ACCELCI_DEVICE_COUNT'])",
        "N = len(os.environ['ASCEND_RT_VISIBLE_DEVICES'].split(','))",
        "from torch_npu.npu import device_count; N = device_count()",
    ],
)
def test_the_wide_test_is_owed_and_a_rerun_runs_it(host, count):
    host.pytest_suite(TESTS.format(count=count))
    outcomes = host.accelci("run").expect(3).outcomes()
    assert outcomes == {"test_world[1]": "passed", "test_world[2]": "passed", "test_world[4]": "not_run"}
    host.accelci("quarantine", 3, "--vendor", "ascend", "--lift").expect(0)
    assert host.accelci("rerun").expect(1).outcomes()["test_world[4]"] == "failed"


@pytest.mark.extended
@pytest.mark.variants
@pytest.mark.parametrize(
    ("count", "why"),
    [
        (
            "N = int(subprocess.getoutput('python3 -c \"import torch_npu; print(torch_npu.npu.device_count())\"'))",
            "may count",
        ),
        ("N = int(subprocess.getoutput('sh count.sh'))", "count.sh"),
        (
            "from torch_npu import npu\ntry: npu.get_device_name(3); N = 4\nexcept Exception: N = 2",
            "get_device_name",
        ),
        ("N = int(subprocess.getoutput('printenv ACCELCI_DEVICE_COUNT'))", "a command"),
        ("import site_cards; N = site_cards.count()", "a command"),
        ("import site_cards; N = site_cards.spawned()", "a command"),
        ("import paddle; N = 4\ntry: paddle.zeros('npu:3')\nexcept ValueError: N = 2", "through paddle"),
        ("import site_cards; N = site_cards.in_child()", "multiprocessing"),
        ("import jax; N = len(jax.devices())", "jax.devices"),
        ("import multiprocessing as m; N = m.get_context('spawn').Pool(1).apply(__import__('jax').count)", "multip"),
        ("from torch_npu import npu; N = npu.device_count(); npu.get_device_name(N - 1)", "told of more devices"),
    ],
)
def test_a_listing_that_cannot_be_widened_is_not_whole(host, count, why):
    host.pytest_suite(TESTS.format(count=count))
    run = host.accelci("run").expect(3)
    assert run.outcomes() == {"test_world[1]": "passed", "test_world[2]": "passed", "other tests": "not_run"}
    assert all(words in run.test("other tests")["message"] for words in ("3 of 4 devices", why, "ECC"))
    host.accelci("quarantine", 3, "--vendor", "ascend", "--lift").expect(0)
    assert host.accelci("rerun").expect(1).outcomes()["test_world[4]"] == "failed"


def test_a_suite_that_the_other_cards_can_run_passes(host):
    host.pytest_suite(
        """
        import pytest, site_cards, torch_npu
        @pytest.mark.devices(2)
        @pytest.mark.skipif(torch_npu.npu.device_count() < 2, reason="needs two")
        def test_pair(): assert torch_npu.npu.device_count() == 2
        """
    )
    assert host.accelci("run").expect(0).outcomes() == {"test_pair": "passed"}


def test_a_file_that_cannot_be_imported_at_any_width_is_the_only_finding(host):
    host.pytest_suite("import nothing")
    assert [*host.accelci("run").expect(1).outcomes().values()] == ["error"]


@pytest.mark.variants
@pytest.mark.parametrize("folder", ["python-packages", "env/site-packages"])
def test_a_script_counts_wherever_the_projects_package_lies(host, folder):
    for place in (folder, "src"):
        host.write(f"{place}/ops/cards.py", "import subprocess\nN = int(subprocess.getoutput('sh count.sh'))")
    count = f"import sys; sys.path.insert(0, os.path.abspath('{folder}')); from ops.cards import N"
    host.pytest_suite(TESTS.format(count=count))
    assert "count.sh" in host.accelci("run").expect(3).output


def beside_another_run(host):
    host.accelci("quarantine", 3, "--vendor", "ascend", "--lift").expect(0)
    host.workflow({"job": HOLDS | {"devices": 1}}, file="other.yaml")
    other = host.start("run", "other.yaml", "--out", "other")
    wait_for_start(host, "job", "other")
    return other


@pytest.mark.extended
def test_narrow_tests_run_beside_another_runs_test_while_the_wide_one_waits(host):
    other = beside_another_run(host)
    host.pytest_suite(TESTS.format(count="import torch_npu; N = torch_npu.npu.device_count()"))
    process = host.start("run")
    for test in ("test_world[1]", "test_world[2]"):
        wait_for_start(host, test)
    host.write("go", "")
    host.finish(other).expect(0)
    assert host.finish(process).expect(1).outcomes()["test_world[4]"] == "failed"


@pytest.mark.extended
@pytest.mark.variants
@pytest.mark.parametrize(
    "count",
    [
        "N = int(subprocess.getoutput('printenv ACCELCI_DEVICE_COUNT'))",
        "import ctypes; f = ctypes.CDLL(None).getenv; f.restype = ctypes.c_char_p; N = int(f(b'ACCELCI_DEVICE_COUNT'))",
        "from torch_npu import npu\nN = 4\ntry: npu.zeros(3)\nexcept AssertionError: N = 1",
    ],
    ids=["command", "library", "try"],
)
def test_a_collection_that_may_count_unseen_waits_for_all_cards(host, count):
    other = beside_another_run(host)
    host.pytest_suite(TESTS.format(count=count))
    process = host.start("run")
    wait_for_runs(host, ["running", "waiting"])
    host.write("go", "")
    host.finish(other).expect(0)
    run = host.finish(process).expect(1)
    assert (run.outcomes()["test_world[4]"], "waits for all" in run.output) == ("failed", True)
