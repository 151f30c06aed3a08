"""One lease from start to end, in a thread of its own. It owns no state of the run: it only reports to the loop."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from accelci import events
from accelci.dispatch.berths import TEST_PORTS, Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.examiner import CardFault, missing_nodes, probe
from accelci.dispatch.recorder import Listener, WorkerRecorder
from accelci.dispatch.toolkit import load_toolkit
from accelci.errors import MachineError
from accelci.hosts.locks import Hold
from accelci.model import Attempt
from accelci.protocol.client import AgentClient, Channel, Stopped
from accelci.scheduler.resources import id_of
from accelci.scheduler.shapes import TESTS, Worker
from accelci.suites.base import Kind, Order, Test
from accelci.suites.context import LeaseContext
from accelci.suites.hangs import read_hang

_SALVAGE_SECONDS, _STACKS_SECONDS = 2.0, 20.0
_STANDBY_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Departure:
    refused: bool = False  # the lease was not to be had after all
    stopped: bool = False
    trouble: MachineError | None = None
    survivors: str | None = None
    cut_short: Sequence[tuple[str, Attempt]] = ()  # the attempts that were under way, each as `not_run`


class Supervisor(Listener, Protocol):
    def on_granted(self, worker: Worker) -> None: ...

    def on_standby(self, worker: Worker) -> None: ...

    def on_succeeded(self, step: Worker, worker: Worker) -> None: ...

    def on_request(self, worker: Worker, reply: Callable[[Order | None], None]) -> None: ...

    def on_lost(self, worker: Worker, test: str, attempt: Attempt) -> None:
        """The machine failed under it."""

    def on_set_aside(self, worker: Worker, cards: Mapping[int, str]) -> None:
        """They failed the probe before any test of the lease, so the cell's own environment may be at fault."""

    def on_departure(self, worker: Worker, departure: Departure) -> None: ...


@dataclass(kw_only=True, eq=False)
class WorkerThread:
    run: RunContext
    supervisor: Supervisor
    kind: Kind
    berth: Berth
    worker: Worker
    job: Callable[["WorkerThread", LeaseContext], None]
    shown: Sequence[str]  # the devices that its processes are told of
    delay: float = 0.0

    def __post_init__(self) -> None:
        self.stop = threading.Event()
        self.want_stacks = False
        self.devices = self.berth.devices(self.worker.devices)
        self.recorder = WorkerRecorder(
            run=self.run, listener=self.supervisor, berth=self.berth, worker=self.worker, devices=self.devices
        )
        self._replies: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        self._agent: AgentClient | None = None
        self._channel: Channel | None = None
        self._hold: Hold | None = None
        self._refused = False
        self._checked_for = self.berth.watch.upset_at
        self._leases: list[tuple[str, Hold, frozenset[str]]] = []
        self.successor: queue.SimpleQueue[tuple[Worker, Sequence[Test]] | None] = queue.SimpleQueue()

    def start(self) -> None:
        def live() -> None:
            departure = self._live()
            self.run.post(self.supervisor.on_departure, self.worker, departure)  # it may be another worker by now

        self.run.in_thread(live)

    def _live(self) -> Departure:
        if self.stop.wait(self.delay):
            return Departure(stopped=True)
        tag, keeper = self.run.tags.new(), self.berth.keeper
        try:
            self._hold = keeper.lease(tag, self.worker.resources, self.berth.cell.name)
        except MachineError as trouble:
            keeper.check_host()
            return Departure(trouble=trouble)
        if self._hold is None:
            return Departure(refused=True)
        self._leases.append((tag, self._hold, self.worker.resources))
        try:
            departure = self._work(tag, self._hold)
        except Stopped:
            self.recorder.release_held()
            stacks, output = self._salvage()
            if self.worker.shape.job != TESTS:
                self.recorder.keep_log(self.worker.shape.job, output)
            departure = Departure(stopped=True, cut_short=self._cut_short("the run was stopped", stacks, output))
        except MachineError as trouble:
            keeper.check_host()
            self.recorder.void_held(str(trouble), None if isinstance(trouble, CardFault) else self.supervisor.on_lost)
            departure = Departure(trouble=trouble, cut_short=self._cut_short(str(trouble)))
        finally:
            survivors = self._close()
            if not survivors and not self.stop.is_set():
                self.recorder.name_strangers()
            for lease in self._leases:
                keeper.give_back(*lease, survivors)
        return replace(departure, survivors=survivors)

    def _work(self, tag: str, hold: Hold) -> Departure:
        berth, names = self.berth, self.worker.devices
        static = any(
            berth.allotment.slices[name].static is not None for name in names if name in berth.allotment.slices
        )
        if names and not berth.keeper.admits(tag, berth.watch, names, static=static):
            return Departure(refused=True)
        self._checked_for = berth.watch.upset_at
        self.devices = self.recorder.devices = berth.devices(names)
        context = self.recorder.context = self._site(self._start(tag, hold), hold)
        self.recorder.start_afresh = lambda: self._start_afresh(tag, hold)
        self._probe(context)
        self.job(self, context)
        return Departure(refused=self._refused)

    def _site(self, agent: AgentClient, hold: Hold) -> LeaseContext:
        berth = self.berth
        context = LeaseContext(
            agent=agent,
            suite=berth.cell.suite,
            record=self.recorder,
            python=berth.launcher.python,
            env={},
            width=len(self.shown),
            ports=hold.ports[TEST_PORTS],
        )
        while berth.toolkit is None:
            if not berth.loading.acquire(timeout=_STANDBY_SECONDS):
                agent.keep_alive()
                continue
            try:
                if berth.toolkit is None:
                    self._record_versions(load_toolkit(berth, context))
            finally:
                berth.loading.release()
        return replace(context, env=berth.environment(self.kind, agent, self.shown, hold.ports))

    def _start_afresh(self, tag: str, hold: Hold) -> LeaseContext:
        if survivors := self._close():
            raise MachineError(f"{survivors} cannot be ended")
        self._channel = None
        return self._site(self._connect(tag, hold), hold)

    def _start(self, tag: str, hold: Hold) -> AgentClient:
        self.run.post(self.supervisor.on_granted, self.worker)
        return self._connect(tag, hold)

    def _connect(self, tag: str, hold: Hold) -> AgentClient:
        try:
            self._channel = self.berth.launcher.start(self.berth.launch(tag, self.worker.devices, hold))
        except MachineError:
            if not (findings := missing_nodes(self.berth, self.devices)):
                raise
            for finding in findings:
                self.berth.watch.condemn(finding.device.id, finding.why)
            self.berth.keeper.report()
            raise CardFault(findings[0].why) from None
        self._agent = AgentClient(self._channel, self.stop)
        return self._agent

    def _probe(self, context: LeaseContext) -> None:
        berth = self.berth
        due = [device for device in self.devices if berth.probed.get(device.id) != self._checked_for]
        if findings := probe(berth, context, due):
            cards = {finding.device.id: finding.why for finding in findings}
            self.run.post(self.supervisor.on_set_aside, self.worker, cards)
            raise CardFault(findings[0].why)
        berth.probed.update((device.id, self._checked_for) for device in due)

    def _record_versions(self, found: dict[str, str]) -> None:
        berth = self.berth
        berth.versions = berth.versions | found
        recorded = events.VersionsRecorded(cell=berth.cell.name, host=self.recorder.host, versions=berth.versions)
        self.run.post(self.run.emit, recorded)
        if mismatch := berth.vendor.mismatch(berth.versions):
            self.recorder.notice("warning", f"{berth.cell.name} on {self.worker.host}: {mismatch}")

    def _close(self) -> str | None:
        try:
            return self._channel.close() if self._channel else None
        except MachineError as error:
            return str(error)

    def _salvage(self) -> tuple[str, bytes]:
        """The stacks and the output of a job that a stop cut short."""
        agent, stacks = self._agent, ""
        if agent and agent.busy and (self.recorder.running or self.worker.shape.job == "build"):
            with contextlib.suppress(Stopped, MachineError):
                agent.outlast_stop(_STACKS_SECONDS if self.want_stacks else _SALVAGE_SECONDS)
                stacks = read_hang(agent.stacks(), 0).stacks if self.want_stacks else ""
                ended, earlier = agent.kill()
                return stacks, b"".join(output for _, output in earlier) + ended.output
        return stacks, b""

    def _cut_short(self, why: str, stacks: str = "", output: bytes = b"") -> list[tuple[str, Attempt]]:
        attempt = Attempt(outcome="not_run", message=why, details=stacks)
        return [
            (test, self.recorder.filled(test, replace(attempt, seconds=time.time() - began), output))
            for test, began in self.recorder.running.items()
        ]

    def stand_by(self) -> Sequence[Test] | None:
        """Waits to become a worker for tests, and returns those that it may be given. None where it is not needed."""
        assert self._agent
        self.run.post(self.supervisor.on_standby, self.worker)
        while True:
            try:
                answer = self.successor.get(timeout=_STANDBY_SECONDS)
                break
            except queue.Empty:
                self._agent.keep_alive()
        if answer is None or self._agent.keep_alive():  # a waiting process speaks only by dying
            return None
        worker, peers = answer
        if more := worker.resources - self.worker.resources:
            tag = self.run.tags.new()
            hold = self.berth.keeper.lease(tag, more, self.berth.cell.name, extends=self._leases[0][0])
            if hold is None:
                self._refused = True
                return None
            self._leases.append((tag, hold, more))
        self._become(worker)
        return peers

    def _become(self, worker: Worker) -> None:
        step, self.worker, self.recorder.worker = self.worker, worker, worker
        if not step.devices:
            self.devices = self.recorder.devices = self.berth.devices(worker.devices)
        self.run.post(self.supervisor.on_succeeded, step, worker)

    @property
    def serving(self) -> bool:
        """Whether a fixture's set-up has left processes here."""
        return bool(self._agent and self._agent.keeping)

    @property
    def outdated(self) -> bool:
        """Cards fail together, and one that vanishes renumbers the rest. A new worker checks its own afresh."""
        return self._checked_for != self.berth.watch.upset_at and bool(self.devices)

    def narrowed(self, context: LeaseContext, width: int) -> LeaseContext:
        """For a test that is to see only the first devices of the lease."""
        assert self._hold
        shown = sorted(self.shown, key=id_of)[: width and self.berth.allotment.reach.topology.granted(width)]
        if len(shown) == context.width:
            return context
        return replace(
            context, env=self.berth.environment(self.kind, context.agent, shown, self._hold.ports), width=len(shown)
        )

    def next_order(self) -> Order | None:
        assert self._agent
        # A fixture's server stays for its tests, which each have a new process. Its worker ends after them.
        if self._agent.survivors or (self.recorder.device_error and not self.serving):
            return None  # the cards are not clean, so nothing more runs on this lease
        if not all(hold.alive for _, hold, _ in self._leases):
            raise MachineError("the holder of the lease has died")
        self.run.post(self.supervisor.on_request, self.worker, self._replies.put)
        return self._replies.get()
