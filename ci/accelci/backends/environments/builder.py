"""Finding an environment that fits, or else making one through an agent that holds no card."""

import contextlib
import fcntl
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel

from accelci.agent.guard import remove_folder
from accelci.backends import folder_cache
from accelci.backends.base import Launcher, StepError, Task, placed
from accelci.backends.environments.mirrors import unfetched_addresses
from accelci.backends.environments.recipe import EVERYTHING, Recipe
from accelci.backends.environments.toolkit import TOOLKIT_SECONDS, read_toolkit, toolkit_command, without_overrides
from accelci.backends.kept_locks import kept_locks
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.protocol.client import AgentClient, Channel
from accelci.suites.base import in_shell
from accelci.suites.endings import Ending, wait_for
from accelci.vendors import VENDORS, hiding_variables

_ASK_SECONDS = 300
_VENDORS_OWN = ("torch", "torch_npu", "torch_mlu")
_PIP = "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_module('pip', run_name='__main__')"
# Nothing is imported from the working folder.
_ASK = """import sys; sys.path[:] = filter(None, sys.path); import json
exec(sys.argv[1])
function, *arguments = json.loads(sys.argv[3])
answer = json.dumps(globals()[function](*arguments))
with open(sys.argv[2], "w") as out: out.write(answer)"""
_DISK_FULL = re.compile(rb"No space left on device|Disk quota exceeded")
_FETCH_FAILED = re.compile(
    rb"No matching distribution|Retrying \(|HTTP error [45]|Max retries exceeded|Read timed out|Connection broken"
    rb"|Failed to fetch"
)
_INSTALLS_IN_PLACE = re.compile(r"\binstall\b.* (-e|--editable)\b|setup\.py +(develop|build_ext)")
_LOST = (
    "lacks {}, since what a set-up writes into the source or into TMPDIR is dropped. "
    "Install it elsewhere, or in `build`"
)
_RETRY_PAUSES = (2, 6)


def on_path(venv: Path | str, base: Mapping[str, str]) -> dict[str, str]:
    variables = {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{base.get('PATH', os.defpath)}"}
    return variables | ({"PIP_USER": "0"} if "PIP_USER" in base else {})  # pip refuses that in a virtual environment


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
        base = {**agent.environ, **launcher.written, **hiding_variables(), "ACCELCI_VENDOR": launcher.runner.vendor}
        return cls(agent, launcher.runner.python, base | launcher.environment(base))

    def run(self, argv: Sequence[str], cwd: Path, timeout: float, spent: float = 0) -> Ending:
        """`spent` is the part of `timeout` that earlier commands took."""
        watched = os.pathsep.join(filter(None, [f"{self.scratch}/accelci_agent/site", self.env.get("PYTHONPATH")]))
        self.agent.spawn(argv, cwd=cwd, env=self.env | {"PYTHONPATH": watched}, make_cwd=True)
        return wait_for(self.agent, timeout, spent=spent)

    def ask(self, function: str, *arguments: object, after_setup: bool = False, module: str = "inside") -> Any:
        """Calls a function of that module. An interpreter that fails only `after_setup` was broken by that."""
        program, answer = Path(__file__).with_name(f"{module}.py").read_text(), Path(self.scratch, "answer.json")
        argv = [self.python, "-c", _ASK, program, str(answer), json.dumps([function, *arguments], default=str)]
        self.agent.spawn(argv, cwd="/", env={name: value for name, value in self.env.items() if name != "PYTHONPATH"})
        ending = wait_for(self.agent, _ASK_SECONDS)
        if not ending.clean and after_setup and not _DISK_FULL.search(ending.exit.output[-8192:]):
            raise StepError("setup", ending.as_error(f"after the set-up, {self.python}"), ending.exit.output)
        if not ending.clean:
            raise MachineError(f"no environment can be made: {ending.in_words(self.python)}")
        try:
            with tempfile.TemporaryDirectory() as folder:
                self.agent.get(answer, Path(folder, "answer"))
                return json.loads(Path(folder, "answer").read_bytes())
        except (OSError, ValueError) as error:
            raise MachineError(f"no environment can be made: {self.python} gave no answer ({error})") from None

    def load_toolkit(self, recipe: Recipe, home: str | None) -> None:
        """`home` is that of the tests' user, who may have a toolkit there."""
        if (vendor := VENDORS[recipe.vendor]).toolkit_script:
            before = self.env | ({"HOME": home} if home else {})
            self.agent.spawn(toolkit_command(vendor), cwd="/", env=before)
            variables = read_toolkit(wait_for(self.agent, TOOLKIT_SECONDS).exit.output, before)[1]
            self.env |= without_overrides(variables, recipe.env) | dict(hiding_variables())

    def enter(self, venv: Path) -> None:
        self.python = str(venv / "bin/python")
        self.env |= on_path(venv, self.env)


class IndexDown(MachineError):
    """A package index or mirror did not answer, so another try may work."""


class Record(BaseModel, frozen=True, defer_build=True):
    """Stored with a finished environment, which never changes afterwards."""

    made: float
    inputs: tuple[str, ...]
    digest: str | None  # of the inputs; None where they were edited meanwhile, so that no later run uses it
    warnings: tuple[str, ...]
    lost: str | None = None  # a module or a package that the set-up installed into what is dropped
    volumes: tuple[str, ...] = ()  # those of the image that the set-up changed


def set_up(builder: EnvironmentBuilder, recipe: Recipe, copy: Path, task: Task, home: str | None = None) -> Record:
    """One attempt: the requirements, then `setup`. `recipe.files` lie below `copy`."""
    suite, notes = recipe.suite, f"{builder.scratch}/watched.json"
    source = str(placed(copy, suite.source))
    builder.env |= {name: source for name, value in builder.env.items() if value == str(suite.source)}
    builder.env |= {"ACCELCI_SOURCE": source, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
    builder.load_toolkit(recipe, home)
    builder.ask("ensure_pip")
    before = builder.ask("versions", _VENDORS_OWN)
    dropped = [*(placed(copy, top) for top in recipe.tops), os.path.dirname(builder.scratch)]
    builder.ask("note_files", dropped, files_before := f"{builder.scratch}/files.json")
    watched = recipe.needs_source and builder.ask("watch", [placed(copy, top) for top in recipe.tops], notes)
    commands, log, spent = {}, b"", 0.0
    if files := [f"--requirement={placed(copy, file)}" for file in suite.requirements]:
        commands["pip install"] = [builder.python, "-c", _PIP, "install", "--progress-bar=off", *files]
    if suite.setup:
        commands["the setup script"] = in_shell(suite.setup)
    for subject, argv in commands.items():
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
    # Only now, since this reads the copy.
    lost = builder.ask("settle_installs", dropped, files_before, after_setup=True)
    digest = recipe.digest(inputs)
    edited = recipe.edited_since(recipe.context.began, inputs)
    return Record(
        made=time.time(),
        inputs=inputs,
        digest=None if edited else digest,
        warnings=warnings,
        lost=lost and lost.removeprefix(f"{source}/"),
    )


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
    if _DISK_FULL.search(output[-8192:]):
        raise MachineError(f"the disk filled up as {what} was made. Try `accelci clean`.")
    addresses = unfetched_addresses(output)
    if trouble := addresses and builder.ask("mirror_trouble", addresses, after_setup=True, module="inside_network"):
        raise IndexDown(f"the package mirror {trouble}")
    # A script that fails for its own reasons stays red, also on a host that reaches no index.
    used = re.findall(r"Looking in indexes: (.*)", output.decode(errors="replace"))
    offline = not used and any("--no-index" in text for text in written)
    if not offline and (_FETCH_FAILED.search(output) or (ending.hang and used and only_pip)):
        indexes = [re.sub(r"(?<=://)[^/]*@", "", index.strip()) for index in used[-1].split(",")] if used else []
        if trouble := builder.ask("index_trouble", indexes, after_setup=True, module="inside_network"):
            raise IndexDown(f"the package index {trouble}")


class Store(Protocol):
    """Keeps finished environments between runs."""

    def records(self, key: str) -> dict[str, Record]:
        """By the environment's name."""

    def take(self, name: str) -> bool:
        """Guards it against removal until the run ends. False where it is gone already."""

    def build_lock(self, key: str) -> AbstractContextManager[bool]:
        """Whether this run may make it now, and no other."""

    def make(self, recipe: Recipe) -> tuple[str, Record]:
        """Takes it too. A failure leaves nothing behind."""


@dataclass
class FolderStore:
    """The `Store` that keeps each environment in a folder of the state folder, whose path is its name."""

    fill: Callable[[Path, Recipe], Record]  # makes the environment in that folder
    task: Task
    label_suffix: str = ""  # for `accelci clean` to show

    def records(self, key: str) -> dict[str, Record]:
        records = {}
        for file in folder_cache.folder_of("environments").glob(f"{key}-*/{folder_cache.RECORD}"):
            with contextlib.suppress(OSError, ValueError):
                records[str(file.parent)] = Record.model_validate_json(file.read_bytes())
        return records

    def take(self, name: str) -> bool:
        folder = Path(name)
        if not kept_locks.keep(folder_cache.lock(folder, fcntl.LOCK_SH)) or not (folder / folder_cache.RECORD).exists():
            return False
        (folder / folder_cache.LABEL).touch()
        return True

    @contextlib.contextmanager
    def build_lock(self, key: str) -> Iterator[bool]:
        folder = folder_cache.folder_of("environments") / key
        handle = folder_cache.claim(folder, "the turn to make an environment", alone=True)
        try:
            yield handle is not None
        finally:
            if handle is not None:
                remove_folder(str(folder))
                os.close(handle)

    def make(self, recipe: Recipe) -> tuple[str, Record]:
        # A virtual environment cannot be moved, so each attempt has a folder of its own.
        folder = folder_cache.folder_of("environments") / f"{recipe.key}-{self.task.new_tag()}"
        try:
            kept_locks.keep(folder_cache.claim(folder, f"{recipe.name} of {recipe.suite.source}{self.label_suffix}"))
            record = self.fill(folder, recipe)
            (folder / folder_cache.RECORD).write_text(record.model_dump_json())
        except BaseException:
            remove_folder(str(folder))
            raise
        return str(folder), record


def obtain(recipe: Recipe, store: Store, task: Task) -> str:
    """The name of an environment, which stays there for the rest of the run."""
    name, lost = recipe.context.once((recipe.key, recipe.suite.refresh), task, lambda: _obtain(recipe, store, task))
    if lost and not _INSTALLS_IN_PLACE.search(recipe.suite.build or ""):
        warning = Notice(level="warning", text=f"the environment of {recipe.name} {_LOST.format(lost)}")
        recipe.context.once((name, warning.text), task, lambda: task.emit(warning))
    return name


def _obtain(recipe: Recipe, store: Store, task: Task) -> tuple[str, str | None]:
    found, waiting = _find(recipe, store), False
    while not found:
        with store.build_lock(recipe.key) as ours:
            if ours:
                found = _find(recipe, store) or _make_with_retries(recipe, store, task)
                break
        if not waiting:
            waiting = True
            task.emit(Notice(level="info", text=f"another run is making the environment of {recipe.name}: waiting"))
        task.pause(0.5)
    name, record = found
    for warning in record.warnings:
        task.emit(Notice(level="warning", text=f"the environment of {recipe.name} {warning}"))
    return name, record.lost


def _find(recipe: Recipe, store: Store) -> tuple[str, Record] | None:
    oldest = recipe.context.began - recipe.suite.refresh if recipe.suite.refresh else 0
    digests: dict[tuple[str, ...], str] = {}
    for name, record in sorted(store.records(recipe.key).items(), key=lambda item: -item[1].made):
        if record.made >= oldest:
            digests[record.inputs] = digests.get(record.inputs) or recipe.digest(record.inputs)
            if record.digest == digests[record.inputs] and store.take(name):
                return name, record
    return None


def _make_with_retries(recipe: Recipe, store: Store, task: Task) -> tuple[str, Record]:
    task.emit(Notice(level="info", text=f"making the environment of {recipe.name}"))
    for seconds in _RETRY_PAUSES:
        try:
            return _make(recipe, store, task)
        except IndexDown as trouble:
            task.emit(Notice(level="info", text=f"{trouble}: trying again in {seconds} s"))
            task.pause(seconds)
    try:
        return _make(recipe, store, task)
    except IndexDown as trouble:
        hint = "Check the host's proxy, index and mirrors, and the runner's `network`."
        raise MachineError(f"{trouble}, so the environment of {recipe.name} could not be made. {hint}") from None


def _make(recipe: Recipe, store: Store, task: Task) -> tuple[str, Record]:
    began = time.time()
    name, record = store.make(recipe)
    text = f"made the environment of {recipe.name} in {time.time() - began:.0f} s"
    if inputs := record.inputs:
        which = "any file of the source" if EVERYTHING in inputs else f"any of the {len(inputs)} path(s) that it read"
        text += f"; it is rebuilt when {which} changes"
    task.emit(Notice(level="info", text=text))
    return name, record
