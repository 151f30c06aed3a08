"""Running the steps around a cell's tests, such as its build and its listing."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch.jobs import Step
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.pool import WorkerPool
from accelci.model import Attempt, NotRunReason
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Shape, Unit, Worker

_T = TypeVar("_T")
_Host = TypeVar("_Host", bound=str | None)

# A phase of a cell is a generator. Each `yield` gives a condition, and the phase goes on once that is true.
Phase = Generator[Callable[[], object], None, _T]


@dataclass
class CellStopped(Exception):
    """The cell cannot go on. Its tests without a result are not run."""

    reason: NotRunReason
    cause: Cause


@dataclass
class RunningStep:
    """A step, with its results so far."""

    step: Step[Any]
    shown: Sequence[str]
    results: dict[Any, Any] = field(default_factory=dict)  # by the host that was asked for


class StepRunner:
    """Owns the one step that a cell is running, and the failures of all its steps."""

    def __init__(self, run: RunState, cell: Cell, targets: CellTargets, pool: WorkerPool) -> None:
        self._run, self._cell, self._targets, self._pool = run, cell, targets, pool
        self.failures: list[events.StepFailed] = []
        self._running: RunningStep | None = None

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
        """Runs it once on each host; None is any. A host where the machine fails it is not used again.

        It returns no result if it becomes `outdated` while it waits for a lease.
        """
        name, hosts, pool, scheduler = self._cell.name, list(hosts), self._pool, self._run.scheduler
        self._running = RunningStep(step, shown)
        results = self._running.results
        for host in hosts:
            shape = Shape(cell=name, job=step.name, width=width, nodes=nodes, locks=step.locks, host=host)
            scheduler.submit(Unit(shape=shape))

        def is_needless() -> bool:
            left = [host for host in hosts if host not in results]
            spared = results and all(map(self._targets.can_spare, left))
            return not pool.states and bool(spared or (not results and outdated()))

        yield lambda: scheduler.idle(name) or pool.prewarmed.hold_cards or is_needless()
        scheduler.withdraw(name)
        if not results and outdated():
            return results
        problems = self._targets.problems()
        for host in hosts:
            if host is not None and host not in results:
                (self._targets.spared if self._targets.can_spare(host) else self._targets.down).add(host)
                self._targets.remove(host)
        if not self._targets.by_host or (None in hosts and not results):
            cause = Why.SEVERAL(*problems) if problems else Why.NO_HOST_FOR_STEP(step=step.name, width=width)
            raise CellStopped("machine", cause)
        return results

    def start(self, worker: Worker) -> None:
        assert self._running
        self._pool.start(worker, self._running.step, self._running.shown)

    def on_done(self, worker: Worker, result: object) -> None:
        assert self._running
        self._running.results[worker.shape.host] = result

    def fail(self, step: str, attempt: Attempt) -> None:
        self.failures.append(events.StepFailed(cell=self._cell.name, step=step, attempt=attempt))
        self._run.emit(self.failures[-1])
        self._run.failures += 1
