"""The leases of a cell, and the workers on them."""

import itertools
import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.jobs import Job, ListAsWider, ListTests, RunTests, WarmUp
from accelci.dispatch.messages import ExitReason, LeaseId, NodePlace
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.gang import Gang
from accelci.dispatch.worker.prewarmed import PrewarmedWorkers
from accelci.dispatch.worker.state import WorkerState
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import ARTIFACTS, Shape, Worker
from accelci.suites.base import Kind
from accelci.suites.session import Identity

_log = logging.getLogger(__name__)

_LISTING_SECONDS = 30.0  # in a cluster's queue. After these, tests are listed on fewer cards


class WorkerPool:
    """Owns the leases of one cell: acquires each, starts its worker, and releases it. It knows nothing of tests."""

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets) -> None:
        self._run, self._cell, self._kind, self._targets = run, cell, kind, targets
        self.states: dict[LeaseId, WorkerState] = {}
        self.gangs: dict[LeaseId, Gang] = {}  # by the lease of each node
        self.prewarmed = PrewarmedWorkers(run, cell, targets)
        self._has_run_tests = False
        self.identity: Identity | None = None  # of the cell's session, while that has a controller

    @property
    def idle(self) -> bool:
        """Whether it has no lease, and nothing waits for one."""
        return not self.states and self._run.scheduler.idle(self._cell.name)

    @property
    def acquiring(self) -> bool:
        """Whether the scheduler has chosen cards that are not held yet."""
        workers = (worker for state in self.states.values() for worker in (state.worker, state.scheduled))
        return any(worker and not worker.granted and not worker.pending for worker in workers)

    # Starting and stopping.

    def start(self, worker: Worker, job: Job, shown: Sequence[str] = ()) -> None:
        # Many suites let gw0 prepare what the others wait for, so the first worker for tests takes that name if it can.
        wants_first = not self._has_run_tests and 0 not in self._run.worker_numbers
        self._has_run_tests |= isinstance(job, RunTests)
        if worker.gang:
            self._start_gang(worker, job)
        elif not (isinstance(job, RunTests) and self.prewarmed.hand_over_to(worker, job, only_listing=wants_first)):
            self._acquire(worker, job, shown)

    def _start_gang(self, first: Worker, job: Job) -> None:
        def acquire(worker: Worker, place: NodePlace) -> WorkerState:
            state = self._acquire(worker, job, (), place)
            self.gangs[state.lease] = gang
            return state

        gang = Gang(self._run, self._targets, first, acquire, self._stop)
        gang.acquire_next()

    def prewarm(self, safe_imports: Sequence[str] | None, leases: Iterable[tuple[str, tuple[str, ...]]]) -> None:
        """Starts a process for each host and its devices, and leases none of those."""
        if safe_imports is None or not self._kind.can_prewarm or not self.identity:
            return
        for host, devices in leases:
            shape = Shape(cell=self._cell.name, job=WarmUp.name, width=0)
            worker = self._run.scheduler.unscheduled(shape, host, self._run.clock.time())
            self.prewarmed.add(self._acquire(worker, WarmUp(safe_imports), devices))

    def _acquire(self, worker: Worker, job: Job, shown: Sequence[str], place: NodePlace | None = None) -> WorkerState:
        lease, at = LeaseId(self._cell.name, worker.id), self._targets.by_host[worker.host]
        state = self.states[lease] = WorkerState(lease=lease, worker=worker, scheduled=worker, job=job, shown=shown)
        worker.pending, state.place = at.target.queued, place
        wanted = " ".join(sorted(worker.resources)) or "no card"
        _log.debug("%s asks for a lease of %s, for its %s", state, wanted, worker.shape.job)
        command = messages.AcquireLease(
            lease,
            target=at.target,
            devices=worker.devices,
            resources=worker.resources,
            delay=at.start_delay,
            needs_ports=worker.shape.job != ARTIFACTS,
            patience=_LISTING_SECONDS if _may_be_narrower(state) else None,
            node=place,
        )
        self._run.send(command)
        return state

    def stop(self, *, want_stacks: bool = False, spare: Collection[LeaseId] = ()) -> None:
        """The workers to `spare` only get no more tests."""
        for state in self.states.values():
            if state.lease in spare and (state.spared or not state.stopping):
                state.stopping = state.spared = True
            else:
                self._stop(state, "its cell is stopped", want_stacks=want_stacks)

    def _stop_unneeded(self) -> None:
        """The scheduler may take the test of a worker that is still in a cluster's queue, for one that runs."""
        for state in self.states.values():
            if state.worker.pending and not state.worker.first_unit and not state.place:
                self._stop(state, "another worker has taken its test")

    def lose_host(self, host: str, cause: Cause) -> None:
        """Its workers are stopped. As each exits, its tests go back to the queue with their retries unspent."""
        self._targets.lost.add(host)
        self._targets.give_up(host, "it was lost")
        if host in self._targets.by_host:
            self._targets.last_fault = cause
            self._run.notify("warning", cause)
            self.stop_on(host, "its host was lost", fault=cause)
            for gang in dict.fromkeys(gang for lease, gang in self.gangs.items() if self.states[lease].host == host):
                gang.stop("another node's host was lost")

    def stop_on(self, host: str, why: str, fault: Cause | None = None) -> None:
        for state in self.states.values():
            if state.host == host:
                self._stop(state, why, fault=fault)

    def is_on(self, host: str | None) -> bool:
        return any(state.host == host for state in self.states.values())

    def _stop(self, state: WorkerState, why: str, *, want_stacks: bool = False, fault: Cause | None = None) -> None:
        if not state.stopping or state.spared:
            _log.debug("%s is stopped, since %s", state, why)
            state.stopping, state.spared = True, False
            self._run.send(messages.StopLease(state.lease, want_stacks, fault))

    def abandon(self) -> None:
        """The run does not wait for its workers any longer. Each lease is still released if its worker exits."""
        self.gangs.clear()
        while self.states:
            self._run.send(messages.ReleaseLease(self.states.popitem()[0]))

    # What the threads report.

    def handle(self, state: WorkerState, message: messages.LeaseMessage) -> None:
        gang = self.gangs[state.lease] if state.place else None
        match message:
            case messages.OrderRequested():
                self._stop_unneeded()
            case messages.LeaseGranted(node=node, devices=devices):
                state.node, state.devices = node, devices
                self._on_granted(state, devices)
                self._start_worker(state)
            case messages.LeaseDenied(reason=reason, cause=cause):
                _log.debug("%s gets no lease, since %s", state, cause or reason.value)
                self._on_end(state, reason, cause)
                self._forget(state)
            case messages.ToolkitWanted():
                state.toolkit = "wanted"
                self._share_toolkit(state.host)
            case messages.ToolkitLoaded(toolkit=toolkit):
                self._targets.by_host[state.host].toolkit = toolkit
                versions = dict(toolkit.versions)
                self._run.emit(events.VersionsRecorded(cell=self._cell.name, host=state.node, versions=versions))
                self._share_toolkit(state.host)
            case messages.CardsProbed(passed=passed, failed=failed):
                self._targets.by_host[state.host].probed.update(passed)
                self._targets.set_aside(state.host, failed)
            case messages.CardsTurnedSick(cause=cause):
                self._run.fault_budget.count_lease(self._cell, state.host, cause)
            case messages.ProcessReady():
                self._on_ready(state)
            case messages.HandedOver(devices=devices):
                self._on_handed_over(state, devices)
            case messages.WorkerExited():
                self._on_exit(state, message)
            case messages.LeaseReleased():
                _log.debug("%s has released its lease", state)
                self._forget(state)
        if gang:
            gang.handle(state, message)

    def _on_granted(self, state: WorkerState, devices: tuple[int, ...]) -> None:
        worker, cell = state.worker, self._cell
        _log.debug(
            "%s has its lease, with %s", state, f"devices {list(devices)} of {state.node}" if devices else "no card"
        )
        self._run.scheduler.granted(worker)
        started = events.WorkerStarted(
            worker=worker.id,
            cell=cell.name,
            host=state.node,
            vendor=cell.runner.vendor,
            devices=devices,
            job=worker.shape.job,
        )
        self._run.emit(started)

    def _start_worker(self, state: WorkerState) -> None:
        if state.stopping:
            self._on_end(state, ExitReason.STOPPED, None)
            self._run.send(messages.ReleaseLease(state.lease))
            return
        probed = dict(self._targets.by_host[state.host].probed)
        start = messages.StartWorker(
            state.lease,
            kind=self._kind,
            job=state.job,
            shown=state.shown,
            probed=probed,
            identity=self._identity_for(state),
            trusted=not self._run.options.fork,
            node=state.place,
        )
        self._run.send(start)

    def _identity_for(self, state: WorkerState) -> Identity | None:
        """Its processes take the lowest numbers that are free."""
        if not self.identity or not isinstance(state.job, RunTests | ListTests | ListAsWider | WarmUp):
            return None
        may_go_unused = isinstance(state.job, WarmUp) and self._run.scheduler.has_tests(self._cell.name)
        free = (number for number in itertools.count(int(may_go_unused)) if number not in self._run.worker_numbers)
        state.numbers = tuple(itertools.islice(free, (state.runs_tests and self._cell.suite.workers) or 1))
        self._run.worker_numbers.update(state.numbers)
        return replace(self.identity, numbers=state.numbers, count=max(self.identity.count, state.numbers[-1] + 1))

    def _share_toolkit(self, host: str) -> None:
        """One worker loads it, and the others wait for that. If it exits first, the next one takes its place."""
        toolkit = self._targets.by_host[host].toolkit
        states = [state for state in self.states.values() if state.host == host]
        for state in states:
            if state.toolkit == "wanted" and (toolkit or all(other.toolkit != "loading" for other in states)):
                state.toolkit = None if toolkit else "loading"
                self._run.send(messages.UseToolkit(state.lease, toolkit))

    def _on_ready(self, state: WorkerState) -> None:
        worker, state.ready = state.worker, True
        self._run.prewarmed_starting[state.host] -= state.prewarmed
        if state.hand_over:
            self._run.send(state.hand_over)
        elif not state.prewarmed:
            worker.start_up = self._run.clock.time() - worker.started
            self._step_succeeded(state)
            self.prewarmed.add(state)
            if not worker.devices:
                self._run.scheduler.ended(worker)

    def _on_handed_over(self, state: WorkerState, devices: tuple[int, ...]) -> None:
        assert state.scheduled
        self._run.emit(events.WorkerEnded(worker=state.worker.id))
        state.scheduled.start_up = state.worker.start_up
        state.worker, state.prewarmed = state.scheduled, False
        self._on_granted(state, devices)

    def _step_succeeded(self, state: WorkerState) -> None:
        state.worker.first_unit = None  # or the scheduler would queue the step again
        self._targets.by_host[state.host].forget_failures()

    def _on_exit(self, state: WorkerState, exited: messages.WorkerExited) -> None:
        _log.debug("%s has exited, since %s", state, exited.cause or exited.reason.value)
        self._on_end(state, exited.reason, exited.cause)
        if exited.survivors and state.host not in self._targets.lost:  # a lost host ends what is left by itself
            state.withheld = True
            cards = " ".join(sorted(state.worker.chips)) or "its lease"
            self._run.notify("warning", Why.UNKILLABLE(process=exited.survivors, cards=cards, host=state.host))
        state.toolkit = None
        self._share_toolkit(state.host)
        self._run.send(messages.ReleaseLease(state.lease))

    def _on_end(self, state: WorkerState, reason: ExitReason, cause: Cause | None) -> None:
        state.withheld = reason is ExitReason.REFUSED
        if state.prewarmed:
            self.prewarmed.on_end(state, reason)
            return  # whatever happened to it, nothing was under way
        if reason is ExitReason.DONE and not state.runs_tests:
            self._step_succeeded(state)
        elif reason is ExitReason.MACHINE_FAULT and cause and state.host not in self._targets.lost:
            self._targets.count_failure(state.worker, cause)
        elif reason is ExitReason.UNPLACEABLE and cause:
            self._on_unplaceable(state, cause)

    def _on_unplaceable(self, state: WorkerState, cause: Cause) -> None:
        if _may_be_narrower(state):
            self._targets.by_host[state.host].widest_listing = state.worker.shape.width // 2
            self._run.notify("info", Why.IN_CELL(cause, cell=self._cell.name))
            return
        self._targets.report_fault(cause)
        if not state.runs_tests:  # tests of other widths may still find room
            self._run.scheduler.bar(self._cell.name, state.host)

    def _forget(self, state: WorkerState) -> None:
        run = self._run
        del self.states[state.lease]
        self.gangs.pop(state.lease, None)
        run.worker_numbers.difference_update(state.numbers)
        if state.withheld:
            run.scheduler.refused(state.scheduled or state.worker)
            run.send(messages.SurveyHost(state.host))
        if state.scheduled:
            run.scheduler.ended(state.scheduled)
        if state.worker.granted:
            run.emit(events.WorkerEnded(worker=state.worker.id))


def _may_be_narrower(state: WorkerState) -> bool:
    return state.worker.shape.job == ListTests.name and state.worker.shape.width > 1
