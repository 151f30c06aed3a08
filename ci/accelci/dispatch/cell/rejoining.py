"""A host that was down or lost, and answers now, joins a cell whose tests are under way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.preparation import lack_of_versions
from accelci.dispatch.cell.session import CellSession
from accelci.dispatch.cell.steps import CellStopped, Phase, RunningStep, StepRunner
from accelci.dispatch.cell.tracker import TestTracker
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
        nodes: int = 1,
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


class LostHosts:
    """Owns a cell's rejoining hosts, and the tests that wait for a lost one."""

    def __init__(
        self, run: RunState, cell: Cell, targets: CellTargets, pool: WorkerPool, session: CellSession, builds: Builds
    ) -> None:
        self._run, self._cell, self._targets, self._pool = run, cell, targets, pool
        self._session, self._builds = session, builds
        self.rejoining: dict[str, Rejoining] = {}  # by host
        self.parked: list[Unit] = []  # they fit no host, but a lost one may come back
        self.without_results: set[str] = set()  # hosts that came back without what tests had written there

    @property
    def has_work(self) -> bool:
        return bool(self._targets.lost or self.rejoining or self.parked or self._session.waits)

    @property
    def vacated(self) -> list[str]:
        """Those that are back, and where every lease from before has ended."""
        return [host for host in self._targets.returned if not self._pool.is_on(host) and not self._session.is_on(host)]

    def may_serve(self) -> bool:
        """Whether a test that fits no other host should wait. While the cell has other work, that costs nothing."""
        return self._targets.awaits_host() or bool(self._targets.lost and not self._pool.idle)

    def begin_rejoining(self, tracker: TestTracker, with_results: set[str], artifacts: Mapping[Path, Path]) -> None:
        for host in (host for host in self.vacated if host not in self.rejoining):
            tracker.lose_files(host)
            self.without_results |= with_results & {host}
            self.rejoining[host] = Rejoining(
                self._run, self._cell, host, self._targets, self._pool, self._builds, artifacts
            )

    def stop_rejoining(self) -> None:
        for each in self.rejoining.values():
            each.stop()

    def advance(self) -> bool:
        """Returns whether any has moved."""
        moved = [each.advance() for each in self.rejoining.values()]
        self.rejoining = {host: each for host, each in self.rejoining.items() if not each.done}
        return any(moved)

    def requeue(self, tracker: TestTracker, *, moved: bool) -> None:
        """The scheduler then places the parked tests, or finds again that no host fits them."""
        if self.parked and (moved or not self.may_serve()):
            parked, self.parked = self.parked, []
            for unit in parked:
                tracker.enqueue(unit, unit.tests)
