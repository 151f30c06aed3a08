"""`accelci run`, its `--with` and `--shard`, and what `rerun` shares with it: signals, the folder and the reports."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from accelci import events
from accelci.app.execute import PlannedRun, prepare_run, run_plan
from accelci.app.finalize import Reporter, check_baseline, finish, import_writers_meanwhile
from accelci.app.workspace import Workspace
from accelci.config.host import load_host_settings
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.errors import UsageError
from accelci.model import RunInfo, Selection
from accelci.plan.cells import Cell, Plan
from accelci.plan.shards import parse_shard, sharded
from accelci.results.folder import RunFolder
from accelci.results.history.queries import expected_seconds
from accelci.results.merge.cells import CellInput, carry, oldest_first

if TYPE_CHECKING:
    from accelci.github.live import LiveStatuses


def plan_run(
    workspace: Workspace,
    selection: Selection,
    options: Options,
    with_runs: Iterable[Path] = (),
    shard: str | None = None,
    durations: Path | None = None,
) -> PlannedRun:
    previous = PreviousRuns(with_runs)
    plan = _shard_of(previous.plan(workspace, selection), shard, durations)
    planned = prepare_run(workspace, plan, options)
    return replace(planned, info=previous.joined(planned.info), carry=previous.carry)


def _shard_of(plan: Plan, shard: str | None, durations: Path | None) -> Plan:
    if shard is None:
        if durations:
            raise UsageError("--durations balances shards, so it needs --shard.")
        return plan
    try:
        record = RunFolder.open(durations).load() if durations else None
    except UsageError as error:
        raise UsageError(f"--durations: {error}") from None
    return sharded(plan, parse_shard(shard), record)


def run_and_report(
    planned: PlannedRun, reporter: Reporter, baseline: Path | None = None, live: "LiveStatuses | None" = None
) -> int:
    """Returns the exit status."""
    check_baseline(baseline)
    load_host_settings()  # refuses a bad file before there is a run folder
    planned = replace(planned, options=replace(planned.options, expected=expected_seconds(planned.info)))
    cancel = Cancellation()
    folder = RunFolder.create(planned.info.id, planned.workspace.out)
    import_writers_meanwhile()
    with live or contextlib.nullcontext():
        with reporter.progress() as display:
            run = run_plan(planned, cancel, live.beside(display) if live else display, folder)
        return finish(run, folder, reporter, baseline, planned.compared, live.conclude if live else None)


def _folders(path: Path) -> list[RunFolder]:
    """The run itself, or those right below it, as a download of several jobs' results leaves them."""
    try:
        return [RunFolder.open(path)]
    except UsageError:
        below = {file.parent for name in ("events.jsonl", "results.json") for file in path.glob(f"*/{name}")}
        if not below:
            raise
        return [RunFolder(folder) for folder in sorted(below)]


def _serves(held: CellInput, cell: Cell) -> bool:
    """A pass counts only if it is of the whole cell, and its artifacts have arrived."""
    lacks_artifacts = cell.suite.artifacts and not held.folder.artifacts(cell.name).is_dir()
    return held.cell.verdict != "passed" or (held.whole and not lacks_artifacts)


class PreviousRuns:
    """Owns the runs that `--with` names, and the choice of the cells that the new run takes from them."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._runs = oldest_first((folder, folder.load()) for path in paths for folder in _folders(path))
        self._newest = {cell.name: CellInput(folder, run, cell) for folder, run in self._runs for cell in run.cells}
        self._taken: list[CellInput] = []
        self._edited = False

    def plan(self, workspace: Workspace, selection: Selection) -> Plan:
        plan = workspace.plan(selection)
        if not self._runs:
            return plan
        done = {cell.name for cell in plan.cells if (held := self._newest.get(cell.name)) and _serves(held, cell)}
        plan = workspace.plan(selection, done)
        for cell in plan.selected:
            if plan.selection.runners and cell.info.runner not in plan.selection.runners:
                lack = "has lost its artifacts or ran only some tests" if cell.name in self._newest else "is missing"
                raise UsageError(f"--with: {cell.name} is {cell.info.why}, but its result {lack}. Run it first.")
        needed = {suite for cell in plan.selected for suite in cell.suite.needs}
        self._taken = [
            self._newest[cell.name]
            for cell in plan.cells
            if cell.name in done and cell.info.suite in needed and not (cell.info.selected or cell.info.unaffected)
        ]
        return plan

    def joined(self, info: RunInfo) -> RunInfo:
        """The run that is about to start, with the cells that it takes over."""
        for folder, run in self._runs:
            if fault := _mismatch(run.info, info):
                raise UsageError(f"--with: the run in {folder.path} {fault}.")
        origins = {held.cell.name: held.run.info for held in self._taken}
        self._edited = any(origin.source_digest != info.source_digest for origin in origins.values())
        cells = tuple(
            replace(cell, selected=True, why=f"from run {origins[cell.name].id}") if cell.name in origins else cell
            for cell in info.cells
        )
        return replace(info, cells=cells, mixed=self._edited)

    def carry(self, folder: RunFolder) -> Iterator[events.Event]:
        if self._edited:
            text = "uncommitted files have changed since the earlier run: this one mixes both, and cannot be published"
            yield events.Notice(level="warning", text=text)
        if self._runs and not self._taken:
            yield events.Notice(level="info", text="the chosen cells need nothing that --with holds")
        for held in self._taken:
            name = held.cell.name
            tests = carry(held.folder, name, held.cell.tests, folder)
            marked = tuple(replace(test, carried_from=test.carried_from or held.run.info.id) for test in tests)
            yield events.ResultsImported(cell=name, tests=marked, listed=held.cell.listed)
            if held.cell.shares:
                yield events.CellSharded(cell=name, shares=held.cell.shares)
            yield events.CellFinished(cell=name)


def _mismatch(earlier: RunInfo, now: RunInfo) -> str:
    if earlier.workflow != now.workflow:
        return f"is of the workflow {earlier.workflow!r}, not {now.workflow!r}"
    if earlier.commit != now.commit:
        return f"is of another commit: {(earlier.commit or 'none')[:12]!r}, not {(now.commit or 'none')[:12]!r}"
    if earlier.mixed:
        return "mixes results of different sources"
    if earlier.untrusted and not now.untrusted:
        return "is untrusted, so only a run with --untrusted may use it"
    return ""
