"""`accelci run --lf`: the failures of earlier runs that no later run has cleared."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from accelci.app.workspace import Workspace
from accelci.causes import Why
from accelci.errors import UsageError
from accelci.events import RunStarted
from accelci.model import FAILURES, CellResult, RunInfo, Scope, Selection, TestResult
from accelci.names import first_match
from accelci.plan.cells import Plan
from accelci.plan.named_paths import spellings
from accelci.results.combine import covers
from accelci.results.folder import RunFolder, newest_runs, read_journal
from accelci.results.out_folders import out_folders
from accelci.results.verdict import is_whole, may_hide_tests

_STOPPED = str(Why.SESSION_STOPPED(words=""))


@dataclass(frozen=True)
class _Failure:
    """A test that failed, or a step that stands for all that its cell was asked for."""

    run: RunInfo
    cell: str
    test: TestResult
    scope: Scope  # what must run to clear it


class _LaterResult:
    """Owns one result of a cell, and says which of the earlier failures it clears."""

    def __init__(self, cell: CellResult) -> None:
        self._sessions = () if may_hide_tests(cell) else cell.sessions
        tests = (test for test in cell.tests if not test.step)
        self._has_run = {test.id: test.outcome != "not_run" and not test.carried_from for test in tests}
        self.clears_all = is_whole(cell) and all(self._has_run.values())

    def clears(self, failure: _Failure) -> bool:
        """A test is also cleared where it was asked for, and no longer exists."""
        if not failure.test.step and failure.test.id in self._has_run:
            return self._has_run[failure.test.id]
        return covers(self._sessions, failure.scope)


def last_failed(workspace: Workspace, selection: Selection, say: Callable[[str], None]) -> tuple[Workspace, Selection]:
    """Narrows the selection to what has failed and not passed since. As in pytest, it stays whole if nothing has."""
    plan = workspace.plan(selection, done=[cell.info.suite for cell in workspace.plan().cells])
    suites = {cell.name: cell.suite for cell in plan.selected}

    def is_asked_for(failure: _Failure) -> bool:
        if failure.test.step or not selection.tests or "." in selection.tests:
            return True
        return any(first_match(selection.tests, each) for each in spellings(failure.test.id, suites[failure.cell]))

    failures = [*filter(is_asked_for, _standing_failures(plan, say))]
    if not failures:
        say("note     none of this is known to fail, so all of it runs")
        return workspace, selection
    if workspace.paths and not selection.tests:
        paths = dict.fromkeys(path for failure in failures for path in failure.run.paths)
        workspace = replace(workspace, paths=tuple(filter(os.path.exists, paths)) or workspace.paths)
    names = tuple(dict.fromkeys(name for failure in failures for name in failure.scope.names))
    if any(failure.test.step and (selection.tests or not failure.scope.names) for failure in failures):
        names = selection.tests
    cells = tuple(dict.fromkeys(failure.cell for failure in failures))
    return workspace, replace(selection, suites=(), cells=cells, tests=names)


def _standing_failures(plan: Plan, say: Callable[[str], None]) -> Iterator[_Failure]:
    later: dict[str, list[_LaterResult]] = {cell.name: [] for cell in plan.selected}  # of the cells still in question
    for folder in map(RunFolder, newest_runs(out_folders())):
        try:
            if not _has_any(folder, plan, later):
                continue
            run = folder.load()
        except UsageError as error:
            say(f"warning: --lf ignores {error}")
            continue
        for cell in (cell for cell in run.cells if cell.name in later):
            for failure in _failures_in(run.info, cell):
                if not any(result.clears(failure) for result in later[cell.name]):
                    yield failure
            later[cell.name].append(result := _LaterResult(cell))
            if result.clears_all:
                del later[cell.name]
        if not later:
            return


def _has_any(folder: RunFolder, plan: Plan, cells: Collection[str]) -> bool:
    """Reads only the run's first event, since a whole run takes long to load."""
    first = next(read_journal(folder.journal), None)
    if not isinstance(first, RunStarted) or first.info.workflow != plan.name:
        return False
    if folder.path.is_symlink() and first.info.id != folder.path.name:  # another run has taken that folder
        return False
    return any(cell.selected and cell.name in cells for cell in first.info.cells)


def _failures_in(run: RunInfo, cell: CellResult) -> Iterator[_Failure]:
    """Also what a failure has kept from running."""
    asked = replace(cell.sessions[-1].scope, shard=None) if cell.sessions else Scope()
    failed = [test for test in cell.tests if test.outcome in FAILURES or test.reason == "needs"]
    if not all(test.step for test in failed):  # quitting the debugger at a failure is no further one
        failed = [test for test in failed if not (test.step and test.message.startswith(_STOPPED))]
    for test in failed:
        yield _Failure(run, cell.name, test, asked if test.step else replace(asked, names=(test.id,)))
