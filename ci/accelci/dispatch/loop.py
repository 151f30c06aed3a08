"""The loop makes every decision of a run. It has no thread, no I/O and no clock of its own."""

import logging
import math
import signal
from collections.abc import Mapping, Sequence

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.active import ActiveCells
from accelci.dispatch.cell.runner import CellRunner
from accelci.dispatch.cell.workspace import Builds
from accelci.dispatch.options import Options
from accelci.dispatch.state import Clock, RunState
from accelci.dispatch.surveys import HostSurveys
from accelci.model import NotRunReason
from accelci.names import probably_meant
from accelci.plan.cells import Plan

_log = logging.getLogger(__name__)

# Actions allows 7.5 s after a cancel. What has not ended by these times is left to the exit guard.
_WORKERS_SECONDS = 4.5
_CLOSING_SECONDS = 5.5
# The same after the run's timeout, where there is time to take the stacks and to end the session.
_TIMEOUT_GRACE_SECONDS, _TIMEOUT_CLOSING_SECONDS = 45, 55
_RETURN_SECONDS = 60.0  # for a lost host, where some work fits no other

# These come with every test. They give the cells nothing to do, unless a test fails or the scheduler's queues change.
_ROUTINE = (messages.Tick, messages.OrderRequested, messages.TestStarted, messages.TestFinished)


class Loop:
    """Owns the state of a run. `handle` takes one message, and returns the commands that follow from it."""

    def __init__(
        self, plan: Plan, options: Options, run_tag: str, hosts_of: Mapping[str, Sequence[str]], clock: Clock
    ) -> None:
        """`hosts_of` names the providers of each selected cell."""
        self.finished = False  # the last event has been emitted
        self._run = RunState(plan, options, run_tag, clock)
        self._surveys = HostSurveys(self._run, hosts_of)
        self._cells: dict[str, CellRunner] = {}
        self._hosts_of = hosts_of
        builds = Builds()
        for cell in plan.selected:
            self._cells[cell.name] = CellRunner(self._run, cell, hosts_of[cell.name], builds, self._cells.values())
        self._active = ActiveCells(self._cells.values(), hosts_of)
        self._deadline = clock.monotonic() + plan.timeout
        self._cancel: messages.Cancelled | None = None
        self._halted = self._closing = False

    def handle(self, message: messages.Message) -> list[messages.Command]:
        run, failures = self._run, self._run.failures
        if isinstance(message, messages.Cancelled):
            self._cancel = message
        if not self._closing:
            self._deliver(message)
            halted = self._check_limits()
            due = run.scheduler.changed or run.scheduler.look_again <= run.clock.time()
            due |= isinstance(message, messages.Tick) and bool(run.away)
            if halted or due or run.failures > failures or not isinstance(message, _ROUTINE):
                self._advance()
        elif isinstance(message, messages.ProvidersClosed) or self._overdue(_CLOSING_SECONDS, _TIMEOUT_CLOSING_SECONDS):
            run.emit(events.RunFinished(signal=self._cancel.signal if self._cancel else None))
            self.finished = True
        return run.take_commands()

    def _deliver(self, message: messages.Message) -> None:
        match message:
            case messages.LeaseMessage(lease):
                if isinstance(message, messages.CardsTurnedSick):
                    self._surveys.on_cards_sick(message)
                self._cells[lease.cell].on_lease_message(message)
            case messages.CellPrepared(cell):
                self._cells[cell].on_prepared(message)
            case messages.NeedsResolved(cell):
                self._cells[cell].needs = message
            case messages.HostSurveyed():
                self._surveys.on_survey(message)
            case messages.HostLost():
                self._lose_host(message)
            case messages.HostReturned(host):
                del self._run.away[host]
                self._run.emit(events.Notice(level="info", text=f"{host} is back"))
            case messages.Reported(event):
                self._run.emit(event)
            case messages.Noticed(level, what):
                self._run.notify(level, what)
            case messages.DiskFull(cause):
                self._run.notify("warning", cause)
                self._halt("machine", cause)
            case messages.Cancelled(number):
                self._halt("cancelled", Why.CANCELLED(signal=signal.Signals(number).name))

    def _lose_host(self, lost: messages.HostLost) -> None:
        """A drained host is down on purpose, so it is waited for as its drain would be.

        One that has never answered is not waited for, though it joins if it comes up.
        """
        run, host = self._run, lost.host
        if lost.may_return and host in run.surveys:
            run.away[host] = math.inf if run.surveys[host].view.drained else run.clock.monotonic() + _RETURN_SECONDS
        else:
            run.away[host] = -math.inf
        for name, runner in self._cells.items():
            if host in self._hosts_of[name]:
                runner.pool.lose_host(host, lost.cause)
                runner.session.lose_host(host, lost.cause)

    def _overdue(self, after_cancel: float, after_timeout: float) -> bool:
        now = self._run.clock.monotonic()
        cancelled = self._cancel is not None and now > self._cancel.at + after_cancel
        return cancelled or now > self._deadline + after_timeout

    def _check_limits(self) -> bool:
        """Returns whether it has stopped any cell."""
        run, most = self._run, self._run.options.max_failures
        if self._halted and self._overdue(_WORKERS_SECONDS, _TIMEOUT_GRACE_SECONDS):
            for cell in self._cells.values():
                cell.halt("stopped", Why.RUN_TIMEOUT(seconds=f"{run.plan.timeout:g}"))
                cell.abandon()
        elif self._halted:
            return False
        elif most and run.failures >= most:
            self._halted = True
            self._active.admit_all()
            for cell in self._cells.values():
                cell.halt_for_failures(Why.RUN_MAX_FAILURES(count=most))
        elif run.clock.monotonic() > self._deadline:
            self._halt("stopped", Why.RUN_TIMEOUT(seconds=f"{run.plan.timeout:g}"), want_stacks=True)
        return self._halted

    def _halt(self, reason: NotRunReason, cause: Cause, *, want_stacks: bool = False) -> None:
        self._halted = True
        self._active.admit_all()
        for cell in self._cells.values():
            cell.halt(reason, cause, want_stacks=want_stacks)

    def _advance(self) -> None:
        """Lets the cells and the scheduler act in turn, until nothing more follows."""
        run, cells = self._run, self._cells
        while True:
            moved = [cell.advance() for cell in self._active.cells]
            finished = self._active.drop_finished()
            for cell in finished:
                run.scheduler.forget(cell.cell.name)
            decision = run.scheduler.decide(run.clock.time())
            for worker in decision.start:
                cells[worker.shape.cell].start(worker)
            for unit in decision.unplaceable:
                cells[unit.shape.cell].on_no_host(unit)
            if not any(moved) and not finished and not decision.unplaceable:
                break
        for cell in self._active.cells:
            cell.prewarm()
        # A claim stays until its lease is really held, or another run could take the cards in between.
        if not any(cell.pool.acquiring for cell in self._active.cells):
            self._surveys.post_claims()
        if not self._active.cells:
            self._finish_unasked_cells()
            _log.debug("all cells have finished, so the hosts are cleared")
            self._closing = True
            run.send(messages.CloseProviders())

    def _finish_unasked_cells(self) -> None:
        """A cell without the named tests is left out. If no cell has any, they stay, and show that nothing ran."""
        run, cells = self._run, self._cells
        all_listed = all(cell.unasked or cell.tracker for cell in cells.values())
        for name in run.plan.selection.tests:
            if all_listed and name not in run.names_used:
                meant = probably_meant(name, run.tests_listed)
                guess = Why.PROBABLY_MEANT(name=repr(meant)) if meant else None
                run.notify("warning", Why.NAME_MATCHES_NOTHING(guess, name=repr(name)))
        found = bool(run.names_used)
        if run.plan.selection.args:
            # A cell that another needs gets no arguments, so it does not show that they match anything.
            found = any(cell.tracker and cell.cell.typed_args for cell in cells.values())
        for name in (name for name, cell in cells.items() if cell.unasked):
            if found:
                run.emit(events.CellLeftOut(cell=name, why="it has none of the named tests"))
            else:
                run.emit(events.CellListed(cell=name, tests=()))
                run.emit(events.CellFinished(cell=name))
