"""What a worker's driver reports, on its way to the loop. A failure waits here until its cards have been examined."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from accelci.agent.wire import Message
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.executor.live_logs import LiveLogs
from accelci.dispatch.executor.mailbox import Mailbox
from accelci.dispatch.health.diagnosis import CardFault, CardHealth, DeviceLogs
from accelci.dispatch.options import Terminal
from accelci.dispatch.providers.base import Lease
from accelci.dispatch.recording import Recording
from accelci.events import ListingWarned
from accelci.model import FAILURES, Attempt, TestWarning
from accelci.scheduler.resources import device_name
from accelci.suites.base import LeaseContext
from accelci.suites.metrics import owing_metrics, take_written, with_metrics
from accelci.suites.session import SessionLink

_log = logging.getLogger(__name__)

_SEARCHED_BYTES = 64 * 1024


class WorkerRecorder:
    """Owns the attempts of one worker, from their start until they are sent to the loop."""

    context: LeaseContext

    def __init__(
        self,
        lease: Lease,
        mailbox: Mailbox,
        recording: Recording,
        session: SessionLink,
        restart_agent: Callable[[], LeaseContext],
        terminal: Terminal | None,
    ) -> None:
        self.session = session
        self._lease, self._id, self._post = lease, mailbox.lease, mailbox.post
        self._logs = LiveLogs(self._id.cell, recording, lambda event: self._post(messages.Reported(event)))
        self._restart_agent, self._terminal = restart_agent, terminal
        self.step: str | None = None  # whose output is live while no test runs
        self.runs_tests = False
        self.running: dict[str, float] = {}  # by test, when it began
        self.held: list[messages.TestFinished] = []  # a failure that is not examined yet, and all that came after it
        self.device_error = False  # the process that saw one cannot be trusted with another test
        self._first_failure: str | None = None  # of those held. The later ones may only have met what it left
        self._restarted = False  # the agent that the driver has is gone
        self._has_probe = bool(lease.target.cell.runner.probe)
        self._device_logs = DeviceLogs(lease.vendor.log_globs)

    @property
    def _cards_can_fail(self) -> bool:
        return bool(self._lease.devices) and (self._lease.vendor.name != "cpu" or self._has_probe)

    def filled(self, name: str, attempt: Attempt, output: bytes) -> Attempt:
        return replace(
            attempt,
            seconds=round(attempt.seconds, 4),
            host=self._lease.node,
            devices=tuple(device.id for device in self._lease.devices),
            started=round(self.running.get(name) or time.time() - attempt.seconds, 4),
            log=self.keep_log(name, output),
        )

    # What drivers call: see `suites.base.Recorder`.

    def started(self, test: str) -> None:
        self.running[test] = time.time()
        self._post(messages.TestStarted(self._id, test))

    def finished(
        self,
        test: str,
        attempt: Attempt,
        output: bytes = b"",
        *,
        again: bool = False,
        reports: Message | None = None,
        of_ranks: Sequence[bytes] = (),
    ) -> None:
        if self._lease.files and not again:
            self._lease.files.save()  # if the lease is lost before this, the test runs again
        self.leave_terminal()
        if rules := self._lease.target.cell.suite.metrics:
            written = take_written(self.context) if test in self.running else b""
            model = ", ".join(sorted({device.model for device in self._lease.devices}))
            attempt = with_metrics(attempt, rules, test, written=written, outputs=of_ranks or [output], model=model)
            attempt = attempt if self.context.node_count > 1 else owing_metrics(attempt, rules, test)
        attempt = self.filled(test, attempt, output)
        ran_here = self.running.pop(test, None) is not None
        suspect = attempt.outcome in FAILURES and self._cards_can_fail
        message = messages.TestFinished(self._id, test, attempt, again, reports=reports)
        if not suspect and not self.held:
            self._post(message)
            return
        self.held.append(message)
        if suspect and ran_here:
            self.held[-1] = replace(message, attempt=self._with_evidence(test, attempt, output))
            if not again:
                self._first_failure = self._first_failure or test
                self._examine(test)
                health = self._lease.health
                if not (health and health.needs_idle_cards and self.context.agent.busy):  # or the driver closes first
                    self.send_held()
                    self._exit_if_agent_restarted()

    def withdrawn(self, test: str) -> None:
        del self.running[test]

    def hand_back(self, tests: Sequence[str]) -> None:
        self._post(messages.TestsHandedBack(self._id, tests))

    def step_failed(self, step: str, attempt: Attempt, output: bytes = b"") -> None:
        self._post(messages.StepFailed(self._id, step, self.examine_step(step, attempt, output)))
        self._exit_if_agent_restarted()

    def examine_step(self, step: str, attempt: Attempt, output: bytes = b"") -> Attempt:
        attempt = self.filled(step, attempt, output)
        if self._cards_can_fail:
            attempt = self._with_evidence(step, attempt, output)
            self._examine(step, attempt)
            self.send_held()
        return attempt

    def listing_warned(self, warnings: Sequence[TestWarning]) -> None:
        self._post(messages.Reported(ListingWarned(cell=self._id.cell, warnings=tuple(warnings))))

    def leaked(self, test: str, process: str) -> None:
        self._post(messages.ProcessLeaked(self._id, test, process))

    def notice(self, level: Literal["info", "warning"], text: str | Cause) -> None:
        self._post(messages.Noticed(level, text))

    def keep_log(self, name: str, output: bytes) -> str | None:
        return self._logs.finish(name, output)

    def read_line(self, test: str, output: bytes) -> str:
        assert self._terminal
        return self._terminal.read_line(self, f"{self._id.cell}  {test}", output, self.context.agent.keep_alive)

    def leave_terminal(self) -> None:
        if self._terminal:
            self._terminal.leave(self)

    def on_live_output(self, about: Message, output: bytes) -> None:
        name = about["test"] or next(iter(self.running), self.step)
        if name and (name in self.running or name == self.step):
            self._logs.add(name, output)

    # Examining the cards.

    def _with_evidence(self, name: str, attempt: Attempt, output: bytes) -> Attempt:
        text = f"{attempt.message}\n{attempt.details}\n{output[-_SEARCHED_BYTES:].decode(errors='replace')}"
        fault = self._lease.vendor.classify(text)
        self.device_error |= fault is not None
        return replace(
            attempt,
            fault=f"{fault.kind}: {fault.code}, {fault.meaning}" if fault else None,
            device_log=self.keep_log(f"{name} device", self._device_logs.changed(self.context.agent)),
        )

    def examine_held(self) -> None:
        """Raises MachineError where the failures that wait are not the tests'."""
        self._examine(self.held[0].test)
        self.send_held()
        self._exit_if_agent_restarted()

    def _examine(self, name: str, failed_step: Attempt | None = None) -> None:
        lease, cell, vendor = self._lease, self._id.cell, self._lease.vendor.name
        if not (health := lease.health):
            return
        findings = health.examine(self.context, lease.devices)
        if findings and findings[0].by_probe:  # the test may have broken its container, not its card
            self._restarted = True
            findings = health.probe(self._restart_agent(), lease.devices)
        if not findings:
            self._void_if_beside_stranger(health)
            _log.debug("%s: the cards show no fault after %s failed, so the failure counts", cell, name)
            return
        cause = Why.CARD_TURNED_SICK(
            vendor=vendor, device=findings[0].device.id, host=lease.node, symptom=findings[0].why
        )
        if failed_step and not self._first_failure:
            said = replace(failed_step, message=f"{cause}. The step had said: {failed_step.message}")
            self._post(messages.StepFailed(self._id, name, said, by_card=True))
        cards = [device_name(vendor, finding.device.id) for finding in findings]
        self._post(messages.CardsTurnedSick(self._id, lease.target.host, cards, cause))
        for event in health.quarantine(findings, cell):
            self._post(messages.Reported(event))
        self.void_held(str(cause), "card")
        raise CardFault(cause)

    def _void_if_beside_stranger(self, health: CardHealth) -> None:
        lease, test = self._lease, self._first_failure
        if test and (stranger := health.find_stranger(lease.devices, self.context.agent)):
            card, pid = device_name(lease.vendor.name, stranger[0]), stranger[1]
            cause = Why.OUTSIDE_PROCESS(pid=pid, card=card, host=lease.node, test=test)
            self.notice("warning", Why.IN_CELL(cause, cell=self._id.cell))
            self.void_held(str(cause), "stranger")
            raise CardFault(cause)

    def _exit_if_agent_restarted(self) -> None:
        """The cards are healthy, but the driver has lost its agent, so a new worker must take over."""
        if self._restarted and self.runs_tests:
            raise CardFault("the probe failed in its container, and passed in a new one")

    def send_held(self) -> None:
        held, self.held, self._first_failure = self.held, [], None
        for message in held:
            self._post(message)

    def void_held(self, why: str, spoiled_by: messages.Spoiler | None) -> None:
        """Sends the held failures as `not_run`. Only the first is charged with the fault."""
        for n, message in enumerate(self.held):
            if (attempt := message.attempt).outcome in FAILURES:
                void = replace(attempt, outcome="not_run", message=f"{why}. The test had said: {attempt.message}")
                charged = message.test == self._first_failure and not message.tool_retries
                self.held[n] = replace(message, attempt=void, spoiled_by=spoiled_by if charged else None)
        self.send_held()
