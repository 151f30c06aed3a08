"""The earlier release and this one share a lock folder. Each test runs with either of them first."""

import contextlib
import itertools
import json
import os
import signal

import pytest

from support.backends import journal, processes_marked
from support.owner import status
from support.project import wait_until

pytestmark = pytest.mark.slow

# It holds every card until the file `go` appears. Only one process can make the folder `held`.
HOLDS = "mkdir held && echo $$ > pid && until test -e go; do sleep 0.05; done && rmdir held"
MIXED_WIDTHS = """
    import os, socket, time, pytest
    WIDTHS = [1, 2, 1, 4] * 4
    @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.devices(w)) for n, w in enumerate(WIDTHS)])
    def test_it(n):
        with socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"]))):
            began = time.time()
            time.sleep(0.2)
            with open(os.environ["HOLDINGS"], "a") as log:
                print(os.environ["RELEASE"], n, os.environ["ACCELCI_DEVICES"], began, time.time(), file=log)
"""


@pytest.fixture(params=["old first", "new first"])
def releases(request, old, new):
    yield (old, new) if request.param == "old first" else (new, old)
    new.write("go", "")


@pytest.fixture
def engine(new, rig):
    """`clean` always looks at an engine."""
    new.env["DOCKER_HOST"] = rig.docker_host


def start_holder(release):
    """Returns the run, and the pid of its test."""
    release.workflow({"holds": {"kind": "command", "command": HOLDS, "devices": "all"}}, file="holds.yaml")
    process = release.start("run", "holds.yaml", "--out", "holder")
    pid = release.root / "pid"
    return process, int(wait_until(lambda: pid.exists() and pid.read_text()))


def processes_of(release):
    return processes_marked(f"{release.root.parent}/")


def kill_all_but_the_test(release):
    """The run dies with its agent and its exit guard, so only the lock folder tells of the test. Returns its pid."""
    process, test = start_holder(release)
    others = [pid for pid, command in processes_of(release).items() if pid != test and command != "sleep 0.05 "]
    for number, pid in itertools.product([signal.SIGSTOP, signal.SIGKILL], others):  # none may see another go
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    process.wait()
    wait_until(lambda: not processes_of(release).keys() & others)
    assert test in processes_of(release)
    assert any("ascend:3" in lease.read_text() for lease in release.locks.glob("leases/*"))
    return test


def cards(release):
    return json.loads(release.accelci("devices", "--json").expect(0).output)


@pytest.mark.variants
@pytest.mark.engine
def test_a_live_lease_is_shown_spared_and_waited_for(releases, engine):
    first, second = releases
    holder, _ = start_holder(first)
    assert [(card["state"], "holds/box of run" in card["holder"]) for card in cards(second)] == [("leased", True)] * 4
    second.accelci("clean").expect(0)
    second.workflow({"next": {"kind": "command", "command": "mkdir held"}})
    waiter = second.start("run", "--out", "waiter")
    wait_until(lambda: f"pid {holder.pid})" in str(journal(second.root / "waiter")))
    first.write("go", "")
    assert first.finish(holder).expect(0).outcomes() == {"holds": "passed"}
    assert second.finish(waiter).expect(0).outcomes() == {"next": "passed"}
    assert list(first.locks.glob("*/*")) == []


def test_a_run_ends_what_a_killed_run_left_before_it_takes_the_cards(releases):
    first, second = releases
    test = kill_all_but_the_test(first)
    second.workflow({"next": {"kind": "command", "command": f"! grep -q held /proc/{test}/cmdline", "devices": 4}})
    assert second.accelci("run").expect(0).outcomes() == {"next": "passed"}
    assert list(first.locks.glob("*/*")) == []


@pytest.mark.extended
@pytest.mark.engine
def test_clean_ends_what_a_killed_run_left(releases, engine):
    first, second = releases
    test = kill_all_but_the_test(first)
    second.accelci("clean").expect(0)
    assert test not in processes_of(first)
    assert list(first.locks.glob("*/*")) == []


def test_a_quarantine_is_shown_kept_and_lifted(releases):
    first, second = releases
    first.accelci("quarantine", 0, "--reason", "ECC 错误").expect(0)
    shown = cards(second)
    assert [card["state"] for card in shown] == ["quarantined", "free", "free", "free"]
    assert "ECC 错误" in str(shown[0].values())
    second.workflow({"job": {"kind": "command", "command": "true", "devices": 3}})
    assert second.accelci("run").expect(0).test("job")["attempts"][0]["devices"] == [1, 2, 3]
    second.accelci("quarantine", 0, "--lift").expect(0)
    assert [card["state"] for card in cards(first)] == ["free"] * 4


@pytest.mark.extended
def test_runs_that_compete_never_hold_one_card_twice(old, new):
    both_ready = f"cd {new.root}; touch $RELEASE.ready; until test -e old.ready -a -e new.ready; do sleep 0.05; done"
    new.pytest_suite(MIXED_WIDTHS, build=both_ready, env={"HOLDINGS": f"{new.root}/holdings"})
    runs = [each.start("run", "--out", name, env={"RELEASE": name}) for name, each in (("old", old), ("new", new))]
    for process in runs:
        new.finish(process).expect(0)
    holdings = [line.split() for line in (new.root / "holdings").read_text().splitlines()]
    assert len(holdings) == len({(release, n) for release, n, *_ in holdings}) == 32
    for card in "0123":
        spans = sorted((float(began), float(end)) for _, _, held, began, end in holdings if card in held)
        assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


@pytest.mark.extended
def test_a_drain_keeps_the_earlier_release_waiting(old, new):
    new.accelci("drain", "--wait").expect(0)
    old.workflow({"job": {"kind": "command", "command": "touch ran"}})
    process = old.start("run")
    wait_until(lambda: any(event["event"] == "cell_listed" for event in journal(old.root / "reports/latest")))
    [run] = status(new)["runs"]
    assert "earlier release" in new.accelci("cancel", run["id"]).expect(2).output
    assert not (old.root / "ran").exists()
    new.accelci("drain", "--lift").expect(0)
    old.finish(process).expect(0)
