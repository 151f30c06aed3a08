"""A pytest process that stays up and is handed one test after another."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelci.agent.wire import Message
from accelci.config.settings import Suite
from accelci.model import Attempt
from accelci.names import first_match
from accelci.protocol.client import Frame
from accelci.suites.base import Driver, Order, Test
from accelci.suites.endings import Ending
from accelci.suites.pytest.launcher import PytestLauncher, failed_for_good, failed_to_collect

_BATCH_SECONDS = 0.25  # a batch must not keep tests from idle cards for longer


def process_key(suite: Suite, test: Test) -> str | None:
    """Tests of one key share a process; None is the worker's common one."""
    pattern = suite.isolate and first_match(suite.isolate, test.id)
    return {"none": None, "file": test.file, "test": test.id}[suite.isolate[pattern]] if pattern else None


@dataclass
class ProcessState:
    """What one running pytest process has collected, and which test it is in."""

    key: str | None
    files: set[str]
    pid: int = 0
    collected: Message = field(default_factory=dict)
    excused: bool = False
    running: str | None = None
    open_teardowns: int = 0  # of shared fixtures: begun under the running test, and not seen to end well
    unstarted: dict[str, None] = field(default_factory=dict)
    batch: int = 0
    interruption: str | None = None
    session_failed: bool = False  # by a plugin or a conftest, whatever its tests did


class WarmDriver(Driver):
    """Owns one pytest process at a time, and sends it tests for as long as they may share it."""

    def __init__(self, launcher: PytestLauncher, peers: Sequence[Test], ready: ProcessState | None) -> None:
        """`ready` has collected every file already."""
        self._launcher = launcher
        self._context = launcher.context
        self._peers = peers
        self._process = ready
        if ready:
            files = ready.files = {peer.file for peer in peers}
            launcher.check_for_unlisted(
                {name: found for name, found in ready.collected["tests"].items() if found["file"] in files}
            )

    def run(self, order: Order) -> None:
        process = self._process
        if (
            order.batch
            and process
            and not any(self._launcher.mismatch(test, process.collected) for test in order.tests)
        ):
            self._run_tests(process, order.tests, order.upcoming)
            return
        if order.batch:
            self._context.record.hand_back([test.id for test in order.tests[1:]])
            order = Order(tests=order.tests[:1], upcoming=order.tests[1])
        for test, upcoming in zip(order.tests, [*order.tests[1:], order.upcoming], strict=True):
            key = test.id if order.fresh else process_key(self._context.suite, test)
            process = self._process
            if process is None or process.key != key or test.file not in process.files:
                self.close()
                process = self._process = self._start(key, test)
                if process is None:
                    return
            if mismatch := self._launcher.mismatch(test, process.collected):
                self._context.record.finished(test.id, mismatch)
                continue
            stays = upcoming and not order.fresh and process_key(self._context.suite, upcoming) == key
            self._run_tests(process, [test], upcoming if stays else None)
            if key == test.id:
                self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            self._context.agent.tell(process.pid, {})
            ending = self._context.wait(self._launcher.timeout, lambda frame: self._on_frame(process, frame))
            self._launcher.check_exit(
                ending, ran=process.batch > 0, excused=process.excused and not process.session_failed
            )

    def _start(self, key: str | None, test: Test) -> ProcessState | None:
        suite = self._context.suite
        tests = [test, *(peer for peer in self._peers if key is None and process_key(suite, peer) is None)]
        process = ProcessState(key, {each.file for each in tests})
        self._launcher.spawn("serve", tests)
        if ending := self._read_until(process, suite.collect_timeout, until=None):
            self._context.record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
            return None
        self._launcher.check_for_unlisted(process.collected["tests"])
        return process

    def _run_tests(self, process: ProcessState, tests: Sequence[Test], upcoming: Test | None) -> None:
        process.unstarted, process.batch = dict.fromkeys(test.id for test in tests), process.batch + 1
        order: Message = {"run": [*process.unstarted], "next": upcoming and upcoming.id}
        if len(tests) > 1:
            order |= {"batch": process.batch, "seconds": _BATCH_SECONDS}
        self._context.agent.tell(process.pid, order)
        ending = self._read_until(process, self._launcher.timeout, until=tests[-1].id)
        if ending is None:
            return
        self._process = None
        if process.running:
            attempt = replace(ending.as_error("the test's process"), shared_teardown=process.open_teardowns > 0)
            if process.interruption:
                attempt = replace(attempt, message=f"the test ended pytest's session: {process.interruption}")
            elif ending.exit.status is not None and ending.exit.status >= 0 and not ending.hang:
                attempt = replace(attempt, message=f"{attempt.message} (before the test had finished)")
            self._context.record.finished(process.running, attempt, ending.exit.output)
        else:
            self._context.record.step_failed(
                "worker exit", ending.as_error("between tests, pytest"), ending.exit.output
            )

    def _read_until(self, process: ProcessState, timeout: float, until: str | None) -> Ending | None:
        """Until that test has finished, or the plugin waits for an order. Returns the ending if that comes first."""
        agent, began = self._context.agent, time.monotonic()
        deadline = began + timeout
        while frame := agent.receive(deadline):
            if frame[0]["op"] == "exited":
                return Ending(exit=agent.exit_of(frame), seconds=time.monotonic() - began)
            said = self._on_frame(process, frame)
            if said.get("op") == "finished":
                if said["test"] == until and not said["again"]:
                    return None
                began = time.monotonic()
                deadline = began + timeout
            elif said.get("op") in ("collected", "paused"):
                return None
        seconds, hang = time.monotonic() - began, self._context.hang(timeout)
        ended, earlier = agent.kill()
        # The time is up, so a result that came in meanwhile does not count. Its output does.
        output = b"".join(payload for _, payload in earlier) + ended.output
        return Ending(exit=replace(ended, output=output), seconds=seconds, hang=hang)

    def _on_frame(self, process: ProcessState, frame: Frame) -> Message:
        message, output = frame
        said: Message = message.get("body", {})
        match said.get("op"):
            case "collected":
                process.pid, process.collected = message["pid"], said
                process.excused = failed_to_collect(said)
            case "started":
                process.running, process.open_teardowns = said["test"], 0
                self._context.record.started(said["test"])
                process.unstarted.pop(said["test"], None)
            case "expired" if said["batch"] == process.batch and process.running:
                self._context.record.hand_back([*process.unstarted])
            case "paused" if process.running:  # announced, but then too late
                self._context.record.withdrawn(process.running)
                process.running = None
            case "finished":
                process.running = None
                process.excused |= failed_for_good(said)
                self._launcher.record_finished(said, output, process.open_teardowns)
            case "shared_teardown":
                process.open_teardowns += said["change"]
            case "interrupted":
                process.interruption = said["message"]
            case "session_failed":
                process.session_failed = True
            case "teardown_failed":
                attempt = Attempt(outcome="error", message=said["message"], details=said["details"])
                self._context.record.step_failed("teardown", attempt, output)
        return said
