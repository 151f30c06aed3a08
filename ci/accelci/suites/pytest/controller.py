"""accelci's end of a cell's pytest controller."""

import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from accelci.agent.wire import Message
from accelci.errors import MachineError
from accelci.protocol.client import JobMessage
from accelci.suites.endings import Ending, ending_of
from accelci.suites.pytest.launcher import PytestLauncher
from accelci.suites.pytest.process import NO_TESTS, STATED_AT_START, stated_cause

_STATED = "ERROR: |INTERNALERROR> |.*Exit: "


class PytestController:
    """Owns the pytest process that the plugins of a cell take for pytest-xdist's controller."""

    def __init__(self, launcher: PytestLauncher) -> None:
        self._launcher, self._context = launcher, launcher.context
        self._pid = 0
        self._ending: Ending | None = None
        self._stopped = False

    def start(self) -> bool:
        self._launcher.spawn_controller()
        return self._await("ready") is not None

    @property
    def last_words(self) -> str:
        assert self._ending
        self._context.record.keep_log("controller", self._ending.exit.output)
        return stated_cause(self._ending, STATED_AT_START) or self._ending.as_error("it").message

    def tell(self, entries: Sequence[Message]) -> Mapping[str, str] | None:
        self._context.agent.tell(self._pid, {"entries": entries})
        if (heard := self._await("heard")) is None:
            self._report_failure()
            return None
        if heard["stopped"] and not self._stopped:
            self._stopped = True
            self._context.session.stop(heard["stopped"])
        answers: Mapping[str, str] = heard["answers"]
        return answers

    def is_alive(self) -> bool:
        if self._context.agent.keep_alive():  # a waiting controller sends something only as it dies
            self._await("nothing")
            self._report_failure()
        return self._ending is None

    def end(self, *, reports: bool, cut_short: bool) -> None:
        self._context.agent.tell(self._pid, {"reports": reports, "cut_short": cut_short})
        if ended := self._await("ended"):
            self._context.session.keep(ended)
            self._await("nothing")
        assert self._ending
        if reports and (self._ending.hang or self._ending.exit.status not in (0, NO_TESTS)):
            self._report_failure()
        else:
            self._context.record.keep_log("controller", self._ending.exit.output)
        self._context.report_leaks(self._ending, "")

    def _await(self, op: str) -> Message | None:
        """None where the process has ended first, or has been ended for taking too long."""
        agent, began, timeout = self._context.agent, time.monotonic(), self._context.suite.collect_timeout
        while isinstance(received := agent.receive(began + timeout), JobMessage):
            if received.body.get("op") == op:
                self._pid = received.pid
                return received.body
        self._ending = ending_of(agent, received, began, timeout, None)
        if self._ending.exit.status == -signal.SIGKILL:  # by someone else, so another may take its place
            raise MachineError(self._ending.in_words("pytest's controller"))
        return None

    def _report_failure(self) -> None:
        assert self._ending
        attempt = self._ending.as_error("pytest's controller")
        if cause := stated_cause(self._ending, _STATED):
            attempt = replace(attempt, message=f"pytest's controller failed: {cause}")
        self._context.record.step_failed("session", attempt, self._ending.exit.output)
