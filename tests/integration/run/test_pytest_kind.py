"""A pytest suite behaves as under plain pytest, spread over leases."""

import subprocess
from collections import Counter

import pytest
from junitparser import JUnitXml

from support.backends import in_rig
from support.project import BIN

EVERY_OUTCOME = """
import os, unittest, pytest
@pytest.fixture
def broken(): raise RuntimeError("no data")
@pytest.fixture
def untidy():
    yield
    raise RuntimeError("cannot close")
def test_passes(from_conftest, capsys, tmp_path):
    print("hello")
    assert (from_conftest, capsys.readouterr().out) == (7, "hello\\n")
def test_fails(): assert [1, 2] == [1, 3]
def test_setup(broken): pass
def test_teardown(untidy): pass
def test_skips(): pytest.skip("not today")
@pytest.mark.xfail(reason="known")
def test_xfails(): assert False
@pytest.mark.xfail(strict=True)
def test_xpasses(): pass
@pytest.mark.nightly
def test_deselected(): assert False
@pytest.mark.parametrize("name", list({"a b", "中文", "x::y", "[", "*"}))
def test_names(name): pass
def check_by_ini(): pass
class TestOld(unittest.TestCase):
    def test_method(self): self.assertTrue(True)
"""


def plain_outcomes(project):
    subprocess.run([BIN / "pytest", "--junitxml=plain.xml"], cwd=project.root, env=project.env, capture_output=True)
    words = {"Failure": "failed", "Error": "error", "Skipped": "skipped"}
    cases = [case for suite in JUnitXml.fromfile(str(project.root / "plain.xml")) for case in suite]
    return Counter(words[type(case.result[0]).__name__] if case.result else "passed" for case in cases)


@pytest.mark.slow
def test_outcomes_are_plain_pytests(project):
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef from_conftest(): return 7")
    project.write(
        "pytest.ini",
        "[pytest]\naddopts = -m 'not nightly' --strict-markers\nmarkers = nightly\npython_functions = test_* check_*",
    )
    project.write("test_optional.py", "import pytest\npytest.importorskip('no_such_module')")
    project.pytest_suite(EVERY_OUTCOME)
    run = project.accelci("run").expect(1)
    assert Counter(test["outcome"] for test in run.tests().values()) == plain_outcomes(project)
    assert run.outcomes()["check_by_ini"] == "passed"
    assert run.test("test_skips")["message"] == "not today"
    assert run.test("test_setup")["message"] == "in setup: RuntimeError: no data"
    [attempt] = run.test("test_fails")["attempts"]
    assert (attempt["file"], attempt["line"]) == ("test_it.py", 11)
    assert "accelci run --cell unit/box --test test_it.py::test_fails" in run.output
    assert project.accelci("run", "--test", "test_it.py::test_names[*]").expect(0).outcomes() == {
        "test_names[*]": "passed"
    }


def test_widths_come_from_the_suite_marks_parameters_and_globs(project):
    project.pytest_suite(
        """
        import os, pytest
        def seen(): return len(os.environ["ACCELCI_DEVICES"].replace(",", " ").split())
        def test_default(): assert seen() == 2 == int(os.environ["ACCELCI_DEVICE_COUNT"])
        @pytest.mark.devices(1)
        @pytest.mark.parametrize("n", [1, *(pytest.param(n, marks=pytest.mark.devices(n)) for n in (0, 3))])
        def test_parameter(n): assert seen() == n
        @pytest.mark.devices("all")
        def test_all(): assert seen() == 4
        @pytest.mark.devices(1)
        def test_by_glob(): assert seen() == 3
        @pytest.mark.devices(8)
        def test_too_wide(): assert False
        @pytest.mark.devices("two")
        def test_bad_mark(): pass
        def test_disabled(): assert False
        """,
        {"devices": 4},
        devices=2,
        widths={"*glob": 3},
        disable=["test_disabled", "test_gone"],
    )
    run = project.accelci("run").expect(1)
    odd = {name: outcome for name, outcome in run.outcomes().items() if outcome != "passed"}
    assert odd == {"test_too_wide": "skipped", "test_bad_mark": "error", "test_disabled": "skipped"}
    assert len(run.tests()) == 9
    assert run.test("test_too_wide")["message"] == "needs 8 devices, and runner box has 4"
    assert "'test_gone'" in run.results["warnings"][0]


def test_a_test_that_comes_after_a_workers_last_one_gets_a_new_process(project):
    """Or it would build its session fixtures again. When `test_last` starts, no test is left to follow it."""
    project.pytest_suite(
        """
        import os, pytest, time
        @pytest.fixture(scope="session", autouse=True)
        def model():
            with open("built", "a") as log: print(os.getpid(), file=log)
        def test_moved():
            open("both-work", "w").close()
            while not os.path.exists("started"): time.sleep(0.02)
            if not os.path.exists("lost"):
                open("lost", "w").close()
                os.kill(os.getppid(), 9)
                time.sleep(60)
        def test_first():
            while not os.path.exists("both-work"): time.sleep(0.02)
        def test_last():
            open("started", "w").close()
            while not os.path.exists("lost"): time.sleep(0.02)
            time.sleep(0.5)
        """,
        {"devices": 2},
    )
    project.accelci("run").expect(0)
    built = (project.root / "built").read_text().split()
    assert len(set(built)) == len(built) > 1


def test_session_fixtures_are_built_once_a_worker_and_the_projects_n_is_neutralised(project):
    project.write("pytest.ini", "[pytest]\naddopts = -n 3")
    project.write(
        "conftest.py",
        """
        import os, pytest
        @pytest.fixture(scope="session", autouse=True)
        def model():
            with open("built", "a") as log: print("up", os.getpid(), file=log)
            yield
            with open("built", "a") as log: print("down", os.getpid(), file=log)
        """,
    )
    source = """
        import sys, time, pytest
        @pytest.mark.parametrize("n", range(6))
        def test_it(n):
            assert "xdist.dsession" not in sys.modules
            time.sleep(0.02 * n)
        """
    project.write("test_more.py", source)
    project.pytest_suite(source)
    run = project.accelci("run").expect(0)
    built = (project.root / "built").read_text().splitlines()
    assert len(built) == len(set(built)) == 4
    assert run.output.count("-n is ignored") == 1
    assert len(run.tests()) == 12


@pytest.mark.slow
def test_isolation_by_glob(project):
    source = "import os\ndef test_a(): print(os.getpid())\ndef test_b(): print(os.getpid())"
    for name in ("shared1", "shared2", "file1", "file2", "test"):
        project.write(f"test_{name}.py", source)
    isolate = {"test_file*": "file", "test_test.py": "test"}
    project.workflow({"unit": {"kind": "pytest", "isolate": isolate}}, {"devices": 1})
    run = project.accelci("run").expect(0)
    assert sorted(Counter(run.log(test) for test in run.tests()).values()) == [1, 1, 2, 2, 4]


@pytest.mark.engine
def test_forked_keeps_working(project, rig):
    """In the image, since pytest-forked does not work with the newest pytest."""
    in_rig(project, rig)
    project.pytest_suite(
        """
        import os
        poisoned = []
        def test_poisons():
            print("from the child")
            poisoned.append(1)
        def test_clean(): assert not poisoned
        def test_fails(): assert 1 == 2
        def test_crashes(): os.abort()
        """,
        args=["--forked"],
        devices="all",
    )
    run = project.accelci("run").expect(1)
    expected = {"test_poisons": "passed", "test_clean": "passed", "test_fails": "failed", "test_crashes": "error"}
    assert run.outcomes() == expected
    assert "signal 6" in run.test("test_crashes")["message"]
    assert run.log("test_poisons") == "from the child\n"


@pytest.mark.slow
def test_workers_share_one_lease_and_a_crash_or_hang_is_never_green(backend):
    backend.project.pytest_suite(
        """
        import ctypes, os, time, pytest
        def test_crashes(): ctypes.string_at(0)
        @pytest.mark.parametrize("n", range(4))
        def test_small(n, worker_id): print(worker_id, n)
        def test_hangs(): time.sleep(600)
        def test_fails(): assert False
        """,
        workers=2,
        devices=2,
        timeout=3,
    )
    run = backend.project.accelci("run").expect(1)
    small = {f"test_small[{n}]": "passed" for n in range(4)}
    assert run.outcomes() == {"test_crashes": "error", "test_hangs": "error", "test_fails": "failed", **small}
    assert run.test("test_crashes")["message"].startswith("the test's process was killed by SIGSEGV")
    assert "is in `test_hangs`" in run.test("test_hangs")["message"]
    assert run.log("test_small[3]") in ("gw0 3\n", "gw1 3\n")


@pytest.mark.slow
def test_with_workers_a_muted_failure_does_not_cover_a_plugin_that_fails_the_session(project):
    project.pytest_suite("def test_known(): assert False", workers=2, mute=["test_known"])
    project.accelci("run").expect(0)
    project.write(
        "conftest.py", "def pytest_sessionfinish(session):\n    if session.testsfailed: session.exitstatus = 1"
    )
    assert project.accelci("run").expect(1).outcomes() == {
        "test_known": "failed",
        "worker exit": "error",
        "session": "error",
    }


def test_one_of_several_workers_that_aborts_at_exit_is_not_green(project):
    project.pytest_suite("import atexit, os\ndef test_it(): atexit.register(os.abort)", workers=2)
    assert project.accelci("run").expect(1).outcomes() == {"test_it": "passed", "worker exit": "error"}


@pytest.mark.slow
def test_collection_faults_and_empty_cells(project):
    project.write("broken/test_bad.py", "import no_such_module")
    project.write("broken/test_good.py", "def test_it(): pass")
    project.write("conftest_broken/conftest.py", "raise RuntimeError('no config')")
    project.write("empty/test_none.py", "")
    project.write("skips/test_it.py", "import pytest\ndef test_it(): pytest.skip('no')")
    suites = {name: {"kind": "pytest", "root": name} for name in ("broken", "conftest_broken", "empty", "skips")}
    suites["disabled"] = {"kind": "pytest", "root": "broken", "disable": ["test_bad.py"]}
    project.workflow(suites | {"usage": {"kind": "pytest", "root": "skips", "args": ["--no-such-flag"]}})
    run = project.accelci("run").expect(1)
    assert run.outcomes("broken/box") == {"collection: test_bad.py": "error", "test_it": "passed"}
    assert "import no_such_module" in run.test("collection: test_bad.py")["attempts"][0]["details"]
    assert run.outcomes("disabled/box") == {"test_bad.py": "skipped", "test_it": "passed"}
    assert "RuntimeError: no config" in run.test("collection", "conftest_broken/box")["message"]
    assert "--no-such-flag" in run.test("collection", "usage/box")["message"]
    verdicts = {cell["name"]: cell["verdict"] for cell in run.results["cells"]}
    assert (verdicts["empty/box"], verdicts["skips/box"]) == ("inconclusive", "inconclusive")


@pytest.mark.slow
def test_a_collection_that_differs_between_listing_and_worker_is_never_green(project):
    project.pytest_suite(
        """
        import os, pytest
        COUNT = int(os.environ["ACCELCI_DEVICE_COUNT"])
        @pytest.mark.parametrize("count", [COUNT])
        def test_named_by_count(count): pass
        @pytest.mark.devices(1 if COUNT == 2 else 2)
        def test_changes_width(): pass
        @pytest.mark.devices(COUNT)
        def test_sizes_itself(): pass
        """
    )
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {
        "test_named_by_count[2]": "error",
        "test_changes_width": "error",
        "test_sizes_itself": "passed",
        "collection": "error",
    }
    assert "test_named_by_count[1]" in run.test("collection")["message"]


def test_rerunfailures_and_subtests_are_counted_truthfully(project):
    project.pytest_suite(
        """
        import unittest, pytest
        tries = []
        @pytest.mark.flaky(reruns=2)
        def test_third_time():
            tries.append(1)
            assert len(tries) == 3
        @pytest.mark.flaky(reruns=1)
        def test_never(): assert False
        def test_parts(subtests):
            for n in range(3):
                with subtests.test(n=n): assert n != 1
        class TestOld(unittest.TestCase):
            def test_old_parts(self):
                for n in range(2):
                    with self.subTest(n=n): self.assertEqual(n, 1)
        """
    )
    run = project.accelci("run").expect(1)
    attempts = {name.split("::")[-1]: [a["outcome"] for a in test["attempts"]] for name, test in run.tests().items()}
    assert attempts == {
        "test_third_time": ["failed", "failed", "passed"],
        "test_never": ["failed", "failed"],
        "test_parts": ["failed"],
        "test_old_parts": ["failed"],
    }
    assert run.outcomes()["test_third_time"] == "flaky"
    cases = {case["name"]: case["outcome"] for case in run.test("test_parts")["attempts"][0]["cases"]}
    assert cases == {"(n=0)": "passed", "(n=1)": "failed", "(n=2)": "passed"}


def test_the_projects_own_x_stops_the_cell(project):
    project.pytest_suite("import time\ndef test_a(): assert 0\ndef test_b(): time.sleep(600)", args=["-x"], devices=2)
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {"test_a": "failed", "test_b": "not_run"}
    assert run.test("test_b")["reason"] == "stopped"
