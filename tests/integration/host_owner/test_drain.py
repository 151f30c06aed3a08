import pytest

from support.backends import processes_marked, wait_for_start
from support.owner import status, wait_for_runs
from support.project import wait_until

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


@pytest.mark.extended
def test_a_shard_that_is_cancelled_under_a_drain_keeps_its_results_and_a_rerun_ends_it(host):
    source = """
        import os, time, pytest
        @pytest.mark.parametrize("n", range(4))
        def test_it(n):
            while not os.path.exists(os.environ["GO"]): time.sleep(0.05)
            open(f"{n}.txt", "w").close()
        """
    host.pytest_suite(source, devices=2, artifacts=["*.txt"], env={"GO": f"{host.root.parent}/go"})
    host.commit()
    shard = host.start("run", "--shard", "1/2", "--out", "reports/one")
    wait_for_start(host, "test_it", "reports/one")
    host.accelci("drain").expect(0)
    [running] = wait_for_runs(host, ["running"])
    host.write("../go", "")
    wait_for_runs(host, ["waiting"])
    host.accelci("cancel", running["id"]).expect(0)
    assert sorted(host.finish(shard).expect(143).outcomes().values()) == ["not_run", "passed"]

    host.accelci("drain", "--lift").expect(0)
    again = host.accelci("rerun", "reports/one", "--out", "reports/again").expect(0)
    assert [len(test["attempts"]) for test in again.tests().values()] == [1, 1]
    assert [*again.folder.glob("artifacts/*/*.txt")]
    host.accelci("run", "--shard", "2/2", "--out", "reports/two").expect(0)
    merged = host.accelci("merge", "reports/again", "reports/two", "--out", "reports/all").expect(0)
    assert [*merged.outcomes().values()] == ["passed"] * 4


def test_a_drain_ends_the_prewarmed_workers_and_the_last_artifacts_are_still_fetched(host):
    source = """
        import os, time, pytest
        @pytest.mark.devices(2)
        def test_wide():
            while not os.path.exists(os.environ["GO"]): time.sleep(0.05)
        def test_narrow():
            while not os.path.exists(os.environ["GO"] + "-on"): time.sleep(0.05)
            open("result.txt", "w").close()
        """
    host.pytest_suite(source, artifacts=["result.txt"], env={"GO": f"{host.root.parent}/go"})
    process = host.start("run")

    def workers():
        return sum("pytest.plugin" in command for command in processes_marked(f"{host.root.parent}/").values())

    wait_for_start(host, "test_wide")
    wait_until(lambda: workers() == 2)
    host.accelci("drain").expect(0)
    wait_until(lambda: workers() == 1)
    host.accelci("drain", "--lift").expect(0)
    host.write("../go", "")
    wait_for_start(host, "test_narrow")
    host.accelci("drain").expect(0)
    host.write("../go-on", "")
    assert [*host.finish(process).expect(0).folder.glob("artifacts/*/result.txt")]
