import pytest

from support.backends import wait_for_start
from support.owner import status, wait_for_runs

pytestmark = pytest.mark.slow

TESTS = """
import os, time
def test_first():
    while not os.path.exists("go"): time.sleep(0.05)
def test_second(): open("second", "w").close()
"""


def test_the_running_test_ends_and_the_rest_waits_through_a_change_of_driver(host, fake_tools):
    host.pytest_suite(TESTS, devices=2)
    under_way = host.start("run", "--out", "one")
    wait_for_start(host, "test_first", "one")
    drain = host.start("drain", "--reason", "driver 25.3", "--wait")
    assert "driver 25.3" in drain.stdout.readline()
    assert "waiting for unit/box" in drain.stdout.readline()
    assert status(host)["drain"]["cards"] == {"ascend": 2}
    host.write("go", "")
    host.finish(drain).expect(0)

    fake_tools.ascend([0])
    late = host.start("run", "--out", "two")
    waiting = wait_for_runs(host, ["waiting", "waiting"])
    assert [[wish["kind"] for wish in run["waits_for"]] for run in waiting] == [["drain"]] * 2
    assert "drained by" in host.accelci("doctor").expect(3).output
    assert not (host.root / "second").exists()

    fake_tools.ascend([0, 1])
    host.accelci("drain", "--lift").expect(0)
    for run in map(host.finish, (under_way, late)):
        assert run.expect(0).outcomes() == {"test_first": "passed", "test_second": "passed"}
        assert "driver 25.3" in run.output


def test_an_empty_host_name_does_not_drain_this_machine(host):
    assert "--host is empty" in host.accelci("drain", "--host", "").expect(2).output
    assert status(host)["drain"] is None


def test_a_drain_that_is_lifted_while_the_tool_counts_the_cards_stays_lifted(host, fake_tools):
    tool = fake_tools.path / "npu-smi"
    tool.write_text(tool.read_text().replace("\n", f"\nrm -f {host.locks}/leases/drain\n", 1))
    assert "was lifted" in host.accelci("drain").expect(3).output
    assert status(host)["drain"] is None
