import shutil

import pytest

from accelci import events
from accelci.model import Attempt, Case, CellInfo, RunInfo, Selection, TestResult
from accelci.results.carry import carry
from accelci.results.folder import Journal, RunFolder, file_name
from accelci.results.foreign import read_results

GREEN = '<testsuite><testcase name="a"/></testsuite>'
RED = '<testsuite><testcase name="a"><failure message="boom"/></testcase></testsuite>'


@pytest.fixture
def make_run(project):
    """A run of the cells `unit/npu` and `unit/mlu`, with `outcomes` by cell and test. `!name` is a step."""

    def make(name, started, outcomes, *, cut=False, tests=(), unaffected=(), warning=None, against=None, **info):
        folder = RunFolder.create(name, project.root / name)
        cells = tuple(
            CellInfo(name=cell, suite="unit", selected=cell in outcomes, unaffected=cell in unaffected)
            for cell in ("unit/npu", "unit/mlu")
        )
        selection = Selection(cells=tuple(outcomes), tests=tests, against=against)
        info = {"workflow": "ci", "commit": "a" * 40, **info}
        journal = Journal(folder.journal)
        journal(events.RunStarted(info=RunInfo(id=name, started=started, cells=cells, selection=selection, **info)))
        if warning:
            journal(events.Notice(level="warning", text=warning))
        for cell, results in outcomes.items():
            planned = tuple(events.PlannedTest(id=test, width=1) for test in results if not test.startswith("!"))
            if planned:
                journal(events.CellListed(cell=cell, tests=planned))
            for test, outcome in results.items():
                attempt = Attempt(outcome=outcome, log=folder.write_log(cell, test, f"{test} in {name}".encode()))
                if test.startswith("!"):
                    journal(events.StepFailed(cell=cell, step=test[1:], attempt=attempt))
                elif outcome != "not_run":
                    journal(events.AttemptFinished(worker=1, cell=cell, test=test, attempt=attempt))
            if not cut:
                journal(events.CellFinished(cell=cell))
        if not cut:
            journal(events.RunFinished())
        journal.close()
        return folder

    return make


def merge(project, *inputs, out="out"):
    return project.accelci("merge", *inputs, "--out", out)


@pytest.mark.parametrize("bad", ["absent.xml", "none*.xml", "notes.txt", "docs", "died", "zeroed", "damaged"])
def test_bad_input_makes_no_folder(project, bad):
    project.write("good.xml", GREEN)
    project.write("notes.txt", "hello")
    project.write("docs/notes.txt", "hello")
    project.write("died/one.xml", GREEN)
    project.write("died/two.xml", "")
    project.write("zeroed/one.xml", GREEN)
    project.write("zeroed/two.xml", bytes(4096))
    project.write("damaged/events.jsonl", '{"event": "run_started"}\n')
    assert bad in merge(project, "good.xml", bad, out="new/out").expect(2).output
    assert not (project.root / "new").exists()


def test_a_file_without_tests_is_inconclusive(project):
    project.write("good.xml", GREEN)
    project.write("none.xml", "<testsuites/>")
    merge(project, "*.xml").expect(3)


def test_jobs_make_one_run(project, make_run):
    make_run("jobs/1", 1, {"unit/npu": {"a": "passed"}}, warning="card 3 is sick")
    make_run("jobs/2", 2, {"unit/mlu": {"a": "passed"}})
    done = merge(project, "jobs").expect(0)
    run = RunFolder(done.folder).load()
    assert (run.info.selection.narrowed, run.info.mixed, run.info.commit) == (False, False, "a" * 40)
    assert run.warnings == ("card 3 is sick",)
    shutil.rmtree(project.root / "jobs")
    assert (done.folder / done.test("a", "unit/npu")["attempts"][0]["log"]).read_text() == "a in jobs/1"


def test_a_missing_cell_is_not_run_unless_nobody_owes_it(project, make_run):
    make_run("one", 1, {"unit/npu": {"a": "passed"}})
    make_run("two", 1, {"unit/npu": {"a": "passed"}}, unaffected=["unit/mlu"])
    assert merge(project, "one").expect(3).outcomes("unit/mlu") == {"unit": "not_run"}
    assert merge(project, "two", out="spared").expect(0).outcomes("unit/mlu") == {}
    make_run("late", 0, {"unit/mlu": {"a": "passed"}})
    assert merge(project, "out", "late", out="again").expect(0).outcomes("unit/mlu") == {"a": "passed"}


BOTH_PASS = {"a": "passed", "b": "passed"}
NAMED = {"tests": ("a",)}
CUT = {"cut": True}


@pytest.mark.parametrize(
    ("older", "older_keys", "newer", "newer_keys", "merged"),
    [
        ({"a": "failed", "b": "passed"}, {}, BOTH_PASS, {}, BOTH_PASS),
        (BOTH_PASS, {}, {"a": "failed", "b": "passed"}, {}, {"a": "failed", "b": "passed"}),
        ({"a": "failed", "b": "failed"}, {}, {"a": "passed"}, NAMED, {"a": "passed", "b": "failed"}),
        ({"a": "failed", "b": "failed"}, {}, {"a": "passed", "b": "not_run"}, CUT, {"a": "passed", "b": "failed"}),
        ({"a": "passed"}, NAMED, {"a": "passed"}, NAMED, {"a": "passed", "other tests": "not_run"}),
        ({"!build": "error"}, {}, BOTH_PASS, {}, BOTH_PASS),
        (BOTH_PASS, {}, {"!build": "error"}, {}, BOTH_PASS | {"build": "error"}),
        ({"a": "passed", "!exit": "error"}, {}, {"a": "not_run"}, {}, {"a": "passed", "exit": "error"}),
        ({"a": "passed", "!exit": "error"}, {}, {"a": "passed"}, NAMED, {"a": "passed", "exit": "error"}),
        ({}, CUT, BOTH_PASS, {}, BOTH_PASS),
        (BOTH_PASS, {}, {}, CUT, BOTH_PASS),
        (BOTH_PASS, CUT, BOTH_PASS, {}, BOTH_PASS),
        ({"a": "failed"}, {}, {"a": "passed"}, CUT, {"a": "passed", "worker exit": "not_run"}),
    ],
)
def test_two_runs_of_one_cell(project, make_run, older, older_keys, newer, newer_keys, merged):
    make_run("older", 1, {"unit/npu": older}, unaffected=["unit/mlu"], **older_keys)
    make_run("newer", 2, {"unit/npu": newer}, unaffected=["unit/mlu"], **newer_keys)
    done = merge(project, "newer", "older")
    assert done.outcomes() == merged
    done.expect(1 if {"failed", "error"} & set(merged.values()) else 3 if "not_run" in merged.values() else 0)
    assert done.results["info"]["selection"]["tests"] == []  # a merge owes its cells whole


def test_merging_does_not_make_old_results_new(project, make_run):
    make_run("older", 1, {"unit/npu": {"a": "passed"}})
    make_run("newer", 2, {"unit/npu": {"a": "failed"}})
    merge(project, "older", out="first")
    assert merge(project, "first", "newer").outcomes("unit/npu") == {"a": "failed"}


def test_a_later_merge_completes_a_narrowed_cell(project, make_run):
    make_run("named", 3, {"unit/npu": {"a": "passed"}}, **NAMED)
    make_run("mlu", 2, {"unit/mlu": BOTH_PASS})
    make_run("npu", 1, {"unit/npu": {"a": "failed", "b": "passed"}})
    merge(project, "named", "mlu", out="first").expect(3)
    assert merge(project, "first", "npu").expect(0).outcomes("unit/npu") == BOTH_PASS


def test_namesakes_from_elsewhere_erase_no_failure(project, make_run):
    for name, content in (("red", RED), ("green", GREEN)):
        project.write("junit.xml", content)
        merge(project, "junit.xml", out=name)
    make_run("nightly", 1, {"unit/npu": {"a": "failed"}}, workflow="nightly", unaffected=["unit/mlu"])
    make_run("pr", 2, {"unit/npu": {"a": "passed"}}, workflow="pr", unaffected=["unit/mlu"])
    done = merge(project, "red", "green", "nightly", "pr")
    assert {cell["name"]: cell["verdict"] for cell in done.results["cells"]} == {
        "nightly/unit/npu": "failed",
        "pr/unit/npu": "passed",
        "junit": "failed",
        "junit (2)": "passed",
    }


@pytest.mark.parametrize("other", [{"commit": "b" * 40, "source_digest": "1"}, {"source_digest": "2"}])
def test_different_sources_are_mixed(project, make_run, other):
    make_run("one", 1, {"unit/npu": {"a": "passed"}}, source_digest="1")
    make_run("two", 2, {"unit/mlu": {"a": "passed"}}, **other)
    done = merge(project, "one", "two")
    assert done.results["info"]["mixed"]
    assert "speaks for no commit" in done.output


def test_one_doubtful_input_marks_the_whole(project, make_run):
    make_run("one", 1, {"unit/npu": {"a": "passed"}}, dirty=True, untrusted=True, mixed=True)
    make_run("two", 2, {"unit/mlu": {"a": "passed"}})
    info = merge(project, "one", "two").results["info"]
    assert (info["dirty"], info["untrusted"], info["mixed"]) == (True, True, True)


def test_our_junit_reads_back(project, make_run):
    outcomes = {"p": "passed", "f": "failed", "e": "error", "s": "skipped", "n": "not_run"}
    make_run("one", 1, {"unit/npu": outcomes, "unit/mlu": {"f": "passed"}})
    read_back = {test.id: test.outcome for test in read_results(merge(project, "one").folder / "junit.xml")}
    assert read_back == {f"unit/npu::{test}": outcome for test, outcome in outcomes.items()} | {"unit/mlu::f": "passed"}


def test_carry_copies_nothing_from_outside_the_run(project, make_run):
    source = make_run("one", 1, {"unit/npu": {"a": "passed"}})
    outside = project.write("private/key", "private")
    artifacts = f"artifacts/{file_name('unit/npu')}"
    project.write(f"one/{artifacts}/dist/op.so", "built").chmod(0o755)
    for name, target in (("alias", "dist/op.so"), ("file", outside), ("folder", outside.parent), ("loop", "loop")):
        (source.path / artifacts / name).symlink_to(target)
    rank = Case(name="rank 1", outcome="failed", log=source.write_log("unit/npu", "rank", b"rank's log"))
    test = TestResult(
        id="a", outcome="failed", attempts=(Attempt(outcome="failed", log="../private/key", cases=(rank,)),)
    )
    into = RunFolder.create("two", project.root / "two")
    [carried] = carry(source, "unit/npu", [test], into)
    assert carried.attempts[0].log is None
    assert into.log_path(carried.attempts[0].cases[0].log).read_text() == "rank's log"
    copied = into.path / artifacts
    assert sorted(str(path.relative_to(copied)) for path in copied.rglob("*")) == ["alias", "dist", "dist/op.so"]
    assert (copied / "dist/op.so").stat().st_mode & 0o100


SESSION = "===== test session starts =====\ncollected 2 items\n"
LAST_TEST = "Start testing: today\n1/1 Test: op\nOutput:\nTest Failed.\n<end of output>\n%s\n"
UNITTEST = f"{'-' * 70}\nRan 1 test in 0.1s\n\n%s\n"


@pytest.mark.parametrize(
    ("name", "text", "red"),
    [
        ("npu.log", f"{SESSION}== short test summary info ==\nFAILED a.py::t - no\n== 1 failed in 1.0s ==", "a.py::t"),
        ("npu.txt", "F.\r\n\x1b[31m1 failed, 1 passed in 1.0s\x1b[0m\r\n".encode("utf-16"), "pytest"),
        ("killed.log", f"{SESSION}a.py .", "reading results"),
        ("stopped.log", f"{SESSION}!!!! KeyboardInterrupt !!!!\n== 1 passed in 1.0s ==", "pytest"),
        ("then.log", f"{SESSION}== 2 passed in 1.0s ==\n{UNITTEST % 'FAILED (failures=1)'}", "unittest"),
        ("after.log", f"{UNITTEST % 'OK'}{SESSION}== 1 error in 1.0s ==", "pytest"),
        ("LastTest.log", LAST_TEST % "Test Failed.", "op"),
        ("workerlog.0", "1 failed in 1.0s", "pytest"),
        ("job.o1234", "1 failed in 1.0s", "pytest"),
        ("torchrun.log", "[rank0]: 1 passed in 1.0s\n[rank1]: 1 failed in 1.0s", "pytest"),
        ("jenkins.log", "[2026-01-01T10:00:00.000Z] 1 failed in 1.0s", "pytest"),
        ("q.log", '.Fatal Python error: Aborted\n  File "/a/_pytest/python.py", line 1 in runtest', "reading results"),
        ("npu.log", "ImportError while loading conftest '/a/conftest.py'.\nE   ImportError: no", "pytest"),
        ("npu.log", "no tests ran in 0.00s\nERROR: file or directory not found: tests/a.py", "pytest"),
        ("npu.log", "pytest: error: unrecognized arguments: --cov", "pytest"),
        ("stdout", "1 failed in 1.0s", "pytest"),
        ("job.err", UNITTEST % "FAILED (errors=1)", "unittest"),
        ("npu.log", f"{SESSION}== 1 passed, 1 xfailed in 1.0s ==", None),
        ("list.log", f"{SESSION}== 1/2 tests collected (1 deselected) in 1.0s ==", None),
        ("LastTest.log", LAST_TEST % "Test Passed.", None),
        ("job.err", UNITTEST % "OK", None),
        ("README.md", "1 failed in 1.0s", None),
    ],
)
def test_a_search_passes_over_a_log_only_if_it_shows_no_failure(project, name, text, red):
    project.write("out/cpu.xml", GREEN)
    project.write(f"out/{name}", text)
    merged = project.accelci("merge", "out", "--out", "merged").expect(1 if red else 0)
    failing = [test for test, found in merged.tests().items() if found["outcome"] != "passed"]
    assert failing == ([red] if red else [])
    assert ("Ignored 1 file" in merged.output) == (not red)


def test_runs_that_compare_metrics_with_different_bases_are_refused(project, make_run):
    for started, (name, against) in enumerate(
        {"one": "b" * 40, "again": "b" * 40, "none": None, "other": "c" * 40}.items()
    ):
        make_run(name, started, {"unit/npu": {"a": "passed"}, "unit/mlu": {"a": "passed"}}, against=against)
    project.accelci("merge", "one", "again", "none", "--out", "alike").expect(0)
    for first in ("one", "alike"):
        refused = project.accelci("merge", first, "other", "--out", "mixed").expect(2)
        assert "with cccccccccccc. Merge only runs with the same --against." in refused.output
    assert not (project.root / "mixed").exists()
