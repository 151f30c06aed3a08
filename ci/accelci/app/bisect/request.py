"""What a search is asked for, and the cell and the recorded failure that this means."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from accelci.app.execute import PlannedRun, prepare_run
from accelci.app.workspace import Workspace
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.errors import UsageError
from accelci.model import FAILURES, Attempt, CellResult, Run, Selection
from accelci.names import did_you_mean, matches
from accelci.plan.cells import Cell
from accelci.results.combine import evidence_of
from accelci.results.folder import RunFolder, newest_runs
from accelci.results.out_folders import out_folders

_RUNS_READ = 20


class RecordedFailure(NamedTuple):
    """A failed attempt of the test, in an earlier run."""

    run: Run
    cell: CellResult
    test: str
    attempt: Attempt

    def tests_before(self) -> list[str]:
        """Those that its process had run, in their order."""
        own = self.attempt
        earlier = {
            attempt.tests_before: test.id
            for test in evidence_of(self.cell)
            for attempt in test.attempts
            if own.process and attempt.process == own.process and attempt.tests_before < own.tests_before
        }
        return [earlier[place] for place in sorted(earlier)]


def means(name: str, test: str) -> bool:
    """A path is typed from the user's folder, and an id starts at pytest's root."""
    return matches(name, test) or ("::" in name and matches(name[name.partition("::")[0].rfind("/") + 1 :], test))


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command line of one search."""

    workspace: Workspace
    test: str
    good: str | None = None
    bad: str | None = None
    metric: str | None = None
    axis: str | None = None
    order: bool = False
    run: Path | None = None
    cell: str | None = None
    card_seconds: float
    most_trials: int
    cancel: Cancellation
    say: Callable[[str], None]

    @cached_property
    def _cells(self) -> dict[str, Cell]:
        """Those that may have the test."""
        plan = self.workspace.plan(Selection(cells=(self.cell,) if self.cell else (), tests=(self.test,)))
        return {cell.name: cell for cell in plan.selected if self.cell in (None, cell.name)}

    def _runs(self) -> Iterator[Run]:
        if self.run:
            yield RunFolder.open(self.run).load()
            return
        for folder in map(RunFolder, newest_runs(out_folders())[:_RUNS_READ]):
            with contextlib.suppress(UsageError):
                yield folder.load()

    @cached_property
    def failure(self) -> RecordedFailure | None:
        """The latest. For --order, it is the latest that came after other tests."""
        for run in self._runs():
            found = [
                RecordedFailure(run, cell, test.id, attempt)
                for cell in run.cells
                if cell.name in self._cells
                for test in evidence_of(cell)
                if not test.step and means(self.test, test.id)
                for attempt in test.attempts
                if attempt.outcome in FAILURES and (attempt.tests_before or not self.order)
            ]
            found = [each for each in found if each.test == self.test] or found
            if len(tests := sorted({each.test for each in found})) > 1:
                raise several_tests(self.test, tests)
            if found:
                return found[0]
        return None

    @cached_property
    def chosen_cell(self) -> Cell:
        axes = {"runner", *(axis for cell in self._cells.values() for axis in cell.axes)}
        if self.axis and self.axis not in axes:
            raise UsageError(f"--over: the matrix has no axis {self.axis!r}. {did_you_mean(self.axis, axes)}")
        if self.failure:
            return self._cells[self.failure.cell.name]
        named = [cell for cell in self._cells.values() if cell.info.suite == self.test]
        needed = {suite for cell in self._cells.values() for suite in cell.suite.needs}
        cells = named or [cell for cell in self._cells.values() if cell.info.suite not in needed]
        cells = [cell for cell in cells if cell.suite.kind == "pytest" and ".py" in self.test] or cells
        if len(cells) > 1 and not (self.axis and len({value_of(cell, self.axis) for cell in cells}) == len(cells)):
            raise UsageError(f"say with --cell where the test fails. Choose from: {', '.join(self._cells)}.")
        return cells[0]

    def planned(self, cell: Cell, tests: tuple[str, ...] = ()) -> PlannedRun:
        """A run of the cell in the user's tree. Of the suites that it needs, only those that hand it files run."""
        workspace = self.workspace
        if workspace.paths and tests and self.failure:  # with no workflow, the run says what the suite was
            workspace = replace(workspace, paths=self.failure.run.info.paths or workspace.paths)
        done = [each.info.suite for each in workspace.plan().cells if not each.suite.handed_on]
        plan = workspace.plan(Selection(cells=(cell.name,)), done)
        plan = replace(plan, selection=replace(plan.selection, tests=tests or (self.test,)))
        return prepare_run(workspace, plan, Options(low_priority=True))

    def check_trust(self, commit: str | None) -> None:
        run = self.failure.run.info if self.failure else None
        if run and run.untrusted and run.commit == commit and self.workspace.trusted_ref is None:
            raise UsageError(f"run {run.id} has tested this commit as untrusted, so give --untrusted and --base.")


def value_of(cell: Cell, axis: str) -> str | None:
    return cell.info.runner if axis == "runner" else cell.axes.get(axis)


def several_tests(name: str, tests: list[str]) -> UsageError:
    return UsageError(f"{name!r} names {len(tests)} tests. Choose one, such as {tests[0]} or {tests[1]}.")
