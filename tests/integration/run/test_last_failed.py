"""`--lf` keeps a failure until a later run clears it."""

import shutil

import pytest

TESTS = """
import os
def test_a(): assert os.path.exists("a")
def test_b(): assert os.path.exists("b")
def test_ok(): pass
"""


@pytest.mark.extended
def test_a_failure_stays_through_runs_that_do_not_reach_it(project):
    project.write("tests/pytest.ini", "[pytest]")  # so ids start there
    project.write("tests/test_it.py", TESTS)
    lint = {"kind": "command", "command": "false"}
    project.workflow({"unit": {"kind": "pytest", "paths": ["tests"], "retries": 1}, "lint": lint}, {"devices": 1})
    project.accelci("run").expect(1)
    run = project.accelci("run", "--lf", "--pdb").expect(1)  # no input is the same as `q`
    assert (len(run.test("test_a")["attempts"]), run.test("test_b")["outcome"]) == (1, "not_run")
    project.write("a", "")
    assert project.accelci("run", "-xvs", "tests/test_it.py::test_a").expect(0).outcomes() == {"test_a": "passed"}
    assert project.accelci("run", "--lf", "tests").expect(1).outcomes() == {"test_b": "failed"}


@pytest.mark.extended
def test_what_a_failure_held_back_runs_too_and_a_needed_cell_matches_no_keyword(project):
    project.write("test_it.py", "def test_ok(): pass")
    unit = {"kind": "pytest", "needs": ["smoke"], "build": "echo built-ok"}
    project.workflow({"smoke": {"kind": "command", "command": "test -e fixed"}, "unit": unit})
    project.accelci("run").expect(1)
    project.write("fixed", "")
    assert project.accelci("run", "--lf").expect(0).outcomes() == {"smoke": "passed", "test_ok": "passed"}
    assert project.accelci("logs", "build").expect(0).output == "--- unit/box  build\nbuilt-ok\n"
    project.accelci("run", "-k", "tpyo").expect(3)


def test_with_no_workflow_no_run_is_whole_and_a_removed_test_is_forgotten(project):
    project.write("pytest.ini", "[pytest]\ntestpaths = tests")
    project.write("test_elsewhere.py", "import nothing")
    project.write("tests/test_it.py", TESTS)
    run = project.accelci("run", "-k", "test_a").expect(1)
    assert run.outcomes() == {"test_a": "failed"}
    assert "no accelci.yaml was found" in run.output
    project.write("tests/test_it.py", "def test_ok(): pass")
    project.accelci("run", "--lf").expect(3)
    run = project.accelci("run", "--lf").expect(0)
    assert run.results["cells"][0]["coverage"] == "part"
    assert run.results["info"]["selection"]["tests"]  # so `publish` posts no success


@pytest.mark.extended
def test_runs_in_other_folders_count_for_as_long_as_they_are_there(project):
    project.pytest_suite(TESTS)
    project.write("a", "")
    project.accelci("run", "--out", "../first").expect(1)
    project.write("b", "")
    assert project.accelci("run", "--lf", "--out", "../second").expect(0).outcomes() == {"test_b": "passed"}
    shutil.rmtree(project.root / "../second")
    assert project.accelci("run", "--lf").expect(0).outcomes() == {"test_b": "passed"}
