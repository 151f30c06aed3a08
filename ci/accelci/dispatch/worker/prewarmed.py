"""Processes that have collected a cell's tests before the scheduler has any for them, and may still run some.

The listing's process is one. Where slots are only numbers, a few others start early, without holding any.
"""

import logging
from collections.abc import Sequence

from accelci.dispatch.jobs import RunTests
from accelci.dispatch.messages import HandOver
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.worker_state import WorkerState
from accelci.scheduler.shapes import Worker

_log = logging.getLogger(__name__)

_MOST = 5  # of one run on a host, without devices. Each takes memory and ports, perhaps for nothing


class PrewarmedWorkers:
    """Owns the prewarmed workers of one cell, until each is handed over to a worker for tests, or dismissed."""

    def __init__(self, run: RunState) -> None:
        self._run, self._scheduler = run, run.scheduler
        self._waiting: list[WorkerState] = []

    @property
    def hold_cards(self) -> bool:
        return any(state.worker.devices for state in self._waiting)

    def _room(self, host: str) -> int:
        """There is none beside other runs, which could be kept waiting for ports."""
        return -1 if self._scheduler.is_shared(host) else _MOST - self._run.prewarmed[host]

    def early_slots(self, host: str, slots: Sequence[str], width: int) -> list[Sequence[str]]:
        """For tests of the suite's own width. Wider tests will take the first slots."""
        count = min(self._room(host) - 1, self._scheduler.spare_cores(host) - self._run.prewarmed[host])
        leases = [slots[first : first + width] for first in range(0, len(slots) - width + 1, width)]
        return leases[::-1][: max(0, count)] if width < len(slots) else []

    def add(self, state: WorkerState) -> None:
        state.prewarmed = True
        self._waiting.append(state)
        if not state.worker.devices:
            state.scheduled = None
            self._run.prewarmed[state.host] += 1

    def discard(self, state: WorkerState) -> None:
        if state in self._waiting:
            self._waiting.remove(state)
            self._run.prewarmed[state.host] -= not state.worker.devices

    def hand_over_to(self, worker: Worker, job: RunTests) -> bool:
        """Returns whether one was shown this worker's devices. That one then becomes the worker."""
        for state in self._waiting:
            if state.host == worker.host and set(state.worker.devices or state.shown) == set(worker.devices):
                _log.debug("%s hands its process over to worker %d", state, worker.id)
                state.scheduled = worker
                self._answer(
                    state, HandOver(state.lease, job, worker.devices, worker.resources - state.worker.resources)
                )
                return True
        return False

    def find_successors(self) -> list[Worker]:
        """Once the tests are queued. Returns the workers that take over held cards, and dismisses the needless."""
        successors = []
        for state in [*self._waiting]:
            worker = state.worker
            if worker.devices and (successor := self._scheduler.take_over(worker, self._run.clock.time())):
                successors.append(successor)
            elif worker.devices or not self._may_wait(state):
                _log.debug("%s is dismissed, since no test waits for its process", state)
                self._answer(state, HandOver(state.lease, None))
        return successors

    def _may_wait(self, state: WorkerState) -> bool:
        return self._room(state.host) >= 0 and self._scheduler.has_tests(state.lease.cell, len(state.shown))

    def _answer(self, state: WorkerState, command: HandOver) -> None:
        self.discard(state)
        state.hand_over = command
        if state.ready:
            self._run.send(command)
