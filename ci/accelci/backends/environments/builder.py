"""An agent that holds no card, and runs the commands that make an environment."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelci.backends.base import StepError, Task
from accelci.errors import MachineError
from accelci.protocol.client import AgentClient, Channel
from accelci.suites.endings import Ending, wait_for

Variables = Callable[[Mapping[str, str]], dict[str, str]]  # from the agent's own to a command's

_ASK_SECONDS = 300


def on_path(venv: Path | str, base: Mapping[str, str]) -> dict[str, str]:
    return {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{base.get('PATH', os.defpath)}"}


class EnvironmentBuilder:
    """Owns the interpreter and the variables that set-up commands get, and runs them through an agent."""

    def __init__(self, agent: AgentClient, python: str, env: Mapping[str, str]) -> None:
        self.agent = agent
        self.python = python
        self.scratch = agent.folder
        self.env = {**env, "PYTHONUNBUFFERED": "1"}

    @classmethod
    def open(cls, channel: Channel, task: Task, python: str, variables: Variables) -> "EnvironmentBuilder":
        agent = AgentClient(channel, task.stop)
        return cls(agent, python, variables(agent.environ))

    def run(self, argv: Sequence[str], cwd: Path, timeout: float, spent: float = 0) -> Ending:
        """`spent` is the part of `timeout` that earlier commands took."""
        watched = os.pathsep.join(filter(None, [f"{self.scratch}/accelci_agent/site", self.env.get("PYTHONPATH")]))
        self.agent.spawn(argv, cwd=cwd, env=self.env | {"PYTHONPATH": watched}, make_cwd=True)
        return wait_for(self.agent, timeout, spent=spent)

    def ask(self, function: str, *arguments: object, after_setup: bool = False) -> Any:
        """Calls a function of `inside`. An interpreter that fails only `after_setup` was broken by that."""
        program, answer = Path(__file__).with_name("inside.py").read_text(), Path(self.scratch, "answer.json")
        argv = [self.python, "-c", program, str(answer), json.dumps([function, *arguments], default=str)]
        self.agent.spawn(argv, cwd="/", env={name: value for name, value in self.env.items() if name != "PYTHONPATH"})
        ending = wait_for(self.agent, _ASK_SECONDS)
        if not ending.clean and after_setup and not disk_was_full(ending.exit.output):
            raise StepError("setup", ending.as_error(f"after the set-up, {self.python}"), ending.exit.output)
        if not ending.clean:
            raise MachineError(f"no environment can be made: {ending.in_words(self.python)}")
        try:
            with tempfile.TemporaryDirectory() as folder:
                self.agent.get(answer, Path(folder, "answer"))
                return json.loads(Path(folder, "answer").read_bytes())
        except (OSError, ValueError) as error:
            raise MachineError(f"no environment can be made: {self.python} gave no answer ({error})") from None

    def enter(self, venv: Path) -> None:
        self.python = str(venv / "bin/python")
        self.env |= on_path(venv, self.env)


def disk_was_full(output: bytes) -> bool:
    return any(words in output[-8192:] for words in (b"No space left on device", b"Disk quota exceeded"))
