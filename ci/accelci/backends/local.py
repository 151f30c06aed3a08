"""Backend `local`: tests run in place, as the user who runs accelci."""

import contextlib
import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

from accelci.agent import tree
from accelci.agent.wire import CHUNK_BYTES, SILENCE_SECONDS, Message
from accelci.backends.base import Launch, Task, Workplace
from accelci.backends.credentials import without_credentials
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError
from accelci.hosts import strays
from accelci.link import AGENT_ARGUMENTS, LEASE_VARIABLE, Channel


@dataclass
class LocalBackend:
    runner: Runner

    def note(self) -> Message:
        return {}

    def prepare(self, name: str, suite: Suite, task: Task) -> Workplace:
        python = self.runner.python
        path = {**os.environ, **self.runner.env, **suite.env}.get("PATH")
        if suite.kind in ("pytest", "torchrun") and not shutil.which(python, path=path):
            raise MachineError(f"the tests' interpreter {python} was not found. Set the runner's `python`.")
        return _LocalWorkplace(python)


@dataclass
class _LocalWorkplace:
    python: str
    tree: str = "the checkout"
    sees_host: bool = True

    def start(self, launch: Launch) -> Channel:
        return LocalChannel(launch)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        return {}


class LocalChannel:
    def __init__(self, launch: Launch) -> None:
        self._tag = launch.tag
        try:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives until close()
            self._agent = subprocess.Popen(
                [sys.executable, *AGENT_ARGUMENTS],
                env={**without_credentials(os.environ), LEASE_VARIABLE: launch.tag},
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise MachineError(f"a worker could not be started: {error.strerror}") from None
        assert self._agent.stdin
        assert self._agent.stdout
        self._input, self._output = self._agent.stdin, self._agent.stdout
        os.set_blocking(self._input.fileno(), False)
        self._note = strays.note_on(self._agent.pid)
        launch.remember(self._note)

    def read(self, timeout: float) -> bytes | None:
        handle = self._output.fileno()
        return os.read(handle, CHUNK_BYTES) if wait_for(handle, select.POLLIN, timeout) else None

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if not wait_for(self._input.fileno(), select.POLLOUT, SILENCE_SECONDS):
                raise TimeoutError
            with contextlib.suppress(BlockingIOError):
                rest = rest[os.write(self._input.fileno(), rest) :]

    def last_words(self) -> str:
        size = os.fstat(self._errors.fileno()).st_size
        return os.pread(self._errors.fileno(), 500, max(0, size - 500)).decode(errors="replace")

    def close(self) -> str | None:
        for file in (self._input, self._output, self._errors):
            file.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._agent.wait(tree.TERM_SECONDS + 1) == 0:
                return None
        survivors = strays.end(self._tag, self._note, ours=True)
        self._agent.poll()
        return survivors


def wait_for(handle: int, event: int, timeout: float) -> bool:
    poll = select.poll()
    poll.register(handle, event)
    return bool(poll.poll(timeout * 1000))
