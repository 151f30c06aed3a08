import pytest

from accelci import events
from accelci.model import Lineage, Selection, TestResult
from accelci.notify.message import has_news
from accelci.report.findings import label_in_words
from support.runs import attempt


def labels(run):
    return {label.test: str(label_in_words(label, run.comparison)) for label in run.comparison.labels}


def changes(run):
    return {change.test: change.kind for change in run.comparison.changes}


@pytest.mark.parametrize("chained", [False, True], ids=["history", "a chain of baselines"])
def test_labels_and_changes(runs, chained):
    def run(tests, **keys):
        return runs(tests, baseline=runs.folder.path if chained else None, **keys)

    passing = dict.fromkeys(["breaks", "old", "other", "shaky", "mended", "skips", "slow", "gone"], "passed")
    runs(passing | {"woken": "skipped"})
    red = {"old": attempt("failed", "at 12"), "other": attempt("failed", "one"), "mended": "failed", "woken": "skipped"}
    run(passing | red)
    run(passing | red | {"shaky": ["failed", "passed"]})
    now = dict.fromkeys(["breaks", "shaky", "woken", "fresh"], "failed") | {"mended": "passed", "skips": "skipped"}
    now |= {"old": attempt("failed", "at 34"), "other": attempt("error", "two"), "slow": attempt("passed", seconds=9)}
    remembered = 2 if chained else 3  # a run's folder keeps no record of the tests that passed
    change = run(now, branch=None)
    assert labels(change) == {
        "breaks": "new: passed on main at c3",
        "woken": "new: was skipped on main at c3",
        "fresh": "new: not seen on main at c3",
        "old": "already failing: fails on main since c2",
        "other": "already failing: fails on main since c2, but with another message",
        "shaky": f"flaky: failed and passed in 1 of {remembered} runs on main",
    }
    expected = {"fresh": "added", "mended": "fixed", "skips": "now_skipped", "slow": "slower", "gone": "removed"}
    assert changes(change) == expected


def test_a_chain_of_baselines_knows_a_flaky_test_for_as_long_as_the_history_does(runs):
    def both_say(tests):
        baseline = runs.folder
        by_history, by_chain = (labels(runs(tests, branch=None, baseline=each)) for each in (None, baseline.path))
        runs.folder = baseline
        assert by_chain == by_history
        return by_chain["t"]

    def follow(*outcomes):
        for outcome in outcomes:
            runs({"t": outcome}, baseline=runs.folder.path)

    runs({"t": ["failed", "passed"]})
    follow("skipped", "passed")
    assert both_say({"t": "failed"}) == "flaky: failed and passed in 1 of 3 runs on main"
    follow(*["passed"] * 17)
    assert both_say({"t": "failed"}) == "flaky: failed and passed in 1 of 20 runs on main"
    follow("passed")
    assert both_say({"t": "failed"}).startswith("new: passed on main")
    assert both_say({"t": ["failed", "passed"]}) == "flaky: failed and passed in this run, but not in 20 runs on main"


def test_without_a_baseline_only_what_the_run_proves_is_said(runs):
    def lose(builder):
        builder.passed_over(["lost"], "machine", "card 3 is sick")

    run = runs({"red": "failed", "retried": ["failed", "passed"], "lost": []}, extend=lose)
    assert labels(run) == {
        "red": "no baseline: nothing to compare with",
        "retried": "flaky: failed and passed in this run",
        "lost": "machine: card 3 is sick",
    }
    assert labels(runs({"lost": "failed"}, branch=None)) == {"lost": "no baseline: main has no result for it"}


@pytest.mark.parametrize(
    "keys",
    [
        {"branch": None},
        {"branch": "topic"},
        {"untrusted": True},
        {"dirty": True},
        {"mixed": True},
        {"workflow": "nightly"},
        {"lineage": Lineage(project="o/other", base_branch="main", branch="main")},
    ],
    ids=str,
)
def test_only_a_clean_run_of_the_base_branch_changes_its_record(runs, keys):
    runs({"t": "passed"})
    runs({"t": "failed"}, **keys)
    assert labels(runs({"t": "failed"}, branch=None)) == {"t": "new: passed on main at c1"}


def test_a_rerun_that_passes_shows_flakiness_and_what_it_carries_is_not_counted_again(runs):
    runs({"shaky": "failed", "kept": "passed"})
    kept = TestResult(id="kept", outcome="passed", attempts=(attempt("passed"),), carried_from="r1")
    carried = events.ResultsImported(cell="unit/box", tests=(kept,))
    runs({"shaky": "passed"}, commit="c1", extend=lambda builder: builder.add(carried))
    run = runs({"shaky": "failed", "kept": "failed"}, branch=None)
    assert [(label.kind, label.record) for label in run.comparison.labels] == [
        ("flaky", ("failed", "passed")),
        ("new", ("passed",)),
    ]


def test_tests_that_were_not_asked_for_or_not_collected_are_neither_removed_nor_added(runs):
    runs({"a": "passed", "b": "passed"})
    assert changes(runs({"a": "passed"}, selection=Selection(tests=("a",)))) == {}
    broken = events.StepFailed(cell="unit/box", step="collection: b.py", attempt=attempt("error"))
    run = runs({"a": "passed"}, extend=lambda builder: builder.add(broken))
    assert (changes(run), labels(run)) == ({}, {"collection: b.py": "new: not seen on main at c2"})
    again = runs({"a": "passed"}, branch=None, extend=lambda builder: builder.add(broken))
    assert labels(again) == {"collection: b.py": "already failing: fails on main since c3"}
    assert changes(runs({"a": "passed", "b": "passed"}, branch=None)) == {"collection: b.py": "fixed"}


@pytest.mark.parametrize("chained", [False, True], ids=["history", "a baseline"])
def test_a_repaired_build_is_a_fix_once_and_only_where_it_ran(runs, chained):
    def failing(step):
        return lambda builder: builder.add(events.StepFailed(cell="unit/box", step=step, attempt=attempt("error")))

    runs({"a": "passed"})
    runs({}, extend=failing("build"))
    baseline = {"baseline": runs.folder.path if chained else None}
    assert not has_news(runs({}, extend=failing("build"), branch=None, **baseline))
    assert "build" not in changes(runs({}, extend=failing("setup"), branch=None, **baseline))
    mended = runs({"a": "passed"}, **baseline)
    assert (changes(mended), has_news(mended)) == ({"build": "fixed"}, True)
    assert not has_news(runs({"a": "passed"}, baseline=runs.folder.path if chained else None))


def test_a_failure_older_than_the_record_keeps_its_first_commit(runs):
    for _ in range(23):
        run = runs({"t": "failed"})
    assert labels(run) == {"t": "already failing: fails on main since c1 or earlier"}
