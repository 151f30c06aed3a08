"""A cell's session: its controller's lease, and all that the controller is told."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from accelci import events
from accelci.agent.wire import Message
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.steps import Phase
from accelci.dispatch.jobs import ControlSession
from accelci.dispatch.messages import ExitReason, LeaseId
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.model import FAILURES, Attempt
from accelci.plan.cells import Cell
from accelci.suites.base import Kind
from accelci.suites.session import Identity

_log = logging.getLogger(__name__)

_START_DELAYS = (0.0, 1.0, 4.0)  # before each try on one host
_AFTER_THE_LISTING = 0.5  # seconds. Where a quota allows one more pod, that must be the listing's
_QUEUE_SECONDS = 30.0  # in a cluster's queue. After these, the cell gets a plain session
_LEAST_CONTROLLERS = 8  # that a runner may have on a host. Each takes the memory of the project's imports


@dataclass
class _Controller:
    """The loop's record of the controller's lease."""

    lease: LeaseId
    host: str
    ready: bool = False
    ending: bool = False  # it has been told to end, or is being stopped


class CellSession:
    """Owns the controller of one cell, and the entries that it is told, which a new one is told again.

    A plain session has no controller. There, each process is given the entries of those before it.
    """

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets) -> None:
        self._run, self._cell, self._kind, self._targets = run, cell, kind, targets
        self.identity: Identity | None = None  # None in a plain session
        self.host: str | None = None  # where its reports were written
        self.not_started: str | None = None  # why the controller's process did not start
        self.lost: Cause | None = None  # why no host can run the controller
        self.failed = False  # it has ended by itself
        self.waits = False  # for a lost host to come back
        self._controller: _Controller | None = None
        self._room: tuple[str, str] | None = None
        self._tries: Counter[str] = Counter()
        self._entries: list[Message] = []
        self._waiting: dict[str, LeaseId] = {}  # by node: for the controller's answer
        self._shown: dict[str, bool] = {}  # by test, whether it was shown as failed
        self._held: dict[str, Message] = {}  # by test: results that a later attempt may replace
        self._with_results: set[str] = set()  # the nodes that have run tests
        self._ended_well: set[str] = set()
        self._reports: bool | None = None  # set once it is to end
        self._cut_short = False

    @property
    def is_open(self) -> bool:
        return self._controller is not None or self.waits

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiting or self._shown)

    def is_on(self, host: str) -> bool:
        return self._controller is not None and self._controller.host == host

    def owns(self, lease: LeaseId) -> bool:
        return self._controller is not None and self._controller.lease == lease

    # Starting and ending.

    def open(self) -> Phase[None]:
        """The listing starts at once too, and waits for the controller only to load its conftests."""
        run, targets, cell = self._run, self._targets.all, self._cell
        devices = [len(target.eligible.reach.candidates(1)) for target in targets]
        room, most = (cell.info.runner, targets[0].host), max(_LEAST_CONTROLLERS, 2 * sum(devices))
        if targets[0].queued:
            most = min(most, cell.runner.max_pods // 2)  # each needs a worker beside it
        yield lambda: run.controllers[room] < most
        run.controllers[room] += 1
        self._room = room
        uid = hashlib.sha256(f"{run.tag} {cell.name}".encode()).hexdigest()[:32]
        self.identity = Identity(uid=uid, count=max(1, sum(devices)) * (cell.suite.workers or 1))
        self._start()

    def resume(self, *, may_wait: bool) -> None:
        """Looks for a host again, if the controller has none."""
        if self.waits:
            self._start(may_wait=may_wait)

    def _start(self, *, may_wait: bool = True) -> None:
        usable = [host for host, state in self._targets.by_host.items() if state.usable]
        host = min(usable, key=lambda host: (self._tries[host], self._targets.is_drained(host)), default=None)
        self.waits = host is None and may_wait and self._targets.awaits_host()
        if self.waits:
            self._controller = None
            return
        if host is None or self._tries[host] == len(_START_DELAYS):
            self.lost = self.lost or self._targets.last_fault or Why.NO_HOST_PREPARED()
            self._close()
            return
        lease = LeaseId(self._cell.name, -1 - self._tries.total())
        _log.debug("%s starts its controller on %s", self._cell.name, host)
        self._controller, self.lost = _Controller(lease, host), None
        target, delay = self._targets.by_host[host].target, _START_DELAYS[self._tries[host]]
        self._tries[host] += 1
        request = messages.AcquireLease(
            lease,
            target=target,
            devices=(),
            resources=frozenset(),
            delay=max(delay, _AFTER_THE_LISTING if target.queued else 0.0),
            patience=_QUEUE_SECONDS,
            needs_ports=False,
            for_controller=True,
        )
        self._run.send(request)

    def end(self, *, reports: bool, cut_short: bool = False) -> None:
        """Lets the controller end its session. `is_open` is false once it has."""
        if self._reports is not None or not self.is_open:
            return
        self._reports, self._cut_short = reports, cut_short
        self._add([*self._held.values()])
        if self._controller and self._controller.ready:
            self._tell_to_end(self._controller)
        elif self._controller and not self._shown:
            self._stop(self._controller)
        elif not self._shown:
            self.lost = None
            self._close()

    def become_plain(self) -> None:
        self.end(reports=False)
        self.identity, self.lost, self.not_started, self.failed = None, None, None, False
        self._entries, self._waiting, self.host = [], {}, None

    def lose_host(self, host: str, cause: Cause) -> None:
        if self._controller and self._controller.host == host:
            self._run.send(messages.StopLease(self._controller.lease, fault=cause))
            self._controller.ready, self._controller.ending, self.lost = False, False, cause

    def abandon(self) -> None:
        if controller := self._controller:
            self._stop(controller)
            self._run.send(messages.ReleaseLease(controller.lease))
        self._close()

    def _stop(self, controller: _Controller) -> None:
        controller.ending = True
        self._run.send(messages.StopLease(controller.lease))

    def _tell_to_end(self, controller: _Controller) -> None:
        controller.ending = True
        self._run.send(messages.EndSession(controller.lease, reports=bool(self._reports), cut_short=self._cut_short))

    def _close(self) -> None:
        self._controller, self.waits = None, False
        if self._room:
            self._run.controllers[self._room] -= 1
            self._room = None

    # What the controller's lease reports.

    def handle(self, message: messages.LeaseMessage) -> None:
        controller, send = self._controller, self._run.send
        assert controller
        lease, state = controller.lease, self._targets.by_host.get(controller.host)
        match message:
            case messages.LeaseGranted() if controller.ending or not state:
                send(messages.ReleaseLease(lease))
            case messages.LeaseGranted() if state:
                # Slots are only numbers, and a conftest may count them.
                shown = state.target.eligible.reach.devices if self._cell.runner.vendor == "cpu" else ()
                trusted = not self._run.options.fork
                send(
                    messages.StartWorker(
                        lease,
                        kind=self._kind,
                        job=ControlSession(),
                        shown=shown,
                        identity=self.identity,
                        trusted=trusted,
                    )
                )
            case messages.ToolkitWanted():
                send(messages.UseToolkit(lease, state.toolkit if state else None))
            case messages.ControllerReady() if not controller.ending and not self.lost:
                controller.ready, self.host = True, controller.host
                send(messages.TellController(lease, [*self._entries]))
                if self._reports is not None:
                    self._tell_to_end(controller)
            case messages.ControllerAnswered(answers=answers):
                self._on_answers(answers)
            case messages.StepDone(result=str() as why):
                self.not_started = why
            case messages.LeaseDenied(reason=reason, cause=cause):
                self._on_end(controller, reason, cause)
                self._on_released()
            case messages.WorkerExited(reason=reason, cause=cause):
                self._on_end(controller, reason, cause)
                send(messages.ReleaseLease(lease))
            case messages.LeaseReleased():
                self._on_released()

    def _on_answers(self, answers: dict[str, str]) -> None:
        for node in answers.keys() & self._waiting.keys():
            self._run.send(messages.SessionJoined(self._waiting.pop(node), {"answer": answers[node]}))
            self._entries[0] = {"answer": answers[node], **self._entries[0]}  # a new controller keeps its seeds

    def _on_end(self, controller: _Controller, reason: ExitReason, cause: Cause | None) -> None:
        controller.ready = False
        if reason is ExitReason.DONE:
            self.lost, self.failed = None, not controller.ending
        elif reason is ExitReason.UNPLACEABLE:
            self.not_started, self.failed = str(cause), True
        elif reason is not ExitReason.STOPPED:
            _log.debug("%s has lost its controller: %s", self._cell.name, cause or reason.value)
            self.lost = cause or Why.WORKER_STOPPED()

    def _on_released(self) -> None:
        if self.lost and (self._reports is None or self._shown):
            self._start()
        else:
            self.lost = None
            self._close()

    # What the workers report.

    def hear(self, message: messages.LeaseMessage) -> None:
        match message:
            case messages.SessionJoining(lease, entry) if self.identity:
                self._waiting[entry["node"]] = lease
                self._add([entry])
            case messages.SessionJoining(lease, entry) if not entry["name"]:
                self._run.send(messages.SessionJoined(lease, {"earlier": [*self._entries, *self._held.values()]}))
            case messages.SessionTold(entry=entry):
                self._ended_well.update([entry["node"]] if entry["op"] == "down" else [])
                self._add([entry] if self.identity or entry["op"] == "down" else [])
            case messages.CoverageMeasured(coverage=coverage):
                coverage = replace(coverage, partial=not self._with_results <= self._ended_well)
                self._run.emit(events.CoverageMeasured(cell=self._cell.name, coverage=coverage))
            case messages.WorkerExited(lease):
                self._waiting = {node: other for node, other in self._waiting.items() if other != lease}

    def count_process(self, reports: Message | None) -> None:
        """The one that sent these has run a test, so its coverage data is due."""
        if reports:
            self._with_results.add(reports["node"])

    def on_attempt(self, test: str, attempt: Attempt, reports: Message | None, *, final: bool) -> None:
        """Only a test's last attempt is shown. A failure stands until a pass, as it does in the results."""
        if not self._kind.has_controller:
            return
        failed, held = attempt.outcome in FAILURES, self._held.get(test)
        if attempt.outcome != "not_run":
            self.count_process(reports)
        if attempt.outcome == "not_run" or (test in self._shown and (self._shown[test] or not failed)):
            return
        entry = {"op": "result", "test": test, "log": attempt.log, **(reports or {})}
        if failed:
            entry["failure"] = attempt.message if "events" in entry else f"{attempt.message}\n\n{attempt.details}"
        elif held and "failure" in held and (attempt.outcome == "skipped" or self._run.plan.selection.repeat > 1):
            entry = held
        self._held[test] = entry
        if final and (attempt.outcome != "skipped" or attempt.by_mark):  # one that skips itself may yet run again
            self._shown[test] = "failure" in entry
            self._add([self._held.pop(test)])

    def _add(self, entries: Sequence[Message]) -> None:
        self._entries += entries
        if entries and self._controller and self._controller.ready and not self._controller.ending:
            self._run.send(messages.TellController(self._controller.lease, entries))
