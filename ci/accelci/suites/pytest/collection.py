"""A pytest process that collects the whole suite, and can then wait to be given tests."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.protocol.client import Frame
from accelci.suites.context import LeaseContext
from accelci.suites.endings import Ending
from accelci.suites.pytest.launcher import NO_TESTS, PytestLauncher, failed_to_collect, stated_cause

_LOOK_SECONDS = 0.2


@dataclass(eq=False)
class CollectionProcess:
    """Owns one pytest process that collects every file, until it ends or a driver takes it over."""

    launcher: PytestLauncher
    said: Message = field(default_factory=dict)
    output: bytes = b""
    pid: int = 0
    has_session_hooks: bool | None = None  # known once it is ready: whether the project acts as its session ends
    ending: Ending | None = None

    def collect(self) -> None:
        """Returns once the process is ready for tests, or has ended."""
        context, began = self.launcher.context, time.monotonic()
        timeout = context.suite.collect_timeout
        self.launcher.spawn("list")
        if not self._await_ready(began, began + timeout):
            self._ended(context.time_out(timeout, began, self._on_frame))

    def warm_up(self, too_late: Callable[[], bool]) -> None:
        """The same, but it ends a process that has met any trouble."""
        agent, began = self.launcher.context.agent, time.monotonic()
        self.launcher.spawn("warm")
        while not self._await_ready(began, time.monotonic() + _LOOK_SECONDS) and not too_late():
            pass
        if agent.busy and (self.has_session_hooks is not False or failed_to_collect(self.said)):
            agent.kill()

    def _await_ready(self, began: float, deadline: float) -> bool:
        agent = self.launcher.context.agent
        while frame := agent.receive(deadline):
            if frame[0]["op"] == "exited":
                self._ended(Ending(exit=agent.exit_of(frame), seconds=time.monotonic() - began))
            else:
                self._on_frame(frame)
            if self.ending or self.has_session_hooks is not None:
                return True
        return False

    def _on_frame(self, frame: Frame) -> None:
        message, output = frame
        match message.get("body"):
            case {"op": "collected"}:
                self.pid, self.said, self.output = message["pid"], message["body"], output
            case {"op": "ready", "has_session_hooks": has_session_hooks}:
                self.has_session_hooks = has_session_hooks

    def end(self) -> None:
        context = self.launcher.context
        context.agent.tell(self.pid, {})
        self._ended(context.wait(context.suite.collect_timeout))

    def _ended(self, ending: Ending) -> None:
        self.ending = ending
        self.output += ending.exit.output

    def check(self) -> bool:
        """Reports an ending that what it collected does not account for."""
        context, ending = self.launcher.context, self.ending
        if ending is None:
            return True
        if self.said and not ending.hang and (failed_to_collect(self.said) or ending.exit.status in (0, NO_TESTS)):
            return True
        context.record.step_failed("collection", _failed_listing(context, ending), self.output)
        return False


def _failed_listing(context: LeaseContext, ending: Ending) -> Attempt:
    attempt = ending.as_error("pytest")
    output = ending.exit.output.decode(errors="replace")
    if "No module named pytest" in output:
        hint = "Install it there, or set the runner's `python` or the suite's `requirements`."
        return replace(attempt, message=f"{context.python} has no pytest where the tests run. {hint}")
    if cause := stated_cause(ending, "E |ERROR: |INTERNALERROR> |.*: error: "):
        return replace(attempt, message=f"pytest could not collect: {cause}")
    return attempt
