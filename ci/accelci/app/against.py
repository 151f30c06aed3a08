"""`--against`: the base is checked out, built and listed in a run of its own, beside the run that compares with it."""

import contextlib
import math
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from accelci import events
from accelci.app.checkouts import Checkout, Checkouts, commit_of
from accelci.app.execute import PlannedRun, prepare_run, run_plan
from accelci.app.workspace import Workspace
from accelci.causes import Cause, Why
from accelci.ci_job import ci_job
from accelci.dispatch.options import Options
from accelci.dispatch.pairing import BaseCell, BaseLink
from accelci.dispatch.run import Cancellation
from accelci.errors import AccelciError, UsageError
from accelci.git import GitError
from accelci.model import MetricComparison, Run, Selection
from accelci.plan.cells import Cell, Plan
from accelci.plan.merge_base import AUTO, merge_base
from accelci.results.folder import RunFolder

_LOG_BYTES = 1 << 20


def with_base(workspace: Workspace, selection: Selection, typed: str) -> Selection:
    """`auto` is the merge base of the job's pull request. It asks for nothing where nothing can be compared."""
    plan, job = workspace.plan(selection), ci_job()
    cells = [cell for cell in plan.selected if cell.suite.metrics]
    if typed == AUTO:
        if not cells or not job.base_ref:
            return selection
        try:
            return replace(selection, against=merge_base(workspace.top, job.base_commit or job.base_ref))
        except GitError as error:
            raise UsageError(f"--against {AUTO}: {error}.") from None
    if not any(cell.suite.metrics for cell in plan.cells):
        raise UsageError("--against compares metrics, and no suite declares any. Give one the key `metrics`.")
    for cell in cells:
        if why := _why_no_pairs(cell, workspace.top):
            raise UsageError(f"--against cannot take {cell.name}: {why}. Choose other cells with --cell.")
    return replace(selection, against=commit_of(workspace.top, typed, "--against"))


def compare_revisions(
    workspace: Workspace, selection: Selection, base: str, cancel: Cancellation, options: Options | None = None
) -> tuple[Sequence[MetricComparison], Run]:
    """The workspace's metrics against those of the commit `base`, with the run that measured them."""
    plan = workspace.plan(replace(selection, against=base))
    run = run_plan(prepare_run(workspace, plan, options or Options()), cancel)
    return run.comparison.metrics, run


def _why_no_pairs(cell: Cell, top: Path) -> Cause | None:
    if cell.runner.backend == "kubernetes":
        return Why.NO_PAIRS_IN_PODS()
    if cell.suite.nodes > 1:
        return Why.NO_PAIRS_ON_NODES()
    return None if cell.suite.source.is_relative_to(top.resolve()) else Why.NO_PAIRS_FOR_SOURCE()


class _BaseCancellation(Cancellation):
    """The user's signal, or else one of its own once the base is not needed any more."""

    def __init__(self, users: Cancellation) -> None:
        self._users, self._ended = users, math.inf

    def end(self) -> None:
        self._ended = time.monotonic()

    @property
    def signal(self) -> int | None:  # type: ignore[override]
        return self._users.signal or (signal.SIGTERM if self._ended < math.inf else None)

    @property
    def at(self) -> float:  # type: ignore[override]
        return self._users.at if self._users.signal else self._ended


@contextlib.contextmanager
def running_base(planned: PlannedRun, cancel: Cancellation, folder: RunFolder) -> Iterator[BaseLink]:
    """Each cell with metrics is sure to be offered, ready or not. The base's workspaces last until the exit."""
    base = _BaseRun(planned, _BaseCancellation(cancel), folder)
    thread = threading.Thread(target=base.run, daemon=True)
    thread.start()
    try:
        yield base.link
    finally:
        base.release()
        thread.join()


class _BaseRun:
    """Owns the base's checkout and its run. It offers the cells that this run fails to get ready, each with why."""

    def __init__(self, planned: PlannedRun, cancel: _BaseCancellation, folder: RunFolder) -> None:
        self._planned, self._cancel, self._folder = planned, cancel, folder
        self._cells = [cell for cell in planned.plan.selected if cell.suite.metrics]
        self.link = BaseLink(cell.name for cell in self._cells)
        self._faults: dict[str, Cause] = {}  # by cell, the first
        self._unfinished = {cell.name for cell in self._cells}

    def release(self) -> None:
        if self._unfinished:
            self._cancel.end()
        self.link.released.set()

    def run(self) -> None:
        fault = None
        try:
            with Checkouts(self._origin) as checkouts, tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
                checkout = checkouts.at(self._planned.plan.selection.against or "", own_workflow=True)
                if plan := self._plan(checkout):
                    self._run_plan(checkout, plan, Path(scratch))
        except AccelciError as error:
            fault = Why.MACHINE_ERROR(text=error)
        finally:
            for name in self.link.cells:
                self._give_up(name, fault)

    @property
    def _origin(self) -> Workspace:
        """Under `bisect`, the change is a checkout too."""
        workspace = self._planned.workspace
        return workspace.origin if isinstance(workspace, Checkout) else workspace

    def _give_up(self, name: str, fault: Cause | None) -> None:
        self.link.offer(name, BaseCell(lack=Why.BASE_UNUSABLE(fault)))

    def _plan(self, checkout: Checkout) -> Plan | None:
        """Of the cells that can be compared, and of all that they need, whichever job ran those for the change."""
        asked = replace(self._planned.plan.selection, suites=(), tests=(), args=(), shard=None, repeat=1, against=None)
        plan, chosen = None, dict[str, Cell]()
        for cell in self._cells:
            users = self._origin.plan(replace(asked, cells=(cell.name,)))
            [own] = (each for each in users.cells if each.name == cell.name)
            if why := _why_no_pairs(own, self._origin.top) or _is_new(own, checkout):
                self.link.offer(cell.name, BaseCell(lack=why))
                continue
            try:
                plan = checkout.moved(users)
            except UsageError as error:
                self._give_up(cell.name, Why.MACHINE_ERROR(text=error))
                continue
            chosen |= {each.name: each for each in plan.selected}
        if plan is None:
            return None
        changes = {cell.name: cell for cell in self._cells}
        cells = tuple(_as_base(chosen.get(cell.name, cell), changes.get(cell.name)) for cell in plan.cells)
        return replace(plan, cells=cells, selection=replace(asked, cells=()), timeout=math.inf)

    def _run_plan(self, checkout: Checkout, plan: Plan, scratch: Path) -> None:
        users = self._planned.options
        planned = prepare_run(checkout, plan, Options(base_for=self.link, low_priority=users.low_priority))
        about = {"workflow": f"{plan.name} (the base)"}
        planned = replace(planned, options=replace(planned.options, fork=users.fork, about=about))
        folder = RunFolder.create(planned.info.id, scratch)
        self._unfinished = {cell.name for cell in plan.selected}
        run_plan(planned, self._cancel, lambda event: self._hear(event, folder), folder)

    def _hear(self, event: events.Event, folder: RunFolder) -> None:
        match event:
            case events.StepFailed(cell=cell, step=step, attempt=attempt):
                words = attempt.message
                if output := folder.log_tail(attempt.log, _LOG_BYTES):
                    with contextlib.suppress(OSError):
                        words += f" (see {self._folder.write_log(cell, f'{step} of the base', output.encode())})"
                self._faults.setdefault(cell, Why.BASE_STEP(step=step, words=words))
            case events.PassedOver(cell=cell, outcome="not_run", cause=Cause() as cause):
                needed = self._faults.get(cause.facts.get("cell", ""))
                self._faults.setdefault(cell, Why.SEVERAL(cause, needed))
            case events.CellFinished(cell=cell):
                self._unfinished.discard(cell)
                self._give_up(cell, self._faults.get(cell))


def _is_new(cell: Cell, checkout: Checkout) -> Cause | None:
    """Whether the base has none of its tests' folders. A build could make them."""
    root = checkout.place.moved(cell.suite.root)
    if cell.suite.build or cell.suite.kind == "ctest" or _existing(cell.suite.paths or (".",), root):
        return None
    return Why.NO_BASE()


def _existing(paths: Sequence[str], root: Path) -> tuple[str, ...]:
    return tuple(path for path in paths if (root / path.partition("::")[0]).exists())


def _as_base(cell: Cell, change: Cell | None) -> Cell:
    """Its metrics are read by the change's rules. No limit holds for them: the change may be the mend."""
    rules = change.suite.metrics if change else {}
    suite, typed = cell.suite, change.suite.args[len(change.suite.args) - len(change.typed_args) :] if change else ()
    update = {
        "metrics": {name: rule.model_copy(update={"min": None, "max": None}) for name, rule in rules.items()},
        "args": (*suite.args, *typed),
        "paths": suite.paths if suite.build else _existing(suite.paths, suite.root) or suite.paths,
    }
    return replace(cell, info=replace(cell.info, metrics={}), suite=suite.model_copy(update=update))
