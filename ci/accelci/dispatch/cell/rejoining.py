"""A host that was lost and is back joins a cell whose tests are under way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.preparation import lack_of_versions
from accelci.dispatch.cell.steps import CellStopped, Phase, RunningStep, StepRunner
from accelci.dispatch.cell.workspace import Builds, build_workspaces
from accelci.dispatch.jobs import Step
from accelci.dispatch.state import RunState
from accelci.dispatch.targets import Target
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.pool import WorkerPool
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Shape, Unit

_T = TypeVar("_T")
_Host = TypeVar("_Host", bound=str | None)


class _StepsBesideTests(StepRunner):
    """Owns the step that runs on one host, while the cell's tests go on on the others."""

    def run(
        self,
        step: Step[_T],
        hosts: Iterable[_Host],
        *,
        width: int = 0,
        shown: Sequence[str] = (),
        outdated: Callable[[], bool] = lambda: False,
    ) -> Phase[dict[_Host, _T]]:
        running = self._running = RunningStep(step, shown)
        for host in hosts:
            shape = Shape(cell=self._cell.name, job=step.name, width=width, host=host)
            self._run.scheduler.submit(Unit(shape=shape))
            yield lambda: not self._run.scheduler.has_queue(shape) and not self._pool.is_on(shape.host)  # noqa: B023
            if host not in running.results:
                raise CellStopped("machine", Why.NO_HOST_FOR_STEP(step=step.name, width=width))
        return running.results


class Rejoining:
    """Owns one such host until it has a new target, the needed artifacts and the build. It gets no test before that."""

    def __init__(
        self,
        run: RunState,
        cell: Cell,
        host: str,
        targets: CellTargets,
        pool: WorkerPool,
        builds: Builds,
        artifacts: Mapping[Path, Path],
    ) -> None:
        """The cell must have no lease there."""
        self._run, self._cell, self._host, self._targets, self._pool = run, cell, host, targets, pool
        self.steps = _StepsBesideTests(run, cell, targets, pool)
        self.done = False
        self._preparing = self._stopped = False
        self._answer: Target | Cause | events.StepFailed | None = None
        self._phase = self._phases(builds, artifacts)
        self._until: Callable[[], object] = lambda: True
        targets.lost.remove(host)
        targets.rejoining.add(host)

    def _phases(self, builds: Builds, artifacts: Mapping[Path, Path]) -> Phase[None]:
        cell, host, targets = self._cell, self._host, self._targets
        target = yield from self._prepare()
        if not target:
            return
        targets.add(target)
        if lacks := (yield from lack_of_versions(cell, [host], targets, self.steps)):
            targets.report_fault(lacks[host])
            return
        if not self.steps.failures:
            yield from build_workspaces(cell, artifacts, targets, self.steps, builds, only=host)
        if not self.steps.failures and host in targets.rejoining:
            targets.admit(host)

    def _prepare(self) -> Phase[Target | None]:
        host, targets = self._host, self._targets
        while host in targets.rejoining:
            self._preparing = True
            self._run.send(messages.PrepareCell(self._cell, host))
            yield lambda: not self._preparing
            match self._answer:
                case Target() as target:
                    return target
                case Cause(kind=Why.HOST_DRAINED):
                    yield lambda: not targets.is_drained(host)
                    continue
                case Cause() as cause:
                    targets.report_fault(cause)
                case events.StepFailed(step=step, attempt=attempt):
                    self.steps.fail(step, attempt)
            break
        return None

    def on_answer(self, message: messages.CellPrepared) -> None:
        self._preparing, self._answer = False, message.result

    def stop(self) -> None:
        """The cell has no more use for the host."""
        if not self._stopped:
            self._stopped = True
            self._run.send(messages.StopPreparing(self._cell.name))
            self._targets.give_up(self._host, "it is not needed")
            self._pool.stop_on(self._host, "its host is not needed")

    def advance(self) -> bool:
        """Returns whether it has moved."""
        moved = False
        while not self.done:
            if self._host not in self._targets.rejoining:
                if self._preparing or self._pool.is_on(self._host):
                    break
                self.close()
            elif self._until():
                try:
                    self._until = next(self._phase)
                except (StopIteration, CellStopped):
                    self.close()
            else:
                break
            moved = True
        return moved

    def close(self) -> None:
        self._phase.close()
        self.done = True
        if self._host in self._targets.rejoining:
            self._targets.give_up(self._host, "it could not be set up again")
