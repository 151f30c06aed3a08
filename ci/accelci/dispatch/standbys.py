"""Processes that have collected a cell's tests before the scheduler has any to give out, and may yet run them.

The listing's process is one. Where slots are only numbers, others get a head start beside it, on spare cores.
"""

import time
from dataclasses import dataclass

from accelci.dispatch.scheduler import Scheduler
from accelci.dispatch.shapes import TESTS, Worker
from accelci.dispatch.worker import WorkerThread


@dataclass
class Standbys:
    scheduler: Scheduler

    def __post_init__(self) -> None:
        self._waiting: list[WorkerThread] = []
        self.scheduled_as: dict[WorkerThread, Worker | None] = {}  # until each runs tests, or has departed

    def add(self, thread: WorkerThread) -> None:
        self._waiting.append(thread)
        self.scheduled_as[thread] = thread.worker if thread.worker.devices else None

    @property
    def holding_cards(self) -> bool:
        return any(thread.worker.devices for thread in self._waiting)

    def take_for(self, worker: Worker) -> WorkerThread | None:
        """The one that was shown this worker's devices, which is now to become that worker."""
        for thread in self._waiting if worker.shape.job == TESTS else ():
            if thread.worker.host == worker.host and set(thread.worker.devices or thread.shown) == set(worker.devices):
                self._waiting.remove(thread)
                self.scheduled_as[thread] = worker
                return thread
        return None

    def settle(self) -> list[Worker]:
        """Once the tests are queued. Sends away those that no test needs, and returns the workers to start."""
        successors = []
        for thread in [*self._waiting]:
            worker = thread.worker
            if worker.devices and (successor := self.scheduler.take_over(worker, time.time())):
                successors.append(successor)
            elif worker.devices or not self.scheduler.has_tests(worker.shape.cell, len(thread.shown)):
                self._waiting.remove(thread)
                thread.successor.put(None)
        return successors

    def forget(self, thread: WorkerThread) -> Worker | None:
        """Returns what the scheduler knows it as."""
        if thread in self._waiting:
            self._waiting.remove(thread)
        return self.scheduled_as.pop(thread, thread.worker)
