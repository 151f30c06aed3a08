"""What a worker's driver reports, on its way to the loop. A failure waits here until its cards have been examined."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from accelci import events
from accelci.dispatch.berths import Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.examiner import CardFault, DeviceLogs, Finding, examine, probe
from accelci.errors import MachineError
from accelci.hosts.quarantines import lift_command
from accelci.model import FAILURES, Attempt, Device
from accelci.scheduler.resources import device_name
from accelci.scheduler.shapes import TESTS, Worker
from accelci.suites.context import LeaseContext

_SEARCHED_BYTES = 64 * 1024


class Listener(Protocol):
    """Called in the loop's thread."""

    def on_started(self, worker: Worker, test: str) -> None: ...

    def on_finished(self, worker: Worker, test: str, attempt: Attempt, again: bool) -> None: ...

    def on_handed_back(self, worker: Worker, tests: Sequence[str]) -> None: ...

    def on_spoiled(self, worker: Worker, test: str, attempt: Attempt) -> None:
        """A card turned sick under it."""

    def on_step_spoiled(self, worker: Worker, step: str, attempt: Attempt) -> None: ...

    def on_lease_spoiled(self, worker: Worker, fault: str) -> None: ...

    def on_step_failed(self, step: str, attempt: Attempt) -> None: ...

    def on_leak(self, test: str, process: str) -> None: ...


@dataclass(kw_only=True)
class WorkerRecorder:
    run: RunContext
    listener: Listener
    berth: Berth
    worker: Worker
    devices: Sequence[Device]
    context: LeaseContext = field(init=False)
    start_afresh: Callable[[], LeaseContext] = field(init=False)  # ends the site, and opens a new one on the same lease
    running: dict[str, float] = field(default_factory=dict)  # by test, when it began
    held: list[tuple[str, Attempt, bool]] = field(default_factory=list)
    device_error: bool = False  # the process that saw one cannot be trusted with another test

    def __post_init__(self) -> None:
        self._examines = bool(self.devices and (self.berth.vendor.name != "cpu" or self.berth.cell.runner.probe))
        self._spent = False
        self._first_failure: str | None = None  # of those that wait. The later ones may only have met what it left
        self._company: dict[tuple[int, int], str] = {}  # by card and pid, the first failure at which it was there
        self._device_logs = DeviceLogs(self.berth)
        self.host = self.worker.host  # or on a cluster, the node

    def filled(self, name: str, attempt: Attempt, output: bytes) -> Attempt:
        return replace(
            attempt,
            seconds=round(attempt.seconds, 4),
            host=self.host,
            devices=tuple(device.id for device in self.devices),
            started=round(self.running.get(name) or time.time() - attempt.seconds, 4),
            log=self.keep_log(name, output),
        )

    def started(self, test: str) -> None:
        self.running[test] = time.time()
        self.run.post(self.listener.on_started, self.worker, test)

    def finished(self, test: str, attempt: Attempt, output: bytes = b"", *, again: bool = False) -> None:
        attempt = self.filled(test, attempt, output)
        ran_here = self.running.pop(test, None) is not None
        suspect = self._examines and attempt.outcome in FAILURES
        if not suspect and not self.held:
            self.run.post(self.listener.on_finished, self.worker, test, attempt, again)
            return
        self.held.append((test, attempt, again))
        if suspect and ran_here:
            self.held[-1] = test, self._with_evidence(test, attempt, output), again
            if not again:
                self._first_failure = self._first_failure or test
                self._examine(test)
                # The probe needs the cards to itself, so it waits until the driver has closed its process.
                if not (self.berth.cell.runner.probe and self.context.agent.busy):
                    self._acquit_cards()

    def _with_evidence(self, name: str, attempt: Attempt, output: bytes) -> Attempt:
        text = f"{attempt.message}\n{attempt.details}\n{output[-_SEARCHED_BYTES:].decode(errors='replace')}"
        fault = self.berth.vendor.classify(text)
        self.device_error |= fault is not None
        return replace(
            attempt,
            fault=f"{fault.kind}: {fault.code}, {fault.meaning}" if fault else None,
            device_log=self.keep_log(f"{name} device", self._device_logs.changed(self.context)),
        )

    def examine_held(self) -> None:
        """Raises MachineError where the failures that wait are not the tests'."""
        self._examine(self.held[0][0])
        self._acquit_cards()

    def _acquit_cards(self) -> None:
        self.release_held()
        self._leave_if_spent()

    def _examine(self, name: str, failed_step: Attempt | None = None) -> None:
        findings = examine(self.berth, self.context, self.devices)
        if findings and findings[0].by_probe:  # the test may have broken its container, not its card
            self._spent = True
            findings = probe(self.berth, self.start_afresh(), self.devices)
        if findings:
            trouble = self.quarantine(findings)
            if failed_step and not self._first_failure:
                said = replace(failed_step, message=f"{trouble}. The step had said: {failed_step.message}")
                self.run.post(self.listener.on_step_spoiled, self.worker, name, said)
            self.void_held(str(trouble), self.listener.on_spoiled)
            self.run.post(self.listener.on_lease_spoiled, self.worker, str(trouble))
            raise trouble
        if self.worker.chips == set(self.worker.devices):  # a slice has neighbours by right
            for device in map(self.berth.watch.latest, self.devices):
                self._company = {(device.id, pid): name for pid in device.processes} | self._company

    def name_strangers(self) -> None:
        """Once the lease's own processes are gone, and before it is given back."""
        if not self._company:
            return
        with contextlib.suppress(MachineError):
            strangers = self.berth.watch.strangers_on([device.id for device in self.devices])
            for card, pid in sorted(strangers & self._company.keys()):
                where = f"{device_name(self.berth.vendor.name, card)} on {self.host}"
                when = f"when {self._company[card, pid]} failed there, and may be the cause"
                self.notice("warning", f"{self.berth.cell.name}: pid {pid}, outside accelci, was using {where} {when}")

    def _leave_if_spent(self) -> None:
        if self._spent and self.worker.shape.job == TESTS:
            raise CardFault("the probe failed in its container, and passed in a new one")

    def release_held(self) -> None:
        held, self.held, self._first_failure = self.held, [], None
        for test, attempt, again in held:
            self.run.post(self.listener.on_finished, self.worker, test, attempt, again)

    def void_held(self, why: str, charge: Callable[[Worker, str, Attempt], None] | None) -> None:
        held, self.held = self.held, []
        first, self._first_failure = self._first_failure, None
        for test, attempt, again in held:
            void = replace(attempt, outcome="not_run", message=f"{why}. The test had said: {attempt.message}")
            if attempt.outcome not in FAILURES:
                self.run.post(self.listener.on_finished, self.worker, test, attempt, again)
            elif charge and test == first and not again:
                self.run.post(charge, self.worker, test, void)
            else:
                self.run.post(self.listener.on_finished, self.worker, test, void, again)

    def quarantine(self, findings: Sequence[Finding]) -> CardFault:
        vendor, host = self.berth.vendor, self.worker.host
        for finding in findings:
            device, reason = finding.device, f"{finding.why}, after a failure in {self.berth.cell.name}"
            advice = f"`{lift_command(self.berth.keeper.host, vendor.name, device.id)}` ends that"
            advice += f". To reset it: {command}" if (command := vendor.reset_command(device)) else ""
            self.run.quarantined.add((host, device_name(vendor.name, device.id)))
            self.berth.watch.condemn(device.id, finding.why)
            self.berth.keeper.quarantine(device_name(vendor.name, device.id), reason, by_probe=finding.by_probe)
            told = events.CardQuarantined(host=host, vendor=vendor.name, device=device.id, reason=reason, advice=advice)
            self.run.post(self.run.emit, told)
        self.berth.keeper.report()
        return CardFault(f"{vendor.name} device {findings[0].device.id} on {host} turned sick: {findings[0].why}")

    def abandoned(self, test: str) -> None:
        self.finished(test, Attempt(outcome="not_run", message="it was ended together with a test that hung"))

    def withdrawn(self, test: str) -> None:
        del self.running[test]

    def hand_back(self, tests: Sequence[str]) -> None:
        self.run.post(self.listener.on_handed_back, self.worker, tests)

    def step_failed(self, step: str, attempt: Attempt, output: bytes = b"") -> None:
        attempt = self.filled(step, attempt, output)
        if self._examines:
            attempt = self._with_evidence(step, attempt, output)
            self._examine(step, attempt)
            self.release_held()
        self.run.post(self.listener.on_step_failed, step, attempt)
        self._leave_if_spent()

    def leaked(self, test: str, process: str) -> None:
        self.run.post(self.listener.on_leak, test, process)

    def notice(self, level: Literal["info", "warning"], text: str) -> None:
        self.run.post(self.run.say_once, level, text)

    def keep_log(self, name: str, output: bytes) -> str | None:
        return self.run.keep_log(self.berth.cell.name, name, output)
