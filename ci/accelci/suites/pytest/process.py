"""One pytest process that lists or runs tests: what it says, and what follows from its end."""

import re
from collections.abc import Sequence
from dataclasses import replace

from accelci.agent.wire import Message
from accelci.masking.mask import MASK
from accelci.model import DEBUGGER_QUIT, FAILURES, Attempt
from accelci.protocol.client import JobMessage
from accelci.suites.base import LeaseContext, Test
from accelci.suites.endings import Ending
from accelci.suites.pytest.reported import attempt_from

_TESTS_FAILED = 1
NO_TESTS = 5
STATED_AT_START = "E +(?![ +]|assert )|ERROR: |INTERNALERROR> |.*: error: "


class PytestProcess:
    """Owns what one process has collected and which test it is in. Passes what it says to the cell and its session."""

    def __init__(self, context: LeaseContext, files: set[str], index: int = 0) -> None:
        """It collects only `files`, if there are any. `index` tells it from those that share the lease with it."""
        self._context, self.files, self.index = context, files, index
        self._node = context.session.new_node()
        self.pid = 0
        self.collected: Message = {}
        self.output = b""  # of its collection
        self.warnings: Sequence[Message] = ()  # the same
        self.has_session_hooks: bool | None = None  # known once it is ready: whether the project acts as it ends
        self.waits_for_lease = False  # a prewarmed one
        self.running: str | None = None
        self.dismissed = self.stopped = False
        self._torn_down = False  # a further test would set up the session's fixtures a second time
        self._ran = self._quit = False
        self._debugged = b""  # the running test's output that the debugger has shown
        self._open_teardowns = 0  # of shared fixtures: begun under the running test, and not seen to end well
        self._unstarted: dict[str, None] = {}
        self._batch = 0
        self._interruption: Message = {}
        self._session_failed = False  # by a plugin or a conftest, whatever its tests did

    @property
    def name(self) -> str | None:
        """As pytest-xdist would call it."""
        identity = self._context.session.identity
        return f"gw{identity.numbers[self.index]}" if identity else None

    @property
    def failed_to_collect(self) -> bool:
        return any(entry["outcome"] == "error" for entry in self.collected["uncollected"])

    def can_run(self, test: Test) -> bool:
        return not self._torn_down and (not self.files or test.file in self.files)

    # What it is told.

    def run(self, tests: Sequence[Test], upcoming: Test | None, batch_seconds: float) -> None:
        self._unstarted, self._batch, self._ran = dict.fromkeys(test.id for test in tests), self._batch + 1, True
        order: Message = {"run": [*self._unstarted], "next": upcoming and upcoming.id}
        if len(tests) > 1:
            order |= {"batch": self._batch, "seconds": batch_seconds}
        self._context.agent.tell(self.pid, order)

    def dismiss(self) -> None:
        self.dismissed = True
        self._context.agent.tell(self.pid, {})

    def end(self, timeout: float) -> Ending:
        """Where it is the lease's only process."""
        self.dismiss()
        return self._context.wait(timeout, self.on_message)

    # What it says.

    def on_message(self, message: JobMessage) -> None:
        (pid, said, output), record, session = message, self._context.record, self._context.session
        match said.get("op"):
            case "hello":
                self.pid = pid
                self._join()
            case "waiting":
                self.waits_for_lease = True
            case "collected":
                self.collected, self.output = said, output
                session.tell({"op": "collected", "node": self._node, "events": said.pop("events")})
            case "ready":
                self.has_session_hooks, self.warnings = said["has_session_hooks"], said["warnings"]
            case "started":
                self.running, self._open_teardowns = said["test"], 0
                record.started(said["test"])
                self._unstarted.pop(said["test"], None)
            case "input":
                self._debugged += output
                self._context.agent.tell(self.pid, {"line": record.read_line(self.running or "", output)})
            case "expired" if said["batch"] == self._batch and self.running:
                record.hand_back([*self._unstarted])
            case "paused" if self.running:  # announced, but then too late
                record.withdrawn(self.running)
                self.running = None
            case "finished":
                self.running, self._torn_down = None, said.get("last", False)
                self._record_finished(said, self._debugged + output)
                self._debugged = b""
            case "shared_teardown":
                self._open_teardowns += said["change"]
            case "interrupted":
                self._interruption = said
            case "stopped":
                self.stopped = True
                session.stop(said["message"])
            case "quit":
                self.stopped = self._quit = True
                session.stop(DEBUGGER_QUIT)
                if self.running:  # at a breakpoint, so it has no result
                    record.withdrawn(self.running)
                    self.running = None
            case "teardown_failed":
                attempt = Attempt(outcome="error", message=said["message"], details=said["details"])
                record.step_failed("teardown", attempt, output)
            case "ended":
                self._session_failed = said["failed"]
                session.tell({"op": "down", "node": self._node, "left": said["left"]})
                session.keep(said)

    def _join(self) -> None:
        session = self._context.session
        count = session.identity and session.identity.count
        told = session.join({"op": "start", "node": self._node, "name": self.name, "count": count})
        self._context.agent.tell(self.pid, told)

    def _record_finished(self, said: Message, output: bytes) -> None:
        shared = self._open_teardowns > 0 and said["attempt"]["outcome"] in FAILURES
        attempt = attempt_from(said["attempt"] | {"shared_teardown": shared}, self._context)
        reports = {"node": self._node, "events": said.get("events")}
        self._context.record.finished(said["test"], attempt, output, again=said["again"], reports=reports)

    # Its end.

    def report_early_end(self, ending: Ending) -> None:
        """It has ended while it had tests to run."""
        record, output = self._context.record, self._debugged + ending.exit.output
        if self.stopped:
            return
        if not self.running:
            record.step_failed("worker exit", ending.as_error("between tests, pytest"), output)
            return
        attempt = replace(ending.as_error("the test's process"), shared_teardown=self._open_teardowns > 0)
        if cause := self._interruption.get("message"):
            attempt = replace(attempt, message=f"the test ended pytest's session: {cause}")
        elif ending.exit.status is not None and ending.exit.status >= 0 and not ending.hang:
            attempt = replace(attempt, message=f"{attempt.message} (before the test had finished)")
        record.finished(self.running, attempt, output, reports={"node": self._node})
        suite = self._context.suite
        if cause and self._interruption["by_plugin"]:
            self.stopped = True
            self._context.session.stop(cause)
        elif cause and (suite.retries or suite.mute):  # neither may cover the end of the session
            record.step_failed("session", replace(attempt, message=f"{self.running} ended pytest's session: {cause}"))

    def check_exit(self, ending: Ending) -> None:
        """It has ended as it was told to. Its exit status must agree with what it has reported."""
        allowed = {0} if self._ran else {0, NO_TESTS}
        if self.failed_to_collect and not self._session_failed:
            allowed = {0, _TESTS_FAILED, NO_TESTS}
        if ending.hang or (ending.exit.status not in allowed and not self._quit):
            attempt = ending.as_error("after its tests, pytest")
            if cause := stated_cause(ending, "ERROR: |INTERNALERROR> "):
                attempt = replace(attempt, message=f"after its tests, pytest failed: {cause}")
            self._context.record.step_failed("worker exit", attempt, ending.exit.output)
        self._context.report_leaks(ending, "")


def stated_cause(ending: Ending, mark: str) -> str:
    """pytest's last line is seldom the cause: it is a count, or the root folder."""
    lines = [] if ending.crashed else ending.exit.output.decode(errors="replace").splitlines()
    causes = [line for line in lines if re.match(mark, line)]
    return MASK.text(causes[-1]).removeprefix("E ").strip()[:300] if causes else ""
