"""What comparisons mean for the verdict, and for what a re-run owes."""

import pytest

from accelci.causes import Why
from accelci.model import Attempt, CellInfo, CellResult, Metric, MetricComparison, RunInfo, Session, TestResult
from accelci.results.verdict import judge_cell, owed

RUN = RunInfo(id="r", workflow="ci", started=0)
COST = (Metric(name="cost", value=1, declared=("cost",)),)


def result(name, outcome="passed", metrics=(), **more):
    return TestResult(id=name, outcome=outcome, attempts=(Attempt(outcome=outcome, metrics=metrics),), **more)


def session(found):
    """A verdict or a cause. With None it ended before it had compared, and with False it was not asked to."""
    said = {"verdict": found} if isinstance(found, str) else {"cause": found}
    compared = (MetricComparison(cell="c", test="a", metric="cost", **said),) if found else ()
    return Session(run="r", started=0, listed=True, against=None if found is False else "abc", compared=compared)


def judged(tests, found, named=()):
    info = CellInfo(name="c", metrics={"cost": named})
    cell = judge_cell(CellResult(name="c", tests=tuple(tests), sessions=tuple(map(session, found))), info, RUN)
    return cell, owed(cell, info, RUN)


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        ([False], "passed"),
        (["undecided"], "passed"),
        ([Why.NO_BASE()], "passed"),
        (["worse"], "failed"),
        (["worse", "undecided"], "failed"),
        (["worse", False], "failed"),
        (["worse", None], "failed"),
        (["worse", Why.BASE_UNUSABLE()], "failed"),
        (["worse", "same"], "passed"),
        (["same", "worse"], "failed"),
        ([Why.METRIC_VANISHED(metric="cost")], "failed"),
        ([None], "inconclusive"),
        ([None, False], "inconclusive"),
        ([Why.BASE_UNUSABLE()], "inconclusive"),
        ([Why.BASE_UNUSABLE(), "undecided"], "passed"),
    ],
)
def test_sessions_in_turn(found, verdict):
    cell, left = judged([result("a", metrics=COST), result("b")], found)
    assert cell.verdict == verdict
    if verdict != "passed":
        assert left.settled == {"b"}


def test_a_muted_test_may_be_worse():
    assert judged([result("a", metrics=COST, muted=True), result("b")], ["worse"])[0].verdict == "passed"


@pytest.mark.parametrize(
    ("giver", "named", "verdict"),
    [
        (result("a"), (), "failed"),
        (result("a", "skipped"), (), "failed"),
        (result("a", "skipped"), ("a",), "passed"),
        (result("a", "skipped"), ("renamed",), "failed"),
        (result("a", "failed", muted=True), (), "passed"),
        (result("a", "failed", muted=True), ("a",), "passed"),
        (result("a", "failed", muted=True), ("renamed",), "failed"),
    ],
)
def test_a_metric_that_no_test_gave(giver, named, verdict):
    assert judged([giver, result("b")], [False], named)[0].verdict == verdict
