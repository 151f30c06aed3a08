"""`workers`: each unit is one run of pytest-xdist inside the lease."""

import re
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.protocol.client import Frame
from accelci.suites.base import Driver, Order, Test
from accelci.suites.endings import Ending, status_in_words
from accelci.suites.pytest.launcher import PytestLauncher, failed_for_good, failed_to_collect

_FATAL = re.compile(rb"Fatal Python error: ([^\n]{1,100})")


@dataclass
class XdistDriver(Driver):
    """Runs each unit in a pytest-xdist session of its own."""

    launcher: PytestLauncher

    def run(self, order: Order) -> None:
        _Session(self.launcher, {test.id: test for test in order.tests}).run()


@dataclass
class _Session:
    """Owns one pytest-xdist session, and knows which test each of its workers is in."""

    launcher: PytestLauncher
    unfinished: dict[str, Test]
    running: dict[int, tuple[str, float]] = field(default_factory=dict)  # by pid: the test, and its start
    open_teardowns: Counter[int] = field(default_factory=Counter)  # by pid, as in `warm.ProcessState`
    crashed: set[int] = field(default_factory=set)
    collected: bool = False
    ran: bool = False
    excused: bool = False
    session_failed: bool = False  # by a plugin or a conftest, whatever its tests did

    def run(self) -> None:
        context = self.launcher.context
        workers = min(context.suite.workers or 1, len(self.unfinished))
        # A crashed worker is not replaced there: what is left comes back to the queue, for a fresh process.
        self.launcher.spawn("xdist", self.unfinished.values(), f"--numprocesses={workers}", "--max-worker-restart=0")
        began = heard = time.monotonic()
        while True:
            limit = self.launcher.timeout if self.collected else context.suite.collect_timeout
            oldest = min(self.running, key=lambda pid: self.running[pid][1], default=None)
            deadline = (heard if oldest is None else self.running[oldest][1]) + limit
            frame = context.agent.receive(deadline) if time.monotonic() < deadline else None
            if frame is None:
                return self._end_hang(oldest, limit)
            if frame[0]["op"] == "exited":
                return self._check_exit(Ending(exit=context.agent.exit_of(frame), seconds=time.monotonic() - began))
            self._on_frame(frame)
            heard = time.monotonic()

    def _end_hang(self, pid: int | None, limit: float) -> None:
        context = self.launcher.context
        hang = context.hang(limit, below=pid)
        ended, earlier = context.agent.kill()
        outputs = [payload for message, payload in earlier if message.get("pid") == pid]
        attempt = Ending(exit=ended, seconds=limit, hang=hang).as_error("pytest")
        if pid is None:
            context.record.step_failed("worker exit" if self.collected else "worker start", attempt, ended.output)
        else:
            self._cut_short(pid, attempt, b"".join(outputs))
        for bystander, _ in self.running.values():
            context.record.abandoned(bystander)

    def _cut_short(self, pid: int, attempt: Attempt, output: bytes) -> None:
        attempt = replace(attempt, shared_teardown=self.open_teardowns[pid] > 0)
        self.launcher.context.record.finished(self.running.pop(pid)[0], attempt, output)

    def _check_exit(self, ending: Ending) -> None:
        record = self.launcher.context.record
        if not self.collected:
            record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
        elif (
            not self.crashed or ending.crashed or self.session_failed
        ):  # after a worker's crash, xdist's own status says nothing new
            self.launcher.check_exit(ending, ran=self.ran, excused=self.excused and not self.session_failed)

    def _on_frame(self, frame: Frame) -> None:
        (message, output), record = frame, self.launcher.context.record
        pid, said = message["pid"], message.get("body", {"op": "peer_closed"})
        match said["op"]:
            case "collected":
                self._check_collection(said)
            case "started" if said["test"] in self.unfinished:
                self.running[pid] = said["test"], time.monotonic()
                self.open_teardowns[pid] = 0
                record.started(said["test"])
            case "finished" if self.running.pop(pid, None):
                self.ran = True
                self.excused |= failed_for_good(said)
                self.launcher.record_finished(said, output, self.open_teardowns[pid])
            case "finished":
                self.excused = True  # a test that was not as planned: it has its error already
            case "shared_teardown":
                self.open_teardowns[pid] += said["change"]
            case "session_failed":
                self.session_failed = True
            case "peer_closed" if pid in self.running:
                self.crashed.add(pid)
                fatal = _FATAL.findall(output)
                cause = f": {fatal[-1].decode(errors='replace')}" if fatal else ""
                attempt = Attempt(outcome="error", message=f"its xdist worker crashed{cause}")
                self._cut_short(pid, replace(attempt, seconds=time.monotonic() - self.running[pid][1]), output)
            case "xdist_worker_exited" if said["pid"] not in self.crashed:
                cause = f"outside any test, an xdist worker {status_in_words(said['status'])}"
                record.step_failed("worker exit", Attempt(outcome="error", message=cause))

    def _check_collection(self, collected: Message) -> None:
        if not self.collected:  # xdist itself sees to it that its workers agree
            self.collected, self.excused = True, failed_to_collect(collected)
            self.launcher.check_for_unlisted(collected["tests"])
            for test in [*self.unfinished.values()]:
                if mismatch := self.launcher.mismatch(test, collected):
                    self.launcher.context.record.finished(self.unfinished.pop(test.id).id, mismatch)
