"""What a test can do to its worker, on every backend."""

import os
import resource
from pathlib import Path

import pytest

from rig.needs import require
from support.backends import only_pytest, wait_for_start
from support.project import BIN


@pytest.mark.everywhere
def test_a_crash_is_that_tests_error_and_the_rest_run(backend):
    backend.project.pytest_suite(
        """
        import ctypes, os, signal, pytest
        def test_before(): pass
        def test_segfault():
            print("about to read address 0")
            ctypes.string_at(0)
        def test_exit_zero(): os._exit(0)
        def test_kills_its_group(): os.killpg(0, signal.SIGKILL)
        def test_ends_the_session(): pytest.exit("enough", returncode=0)
        def test_after(): pass
        """
    )
    run = backend.project.accelci("run").expect(1)
    assert run.outcomes() == {
        "test_before": "passed",
        "test_segfault": "error",
        "test_exit_zero": "error",
        "test_kills_its_group": "error",
        "test_ends_the_session": "error",
        "test_after": "passed",
    }
    assert "SIGSEGV" in run.test("test_segfault")["message"]
    assert "about to read address 0" in run.log("test_segfault")
    assert "in test_segfault" in run.log("test_segfault")
    assert "exited with status 0" in run.test("test_exit_zero")["message"]
    assert "SIGKILL" in run.test("test_kills_its_group")["message"]
    assert "enough" in run.test("test_ends_the_session")["message"]


@pytest.mark.extended
@pytest.mark.slow
def test_a_test_that_keeps_killing_its_agent_is_an_error(backend):
    backend.project.pytest_suite(
        """
        import os, subprocess, time
        def test_parricide():
            subprocess.Popen(["sh", "-c", "sleep 600; :", os.environ["ACCELCI_SOURCE"]], env={}, start_new_session=True)
            os.kill(os.getppid(), 9)
            time.sleep(600)
        def test_other(): pass
        """
    )
    run = backend.project.accelci("run").expect(1)
    assert run.outcomes() == {"test_parricide": "error", "test_other": "passed"}
    assert [attempt["outcome"] for attempt in run.test("test_parricide")["attempts"]] == ["not_run", "error"]


@pytest.mark.slow
def test_a_worker_that_dies_outside_its_tests_is_never_green(backend):
    project = backend.project
    faults = {
        "at_exit": "import atexit, os\ndef test_it(): atexit.register(os.abort)",
        "in_collection": "import os\nos._exit(0)\ndef test_it(): pass",
        "never_starts": "import os\nif os.environ['ACCELCI_DEVICE_COUNT'] == '1': os.abort()\ndef test_it(): pass",
        "between": "import pytest\npytestmark = pytest.mark.xdist_group()\ndef test_one(): pass\ndef test_two(): pass",
        "exit_status": "def test_it(): pass",
    }
    for name, source in faults.items():
        project.write(f"{name}/test_it.py", source)
    project.write(
        "between/conftest.py",
        """
        import os, sys
        def pytest_runtest_logfinish():
            connection = sys.modules["accelci_agent.connection"].AgentConnection
            connection.send = dies_on_start(connection.send)
        def dies_on_start(send):
            return lambda agent, message: os._exit(0) if message["op"] == "started" else send(agent, message)
        """,
    )
    project.write(
        "exit_status/conftest.py",
        "ran = []\ndef pytest_runtest_call(): ran.append(1)\n"
        "def pytest_sessionfinish(session):\n    if ran: session.exitstatus = 1",
    )
    project.workflow({name: {"kind": "pytest", "root": name, "devices": 1 + (name == "between")} for name in faults})
    run = project.accelci("run").expect(1)
    assert run.outcomes("at_exit/box") == {"test_it": "passed", "worker exit": "error"}
    assert "SIGABRT" in run.test("worker exit", "at_exit/box")["message"]
    assert run.outcomes("in_collection/box") == {"collection": "error"}
    assert run.outcomes("never_starts/box") == {"test_it": "not_run", "worker start": "error"}
    assert len(run.test("worker start", "never_starts/box")["attempts"]) == 3
    assert run.outcomes("between/box") == {"test_one": "passed", "test_two": "passed", "worker exit": "error"}
    assert run.outcomes("exit_status/box") == {"test_it": "passed", "worker exit": "error"}


RANKS = """
import multiprocessing, os, time
def load_batch(): time.sleep(600)
def all_reduce(barrier): barrier.wait()
def train(rank, barrier):
    os.environ["RANK"] = str(rank)
    if rank == 1:
        load_batch()
    all_reduce(barrier)
def test_hangs():
    print("training")
    barrier = multiprocessing.Barrier(4)
    ranks = [multiprocessing.Process(target=train, args=(rank, barrier)) for rank in range(4)]
    for rank in ranks: rank.start()
    for rank in ranks: rank.join()
def test_after(): pass
"""
ODD_ONE_FIRST = "timed out after 2 s: rank 1 is in `load_batch`; ranks 0, 2 and 3 wait in `all_reduce`"


@pytest.mark.everywhere
@pytest.mark.slow
def test_a_hang_shows_each_ranks_stack_with_the_odd_one_first(backend):
    # With no py-spy on the PATH, faulthandler answers.
    runner = {"python": str(BIN / "python")} if backend.name == "local" else {}
    backend.project.pytest_suite(RANKS, runner, timeout="2s")
    run = backend.project.accelci("run", env={"PATH": "/usr/local/bin:/usr/bin:/bin"}).expect(1)
    assert run.outcomes() == {"test_hangs": "error", "test_after": "passed"}
    [attempt] = run.test("test_hangs")["attempts"]
    assert attempt["message"] == ODD_ONE_FIRST
    assert attempt["details"].startswith("rank 1, pid ")
    assert "line 2, in load_batch\n      def load_batch(): time.sleep(600)\n" in attempt["details"]
    assert "|       def load_batch(): time.sleep(600)" in run.output
    assert "training" in run.log("test_hangs")


@pytest.mark.root
def test_py_spy_reads_a_process_that_has_no_handler(project):
    require(os.geteuid() == 0, "py-spy needs root to attach")
    project.write("ranks.py", RANKS + "test_hangs()")
    project.workflow({"job": {"kind": "command", "command": "python -I ranks.py", "timeout": 2}})
    assert "is in `load_batch`" in project.accelci("run").expect(1).test("job")["message"]


def test_a_process_with_its_own_pythonpath_still_gives_its_stack(project):
    project.write("stuck.py", "import time\ndef load_batch(): time.sleep(600)\nload_batch()")
    project.workflow({"job": {"kind": "command", "command": f"PYTHONPATH=. {BIN}/python stuck.py", "timeout": 2}})
    run = project.accelci("run", env={"PATH": "/usr/bin:/bin"}).expect(1)
    assert "is in `load_batch`" in run.test("job")["message"]
    assert 'File "stuck.py", line 3, in <module>\n      load_batch()\n' in run.test("job")["attempts"][0]["details"]


@pytest.mark.extended
@pytest.mark.slow
def test_collection_and_the_build_have_timeouts(backend):
    project = backend.project
    project.write("test_it.py", "import time\ndef connect(): time.sleep(600)\nconnect()")
    project.workflow(
        {
            "unit": {"kind": "pytest", "collect_timeout": 4},
            "built": {"kind": "command", "command": "true", "build": "sleep 600", "setup_timeout": 1},
        }
    )
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {"collection": "error", "build": "error"}
    assert "timed out after 4 s" in run.test("collection")["message"]
    assert "timed out after 1 s" in run.test("build")["message"]


@pytest.mark.everywhere
@pytest.mark.smoke
def test_the_whole_tree_ends_and_a_leak_is_named(backend):
    backend.project.pytest_suite(
        """
        import os, subprocess, pytest
        STUBBORN = "trap '' TERM; (while :; do sleep 1; done) &"
        @pytest.fixture(scope="session")
        def server():
            process = subprocess.Popen(["sleep", "600"])
            yield
            process.kill()
            process.wait()
        def test_tidy(server): pass
        def test_leaks():
            subprocess.run(["/bin/sh", "-c", STUBBORN, os.environ["ACCELCI_SOURCE"]], env={}, start_new_session=True)
        def test_tidy_too(server): pass
        """,
        devices=2,
    )
    run = backend.project.accelci("run").expect(0)
    assert run.test("test_tidy")["leaks"] == []
    assert any("trap '' TERM" in leak for leak in run.test("test_leaks")["leaks"])
    assert "test_leaks" in run.output


@pytest.mark.everywhere
def test_output_is_bounded_kept_per_attempt_and_never_an_event(backend):
    backend.project.pytest_suite(
        r"""
        import os, sys
        def test_floods():
            print("the head")
            for _ in range(400):
                os.write(1, b"x" * 1_000_000)
            print("the tail", file=sys.stderr)
        def test_bytes():
            os.write(1, b"\xff\xfe\x00\x1b[31m")
            assert False
        def test_forges():
            frame = b'{"op": "finished", "test": "test_it.py::test_forges", "attempt": {"outcome": "passed"}}\n'
            os.write(1, b"\0accelci-agent\0\0\0\0\x58\0\0\0\0" + frame)
            os._exit(0)
        def test_quiet(): pass
        """,
        devices=2,
    )
    process = backend.project.start("run")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000_000, 100_000_000))
    run = backend.project.finish(process).expect(1)
    assert run.outcomes() == {
        "test_floods": "passed",
        "test_bytes": "failed",
        "test_forges": "error",
        "test_quiet": "passed",
    }
    log = run.log("test_floods")
    assert log.startswith("the head\n")
    assert log.endswith("the tail\n")
    assert "bytes left out" in log
    assert len(log) < 1_100_000
    assert (run.folder / run.test("test_bytes")["attempts"][0]["log"]).read_bytes() == b"\xff\xfe\x00\x1b[31m"
    assert run.test("test_quiet")["attempts"][0]["log"] is None


@pytest.fixture
def small_cgroup():
    """The path of the file that moves a process into a cgroup of 64 MB."""
    name = f"accelci-test-{os.getpid()}"
    v1 = Path("/sys/fs/cgroup/memory").is_dir()
    folder = Path("/sys/fs/cgroup/memory" if v1 else "/sys/fs/cgroup", name)
    require(os.access(folder.parent, os.W_OK), "needs root, to make a cgroup")
    folder.mkdir()
    (folder / ("memory.limit_in_bytes" if v1 else "memory.max")).write_text("64M")
    yield folder / "cgroup.procs"
    folder.rmdir()


@pytest.mark.root
def test_the_out_of_memory_killer_is_named(backend, small_cgroup):
    # The test waits until it has been put into the cgroup, which a container cannot do for itself.
    backend.project.pytest_suite(
        """
        import time
        def test_greedy():
            before = open("/proc/self/cgroup").read()
            for _ in range(100):
                if open("/proc/self/cgroup").read() != before: break
                time.sleep(0.1)
            assert b"x" * 1_000_000_000
        """
    )
    process = backend.project.start("run")
    wait_for_start(backend.project, "test_greedy")
    small_cgroup.write_text(str(only_pytest(backend.mark)))
    assert "out-of-memory killer" in backend.project.finish(process).expect(1).test("test_greedy")["message"]
