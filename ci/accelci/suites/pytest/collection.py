"""A pytest process that collects before any test is due: the listing's, or a prewarmed one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from accelci.agent.pytest.prewarm import LEASED
from accelci.protocol.client import Exit
from accelci.suites.endings import Ending, ending_of
from accelci.suites.pytest.launcher import PytestLauncher
from accelci.suites.pytest.process import NO_TESTS, STATED_AT_START, PytestProcess, stated_cause

_LAST_SECONDS = 2.0  # for a needless process to finish its collection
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
        self._launcher.spawn_listing(self.process, as_width)
        if not self._read_until(lambda: self._is_ready, timeout):
            self._ending = ending_of(self._context.agent, None, self._began, timeout)

    def warm_up(self, safe_imports: Sequence[str]) -> None:
        """Returns once the process needs no answer any more. What it says later is read as it gets its lease."""
        process = self._context.prewarmed = self.process
        self._launcher.spawn_prewarmed(process, safe_imports)
        if not self._read_until(lambda: process.pid or process.waits_for_lease, self._context.suite.collect_timeout):
            self._context.agent.kill()

    def resume(self) -> None:
        """Returns once the process is ready for tests, or is gone."""
        context = self._context
        with NamedTemporaryFile() as empty:
            context.agent.put(Path(empty.name), Path(context.agent.folder, LEASED))
        if not self._read_until(lambda: self._is_ready, context.suite.collect_timeout):
            context.agent.kill()
        self._read_until(lambda: False, 0)  # it may have died as it waited
        context.prewarmed = self.process if context.agent.busy else None

    def dismiss(self) -> None:
        """A session ends in order where it can. But on cards that it does not hold, no hook of its end may run."""
        if not self._context.card_nodes:
            self._read_until(lambda: self._is_ready or self.process.waits_for_lease, _LAST_SECONDS)
        if self._is_ready:  # on cards, that has been read only of the listing's process
            self._read_until(lambda: False, 0)
        if self._context.agent.busy and self._is_ready:
            self.end()
            self.check()
        elif self._context.agent.busy:
            self._context.agent.kill()

    @property
    def _is_ready(self) -> bool:
        return self.process.has_session_hooks is not None

    def _read_until(self, is_done: Callable[[], object], seconds: float) -> bool:
        """Or until the process has ended. False where the time is up first."""
        self._began = time.monotonic()
        while self._context.agent.busy and not is_done():
            received = self._context.agent.receive(self._began + seconds)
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
