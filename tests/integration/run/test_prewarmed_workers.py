"""Processes that collect before the tests are known, and go on to run them."""

import json
import os
import signal

import pytest

from support.backends import journal, processes_marked, wait_for_start
from support.project import wait_until

# `collected` is what this process saw when it imported the file, which must be what its tests see.
HEADER = """
    import os, time, pytest
    collected = os.environ["ACCELCI_DEVICES"]
    def note(): print("pid", os.getpid(), "collected on", collected)
"""


def starts(run):
    return [
        (event["job"], len(event["devices"])) for event in journal(run.folder) if event["event"] == "worker_started"
    ]


@pytest.mark.everywhere
def test_the_listings_process_runs_the_widest_tests(backend):
    backend.project.pytest_suite(
        HEADER
        + """
    first = not os.path.exists("imported")
    open("imported", "a").close()
    @pytest.mark.devices(2)
    def test_wide(): note(); assert first
    """,
        devices=2,
    )
    run = backend.project.accelci("run").expect(0)
    assert [job for job, _ in starts(run)] == ["collection", "tests"]
    assert run.log("test_wide").split()[-1] == ",".join(map(str, run.test("test_wide")["attempts"][0]["devices"]))


def test_each_test_runs_in_a_process_that_collected_on_its_own_devices(backend):
    backend.project.pytest_suite(
        HEADER
        + """
    @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.devices(1 + n % 2)) for n in range(6)])
    def test_it(n): note()
    """
    )
    run = backend.project.accelci("run").expect(0)
    for name, test in run.tests().items():
        assert run.log(name).split()[-1] == ",".join(map(str, test["attempts"][0]["devices"]))


@pytest.mark.extended
def test_a_prewarmed_worker_that_cannot_collect_costs_nothing(project):
    project.write("test_narrow.py", "def test_narrow(): pass")
    crashes = "import os, pytest\nif os.environ['ACCELCI_DEVICE_COUNT'] == '1': {}\n"
    for fault in ("os.abort()", "raise ImportError"):
        project.pytest_suite(crashes.format(fault) + "@pytest.mark.devices(2)\ndef test_wide(): pass")
        assert project.accelci("run").expect(0).outcomes() == {"test_narrow": "passed", "test_wide": "passed"}


@pytest.mark.extended
def test_a_prewarmed_worker_that_hangs_is_given_up(project):
    project.write("test_narrow.py", "def test_narrow(): pass")
    hangs = "import os, time, pytest\nif os.environ['ACCELCI_DEVICE_COUNT'] == '1': time.sleep(600)\n"
    project.pytest_suite(hangs + "@pytest.mark.devices(2)\ndef test_wide(): pass", collect_timeout=8)
    project.accelci("run").expect(0)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("conftest", "keys"),
    [
        ("def pytest_sessionstart(): os.mkdir('mine')\ndef pytest_sessionfinish(): os.rmdir('mine')", {}),
        ("os.mkdir('mine'); atexit.register(os.rmdir, 'mine')", {"locks": ["mine"]}),
    ],
    ids=["hooks", "locks"],
)
def test_sessions_that_would_disturb_each_other_do_not_overlap(project, conftest, keys):
    project.write("conftest.py", f"import atexit, os\n{conftest}")
    project.pytest_suite("import os, time\ndef test_it(): time.sleep(0.5); assert os.path.isdir('mine')", **keys)
    project.accelci("run").expect(0)
    assert not (project.root / "mine").exists()


@pytest.mark.extended
@pytest.mark.parametrize("option", ["--junitxml=own.xml", "--cov=. --cov-report=xml:own.xml"])
def test_the_projects_own_report_is_that_of_the_process_that_ran_the_test(project, option):
    project.pytest_suite("def test_it():\n    assert True", args=option.split())
    project.accelci("run").expect(0)
    report = (project.root / "own.xml").read_text()
    assert 'name="test_it"' in report or '<line number="2" hits="1"' in report


WIDE_THEN_NARROW = """
    import os, time, pytest
    open(f"collected-{os.environ['ACCELCI_DEVICES']}", "w").write(str(os.getpid()))
    @pytest.mark.devices(2)
    def test_wide():
        while not os.path.exists("go"): time.sleep(0.05)
    @pytest.mark.parametrize("n", range(2))
    def test_narrow(n): pass
"""


def test_a_prewarmed_worker_that_dies_while_it_waits_is_replaced(project):
    project.pytest_suite(WIDE_THEN_NARROW)
    process = project.start("run")
    wait_for_start(project, "test_wide")
    waiting = project.root / "collected-1"
    pid = int(wait_until(lambda: waiting.exists() and waiting.read_text()))
    os.kill(pid, signal.SIGKILL)
    project.write("go", "")
    assert set(project.finish(process).expect(0).outcomes().values()) == {"passed"}


def test_slots_that_were_taken_late_are_freed_only_after_their_processes(project):
    project.pytest_suite(WIDE_THEN_NARROW)
    process = project.start("run")
    wait_for_start(project, "test_wide")
    records = {path.name: path.read_text().splitlines() for path in project.locks.glob("leases/*")}
    [(slots, note, *_)] = [lines for lines in records.values() if "cpu:0" in lines[0]]
    assert slots.split() == ["cpu:0", "cpu:1"]
    wide = int((project.root / "collected-0,1").read_text())
    assert wide in processes_marked(f"ACCELCI_LEASE={json.loads(note)['extends']}\0")
    process.kill()
    wait_until(lambda: not any(project.locks.glob("leases/*")))
    assert wide not in processes_marked("ACCELCI_LEASE")


@pytest.mark.slow
@pytest.mark.extended
def test_many_cells_do_not_each_keep_processes_waiting(project):
    project.write("test_it.py", WIDE_THEN_NARROW)
    project.workflow({f"unit{n}": {"kind": "pytest"} for n in range(8)})
    process = project.start("run")
    wait_until(lambda: sum(e["event"] == "cell_listed" for e in journal(project.root / "reports/latest")) == 8)
    wait_until(lambda: len([*project.locks.glob("leases/*-*")]) <= 8 + 5 + 2)  # controllers, waiting, running
    project.write("go", "")
    project.finish(process).expect(0)
