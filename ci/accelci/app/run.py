"""`accelci run`, its `--with` and `--shard`, and what `rerun` shares with it: signals, the folder and the reports."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from accelci import events
from accelci.app.execute import PlannedRun, prepare_run, run_plan
from accelci.app.finalize import Reporter, check_baseline, finish, import_writers_meanwhile
from accelci.app.workspace import Workspace
from accelci.config.host import load_host_settings
from accelci.dispatch.options import Options, Terminal
from accelci.dispatch.run import Cancellation
from accelci.errors import UsageError
from accelci.model import Run, RunInfo, Scope, Selection
from accelci.names import DEFAULT_WORKFLOW
from accelci.plan.cells import Cell, Plan
from accelci.plan.shards import parse_shard, sharded
from accelci.results.carry import CellInput, imported, inherited_skips
from accelci.results.combine import combine, covers, oldest_first
from accelci.results.folder import RunFolder
from accelci.results.history.queries import expected_seconds
from accelci.results.out_folders import remember_out_folder
from accelci.results.verdict import how_altered, is_new_skips, judge_cell

if TYPE_CHECKING:
    from accelci.app.selection import SelectionByUse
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
    return previous.joined(prepare_run(workspace, plan, options))


def only_pytest(workspace: Workspace, selection: Selection) -> Selection:
    """For an option that only pytest has. Unless the user has chosen suites or cells, it chooses pytest's."""
    plan, has_chosen = workspace.plan(selection), selection.suites or selection.cells
    others = [cell for cell in (plan.final if has_chosen else plan.selected) if cell.suite.kind != "pytest"]
    suites = tuple(dict.fromkeys(cell.info.suite for cell in plan.selected if cell.suite.kind == "pytest"))
    if others and (has_chosen or not suites):
        raise UsageError(
            f"-k, -m, --in-order and --pdb are for pytest, and {others[0].name} is a {others[0].suite.kind} suite."
        )
    return replace(selection, suites=suites) if others else selection


def for_debugging(planned: PlannedRun, terminal: Terminal) -> PlannedRun:
    for cell in planned.plan.selected:
        if cell.suite.workers:
            raise UsageError(f"--pdb needs one process on a lease, and {cell.name} has `workers`. Take that key out.")
    # A retry would stop at the same failure again.
    cells = tuple(replace(cell, suite=cell.suite.model_copy(update={"retries": 0})) for cell in planned.plan.cells)
    info, options = replace(planned.info, debugged=True), replace(planned.options, terminal=terminal)
    return replace(planned, plan=replace(planned.plan, cells=cells, timeout=math.inf), info=info, options=options)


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
    for note in _notes(planned.plan):
        reporter.say(f"note     {note}")
    by_use = selection_by_use(planned, baseline)
    planned = by_use.planned if by_use else planned
    cancel = Cancellation()
    folder = RunFolder.create(planned.info.id, planned.workspace.out)
    if planned.workspace.out:
        remember_out_folder(planned.info.id, folder.path)
    import_writers_meanwhile()
    with folder.in_use(), live or contextlib.nullcontext():
        with reporter.progress(folder) as display:
            run = run_plan(planned, cancel, live.beside(display) if live else display, folder)
        for fault in by_use.store(run, folder) if by_use else ():
            reporter.say(f"warning: {fault}")
        return finish(run, folder, reporter, baseline, planned.compared, live.conclude if live else None)


def selection_by_use(planned: PlannedRun, baseline: Path | None) -> "SelectionByUse | None":
    if not any(cell.suite.selects_by_use for cell in planned.plan.selected):
        return None
    from accelci.app.selection import SelectionByUse

    return SelectionByUse(planned, baseline)


def _notes(plan: Plan) -> Iterator[str]:
    if plan.paths:
        yield f"no {DEFAULT_WORKFLOW} was found, so pytest runs with no workflow, as {plan.cells[0].name}"
    for cell in plan.selected if plan.selection.args else ():
        if cell.suite.kind == "pytest" and not cell.typed_args:
            yield f"{cell.name} does not get the arguments, since another cell needs it"


def _folders(path: Path) -> list[RunFolder]:
    """The run itself, or those right below it, as a download of several jobs' results leaves them."""
    try:
        return [RunFolder.open(path)]
    except UsageError:
        below = {file.parent for name in ("events.jsonl", "results.json") for file in path.glob(f"*/{name}")}
        if not below:
            raise
        return [RunFolder(folder) for folder in sorted(below)]


def _serves(inputs: Sequence[CellInput], cell: Cell, changed_since: str | None) -> bool:
    """A pass counts only if it is of the whole cell or of this run's change, and its artifacts have arrived."""
    as_taken = replace(inputs[-1].run.info, merged=False)  # what a merge finds missing does not come along
    result = judge_cell(combine([held.cell for held in inputs]), cell.info, as_taken)
    sessions = {test.session for test in result.tests}
    folders = [held.folder for held in inputs if any(each.run in sessions for each in held.cell.sessions)]
    lacks_artifacts = cell.suite.artifacts and not any(folder.artifacts(cell.name).is_dir() for folder in folders)
    whole = covers(result.sessions, Scope(changed_since=changed_since))
    return result.verdict != "passed" or (whole and not lacks_artifacts)


def _only_cell(held: CellInput) -> Run:
    """What a run found of its other cells does not come along."""
    comparison = held.run.comparison
    changes = tuple(change for change in comparison.changes if change.cell == held.cell.name)
    return replace(held.run, cells=(held.cell,), comparison=replace(comparison, changes=changes))


class PreviousRuns:
    """Owns the runs that `--with` names, and the choice of the cells that the new run takes from them."""

    def __init__(self, paths: Iterable[Path]) -> None:
        runs = ((folder, folder.load()) for path in paths for folder in _folders(path))
        self._runs = oldest_first(runs, lambda held: held[1].info)
        self._taken: dict[str, list[CellInput]] = {}
        self._outdated: list[str] = []  # runs of other uncommitted edits

    def plan(self, workspace: Workspace, selection: Selection) -> Plan:
        plan = workspace.plan(selection)
        if not self._runs:
            return plan
        now, inputs = workspace.run_info(plan, ""), dict[str, list[CellInput]]()
        for folder, run in self._runs:
            if fault := _mismatch(run.info, now):
                raise UsageError(f"--with: the run in {folder.path} {fault}.")
            if run.info.source_digest != now.source_digest:
                self._outdated.append(run.info.id)
                continue
            for result in (result for result in run.cells if result.sessions):
                inputs.setdefault(result.name, []).append(CellInput(folder, run, result))
        since = None if selection.tests else selection.changed_since  # names go before the change
        done = {cell.name for cell in plan.cells if cell.name in inputs and _serves(inputs[cell.name], cell, since)}
        plan = workspace.plan(selection, done)
        for cell in plan.selected:
            if plan.selection.runners and cell.info.runner not in plan.selection.runners:
                lack = "has lost its artifacts or ran only some tests" if cell.name in inputs else "is missing"
                lack += " for the uncommitted files as they are now" if self._outdated else ""
                raise UsageError(f"--with: {cell.name} is {cell.info.why}, but its result {lack}. Run it first.")
        needed = {suite for cell in plan.selected for suite in cell.suite.needs}
        self._taken = {
            cell.name: inputs[cell.name]
            for cell in plan.cells
            if cell.name in done and cell.info.suite in needed and cell.info.due and not cell.info.selected
        }
        return plan

    def joined(self, planned: PlannedRun) -> PlannedRun:
        """The run that is about to start, with the cells that it takes over."""
        origins = {name: inputs[-1].run.info.id for name, inputs in self._taken.items()}
        cells = tuple(
            replace(cell, selected=True, why=f"from run {origins[cell.name]}") if cell.name in origins else cell
            for cell in planned.info.cells
        )
        return replace(planned, info=replace(planned.info, cells=cells), carry=self._carry, compared=self._red_by_skips)

    @property
    def _red_by_skips(self) -> tuple[Run, ...]:
        taken = (held for inputs in self._taken.values() for held in inputs)
        return tuple(_only_cell(held) for held in taken if any(map(is_new_skips, held.cell.tests)))

    def _carry(self, folder: RunFolder) -> Iterator[events.Event]:
        yield from inherited_skips(self._red_by_skips)
        for run in self._outdated:
            text = f"uncommitted files have changed since run {run}, so --with takes nothing from it"
            yield events.Notice(level="warning", text=text)
        if self._runs and not self._taken and not self._outdated:
            yield events.Notice(level="info", text="the chosen cells need nothing that --with holds")
        for name, inputs in self._taken.items():
            yield from imported(inputs, name, folder, marked=True)
            yield events.CellFinished(cell=name)


def _mismatch(earlier: RunInfo, now: RunInfo) -> str:
    if earlier.workflow != now.workflow:
        return f"is of the workflow {earlier.workflow!r}, not {now.workflow!r}"
    if earlier.commit != now.commit:
        return f"is of another commit: {(earlier.commit or 'none')[:12]!r}, not {(now.commit or 'none')[:12]!r}"
    if (base := earlier.selection.against) and now.selection.against not in (None, base):
        return f"compares metrics with another base, {base[:12]}"
    if how := how_altered(earlier):
        return how
    if earlier.mixed:
        return "mixes results of different sources"
    if earlier.untrusted and not now.untrusted:
        return "is untrusted, so only a run with --untrusted may use it"
    return ""
