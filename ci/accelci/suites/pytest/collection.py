"""A pytest process that collects before any test is due: the listing's, or a prewarmed one."""

import time
from collections.abc import Callable
from dataclasses import replace

from accelci.protocol.client import Exit
from accelci.suites.endings import Ending, ending_of
from accelci.suites.pytest.launcher import PytestLauncher
from accelci.suites.pytest.process import NO_TESTS, STATED_AT_START, PytestProcess, stated_cause

_LOOK_SECONDS = 0.2
_REFUSALS = (2, 3, 4)  # pytest was interrupted, had an internal error, or was used wrongly


class CollectionProcess:
    """Owns one pytest process that collects every file, until it ends or a driver takes it over."""

    def __init__(self, launcher: PytestLauncher, process: PytestProcess | None = None) -> None:
        self._launcher, self._context = launcher, launcher.context
        self.process = process or PytestProcess(launcher.context, set())
        self._ending: Ending | None = None
        self._began = time.monotonic()

    def collect(self, as_width: int | None = None) -> None:
        """Returns once the process is ready for tests, or has ended."""
        timeout = self._context.suite.collect_timeout
        self._launcher.spawn("list", self.process, as_width)
        if not self._await_ready(lambda: self._began + timeout):
            self._ending = ending_of(self._context.agent, None, self._began, timeout)

    def warm_up(self, too_late: Callable[[], bool]) -> None:
        """The same, but it ends a process that has met any trouble."""
        context, process = self._context, self.process
        self._launcher.spawn("warm", process)
        while not self._await_ready(lambda: time.monotonic() + _LOOK_SECONDS):
            if too_late() or time.monotonic() - self._began > context.suite.collect_timeout:
                break
        if process.has_session_hooks is False and not process.failed_to_collect:
            context.prewarmed = process
        elif context.agent.busy:
            context.agent.kill()

    def _await_ready(self, deadline: Callable[[], float]) -> bool:
        while self.process.has_session_hooks is None:
            received = self._context.agent.receive(deadline())
            if received is None:
                return False
            if isinstance(received, Exit):
                self._ending = Ending(exit=received, seconds=time.monotonic() - self._began)
                break
            self.process.on_message(received)
            if received.body.get("op") == "hello":  # it has waited for its controller
                self._began = time.monotonic()
        return True

    def end(self) -> None:
        self._ending = self.process.end(self._context.suite.collect_timeout)

    @property
    def output(self) -> bytes:
        return self.process.output + (self._ending.exit.output if self._ending else b"")

    def refusal(self) -> str | None:
        """Why a worker's session did not come as far as its tests, where a plain session may."""
        ending = self._ending
        if not ending or not self.process.name or self.process.collected or ending.exit.status not in _REFUSALS:
            return None
        return stated_cause(ending, STATED_AT_START) or ending.as_error("it").message

    @property
    def is_accounted_for(self) -> bool:
        """Whether it still runs, or what it collected explains how it ended."""
        ending, process = self._ending, self.process
        if ending is None:
            return True
        return (
            bool(process.collected)
            and not ending.hang
            and (process.failed_to_collect or ending.exit.status in (0, NO_TESTS))
        )

    def check(self) -> bool:
        """Reports an ending that what it collected does not account for."""
        context, ending = self._context, self._ending
        if ending is None or self.is_accounted_for:
            return True
        attempt = ending.as_error("pytest")
        if b"No module named pytest" in ending.exit.output:
            attempt = replace(attempt, message=context.lacks("pytest"))
        elif cause := stated_cause(ending, STATED_AT_START):
            attempt = replace(attempt, message=f"pytest could not collect: {cause}")
        context.record.step_failed("collection", attempt, self.output)
        return False
