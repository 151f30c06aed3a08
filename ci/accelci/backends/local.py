"""Backend `local`: tests run in place, as the user who runs accelci."""

import contextlib
import itertools
import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from accelci.agent import tree
from accelci.agent.guard import remove_folder
from accelci.agent.wire import CHUNK_BYTES, SILENCE_SECONDS
from accelci.backends import folder_cache, network
from accelci.backends.base import CACHE_VARIABLE, BackendContext, BuildKey, Launch, Launcher, Task
from accelci.backends.credentials import without_credentials
from accelci.backends.environments.builder import (
    EnvironmentBuilder,
    FolderStore,
    Record,
    obtain,
    on_path,
    placed,
    set_up,
)
from accelci.backends.environments.recipe import Recipe
from accelci.backends.kept_locks import kept_locks
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError
from accelci.hosts import lease_processes
from accelci.protocol.client import AGENT_ARGUMENTS, LEASE_VARIABLE, Channel


@dataclass
class LocalBackend:
    """Makes a suite's virtual environment and caches on this machine."""

    runner: Runner
    context: BackendContext

    def prepare(self, name: str, suite: Suite, task: Task, build: BuildKey) -> Launcher:
        written = self.runner.env | suite.env
        for secret in network.secrets_of(self.context.settings, os.environ, written):
            task.hide(secret)
        found = shutil.which(self.runner.python, path=(os.environ | written).get("PATH"))
        if not found and (suite.kind in ("pytest", "torchrun") or suite.requirements or suite.setup):
            python = self.runner.python
            raise MachineError(f"the tests' interpreter {python} was not found. Set the runner's `python`.")
        launcher = _LocalLauncher(
            runner=self.runner, host_settings=self.context.settings, written=written, python=self.runner.python
        )
        with folder_cache.writing():
            if found and (suite.requirements or suite.setup or suite.build):
                launcher = self._with_environment(name, suite, launcher, found, task, suite.build and build.recipe)
            basis = launcher.venvs[0] if suite.requirements or suite.setup else found
            key = self.context.key(suite.source, basis, found and os.path.realpath(found))
            launcher.cache = folder_cache.take_cache(key, f"{CACHE_VARIABLE} of {suite.source}")
            self._make_caches(suite, task)
        return launcher

    def _with_environment(
        self, name: str, suite: Suite, plain: "_LocalLauncher", python: str, task: Task, build: Hashable
    ) -> "_LocalLauncher":
        context, below = self.context, None

        def identify() -> object:
            with plain.builder(task) as builder:
                return builder.ask("identify")

        def layer() -> Path:
            key = context.key(suite.source, python, suite.requirements, suite.setup, build)
            with plain.builder(task) as builder:
                return _make_layer(builder, key, below)

        if suite.requirements or suite.setup:
            recipe = Recipe(name, suite, self.runner, context.once(("interpreter", python), task, identify), context)
            below = Path(obtain(recipe, FolderStore(partial(_make_venv, plain, task), task), task), "venv")
        own = context.once(("layer", python, below, build), task, layer)
        return replace(plain, python=str(own / "bin/python"), venvs=(below, own) if below else (own,))

    def _make_caches(self, suite: Suite, task: Task) -> None:
        for written in suite.caches:
            folder = Path(os.path.normpath(suite.root / os.path.expanduser(written)))
            # From a `root` behind a link, `..` would lead out of the checkout.
            if folder.is_relative_to(suite.source) and not suite.root.is_relative_to(folder):
                link = partial(folder_cache.link_cache, folder, self.context.key(folder))
                self.context.once(("cache", folder), task, link)
            else:
                folder.mkdir(parents=True, exist_ok=True)


def _make_venv(plain: "_LocalLauncher", task: Task, folder: Path, recipe: Recipe) -> Record:
    copy, venv = folder / "copy", folder / "venv"
    for top in recipe.tops:
        placed(copy, top).mkdir(parents=True, exist_ok=True)
    for target, origin in recipe.files.items():
        task.pause(0)
        if origin.is_symlink() or origin.is_file():
            placed(copy, target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(origin, placed(copy, target), follow_symlinks=False)
        elif origin.is_dir():
            placed(copy, target).mkdir(parents=True, exist_ok=True)
    with plain.builder(task) as builder:
        builder.ask("layer", venv)
        builder.enter(venv)
        record = set_up(builder, recipe, copy, task)
    remove_folder(str(copy))
    # An editable install now leads to the checkout, and so to the commit under test.
    for top in recipe.tops if recipe.needs_source else ():
        if not os.path.lexists(link := placed(copy, top)):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(top)
    return record


def _make_layer(builder: EnvironmentBuilder, key: str, below: Path | None) -> Path:
    """Takes what this run installs. Its path is the same in the next run, since build tools remember it."""
    folders = (folder_cache.folder_of("layers") / f"{key}-{slot}" for slot in itertools.count())
    venv = (
        next(f for f in folders if kept_locks.keep(folder_cache.claim(f, "what a run installed", alone=True))) / "venv"
    )
    remove_folder(str(venv))
    if below:
        builder.enter(below)
    builder.ask("layer", venv)
    for entry in below.iterdir() if below else ():  # data that is looked for under sys.prefix
        if entry.name not in ("bin", "lib", "lib64") and entry.is_dir():
            shutil.copytree(entry, venv / entry.name, symlinks=True, copy_function=os.symlink, dirs_exist_ok=True)
        elif not os.path.lexists(venv / entry.name):
            (venv / entry.name).symlink_to(entry)
    return venv


@dataclass(kw_only=True)
class _LocalLauncher(Launcher):
    """Owns the interpreter and variables of one suite's agents, and starts them."""

    venvs: tuple[Path, ...] = ()  # each on top of the one before
    cache: Path | None = None
    tree: str = "the checkout"
    sees_host: bool = True
    in_place: bool = True
    runtimes: tuple[str, ...] | None = None

    def start(self, launch: Launch) -> Channel:
        return LocalChannel(launch)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        added = network.variables(self.host_settings, str(self.host_settings.ca_bundle), base, self.written)
        for venv in self.venvs:
            added |= on_path(venv, {**base, **added})
        return added | ({CACHE_VARIABLE: str(self.cache)} if self.cache else {})

    @contextlib.contextmanager
    def builder(self, task: Task) -> Iterator[EnvironmentBuilder]:
        with contextlib.closing(self.start(Launch(tag=task.new_tag()))) as channel:
            yield EnvironmentBuilder.open(self, channel, task)


class LocalChannel:
    """Owns one agent process and its pipes."""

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
        self._note = lease_processes.note_on(self._agent.pid)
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
        survivors = lease_processes.end(self._tag, self._note, ours=True)
        self._agent.poll()
        return survivors


def wait_for(handle: int, event: int, timeout: float) -> bool:
    poll = select.poll()
    poll.register(handle, event)
    return bool(poll.poll(timeout * 1000))
