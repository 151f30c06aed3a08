"""A project's coverage target, over all the sessions of a cell."""

import pytest

from accelci.model import Attempt, CellInfo, CellResult, CodeCoverage, RunInfo, Scope, Session, TestResult
from accelci.results.verdict import judge_cell, owed

INFO, RUN = CellInfo(name="unit"), RunInfo(id="run", workflow="ci", started=0.0)


def judged(*measured, names=()):
    runs = [str(number) for number in range(len(measured))]
    sessions = (
        Session(run=run, started=0.0, listed=True, scope=Scope(names=names), code_coverage=each)
        for run, each in zip(runs, measured, strict=True)
    )
    tests = (TestResult(id=run, outcome="passed", session=run, attempts=(Attempt(outcome="passed"),)) for run in runs)
    return judge_cell(CellResult(name="unit", tests=tuple(tests), sessions=tuple(sessions)), INFO, RUN)


def missing(places, target=90, count=10, **fields):
    return CodeCoverage(target=target, files={"ops.py": (count, places)}, **fields)


@pytest.mark.parametrize(
    ("measured", "verdict"),
    [
        ([missing("1")], "passed"),
        ([missing("1 2>3")], "failed"),
        ([missing("1 2 3"), missing("3 4 5")], "passed"),
        ([missing("1 2 3"), missing("2 3 4")], "failed"),
        ([missing("1", target=100, count=1000)], "failed"),
        ([missing("1", target=67, count=3)], "passed"),
        ([missing("1", target=67, count=3, precision=1)], "failed"),
        ([CodeCoverage(target=1)], "failed"),
        ([missing("1 2", partial=True)], "inconclusive"),
        ([None, missing("1 2")], "inconclusive"),
        ([None, missing("1")], "passed"),
    ],
)
def test_the_sessions_together_must_reach_it(measured, verdict):
    assert judged(*measured).verdict == verdict


def test_a_run_of_some_tests_is_not_held_to_it():
    assert judged(missing("1 2 3"), names=("0",)).verdict == "passed"


def test_after_a_miss_every_test_runs_again():
    cell = judged(missing("1 2"))
    assert cell.tests[-1].message == "the tests cover 80% of the code, and the target is 90%"
    assert not owed(cell, INFO, RUN).settled
