"""Converts a run of format 1, which recorded no sessions. Each cell becomes one session, as if it had just run."""

from dataclasses import replace

from accelci.causes import Why
from accelci.model import CellResult, Run, RunInfo, Session, TestResult
from accelci.results.verdict import NEW_SKIPS, OTHER_SHARDS, OTHER_TESTS

_NO_INPUT = str(Why.NO_INPUT())


def with_sessions(run: Run) -> Run:
    """The entries that stood for what was missing are dropped, and the judge implies them again."""
    marks = {_mark(test) for cell in run.cells for test in cell.tests[-3:]}
    info = replace(run.info, merged=not marks.isdisjoint({OTHER_TESTS, OTHER_SHARDS, _NO_INPUT}))
    cells = tuple(_cell(cell, info, OTHER_TESTS in marks) for cell in run.cells)
    strict = {cell.name for cell in info.cells if cell.fail_on_new_skips}  # every new skip there blocked
    changes = tuple(
        replace(change, blocks=True) if change.kind == "now_skipped" and change.cell in strict else change
        for change in run.comparison.changes
    )
    return replace(run, info=info, cells=cells, comparison=replace(run.comparison, changes=changes))


def _mark(test: TestResult) -> str | None:
    if test.step and test.message == _NO_INPUT:
        return _NO_INPUT
    return test.id if test.step and test.id in (OTHER_TESTS, OTHER_SHARDS, NEW_SKIPS) else None


def _cell(cell: CellResult, info: RunInfo, names_are_marked: bool) -> CellResult:
    marks = set(map(_mark, cell.tests))
    tests = tuple(replace(test, session=info.id) for test in cell.tests if not _mark(test))
    if _NO_INPUT in marks:
        return replace(cell, tests=tests, sessions=())
    planned = Session.of(info, cell.name)
    scope = replace(
        planned.scope,
        names=() if names_are_marked and OTHER_TESTS not in marks else planned.scope.names,
        shard=next(((share.index, share.count) for share in cell.shares), planned.scope.shard),
    )
    session = replace(
        planned,
        scope=scope,
        shares=cell.shares,
        partial=any(share.tests > len(tests) for share in cell.shares),
        matched=info.selection.tests,
        listed=cell.listed,
        complete=cell.listed and not any(test.outcome == "not_run" or test.carried_from for test in tests),
    )
    return replace(cell, tests=tests, sessions=(session,))
