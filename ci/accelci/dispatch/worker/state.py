"""The loop's record of one lease and its worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accelci.dispatch.jobs import Job
from accelci.dispatch.messages import HandOver, LeaseId, NodePlace
from accelci.scheduler.shapes import TESTS, Worker


@dataclass(kw_only=True, eq=False)
class WorkerState:
    """Owns the loop's record of a lease, from `AcquireLease` until the lease is denied or released."""

    lease: LeaseId
    worker: Worker  # a hand-over replaces it
    scheduled: Worker | None  # what the scheduler counts it as. That is its successor during a hand-over
    job: Job  # that of its first worker
    shown: Sequence[str]  # devices that it is told of without holding them
    node: str = ""  # known once the lease is granted
    devices: tuple[int, ...] = ()  # likewise
    place: NodePlace | None = None  # in its gang
    toolkit: Literal["wanted", "loading"] | None = None
    prewarmed: bool = False  # its process is meant for tests that it has not been given yet
    ready: bool = False  # it waits for `HandOver`
    hand_over: HandOver | None = None  # decided, and sent once it is ready
    numbers: tuple[int, ...] = ()  # of its processes, in the session of a controller
    stopping: bool = False
    dismissed: bool = False  # a node that was told to end, since its gang has no more tests
    spared: bool = False  # it is stopping by itself
    withheld: bool = False  # its cards are not free afterwards: another holder has them, or a process survived

    @property
    def host(self) -> str:
        return self.worker.host

    @property
    def runs_tests(self) -> bool:
        return self.worker.shape.job == TESTS

    def __str__(self) -> str:
        return f"{self.lease.cell}: worker {self.worker.id} on {self.host}"
