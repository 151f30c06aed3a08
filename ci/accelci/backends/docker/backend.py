"""Getting an engine ready for a suite: the image, the environment, the source and the caches."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

from docker.types import Mount

from accelci.agent.wire import SPARE_HOME
from accelci.backends import network
from accelci.backends.base import CACHE_VARIABLE, BackendContext, Launcher, Task, WorkspaceSpec, digest_of
from accelci.backends.docker.engine import Engine
from accelci.backends.docker.engine_cache import ImageStore
from accelci.backends.docker.launcher import BUNDLE, OURS, DockerLauncher
from accelci.backends.docker.volumes import (
    SourceCopies,
    SourceTransfer,
    cache_mount,
    give_to_owner,
    home_of,
    new_volume,
    owner_of,
)
from accelci.backends.environments.builder import obtain
from accelci.backends.environments.recipe import Recipe
from accelci.backends.source import cache_targets
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.hosts.base import Host

_CACHE, _LAYER, _APT = (OURS / name for name in ("cache", "layer", "apt.conf"))
_HOME = Path(SPARE_HOME)


class DockerBackend:
    """Owns one runner's engine and pulled image on one host, and makes a launcher for each suite."""

    def __init__(self, runner: Runner, host: Host, copies: SourceCopies, context: BackendContext) -> None:
        self._runner, self._host, self._copies, self._context = runner, host, copies, context
        self._lock = threading.Lock()
        self._ready: tuple[Engine, str] | None = None

    def prepare(self, name: str, suite: Suite, task: Task, spec: WorkspaceSpec) -> Launcher:
        with self._lock:
            engine, image = self._ready = self._ready or self._connect_and_pull(task)
        runner, self._copies.any_made = self._runner, True
        launcher = self._plain(engine, image, suite, task)
        transfer = SourceTransfer(replace(launcher), self._context, task)
        with engine.doing(f"inspect the image {runner.image}"):
            launcher.image_digest = (engine.api.inspect_image(image).get("RepoDigests") or [image])[0]
            launcher.runtimes = tuple(engine.api.info().get("Runtimes") or ()) if suite.memory else ()
        if engine.api.podman:  # it lists runtimes, but a container cannot choose one
            launcher.runtimes = ()
        if runner.privileged:  # it would see the whole chip beside its slice
            launcher.runtimes = None
        saved: dict[Path, Path] = {}
        if suite.requirements or suite.setup:
            # An image's id stands for its architecture too. What is mounted may be what the set-up builds against.
            base = [engine.address, image, runner.python, runner.mounts, runner.user]
            recipe = Recipe(name, suite, runner, base, self._context, self._host)
            store = ImageStore(transfer)
            launcher = replace(launcher, image=obtain(recipe, store, task))
            saved = store.saved_volumes(recipe.key, launcher.image)
        launcher.owner = owner_of(engine, launcher.image, runner.user, task)
        flavour = [runner.python, runner.vendor, runner.env, runner.mounts]
        key = digest_of(launcher.image, launcher.owner, flavour, spec.key)
        launcher.mounts = self._copies.mounts_for(transfer, launcher.owner, key, suite)
        launcher.tree = launcher.mounts[0]["Source"]
        for volume, copy in saved.items():
            restore = partial(new_volume, launcher, volume, task, copy)
            launcher.mounts.append(self._context.once(("volume", launcher.tree, volume), task, restore))
        if suite.build:
            make = partial(_make_layer, launcher, task)
            layer = self._context.once(("layer", launcher.tree), task, make)
            mounts, python = [*launcher.mounts, layer], str(_LAYER / "bin/python")
            launcher = replace(launcher, mounts=mounts, layer=_LAYER, python=python)
        return self._with_caches(
            launcher, suite, [*flavour, suite.build and spec.key, suite.requirements, suite.setup], task
        )

    def _plain(self, engine: Engine, image: str, suite: Suite, task: Task) -> DockerLauncher:
        runner, settings = self._runner, self._context.settings
        launcher = DockerLauncher(
            engine=engine,
            runner=runner,
            image=image,
            python=runner.python,
            sees_host=runner.privileged,
            host_settings=settings,
            written=runner.env | suite.env,
        )
        for secret in network.secrets_of(settings, launcher.written):
            task.hide(secret)
        if settings.ca_bundle:  # sent, not mounted: the engine may be on another machine
            for_apt = f'Acquire::https::CAInfo "{BUNDLE}";'
            launcher.extras = {BUNDLE: settings.ca_bundle.read_bytes(), _APT: for_apt.encode()}
            launcher.variables = {"APT_CONFIG": str(_APT)}
        return launcher

    def _with_caches(self, launcher: DockerLauncher, suite: Suite, copy: object, task: Task) -> DockerLauncher:
        """`copy` names its copy of the source from run to run. A cache inside that may hold its build."""
        engine, owner, key = launcher.engine, launcher.owner, self._context.key
        home, variables = _HOME, {CACHE_VARIABLE: str(_CACHE)}
        if any(written.startswith("~") for written in suite.caches):
            home = Path("/", launcher.written.get("HOME") or home_of(engine, launcher.image, owner[0], task) or _HOME)
            variables["HOME"] = str(home)
        targets = cache_targets(suite, home)
        whose = f"of {suite.source} on {self._runner.image}"
        mounts = [cache_mount(_CACHE, key(suite.source, owner, launcher.image), f"{CACHE_VARIABLE} {whose}")]
        # These hold downloads and the like, which are worth keeping when the image's tag moves on.
        for to in targets:
            name = key(suite.source, owner, self._runner.image, to, to.is_relative_to(suite.source) and copy)
            mounts.append(cache_mount(to, name, f"{to} {whose}"))

        def hold() -> None:
            """Until the run ends. The folder's new time tells `clean` that it was used."""
            folders = [OURS / str(n) for n in range(len(mounts))]
            side_by_side = [
                Mount(str(folder), mount["Source"], no_copy=True, labels=mount["VolumeOptions"]["Labels"])
                for folder, mount in zip(folders, mounts, strict=True)
            ]
            give_to_owner(launcher, side_by_side, folders, task)

        self._context.once(tuple(mount["Source"] for mount in mounts), task, hold)
        # The engine would make these for root, though the user must write to them.
        tops = [home, suite.source, suite.root]
        above = {parent for to in targets for parent in to.parents if any(map(parent.is_relative_to, tops))}
        mounts = [*(mount for mount in launcher.mounts if Path(mount["Target"]) not in targets), *mounts]
        if above and owner[0] and engine.api.podman:
            give_to_owner(launcher, mounts, above, task)
        folders = above if owner[0] else set()
        return replace(launcher, mounts=mounts, folders=folders, variables=launcher.variables | variables)

    def _connect_and_pull(self, task: Task) -> tuple[Engine, str]:
        runner, engine = self._runner, Engine(self._host)
        assert runner.image
        engine.check_fits(runner)
        if runner.pull == "always" or not engine.has_image(runner.image):
            if runner.pull == "never":
                missing = f"the image {runner.image} is missing{f' on {self._host.name}' * self._host.remote}"
                raise MachineError(f"{missing}, and the runner says `pull: never`. Load it.")
            engine.pull(runner.image, task)
        if runner.privileged:
            text = f"{runner.image} runs privileged, so it sees every card: its leases are only advisory"
            task.emit(Notice(level="warning", text=text))
        with engine.doing(f"inspect the image {runner.image}"):
            return engine, engine.api.inspect_image(runner.image)["Id"]  # the tag may move during the run


def _make_layer(launcher: DockerLauncher, task: Task) -> Mount:
    """What `build` installs must outlive its container, but not the run."""
    mount = new_volume(launcher, _LAYER, task)
    give_to_owner(launcher, [mount], [_LAYER], task)
    with replace(launcher, mounts=[*launcher.mounts, mount]).builder(task) as (builder, _):
        builder.ask("layer", _LAYER)
    return mount
