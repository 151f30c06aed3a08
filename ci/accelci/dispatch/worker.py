"""One lease from start to end, in a thread of its own. It owns no state of the run: it only reports to the loop."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from accelci.backends.base import Launch
from accelci.dispatch.berths import Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.shapes import Worker
from accelci.errors import MachineError
from accelci.hosts.locks import Hold
from accelci.link import Channel, Link, Stopped
from accelci.model import Attempt, Device
from accelci.plan.cells import Cell
from accelci.suites.base import Kind, Order
from accelci.suites.hangs import read_hang
from accelci.suites.site import Site
from accelci.vendors import VENDORS

_MASTER_PORTS = 16
_SALVAGE_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class Departure:
    refused: bool = False  # another run had the lease
    stopped: bool = False
    trouble: MachineError | None = None
    survivors: str | None = None
    # The attempts that were under way, by test, each as `not_run`.
    cut_short: Sequence[tuple[str, Attempt]] = ()


class Supervisor(Protocol):
    """Called in the loop's thread."""

    def on_granted(self, thread: "WorkerThread") -> None: ...

    def on_request(self, thread: "WorkerThread", reply: Callable[[Order | None], None]) -> None: ...

    def on_started(self, thread: "WorkerThread", test: str) -> None: ...

    def on_finished(self, thread: "WorkerThread", test: str, attempt: Attempt, again: bool) -> None: ...

    def on_step_failed(self, step: str, attempt: Attempt) -> None: ...

    def on_leak(self, test: str, process: str) -> None: ...

    def on_departure(self, thread: "WorkerThread", departure: Departure) -> None: ...


@dataclass(kw_only=True, eq=False)
class WorkerThread:
    run: RunContext
    supervisor: Supervisor
    cell: Cell
    kind: Kind
    berth: Berth
    worker: Worker
    job: Callable[["WorkerThread", Site], None]
    shown: Sequence[Device]  # the devices that its processes are told of
    delay: float = 0.0

    def __post_init__(self) -> None:
        self.stop = threading.Event()
        self.want_stacks = False
        self.devices = sorted((self.berth.devices[name] for name in self.worker.devices), key=lambda device: device.id)
        self._running: dict[str, float] = {}
        self._link: Link | None = None
        self._channel: Channel | None = None
        self._hold: Hold | None = None

    def start(self) -> None:
        self.run.in_thread(lambda: self.run.post(self.supervisor.on_departure, self, self._live()))

    def _live(self) -> Departure:
        if self.stop.wait(self.delay):
            return Departure(stopped=True)
        tag, keeper = self.run.tags.new(), self.berth.keeper
        try:
            self._hold = keeper.lease(tag, self.worker.resources, self.cell.name)
        except MachineError as trouble:
            return Departure(trouble=trouble)
        if self._hold is None:
            return Departure(refused=True)
        self.run.post(self.supervisor.on_granted, self)
        try:
            self._work(tag, self._hold)
            departure = Departure()
        except Stopped:
            departure = Departure(stopped=True, cut_short=self._cut_short("the run was stopped", *self._salvage()))
        except MachineError as trouble:
            departure = Departure(trouble=trouble, cut_short=self._cut_short(str(trouble)))
        finally:
            survivors = self._close()
            keeper.give_back(tag, self._hold, self.worker.resources, survivors)
        return replace(departure, survivors=survivors)

    def _work(self, tag: str, hold: Hold) -> None:
        access = VENDORS[self.cell.runner.vendor].container_access(self.devices)
        variables = self.berth.vendor_variables(self.cell, self.devices)
        launch = Launch(tag=tag, access=access, env=variables, remember=hold.add_note)
        self._channel = self.berth.workplace.start(launch)
        self._link = Link(self._channel, self.stop)
        shown = self.shown or self.devices
        site = Site(
            link=self._link,
            suite=self.cell.suite,
            record=self,
            python=self.berth.workplace.python,
            env=self.berth.environment(self.cell, self.kind, self._link, shown),
            width=len(shown),
            ports=hold.ports[:_MASTER_PORTS],
        )
        self.job(self, site)

    def _close(self) -> str | None:
        try:
            return self._channel.close() if self._channel else None
        except MachineError as error:
            return str(error)

    def _salvage(self) -> tuple[str, bytes]:
        """The stacks and the output of a job that a stop cut short."""
        link, stacks = self._link, ""
        if link and link.busy and self._running:
            with contextlib.suppress(Stopped, MachineError):
                link.outlast_stop(_SALVAGE_SECONDS * (10 if self.want_stacks else 1))
                stacks = read_hang(link.stacks(), 0).stacks if self.want_stacks else ""
                ended, earlier = link.kill()
                return stacks, b"".join(output for _, output in earlier) + ended.output
        return stacks, b""

    def _cut_short(self, why: str, stacks: str = "", output: bytes = b"") -> list[tuple[str, Attempt]]:
        attempt = Attempt(outcome="not_run", message=why, details=stacks)
        return [
            (test, self._filled(test, replace(attempt, seconds=time.time() - began), output))
            for test, began in self._running.items()
        ]

    def next_order(self) -> Order | None:
        assert self._link
        assert self._hold
        if self._link.survivors:
            return None  # the cards are not clean, so nothing more runs on them
        if not self._hold.alive:
            raise MachineError("the holder of the lease has died")
        replies: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        self.run.post(self.supervisor.on_request, self, replies.put)
        return replies.get()

    # The Recorder of its site.

    def _filled(self, name: str, attempt: Attempt, output: bytes) -> Attempt:
        return replace(
            attempt,
            seconds=round(attempt.seconds, 4),
            host=self.worker.host,
            devices=tuple(device.id for device in self.devices),
            started=round(self._running.get(name) or time.time() - attempt.seconds, 4),
            log=self.keep_log(name, output),
        )

    def started(self, test: str) -> None:
        self._running[test] = time.time()
        self.run.post(self.supervisor.on_started, self, test)

    def finished(self, test: str, attempt: Attempt, output: bytes = b"", *, again: bool = False) -> None:
        self.run.post(self.supervisor.on_finished, self, test, self._filled(test, attempt, output), again)
        self._running.pop(test, None)

    def abandoned(self, test: str) -> None:
        self.finished(test, Attempt(outcome="not_run", message="it was ended together with a test that hung"))

    def step_failed(self, step: str, attempt: Attempt, output: bytes = b"") -> None:
        self.run.post(self.supervisor.on_step_failed, step, self._filled(step, attempt, output))

    def leaked(self, test: str, process: str) -> None:
        self.run.post(self.supervisor.on_leak, test, process)

    def notice(self, level: Literal["info", "warning"], text: str) -> None:
        self.run.post(self.run.say_once, level, text)

    def keep_log(self, name: str, output: bytes) -> str | None:
        return self.run.keep_log(self.cell.name, name, output)
