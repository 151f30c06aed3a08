"""Making an environment through an agent that holds no card: the commands, and whose fault a failure is."""

import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from accelci.backends.base import Launcher, StepError, Task
from accelci.backends.environments.recipe import EVERYTHING, Recipe
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.protocol.client import AgentClient, Channel
from accelci.suites.base import in_shell
from accelci.suites.endings import Ending, wait_for

_ASK_SECONDS = 300
_VENDORS_OWN = ("torch", "torch_npu", "torch_mlu")
_PIP = "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_module('pip', run_name='__main__')"
_FETCH_FAILED = re.compile(
    rb"No matching distribution|Retrying \(|HTTP error [45]|Max retries exceeded|Read timed out|Connection broken"
    rb"|Failed to fetch"
)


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
    def open(cls, launcher: Launcher, channel: Channel, task: Task) -> "EnvironmentBuilder":
        """On an agent that the launcher has started."""
        agent = AgentClient(channel, task.stop)
        base = {**agent.environ, **launcher.written, "ACCELCI_VENDOR": launcher.runner.vendor}
        return cls(agent, launcher.runner.python, base | launcher.environment(base))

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
        if not ending.clean and after_setup and not _disk_was_full(ending.exit.output):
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


def _disk_was_full(output: bytes) -> bool:
    return any(words in output[-8192:] for words in (b"No space left on device", b"Disk quota exceeded"))


class IndexDown(MachineError):
    """The package index did not answer, so another try may work."""


class Record(BaseModel, frozen=True, defer_build=True):
    """Stored with a finished environment, which never changes afterwards."""

    made: float
    inputs: tuple[str, ...]
    digest: str | None  # of the inputs; None where they were edited meanwhile, so that no later run uses it
    warnings: tuple[str, ...]


def placed(copy: Path, path: Path) -> Path:
    """Where a path of this machine lies in a copy that keeps whole paths."""
    return copy / path.relative_to("/")


def set_up(builder: EnvironmentBuilder, recipe: Recipe, copy: Path, task: Task) -> Record:
    """One attempt: the requirements, then `setup`. `recipe.files` lie below `copy`."""
    suite, notes = recipe.suite, f"{builder.scratch}/watched.json"
    source = str(placed(copy, suite.source))
    builder.env |= {name: source for name, value in builder.env.items() if value == str(suite.source)}
    builder.env |= {"ACCELCI_SOURCE": source, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
    builder.ask("ensure_pip")
    before = builder.ask("versions", _VENDORS_OWN)
    watched = recipe.needs_source and builder.ask("watch", [placed(copy, top) for top in recipe.tops], notes)
    log, spent = b"", 0.0
    for subject, argv in _commands(builder, recipe, copy):
        task.emit(Notice(level="progress", text=f"making the environment of {recipe.name}: {subject}"))
        ending = builder.run(argv, placed(copy, suite.root), suite.setup_timeout, spent)
        log, spent = log + ending.exit.output, ending.seconds
        if not ending.clean:
            written = [suite.setup or "", *(line for lines in recipe.lines.values() for line in lines)]
            raise_if_machine_fault(
                builder, f"the environment of {recipe.name}", ending, written, only_pip=bool(recipe.lines)
            )
            attempt = ending.as_error(subject)
            raise StepError("setup", replace(attempt, seconds=round(spent, 4)), log)
    after = builder.ask("versions", _VENDORS_OWN, after_setup=True)
    warnings = tuple(
        f"replaces {name} {version} with {after.get(name, 'nothing')}, which may not fit the vendor's driver and "
        f"plug-ins. To keep it, allow {name}=={version} in the requirements"
        for name, version in before.items()
        if after.get(name) != version
    )
    inputs = _inputs(builder, recipe, copy, notes if watched else None)
    digest = recipe.digest(inputs)
    edited = recipe.edited_since(recipe.context.began, inputs)
    return Record(made=time.time(), inputs=inputs, digest=None if edited else digest, warnings=warnings)


def _commands(builder: EnvironmentBuilder, recipe: Recipe, copy: Path) -> Iterator[tuple[str, list[str]]]:
    if files := [f"--requirement={placed(copy, file)}" for file in recipe.suite.requirements]:
        yield "pip install", [builder.python, "-c", _PIP, "install", "--progress-bar=off", *files]
    if recipe.suite.setup:
        yield "the setup script", in_shell(recipe.suite.setup)


def _inputs(builder: EnvironmentBuilder, recipe: Recipe, copy: Path, notes: str | None) -> tuple[str, ...]:
    if not recipe.needs_source:
        return ()
    # Where the checkout itself is in reach, a script can get past the copy by an absolute path.
    origins = [] if copy == Path("/") else map(Path, builder.ask("copied_from", after_setup=True))
    if not notes or any(path.is_relative_to(recipe.suite.source) and not path.is_relative_to(copy) for path in origins):
        return (EVERYTHING,)
    read = builder.ask("read_since", notes, after_setup=True)
    return recipe.inputs("/" / Path(path).relative_to(copy) for path in read)


def raise_if_machine_fault(
    builder: EnvironmentBuilder, what: str, ending: Ending, written: Iterable[str], *, only_pip: bool
) -> None:
    """Raises MachineError where it is to blame. With `only_pip`, a hang may be the index's too."""
    output = ending.exit.output
    if _disk_was_full(output):
        raise MachineError(f"the disk filled up as {what} was made. Try `accelci clean`.")
    # A script that fails for its own reasons stays red, also on a host that reaches no index.
    used = re.findall(r"Looking in indexes: (.*)", output.decode(errors="replace"))
    offline = not used and any("--no-index" in text for text in written)
    if not offline and (_FETCH_FAILED.search(output) or (ending.hang and used and only_pip)):
        indexes = [re.sub(r"(?<=://)[^/]*@", "", index.strip()) for index in used[-1].split(",")] if used else []
        if trouble := builder.ask("index_trouble", indexes, after_setup=True):
            raise IndexDown(f"the package index {trouble}")
