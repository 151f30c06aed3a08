"""Cards that vanish or get a stranger while a run holds them, on `local`, where a process sees the whole host."""

import subprocess
import time

import pytest

from support.project import wait_until


@pytest.fixture
def host(project, fake_tools):
    fake_tools.ascend([0, 1, 2])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.runner = {"vendor": "ascend"}
    return project


def attempts(run, test):
    return [(attempt["outcome"], attempt["devices"]) for attempt in run.test(test)["attempts"]]


WAITS = """
import os, pathlib, time
def wait():
    pathlib.Path("pid").write_text(str(os.getpid()))
    pathlib.Path("began").touch()
    while not os.path.exists("go"): time.sleep(0.02)
"""


def change_under_first_test(host, change):
    process = host.start("run")
    wait_until((host.root / "began").exists)
    change()
    host.write("go", "")
    return host.finish(process)


@pytest.mark.extended
@pytest.mark.parametrize(("left", "second"), [([1, 2], "1 0"), ([0, 2], None)])
def test_a_new_process_is_not_given_an_id_that_has_moved(host, fake_tools, left, second):
    says = "print(os.environ['ACCELCI_DEVICES'], os.environ['ASCEND_RT_VISIBLE_DEVICES'])"
    host.pytest_suite(f"{WAITS}def test_first(): wait()\ndef test_second(): {says}", {"devices": [1]}, isolate="test")
    run = change_under_first_test(host, lambda: fake_tools.ascend(left))
    if second:
        assert run.expect(0).log("test_second").strip() == second
    else:
        assert (run.expect(3).test("test_second")["outcome"], attempts(run, "test_second")) == ("not_run", [])


FAILS_ON_0 = f"{WAITS}def test_it():\n    wait()\n    assert os.environ['ACCELCI_DEVICES'] != '0'"


def test_a_test_that_fails_beside_a_stranger_moves_with_its_retries(host, fake_tools):
    host.pytest_suite(FAILS_ON_0)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        run = change_under_first_test(host, lambda: fake_tools.ascend([0, 1, 2], processes={0: stranger.pid}))
    assert attempts(run.expect(0), "test_it") == [("not_run", [0]), ("passed", [1])]
    assert run.test("test_it")["outcome"] == "passed"
    assert f"pid {stranger.pid}, outside accelci, was using ascend:0" in run.output


def test_a_tests_own_process_is_no_stranger(host, fake_tools):
    host.pytest_suite(f"{FAILS_ON_0}\ndef test_next(): print(os.getpid())", {"devices": [0]})
    pid = host.root / "pid"
    run = change_under_first_test(host, lambda: fake_tools.ascend([0, 1, 2], processes={0: int(pid.read_text())}))
    assert attempts(run.expect(1), "test_it") == [("failed", [0])]
    assert run.log("test_next").strip() == pid.read_text()


@pytest.mark.extended
@pytest.mark.variants
@pytest.mark.parametrize(
    ("cards", "keys"),
    [([0], {"isolate": "test"}), ([0, 1], {"widths": {"test_it": 2}})],
    ids=["one lease", "two leases"],
)
def test_a_new_process_waits_until_the_driver_has_freed_the_memory(host, fake_tools, cards, keys):
    checks = "assert '60000' not in __import__('subprocess').getoutput('npu-smi info')"
    host.pytest_suite(f"{WAITS}def test_it(): wait()\ndef test_next(): {checks}", {"devices": cards}, **keys)
    process = host.start("run")
    wait_until((host.root / "began").exists)
    fake_tools.ascend([0, 1, 2], used=60000)
    host.write("go", "")
    time.sleep(3)
    fake_tools.ascend([0, 1, 2])
    run = host.finish(process).expect(0)
    assert (len(attempts(run, "test_next")), "busy" in run.output) == (1, False)
