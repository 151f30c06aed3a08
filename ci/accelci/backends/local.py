"""Backend `local`: tests run on this machine, as the user who runs accelci."""

import contextlib
import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from accelci.agent import tree
from accelci.agent.guard import remove_folder
from accelci.agent.wire import CHUNK_BYTES, PYTHON_VARIABLE, SILENCE_SECONDS
from accelci.backends import folder_cache, network
from accelci.backends.base import CACHE_VARIABLE, BackendContext, Launch, Launcher, Task, WorkspaceSpec, placed
from accelci.backends.credentials import without_credentials
from accelci.backends.environments.builder import EnvironmentBuilder, FolderStore, Record, obtain, on_path, set_up
from accelci.backends.environments.recipe import Recipe
from accelci.backends.source import tops_of
from accelci.backends.workspace import copy_files, keep_in_workspace, make_workspace, search_paths
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError
from accelci.hosts import lease_processes
from accelci.hosts.base import LocalHost
from accelci.protocol.client import AGENT_ARGUMENTS, LEASE_VARIABLE, Channel


@dataclass
class LocalBackend:
    """Makes a suite's workspace, virtual environment and caches on this machine."""

    runner: Runner
    context: BackendContext

    def prepare(self, name: str, suite: Suite, task: Task, spec: WorkspaceSpec) -> Launcher:
        context, written = self.context, self.runner.env | suite.env
        for secret in network.secrets_of(context.settings, os.environ, written):
            task.hide(secret)
        found = shutil.which(self.runner.python, path=(os.environ | written).get("PATH"))
        if not found and (suite.kind in ("pytest", "torchrun") or suite.requirements or suite.setup):
            python = self.runner.python
            raise MachineError(f"the tests' interpreter {python} was not found. Set the runner's `python`.")
        launcher = plain = _LocalLauncher(
            runner=self.runner, host_settings=context.settings, written=written, python=self.runner.python, found=found
        )
        with folder_cache.writing():
            if spec.key:
                key = context.key(spec.key, suite.source, found, suite.requirements, suite.setup, suite.refresh)
                make = partial(make_workspace, key, suite, spec, context, task)
                workspace = context.once(("workspace", key), task, make)
                launcher = replace(plain, workspace=workspace, checkout=suite.source, tree=workspace.parent.name)
            if found and (suite.requirements or suite.setup or suite.build):
                venvs = self._environment(name, suite, plain, found, task, suite.build and launcher.tree)
                launcher = replace(launcher, python=str(venvs[-1] / "bin/python"), venvs=venvs)
            basis = launcher.venvs[0] if suite.requirements or suite.setup else found
            key = context.key(suite.source, basis, found and os.path.realpath(found))
            launcher.cache = folder_cache.take_cache(key, f"{CACHE_VARIABLE} of {suite.source}")
            self._make_caches(suite, launcher, task)
        return launcher

    def _environment(
        self, name: str, suite: Suite, plain: "_LocalLauncher", python: str, task: Task, build: str | None
    ) -> tuple[Path, ...]:
        """The cached one, if there is any, and this run's layer on top of it."""
        context, below = self.context, None

        def identify() -> object:
            with plain.builder(task) as builder:
                return builder.ask("identify")

        def layer() -> Path:
            key = context.key(suite.source, python, suite.requirements, suite.setup, build)
            with plain.builder(task) as builder:
                return _make_layer(builder, key, below)

        if suite.requirements or suite.setup:
            base = context.once(("interpreter", python), task, identify)
            recipe = Recipe(name, suite, self.runner, base, context, LocalHost())
            below = Path(obtain(recipe, FolderStore(partial(_make_venv, plain, task), task), task), "venv")
        own = context.once(("layer", python, below, build), task, layer)
        return (below, own) if below else (own,)

    def _make_caches(self, suite: Suite, launcher: "_LocalLauncher", task: Task) -> None:
        context = self.context
        for written in suite.caches:
            folder = Path(os.path.normpath(suite.root / os.path.expanduser(written)))
            inside = any(map(folder.is_relative_to, tops_of(suite.source, suite.root)))
            if launcher.checkout and inside and not suite.source.is_relative_to(folder):
                # A cache may hold the build, so two builds never share one.
                key = context.key(folder, launcher.tree) if suite.build else context.key(folder)
                keep = partial(keep_in_workspace, folder, key, launcher.workspace, suite, context)
                context.once(("cache", folder, launcher.tree), task, keep)
            # From a `root` behind a link, `..` would lead out of the checkout.
            elif folder.is_relative_to(suite.source) and not suite.root.is_relative_to(folder):
                context.once(("cache", folder), task, partial(folder_cache.link_cache, folder, context.key(folder)))
            else:
                folder.mkdir(parents=True, exist_ok=True)


def _make_venv(plain: "_LocalLauncher", task: Task, folder: Path, recipe: Recipe) -> Record:
    copy, venv = folder / "copy", folder / "venv"
    for top in recipe.tops:
        placed(copy, top).mkdir(parents=True, exist_ok=True)
    copy_files(recipe.files, copy, task)
    with replace(plain, inherited=recipe.inherited).builder(task) as builder:
        builder.ask("layer", venv)
        builder.enter(venv)
        record = set_up(builder, recipe, copy, task)
    remove_folder(str(copy))
    # An editable install now leads to the checkout, and so to the commit under test.
    for top in [*recipe.tops, *recipe.neighbours] if recipe.needs_source else ():
        if not os.path.lexists(link := placed(copy, top)):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(top)
    return record


def _make_layer(builder: EnvironmentBuilder, key: str, below: Path | None) -> Path:
    """Takes what this run installs. Its path is the same in the next run, since build tools remember it."""
    venv = folder_cache.claim_slot("layers", key, "what a run installed") / "venv"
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

    found: str | None  # the runner's interpreter
    venvs: tuple[Path, ...] = ()  # each on top of the one before
    cache: Path | None = None
    checkout: Path | None = None  # what its workspace is a copy of
    inherited: Mapping[str, str] | None = None  # what its agents get of accelci's variables, where that is not all
    tree: str = "the checkout"
    sees_host: bool = True
    contained: bool = False
    runtimes: tuple[str, ...] | None = None

    def start(self, launch: Launch) -> Channel:
        return LocalChannel(launch, os.environ if self.inherited is None else self.inherited, self.found)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        added = network.variables(self.host_settings, str(self.host_settings.ca_bundle), base, self.written)
        added |= self.keeping_python(base)
        if self.checkout:  # the agent's `sitecustomize` does the same for editable installs
            added |= search_paths({**base, **added}, self.checkout, self.workspace)
            added |= {"ACCELCI_CHECKOUT": str(self.checkout)}
        for venv in self.venvs:
            added |= on_path(venv, {**base, **added})
        return added | ({CACHE_VARIABLE: str(self.cache)} if self.cache else {})

    @contextlib.contextmanager
    def builder(self, task: Task) -> Iterator[EnvironmentBuilder]:
        with contextlib.closing(self.start(Launch(tag=task.new_tag()))) as channel:
            yield EnvironmentBuilder.open(self, channel, task)


class LocalChannel:
    """Owns one agent process and its pipes."""

    def __init__(self, launch: Launch, inherited: Mapping[str, str], python: str | None = None) -> None:
        self._tag = launch.tag
        try:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives until close()
            self._agent = subprocess.Popen(
                [sys.executable, *AGENT_ARGUMENTS],
                env={**without_credentials(inherited), LEASE_VARIABLE: launch.tag, PYTHON_VARIABLE: python or ""},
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
