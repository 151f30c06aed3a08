"""What a run still owes, through the real command: after retries, edits, narrowed runs and merges."""

import pytest

CHAIN = """
    import os, pytest
    STATE = set()
    def test_build(): STATE.add("model")
    def test_train():
        assert os.path.exists("../tried") or open("../tried", "w").close()
        STATE.add("weights")
    def test_eval():
        if STATE != {"model", "weights"}: pytest.skip("an earlier step is missing")
        assert "BROKEN" not in os.environ
"""


def attempts(run, test):
    return [attempt["outcome"] for attempt in run.test(test)["attempts"]]


@pytest.mark.parametrize(("env", "outcome"), [({}, "passed"), ({"BROKEN": "1"}, "failed")])
def test_a_test_that_skipped_behind_a_flaky_one_really_runs(project, env, outcome):
    project.pytest_suite(CHAIN, retries=1, isolate="file")
    run = project.accelci("run", env=env).expect(int(outcome == "failed"))
    assert run.outcomes() == {"test_build": "passed", "test_train": "flaky", "test_eval": outcome}


@pytest.mark.slow
@pytest.mark.extended
def test_neither_a_merge_nor_a_rerun_takes_a_skip_for_granted(project):
    project.pytest_suite(CHAIN, isolate="file")
    broken = {"BROKEN": "1"}
    project.accelci("run", "--out", "../whole", env=broken).expect(1)
    project.accelci("run", "test_train", "test_eval", "--out", "../named", env=broken).expect(0)
    merged = project.accelci("merge", "../whole", "../named", "--out", "../merged").expect(3)
    assert "test_eval skipped while test_it.py::test_train had not passed" in merged.test("doubtful skips")["message"]
    again = project.accelci("rerun", "../merged", "--out", "../again", env=broken).expect(1)
    assert again.outcomes()["test_eval"] == "failed"
    mended = project.accelci("rerun", "../again").expect(0)
    assert attempts(mended, "test_eval") == ["skipped", "passed"]


def test_a_skip_that_no_test_can_cause_costs_no_further_attempt(project):
    tests = """
        import os, unittest, pytest
        def test_first(): pass
        def test_flaky(): assert os.path.exists("../tried") or open("../tried", "w").close()
        @pytest.mark.skipif(True, reason="no card")
        def test_mark(): pass
        def test_import():
            if os.sep: pytest.importorskip("no_such_framework")
        def test_plain(): pytest.skip("later")
        @pytest.mark.xfail
        def test_expected(): assert 0
        class TestOld(unittest.TestCase):
            @unittest.skip("later")
            def test_decorated(self): pass
    """
    project.pytest_suite(tests, retries=1)
    run = project.accelci("run").expect(0)
    assert [name for name, test in run.tests().items() if len(test["attempts"]) > 1] == ["test_it.py::test_flaky"]


@pytest.mark.slow
@pytest.mark.extended
def test_after_an_edit_the_failures_go_first_and_nothing_is_carried(project):
    project.write("test_it.py", "from ops import N\ndef test_a(): assert N != 2\ndef test_b(): assert N >= 2")
    project.workflow({"unit": {"kind": "pytest"}, "lint": {"kind": "command", "command": "true"}})
    project.write("ops.py", "N = 0")
    project.accelci("run").expect(1)
    for source, status, expected in [
        ("N = -1", 1, {"test_a": "not_run", "test_b": "failed", "lint": "not_run"}),
        ("N = 1 + 1", 1, {"test_a": "failed", "test_b": "passed"}),
        ("N = 1 + 1 + 1", 0, {"test_a": "passed", "test_b": "passed", "lint": "passed"}),
    ]:
        project.write("ops.py", source)
        run = project.accelci("rerun").expect(status)
        assert expected.items() <= run.outcomes().items()
        assert not any(test["carried_from"] for test in run.tests().values())


def test_a_name_that_matches_nothing_is_owed_and_gets_a_suggestion(project):
    project.pytest_suite("def test_a(): pass\ndef test_all_reduce(): assert 0")
    run = project.accelci("run", "test_a", "test_it.py::test_allreduce").expect(3)
    assert "did you mean 'test_it.py::test_all_reduce'?" in run.test("test_allreduce")["message"]
    assert 'type="not_run"' in (run.folder / "junit.xml").read_text()
    project.accelci("rerun").expect(3)


@pytest.mark.slow
def test_an_inherited_filter_leaves_the_rest_owed(project):
    project.pytest_suite("def test_a(): pass\ndef test_b(): assert 0")
    project.accelci("run", "--out", "../part", env={"PYTEST_ADDOPTS": "-k test_a"}).expect(0)
    merged = project.accelci("merge", "../part", "--out", "../merged").expect(3)
    assert "PYTEST_ADDOPTS" in merged.test("other tests")["message"]
    again = project.accelci("rerun", "../merged").expect(1)
    assert again.outcomes() == {"test_a": "passed", "test_b": "failed"}
