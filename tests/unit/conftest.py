"""A test in this folder fails if it, or one of its fixtures, starts a process."""

import multiprocessing.util
import sys

import pytest

from accelci import git
from support.in_process import InProcessProject

# multiprocessing's `spawn` raises no audit event, so the guard raises this one for it.
SPAWN = "multiprocessing.spawn"
STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.spawn", "os.system", SPAWN}

refusals = None  # a list while a test of this folder is set up, run or torn down


def refuse_processes(event, arguments):
    if refusals is not None and event in STARTS:
        refusals.append(f"a unit test may start no process; move it to tests/integration: {event}{arguments[:2]}")
        pytest.fail(refusals[-1])


def guarded():
    """Fails afterwards too, since the code under test may catch the refusal, or meet it in a thread."""
    global refusals
    refusals = refused = []
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(multiprocessing.util, "spawnv_passfds", lambda *arguments: sys.audit(SPAWN, *arguments))
            result = yield
    except pytest.skip.Exception:
        if not refused:
            raise
    finally:
        refusals = None
    if refused:
        pytest.fail(refused[0], pytrace=False)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from guarded())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    if nextitem is None:  # the last test also ends the engines and hosts of the integration tests
        return (yield)
    return (yield from guarded())


pytest_runtest_call = pytest_runtest_setup
sys.addaudithook(refuse_processes)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """It is in no repository, so git need not be asked."""

    def no_repository(*_):
        raise git.GitError("not a git repository")

    monkeypatch.setattr(git, "git_bytes", no_repository)
    return InProcessProject(tmp_path)
