"""What a kind is given on a lease."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from accelci.agent.wire import Message
from accelci.config.settings import Suite
from accelci.model import Attempt
from accelci.protocol.client import AgentClient, Frame
from accelci.suites.endings import Ending
from accelci.suites.hangs import Hang, read_hang

# As in GitHub Actions: bash where there is one, and the first command that fails ends the script.
_SHELL = 'command -v bash >/dev/null && exec bash -ec "$1"; exec sh -ec "$1"'


def in_shell(script: str) -> list[str]:
    return ["/bin/sh", "-c", _SHELL, "sh", script]


class Recorder(Protocol):
    """Fills in an attempt's host, devices, start and log."""

    def started(self, test: str) -> None: ...

    def finished(self, test: str, attempt: Attempt, output: bytes = b"", *, again: bool = False) -> None:
        """With `again`, the test's own tool is about to retry it. A test that was never listed joins the cell."""

    def abandoned(self, test: str) -> None:
        """It was started, and then ended through no fault of its own."""

    def withdrawn(self, test: str) -> None:
        """It was announced, but never began."""

    def hand_back(self, tests: Sequence[str]) -> None:
        """These tests of the batch will not start here, so other workers may have them at once."""

    def step_failed(self, step: str, attempt: Attempt, output: bytes = b"") -> None: ...

    def leaked(self, test: str, process: str) -> None: ...

    def notice(self, level: Literal["info", "warning"], text: str) -> None:
        """Said once a run, however many workers say it."""

    def keep_log(self, name: str, output: bytes) -> str | None: ...


@dataclass(frozen=True, kw_only=True)
class LeaseContext:
    """Starts jobs on one lease, with its agent, its environment and its ports."""

    agent: AgentClient
    suite: Suite
    record: Recorder
    python: str
    env: Mapping[str, str]  # the whole environment of a test
    width: int
    ports: range

    def spawn(
        self, argv: Sequence[str], *, cwd: Path | str | None = None, env: Mapping[str, str] = {}, **options: object
    ) -> None:
        ports = [self.ports.start, len(self.ports)]
        self.agent.spawn(argv, cwd=cwd or self.suite.root, env={**self.env, **env}, ports=ports, **options)

    def wait(self, timeout: float, on_frame: Callable[[Frame], object] = lambda frame: None) -> Ending:
        """Sees the running job to its end, or ends it once it has had `timeout` seconds."""
        began = time.monotonic()
        while frame := self.agent.receive(began + timeout):
            if frame[0]["op"] == "exited":
                return Ending(exit=self.agent.exit_of(frame), seconds=time.monotonic() - began)
            on_frame(frame)
        return self.time_out(timeout, began, on_frame)

    def time_out(self, timeout: float, began: float, on_frame: Callable[[Frame], object]) -> Ending:
        """Takes the stacks of a job whose time is up, and ends it."""
        seconds, hang = time.monotonic() - began, self.hang(timeout)
        ended, earlier = self.agent.kill()
        for frame in earlier:
            on_frame(frame)
        return Ending(exit=ended, seconds=seconds, hang=hang)

    def helper(self, module: str) -> list[str]:
        """The command that runs one of the agent's modules."""
        return [self.python, "-I", "-S", f"{self.agent.folder}/accelci_agent", module]

    def run_helper(self, module: str, *args: str, spec: Message | None = None) -> tuple[Message | None, Ending]:
        """Runs a helper for its one answer, which is None where it failed."""
        said: Message = {}
        self.spawn([*self.helper(module), *args], spec=spec)
        ending = self.wait(self.suite.collect_timeout, lambda frame: said.update(frame[0].get("body", {})))
        return said if said and ending.clean else None, ending

    def hang(self, timeout: float, below: int | None = None) -> Hang:
        """Where the job's processes stand, or only those from `below` down. The job must be killed afterwards."""
        return read_hang(self.agent.stacks(), timeout, below)

    def report_leaks(self, ending: Ending, default_test: str) -> None:
        for test, process in ending.exit.leaks:
            self.record.leaked(test or default_test, process)

    def relative(self, file: str) -> str:
        """A file's path within the repository, which is the same on every backend."""
        path, source = Path(file), self.suite.source
        top = next((folder for folder in (source, *source.parents) if (folder / ".git").exists()), source)
        return str(path.relative_to(top) if path.is_relative_to(top) else path)
