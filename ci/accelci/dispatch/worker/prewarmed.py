"""Processes that import before their devices are free, and the choice of those devices."""

import itertools
import logging
from collections.abc import Iterator

from accelci.dispatch.jobs import RunTests, WarmUp
from accelci.dispatch.messages import ExitReason, HandOver
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.state import WorkerState
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Worker

_log = logging.getLogger(__name__)

# Of one run on a host. Each takes memory, perhaps for nothing, and a host with cards has more of it.
_MOST_ON_SLOTS, _MOST_FOR_A_CARD = 5, 2
_MOST_PORT_BLOCKS = 60  # of a host's 80. Beyond these, the rest are kept for leases


class PrewarmedWorkers:
    """Owns the processes that wait for a cell's tests, until each is handed over or dismissed.

    The listing's process is one. The others hold no device: each is shown those that the scheduler may choose next.
    """

    def __init__(self, run: RunState, cell: Cell, targets: CellTargets) -> None:
        self._run, self._scheduler, self._cell, self._targets = run, run.scheduler, cell, targets
        self._waiting: list[WorkerState] = []
        self._failed_on: set[str] = set()  # hosts

    @property
    def hold_cards(self) -> bool:
        return any(state.worker.devices for state in self._waiting)

    # Where to start one.

    def early_slots(self, host: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Beside the listing, for tests of the suite's own width. Wider tests will take the first slots."""
        slots, width = self._targets.by_host[host].reach.devices, self._cell.suite.devices
        if self._cell.runner.vendor == "cpu" and width != "all" and 0 < width < len(slots) and self._may_prewarm(host):
            count = min(self._room(host) - 1, self._scheduler.spare_cores(host) - self._run.prewarmed_waiting[host])
            leases = [tuple(slots[first : first + width]) for first in range(0, len(slots) - width + 1, width)]
            yield from ((host, devices) for devices in itertools.islice(reversed(leases), max(0, count)))

    def next_leases(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """No more at once than there are cores, or those that are needed first would be late."""
        run = self._run
        for host in filter(self._may_prewarm, self._targets.by_host):
            while self._room(host) > 0 and run.prewarmed_starting[host] < run.surveys[host].cores:
                if not (devices := self._scheduler.next_lease(self._cell.name, host)):
                    break
                yield host, devices

    def _may_prewarm(self, host: str) -> bool:
        """A fork's code could open the cards that it is shown. A slice is made as its container starts."""
        at, cell = self._targets.by_host[host], self._cell
        if at.target.queued or not at.usable or host in self._failed_on or cell.suite.locks:
            return False
        # Loading the toolkit may import a framework.
        return cell.runner.vendor == "cpu" or bool(
            at.toolkit and not self._run.options.fork and not at.target.eligible.slices
        )

    def _room(self, host: str) -> int:
        run, devices = self._run, self._targets.by_host[host].reach.devices
        most = _MOST_ON_SLOTS if self._cell.runner.vendor == "cpu" else _MOST_FOR_A_CARD * len(devices)
        ports = sum(name.startswith("ports:") for name in run.surveys[host].view.taken) + len(devices)
        return min(most, _MOST_PORT_BLOCKS - ports) - run.prewarmed_waiting[host]

    # What becomes of each.

    def add(self, state: WorkerState) -> None:
        state.prewarmed = True
        self._waiting.append(state)
        if not state.worker.devices:
            state.scheduled = None
            self._run.prewarmed_waiting[state.host] += 1
            self._run.prewarmed_starting[state.host] += not state.ready
            self._scheduler.add_prewarmed(self._cell.name, state.host, tuple(state.shown))

    def _discard(self, state: WorkerState) -> None:
        self._waiting.remove(state)
        if not state.worker.devices:
            self._run.prewarmed_waiting[state.host] -= 1
            self._scheduler.remove_prewarmed(self._cell.name, state.host, tuple(state.shown))

    def on_end(self, state: WorkerState, reason: ExitReason) -> None:
        """One that ends by itself would do so again. An ordinary worker will meet the same fault, and report it."""
        if not state.stopping and (not state.ready or reason not in (ExitReason.DONE, ExitReason.REFUSED)):
            self._failed_on.add(state.host)
        if state in self._waiting:
            self._discard(state)
        self._run.prewarmed_starting[state.host] -= not state.ready

    def hand_over_to(self, worker: Worker, job: RunTests, *, only_listing: bool) -> bool:
        """Returns whether one was shown this worker's devices. That one then becomes the worker."""
        for state in (each for each in self._waiting if not (only_listing and isinstance(each.job, WarmUp))):
            if state.host == worker.host and set(state.worker.devices or state.shown) == set(worker.devices):
                _log.debug("%s hands its process over to worker %d", state, worker.id)
                state.scheduled = worker
                more, probed = worker.resources - state.worker.resources, self._targets.by_host[state.host].probed
                self._answer(state, HandOver(state.lease, job, worker.devices, more, dict(probed)))
                return True
        return False

    def find_successors(self) -> list[Worker]:
        """Once the tests are queued. Returns the workers that take over held cards, and dismisses the needless."""
        successors, scheduler = [], self._scheduler
        for state in [*self._waiting]:
            worker = state.worker
            if worker.devices and (successor := scheduler.take_over(worker, self._run.clock.time())):
                successors.append(successor)
            elif worker.devices or not self._may_wait(state):
                _log.debug("%s is dismissed, since no test waits for its process or too many wait", state)
                self._answer(state, HandOver(state.lease, None))
        return successors

    def _may_wait(self, state: WorkerState) -> bool:
        """A listing's process has started whether or not there was room for it to wait."""
        has_room = isinstance(state.job, WarmUp) or self._room(state.host) >= 0
        return has_room and self._scheduler.may_use(self._cell.name, state.host, state.shown)

    def _answer(self, state: WorkerState, command: HandOver) -> None:
        self._discard(state)
        state.hand_over = command
        if state.ready:
            self._run.send(command)
