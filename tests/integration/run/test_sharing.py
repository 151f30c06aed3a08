"""Several runs, and several users, on one host."""

import itertools
import json
import shutil
import subprocess

import pytest

from support.backends import processes_marked, wait_for_start
from support.project import BIN, wait_until

MIXED = """
import os, socket, time, pytest
@pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.devices(w)) for n, w in enumerate([1, 2, 1, 4] * 3)])
def test_it(n):
    with socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"]))):
        began = time.time()
        time.sleep(0.2)
        with open("holdings", "a") as log:
            print(os.environ["ACCELCI_LEASE"][:12], n, os.environ["ACCELCI_DEVICES"], began, time.time(), file=log)
"""


@pytest.mark.slow
@pytest.mark.extended
def test_two_runs_never_share_a_card_and_each_test_runs_once(project):
    project.pytest_suite(MIXED, {"devices": 4})
    for process in [project.start("run", "--out", name) for name in ("one", "two")]:
        project.finish(process).expect(0)
    holdings = [line.split() for line in (project.root / "holdings").read_text().splitlines()]
    assert len(holdings) == len({(run, n) for run, n, *_ in holdings}) == 24
    for device in "0123":
        spans = sorted((float(began), float(end)) for _, _, devices, began, end in holdings if device in devices)
        assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


@pytest.mark.slow
@pytest.mark.extended
def test_a_wide_test_gets_its_turn_and_says_whom_it_waits_for(project):
    project.write(
        "test_narrow.py",
        """
        import os, time, pytest
        @pytest.mark.parametrize("n", range(600))
        def test_it(n): time.sleep(0 if os.path.exists("wide-ran") else 0.3)
        """,
    )
    project.workflow({"narrow": {"kind": "pytest"}})
    project.workflow({"wide": {"kind": "command", "command": "touch wide-ran", "devices": 2}}, file="wide.yaml")
    narrow = project.start("run", "--out", "one")
    wait_for_start(project, "test_it[3]", "one")
    held = json.loads(project.accelci("devices", "--json").output)
    assert [(device["state"], "narrow/box of run" in device["holder"]) for device in held] == [("leased", True)] * 2
    wide = project.accelci("run", "wide.yaml", "--out", "two", timeout=60).expect(0)
    assert "wide/box waits for 2 device(s)" in wide.output
    assert f"pid {narrow.pid})" in wide.output
    narrow_run = project.finish(narrow).expect(0)
    assert (
        max(test["attempts"][0]["started"] for test in narrow_run.tests().values())
        > (wide.test("wide")["attempts"][0]["started"])
    )


@pytest.mark.slow
def test_a_named_lock_has_one_holder_across_runs(project):
    suite = {"kind": "command", "command": "mkdir held && sleep 0.5 && rmdir held", "locks": ["port-25400"]}
    project.workflow({"a": suite, "b": suite}, {"devices": 4})
    for process in [project.start("run", "--out", name) for name in ("one", "two")]:
        assert project.finish(process).expect(0).outcomes() == {"a": "passed", "b": "passed"}


def test_a_lock_folder_of_a_newer_release_is_left_alone(project):
    project.locks.mkdir()
    (project.locks / "format").write_text("2\n")
    project.workflow({"job": {"kind": "command", "command": "true"}})
    assert "has format 2" in project.accelci("run").expect(3).test("job")["message"]


@pytest.mark.root
def test_leases_hold_across_users(project, other_user):
    wait = {"kind": "command", "command": "mkdir -m 777 held; until rm go; do sleep 0.1; done; rmdir held"}
    project.workflow({"job": wait | {"devices": 2}})
    first = project.start("run", "--out", "one", umask=0o077)
    wait_for_start(project, "job", "one")
    project.prefix = other_user
    second = project.start("run", "--out", "two")
    wait_until(lambda: list(project.locks.glob("claims/*")))
    for process, folder in ((first, "one"), (second, "two")):
        wait_for_start(project, "job", folder)
        project.write("go", "")
        done = project.finish(process).expect(0)
    assert "(root, pid" in done.output


@pytest.mark.root
@pytest.mark.slow
@pytest.mark.extended
def test_a_process_that_cannot_be_killed_gets_its_card_withheld_and_named(project, other_user):
    sudo = project.root / "as-root"
    shutil.copy(shutil.which("setpriv"), sudo)
    sudo.chmod(0o4755)
    stray = f"{sudo} --reuid=0 {BIN}/python -c 'import time; time.sleep(90)' {project.root}"
    suites = {
        "strays": {"kind": "command", "command": f"{stray} >/dev/null 2>&1 & sleep 0.5"},
        "wide": {"kind": "command", "command": "true", "devices": 2, "needs": ["strays"]},
    }
    project.workflow(suites)
    project.prefix = other_user
    try:
        run = project.accelci("run").expect(3)
        assert "time.sleep(90)" in run.results["warnings"][0]
        assert "cpu:0" in run.results["warnings"][0]
        assert (run.test("wide")["outcome"], run.test("wide")["reason"]) == ("not_run", "machine")
        assert [row["state"] for row in json.loads(project.accelci("devices", "--json").output)] == ["leased", "free"]
    finally:
        strays = [pid for pid, command in processes_marked(str(project.root)).items() if "sleep(90)" in command]
        subprocess.run(["kill", "-KILL", *map(str, strays)], check=True)
    project.workflow({"wide": {"kind": "command", "command": "true", "devices": 2}})
    project.accelci("run").expect(0)
