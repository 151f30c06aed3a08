"""What selection by use did in a cell, over all of its sessions: what it left out, and what it would have missed."""

from dataclasses import dataclass

from accelci.causes import Cause
from accelci.model import FAILURES, CellResult, Score


@dataclass(frozen=True, kw_only=True)
class SelectionResult:
    """One cell's."""

    applied: bool  # False where all tests ran, and the choice was only scored
    commit: str | None  # the record's
    why_whole: Cause | None
    tests: int  # with those that were left out
    left_out: dict[str, float]  # or that would have been, each with its card time
    missed: tuple[str, ...]  # the failures among those
    own: Score
    total: Score  # with the earlier runs


def selection_in(cell: CellResult) -> SelectionResult | None:
    if not (choices := [session.choice for session in cell.sessions if session.choice]):
        return None
    tests = {test.id: test for test in cell.tests if not test.step}
    spared = {test: seconds for choice in choices for test, seconds in choice.left_out.items()}
    absent = {test: seconds for test, seconds in spared.items() if test not in tests}
    scored = any(not (choice.applied or choice.why_whole) for choice in choices) and not absent
    failures = [test.id for test in tests.values() if test.outcome in FAILURES and not test.muted]
    missed = tuple(test for test in failures if test in spared)
    own = Score(runs=1, failures=len(failures), missed=len(missed)) if scored or missed else Score()
    earlier = choices[0].earlier
    return SelectionResult(
        applied=bool(absent) or all(choice.applied for choice in choices),
        commit=choices[-1].commit,
        why_whole=None if spared else next((choice.why_whole for choice in choices if choice.why_whole), None),
        tests=len(tests) + len(absent),
        left_out=absent or spared,
        missed=missed,
        own=own,
        total=Score(
            runs=earlier.runs + own.runs, failures=earlier.failures + own.failures, missed=earlier.missed + own.missed
        ),
    )


def left_out_of(cell: CellResult) -> set[str]:
    return {test for session in cell.sessions if session.choice for test in session.choice.left_out}
