"""What accelci keeps in an engine between runs: environments as images, and caches.

All that is known about them is in the engine, which may serve several machines.
"""

import contextlib
import secrets
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound
from docker.types import Mount

from accelci.agent.wire import SPARE_HOME
from accelci.backends.docker.engine import CACHE_LABEL, CACHE_PREFIX, LEASE_LABEL, RUN_LABEL, Engine
from accelci.backends.docker.launcher import OURS
from accelci.backends.docker.volumes import SourceTransfer, create_idle, new_volume
from accelci.backends.environments.builder import EnvironmentBuilder, Record, set_up
from accelci.backends.environments.recipe import Recipe
from accelci.backends.folder_cache import CacheEntry
from accelci.protocol.client import LEASE_VARIABLE

_REPOSITORY = "accelci-environment"
_WHAT_LABEL, _BASE_SIZE_LABEL = "accelci.environment.of", "accelci.environment.base-size"
_KEY_LABEL, _RECORD_LABEL = "accelci.environment", "accelci.environment.record"

_ABANDONED_SECONDS = 300
_SAVED = OURS / "volumes"
_SET_UP_VARIABLES = {
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_SRC": str(OURS / "src"),  # for `-e git+URL`, which pip would clone into the copy of the source
    "DEBIAN_FRONTEND": "noninteractive",
}
_FORGOTTEN_SECONDS = 2 * 86400


def _own_names(engine: Engine, label: str) -> Iterator[tuple[str, dict[str, str]]]:
    """With their labels. An image that somebody built on one of ours has those too, but not such a name."""
    with engine.doing("list its images"):
        images = engine.api.images(filters={"label": label})
    for image in images:
        yield from ((name, image["Labels"]) for name in image["RepoTags"] or () if name.startswith(f"{_REPOSITORY}:"))


class ImageStore:
    """The `Store` that keeps each environment as an image in the engine."""

    def __init__(self, transfer: SourceTransfer) -> None:
        self._transfer = transfer
        self._plain = transfer.plain
        self._engine = transfer.plain.engine
        self._task = transfer.task
        self._holder_seen: float | None = None

    def records(self, key: str) -> dict[str, Record]:
        records = {}
        for name, labels in _own_names(self._engine, f"{_KEY_LABEL}={key}"):
            with contextlib.suppress(KeyError, ValueError):
                records[name] = Record.model_validate_json(labels[_RECORD_LABEL])
        return records

    def saved_volumes(self, key: str, name: str) -> dict[Path, Path]:
        """For each VOLUME that the set-up changed: where that environment's image has its files."""
        record = self.records(key).get(name)
        return {Path(volume): _SAVED / str(number) for number, volume in enumerate(record.volumes if record else ())}

    def take(self, name: str) -> bool:
        with self._engine.doing("use an environment"), contextlib.suppress(NotFound):
            create_idle(self._engine, name, self._task, [])  # the engine removes no image that a container has
            # A new tag notes the time, which `clean` reads.
            return bool(self._engine.api.tag(name, _REPOSITORY, name.partition(":")[2]))
        return False

    @contextlib.contextmanager
    def build_lock(self, key: str) -> Iterator[bool]:
        """A container's name is the one lock that an engine offers."""
        name, container = f"accelci-turn-{key}", None
        with self._engine.doing("create a container"):
            try:
                container = create_idle(self._engine, self._plain.image, self._task, [], name)
            except APIError as error:
                if "already in use" not in str(error.explanation):  # Podman gives this no status of its own
                    raise
                self._break_if_abandoned(name)
        try:
            yield container is not None
        finally:
            if container:
                self._engine.remove_container(container)

    def _break_if_abandoned(self, name: str) -> None:
        """As after a power cut. At worst, the environment is made twice."""
        with contextlib.suppress(NotFound):
            holder = self._engine.api.inspect_container(name)
            run = f"{RUN_LABEL}={holder['Config']['Labels'].get(RUN_LABEL)}"
            if self._holder_seen is None or self._engine.api.containers(filters={"label": run}):
                self._holder_seen = time.monotonic()
            elif time.monotonic() - self._holder_seen > _ABANDONED_SECONDS:
                self._engine.remove_container(holder["Id"])

    def make(self, recipe: Recipe) -> tuple[str, Record]:
        """The source is in volumes, so none of it gets into the image."""
        engine, plain = self._engine, self._plain
        outside = {to: path for to, path in recipe.files.items() if not any(map(to.is_relative_to, recipe.tops))}
        mounts: list[Mount] = []
        try:
            for top in recipe.tops:
                mounts.append(new_volume(plain, top, self._task))
                files = {to: path for to, path in recipe.files.items() if to.is_relative_to(top)}
                self._transfer.fill(mounts[-1], files, (0, 0))
            extras = plain.extras | {to: path.read_bytes() for to, path in outside.items()}
            with replace(plain, mounts=mounts, extras=extras).builder(self._task, to_commit=True) as (builder, channel):
                record = self._set_up(builder, recipe)
                channel.hang_up()
                return self._commit(channel.container, recipe, record), record
        finally:
            for mount in mounts:
                engine.remove_leftovers(mount["VolumeOptions"]["Labels"][LEASE_LABEL])

    def _set_up(self, builder: EnvironmentBuilder, recipe: Recipe) -> Record:
        plain, notes = self._plain, f"{builder.scratch}/image.json"
        with self._engine.doing(f"inspect the image {plain.runner.image}"):
            config = self._engine.api.inspect_image(plain.image)["Config"] or {}
        of_image = dict(variable.partition("=")[::2] for variable in config.get("Env") or ())
        user = plain.runner.user or config.get("User") or "0", {**of_image, **plain.written}.get("HOME")
        covered = [*recipe.tops, *(Path(mount.target) for mount in plain.runner.mounts)]
        declared = sorted(Path(volume) for volume in config.get("Volumes") or ())
        volumes = [volume for volume in declared if not any(map(volume.is_relative_to, covered))]
        in_image = partial(builder.ask, module="inside_image")
        home = in_image("home_of", *user)
        # So root's pip finds what the tests would import, and replaces it where it does not fit.
        builder.env = _SET_UP_VARIABLES | ({"PYTHONUSERBASE": f"{home}/.local"} if home else {}) | builder.env
        in_image("mark", [home, *volumes], notes)
        before = builder.ask("installed")
        record = set_up(builder, recipe, Path("/"), self._task, home)
        builder.ask("remove_users_copies", before, after_setup=True)
        in_image("hand_over_home", *user, SPARE_HOME, notes)
        return record.model_copy(update={"volumes": tuple(in_image("save_volumes", volumes, _SAVED, notes))})

    def _commit(self, container: str, recipe: Recipe, record: Record) -> str:
        api, tag = self._engine.api, f"{recipe.key}-{secrets.token_hex(4)}"
        with self._engine.doing("store the environment as an image"):
            api.wait(container, timeout=60)
            base = api.inspect_image(self._plain.image)
            config = base["Config"] or {}
            labels = {
                _KEY_LABEL: recipe.key,
                _RECORD_LABEL: record.model_dump_json(),
                _WHAT_LABEL: f"{recipe.name} of {recipe.suite.source} on {self._plain.runner.image}",
                _BASE_SIZE_LABEL: str(base["Size"]),
            }
            # The engine fills in from the container whatever is left out here, so the run's marks are blanked.
            restored = config | {
                "Entrypoint": config.get("Entrypoint") or [],
                "Env": [*(config.get("Env") or ()), f"{LEASE_VARIABLE}="],
                "Labels": (config.get("Labels") or {}) | labels | {RUN_LABEL: "", LEASE_LABEL: ""},
            }
            api.commit(container, _REPOSITORY, tag, conf=restored)
        self.take(f"{_REPOSITORY}:{tag}")
        return f"{_REPOSITORY}:{tag}"


def _moment(text: str) -> float:
    """The engine gives nanoseconds and `Z`, and Python 3.10 reads neither."""
    zone = "+00:00" if text.endswith("Z") else text[-6:]
    return datetime.fromisoformat(text[:19] + zone).timestamp()


def forgotten_runs(engine: Engine, known: Collection[str]) -> set[str]:
    """The tags of runs that no lock folder remembers, as after a reboot.

    They might be live runs of another machine, so only those count that have done nothing here for days.
    """
    with engine.doing("list what runs left"):
        containers = engine.api.containers(all=True, filters={"label": RUN_LABEL})
        volumes = engine.api.volumes(filters={"label": RUN_LABEL})["Volumes"] or ()
    signs = [(c["Labels"][RUN_LABEL], time.time() if c["State"] == "running" else c["Created"]) for c in containers]
    signs += [(volume["Labels"][RUN_LABEL], _moment(volume["CreatedAt"])) for volume in volumes]
    recent = {run for run, moment in signs if time.time() - moment < _FORGOTTEN_SECONDS}
    return {run for run, _ in signs if run} - recent - set(known)


def cache_entries(engine: Engine, dead_runs: Collection[str]) -> Iterator[CacheEntry]:
    with engine.doing("list its images and volumes"):
        containers = [c for c in engine.api.containers(all=True) if (c["Labels"] or {}).get(RUN_LABEL) not in dead_runs]
        taken = {c["ImageID"] for c in containers} | {m.get("Name") for c in containers for m in c["Mounts"] or ()}
        for name, labels in _own_names(engine, _WHAT_LABEL):
            image = engine.api.inspect_image(name)
            yield CacheEntry(
                kind="environment",
                what=labels[_WHAT_LABEL],
                size=max(0, image["Size"] - int(labels[_BASE_SIZE_LABEL])),
                used=_moment(image["Created"] if engine.api.podman else image["Metadata"]["LastTagTime"]),
                busy=image["Id"] in taken,
                remove=partial(_remove_image, engine, name),
            )
        labelled, sizes = engine.api.volumes(filters={"label": CACHE_LABEL})["Volumes"] or (), engine.volume_sizes()
        for volume in (volume for volume in labelled if volume["Name"].startswith(CACHE_PREFIX)):
            yield CacheEntry(
                kind="cache",
                what=volume["Labels"][CACHE_LABEL],
                size=sizes.get(volume["Name"], 0),
                used=_last_used(engine, volume),
                busy=volume["Name"] in taken,
                remove=partial(engine.remove_volume, volume["Name"]),
            )


def _last_used(engine: Engine, volume: dict[str, Any]) -> float:
    """Each run sets the time of the volume's top folder, which only a container shows. It is never started."""
    for image in engine.api.images(quiet=True)[:1]:
        mount = Mount("/cache", volume["Name"], no_copy=True, labels=volume["Labels"])
        host_config = engine.api.create_host_config(mounts=[mount], network_mode="none")
        labels = {RUN_LABEL: "clean"}
        container = engine.api.create_container(image, entrypoint=["true"], labels=labels, host_config=host_config)
        try:
            return _moment(engine.peek(container["Id"], "/cache")[1]["mtime"])
        finally:
            engine.remove_container(container["Id"])
    return _moment(volume["CreatedAt"])


def _remove_image(engine: Engine, name: str) -> bool:
    with engine.doing("remove an image"), contextlib.suppress(APIError):
        engine.api.remove_image(name, noprune=True)
        return True
    return False
