"""An agent that holds no card, and runs the commands that make an environment."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelci.backends.base import StepError, Task
from accelci.errors import MachineError
from accelci.link import Channel, Link
from accelci.suites.endings import Ending
from accelci.suites.hangs import read_hang

Variables = Callable[[Mapping[str, str]], dict[str, str]]  # from the agent's own to a command's

_ASK_SECONDS = 300


def on_path(venv: Path | str, base: Mapping[str, str]) -> dict[str, str]:
    return {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{base.get('PATH', os.defpath)}"}


class Bench:
    def __init__(self, link: Link, python: str, env: Mapping[str, str]) -> None:
        self.link = link
        self.python = python
        self.scratch = link.folder
        self.env = {**env, "PYTHONUNBUFFERED": "1"}

    @classmethod
    def open(cls, channel: Channel, task: Task, python: str, variables: Variables) -> "Bench":
        link = Link(channel, task.stop)
        return cls(link, python, variables(link.environ))

    def run(self, argv: Sequence[str], cwd: Path, timeout: float, spent: float = 0) -> Ending:
        """`spent` is the part of `timeout` that earlier commands took."""
        watched = os.pathsep.join(filter(None, [f"{self.scratch}/accelci_agent/site", self.env.get("PYTHONPATH")]))
        self.link.spawn(argv, cwd=cwd, env=self.env | {"PYTHONPATH": watched}, make_cwd=True)
        return self._wait(timeout, spent)

    def _wait(self, timeout: float, spent: float = 0) -> Ending:
        began = time.monotonic() - spent
        while frame := self.link.receive(began + timeout):
            if frame[0]["op"] == "exited":
                return Ending(exit=self.link.exit_of(frame), seconds=time.monotonic() - began)
        seconds, hang = time.monotonic() - began, read_hang(self.link.stacks(), timeout)
        return Ending(exit=self.link.kill()[0], seconds=seconds, hang=hang)

    def ask(self, function: str, *arguments: object, after_setup: bool = False) -> Any:
        """Calls a function of `inside`. An interpreter that fails only `after_setup` was broken by that."""
        program, answer = Path(__file__).with_name("inside.py").read_text(), Path(self.scratch, "answer.json")
        argv = [self.python, "-c", program, str(answer), json.dumps([function, *arguments], default=str)]
        self.link.spawn(argv, cwd="/", env={name: value for name, value in self.env.items() if name != "PYTHONPATH"})
        ending = self._wait(_ASK_SECONDS)
        if not ending.clean and after_setup and not disk_was_full(ending.exit.output):
            raise StepError("setup", ending.as_error(f"after the set-up, {self.python}"), ending.exit.output)
        if not ending.clean:
            raise MachineError(f"no environment can be made: {ending.in_words(self.python)}")
        try:
            with tempfile.TemporaryDirectory() as folder:
                self.link.get(answer, Path(folder, "answer"))
                return json.loads(Path(folder, "answer").read_bytes())
        except (OSError, ValueError) as error:
            raise MachineError(f"no environment can be made: {self.python} gave no answer ({error})") from None

    def enter(self, venv: Path) -> None:
        self.python = str(venv / "bin/python")
        self.env |= on_path(venv, self.env)


def disk_was_full(output: bytes) -> bool:
    return any(words in output[-8192:] for words in (b"No space left on device", b"Disk quota exceeded"))
