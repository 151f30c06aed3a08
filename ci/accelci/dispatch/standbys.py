"""Processes that have collected a cell's tests before the scheduler has any for them, and may yet run some.

The listing's process is one. Where slots are only numbers, a few others get a head start without holding any.
"""

import time
from collections.abc import Sequence

from accelci.dispatch.context import RunContext
from accelci.dispatch.worker import WorkerThread
from accelci.scheduler.shapes import TESTS, Worker

_MOST = 5  # of one run on a host, without devices. Each takes memory and ports, perhaps for nothing


class Standbys:
    def __init__(self, run: RunContext) -> None:
        self._scheduler = run.scheduler
        self._on_hosts = run.standbys
        self._waiting: list[WorkerThread] = []
        self.scheduled_as: dict[WorkerThread, Worker | None] = {}  # until each runs tests, or has departed

    def _room(self, host: str) -> int:
        """There is none beside other runs, which could be kept waiting for ports."""
        return -1 if self._scheduler.is_shared(host) else _MOST - self._on_hosts[host]

    def early_slots(self, host: str, slots: Sequence[str], width: int) -> list[Sequence[str]]:
        """For tests of the suite's own width. Wider tests will take the first slots."""
        count = min(self._room(host) - 1, self._scheduler.spare_cores(host) - self._on_hosts[host])
        leases = [slots[first : first + width] for first in range(0, len(slots) - width + 1, width)]
        return leases[::-1][: max(0, count)] if width < len(slots) else []

    def add(self, thread: WorkerThread) -> None:
        self._waiting.append(thread)
        self._on_hosts[thread.worker.host] += not thread.worker.devices
        self.scheduled_as[thread] = thread.worker if thread.worker.devices else None

    def _remove(self, thread: WorkerThread) -> None:
        self._waiting.remove(thread)
        self._on_hosts[thread.worker.host] -= not thread.worker.devices

    @property
    def holding_cards(self) -> bool:
        return any(thread.worker.devices for thread in self._waiting)

    def take_for(self, worker: Worker) -> WorkerThread | None:
        """The one that was shown this worker's devices, which is now to become that worker."""
        for thread in self._waiting if worker.shape.job == TESTS else ():
            if thread.worker.host == worker.host and set(thread.worker.devices or thread.shown) == set(worker.devices):
                self._remove(thread)
                self.scheduled_as[thread] = worker
                return thread
        return None

    def settle(self) -> list[Worker]:
        """Once the tests are queued. Sends away those that are not needed, and returns the workers to start."""
        successors = []
        for thread in [*self._waiting]:
            worker = thread.worker
            if worker.devices and (successor := self._scheduler.take_over(worker, time.time())):
                successors.append(successor)
            elif worker.devices or not self._may_wait(thread):
                self._remove(thread)
                thread.successor.put(None)
        return successors

    def _may_wait(self, thread: WorkerThread) -> bool:
        worker = thread.worker
        return self._room(worker.host) >= 0 and self._scheduler.has_tests(worker.shape.cell, len(thread.shown))

    def forget(self, thread: WorkerThread) -> Worker | None:
        """Returns what the scheduler knows it as."""
        if thread in self._waiting:
            self._remove(thread)
        return self.scheduled_as.pop(thread, thread.worker)
