"""Signals, kills, a full disk, a lost engine and a closed pipe."""

import os
import signal
import subprocess
import time

import pytest

from rig.needs import require
from support.backends import card_containers, in_rig, journal, only_pytest, processes_marked, wait_for_start
from support.project import wait_until

STUBBORN = """
import os, signal, subprocess, time
def test_done(): pass
def test_stubborn():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["/bin/sh", "-c", "sleep 600; :", os.environ["ACCELCI_SOURCE"]], env={}, start_new_session=True)
    print("still here")
    time.sleep(600)
def test_never(): pass
"""
CUT_SHORT = {"test_done": "passed", "test_stubborn": "not_run", "test_never": "not_run"}


def start_stubborn(backend):
    backend.project.pytest_suite(STUBBORN, devices=2)
    process = backend.project.start("run")
    wait_until(lambda: any("sleep 600" in command for command in processes_marked(backend.mark).values()))
    return process


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.extended)], ids=["SIGINT", "SIGTERM"]
)
@pytest.mark.everywhere
@pytest.mark.slow
def test_a_cancel_clears_up_and_reports_in_time(backend, number):
    process = start_stubborn(backend)
    began = time.monotonic()
    process.send_signal(number)
    run = backend.project.finish(process).expect(128 + number)
    assert time.monotonic() - began < 7.5
    assert run.results["verdict"] == "cancelled"
    assert run.outcomes() == CUT_SHORT
    assert run.test("test_never")["reason"] == "cancelled"
    assert (run.folder / "junit.xml").exists()
    assert (run.folder / "index.html").exists()
    if run.test("test_stubborn")["attempts"][0]["log"]:  # a busy machine may not leave the time to fetch it
        assert "still here" in run.log("test_stubborn")


@pytest.mark.everywhere
@pytest.mark.slow
def test_after_sigkill_nothing_is_left_and_the_journal_gives_the_results(backend):
    before = set(backend.leftovers())
    process = start_stubborn(backend)
    process.kill()
    wait_until(lambda: set(backend.leftovers()) <= before, seconds=30)
    with (backend.project.root / "reports/latest/events.jsonl").open("a") as events:
        events.write('{"at": 1, "event": "attempt_fini')
    run = backend.project.accelci("report").expect(0)
    assert run.results["verdict"] == "cancelled"
    assert run.outcomes() == CUT_SHORT


@pytest.mark.slow
def test_the_next_run_reaps_what_a_run_left_when_all_its_helpers_were_killed(backend):
    project, process = backend.project, start_stubborn(backend)
    old_test = only_pytest(backend.mark)
    # Stopped first, so that none of them sees another go.
    helpers = {pid: c for pid, c in processes_marked(backend.mark).items() if "pytest" not in c and "sleep" not in c}
    if backend.rig:
        helpers |= dict.fromkeys(c.attrs["State"]["Pid"] for c in backend.rig.client.containers.list())
        subprocess.run(["kill", "-STOP", *map(str, helpers)], check=False)
        [container] = card_containers(backend.rig)
        container.pause()
        del helpers[container.attrs["State"]["Pid"]]
    for number in ("-STOP", "-KILL"):
        subprocess.run(["kill", number, *map(str, helpers)], check=False)
    process.wait()
    project.workflow({"next": {"kind": "command", "command": "sleep 1", "devices": 2}})
    process = project.start("run", "--out", "second")
    wait_for_start(project, "next", "second")
    assert old_test not in processes_marked(backend.mark)
    project.finish(process).expect(0)


@pytest.mark.engine
def test_a_killed_container_moves_its_test_without_using_a_retry(project, rig):
    in_rig(project, rig)
    project.pytest_suite(
        """
        import os, time
        def test_it():
            if not os.path.exists("ran"):
                open("ran", "w").close()
                time.sleep(600)
        """
    )
    process = project.start("run")
    wait_for_start(project, "test_it")
    time.sleep(0.5)
    card_containers(rig)[0].kill()
    run = project.finish(process).expect(0)
    assert [attempt["outcome"] for attempt in run.test("test_it")["attempts"]] == ["not_run", "passed"]
    assert run.test("test_it")["outcome"] == "passed"


@pytest.mark.extended
@pytest.mark.engine
@pytest.mark.slow
def test_a_lost_engine_keeps_finished_results_and_the_next_run_clears_up(project, rig):
    in_rig(project, rig)
    before = rig.volumes()
    project.pytest_suite(STUBBORN, devices="all")
    process = project.start("run")
    wait_for_start(project, "test_stubborn")
    rig.stop_engine()
    try:
        run = project.finish(process).expect(3)
        wait_until(lambda: not processes_marked(str(project.root.parent)))
    finally:
        rig.start_engine()
    assert run.outcomes() == CUT_SHORT
    assert run.test("test_never")["reason"] == "machine"
    assert "docker info" in run.output
    project.workflow({"next": {"kind": "command", "command": "sleep 1"}})
    project.accelci("run").expect(0)
    assert (rig.containers(), rig.volumes()) == ([], before)


@pytest.fixture
def small_disk(tmp_path):
    require(os.geteuid() == 0, "needs root, to mount a small file system")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


@pytest.mark.root
def test_a_full_disk_stops_the_run_and_keeps_what_had_finished(project, small_disk):
    project.pytest_suite(
        f"""
        import subprocess, time
        def test_done(): pass
        def test_fills():
            subprocess.run("cat /dev/zero > {small_disk}/filler", shell=True)
        def test_prints(): print("x" * 100_000)
        def test_never(): time.sleep(600)
        """,
        devices=2,
    )
    run = project.accelci("run", "--out", small_disk / "run").expect(3)
    assert "No space left on device" in run.output
    assert (run.outcomes()["test_done"], run.outcomes()["test_never"]) == ("passed", "not_run")
    assert "run_finished" in [event["event"] for event in journal(run.folder)]


def test_a_closed_pipe_changes_neither_the_results_nor_the_exit_status(project):
    project.pytest_suite("def test_good(): pass\ndef test_bad(): assert False")
    process = project.start("run", stderr=subprocess.PIPE)
    process.stdout.close()
    process.stdout = None
    errors = process.communicate(timeout=60)[1]
    assert "Traceback" not in errors
    assert project.finish(process).expect(1).outcomes() == {"test_good": "passed", "test_bad": "failed"}


@pytest.mark.smoke
def test_a_build_that_is_cut_short_keeps_its_log(project):
    build = f"echo compiling; touch {project.root}/began; sleep 600"
    project.workflow({"job": {"kind": "command", "command": "true", "build": build}})
    process = project.start("run")
    wait_until((project.root / "began").exists)
    process.terminate()
    [log] = project.finish(process).expect(143).folder.glob("logs/*/build-*")
    assert log.read_text() == "compiling\n"


@pytest.mark.slow
def test_the_runs_own_timeout_stops_it_and_takes_the_stacks(project):
    project.write("stuck.py", "import time\ndef load_batch(): time.sleep(600)\nload_batch()")
    project.workflow({"job": {"kind": "command", "command": "python stuck.py"}}, timeout=3)
    job = project.accelci("run").expect(3).test("job")
    assert (job["outcome"], job["reason"]) == ("not_run", "stopped")
    assert "timeout of 3 s" in job["message"]
    assert "load_batch" in job["attempts"][0]["details"]
