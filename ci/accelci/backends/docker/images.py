"""Environments as images. All that is known about them is in the engine, which may serve several machines."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from docker.errors import APIError, NotFound
from docker.types import Mount

from accelci.backends.base import Task
from accelci.backends.docker.copies import Fill, create_idle, new_volume
from accelci.backends.docker.engine import LEASE_LABEL, RUN_LABEL, Engine
from accelci.backends.docker.launcher import DockerLauncher
from accelci.backends.environments.recipe import Recipe
from accelci.backends.environments.store import Draft, Record
from accelci.protocol.client import LEASE_VARIABLE

REPOSITORY = "accelci-environment"
WHAT_LABEL, BASE_SIZE_LABEL = "accelci.environment.of", "accelci.environment.base-size"
_KEY_LABEL, _RECORD_LABEL = "accelci.environment", "accelci.environment.record"

_ABANDONED_SECONDS = 300
_CONFLICT = 409
_AS_ROOT = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "DEBIAN_FRONTEND": "noninteractive"}


def own_names(engine: Engine, label: str) -> Iterator[tuple[str, dict[str, str]]]:
    """With their labels. An image that somebody built on one of ours has those too, but not such a name."""
    with engine.doing("list its images"):
        images = engine.api.images(filters={"label": label})
    for image in images:
        yield from ((name, image["Labels"]) for name in image["RepoTags"] or () if name.startswith(f"{REPOSITORY}:"))


@dataclass
class ImageStore:
    """The `Store` that keeps each environment as an image in the engine."""

    plain: DockerLauncher  # on the runner's own image, with no volume
    send: Fill
    task: Task
    _holder_seen: float | None = None

    @property
    def _engine(self) -> Engine:
        return self.plain.engine

    def records(self, key: str) -> dict[str, Record]:
        records = {}
        for name, labels in own_names(self._engine, f"{_KEY_LABEL}={key}"):
            with contextlib.suppress(KeyError, ValueError):
                records[name] = Record.model_validate_json(labels[_RECORD_LABEL])
        return records

    def take(self, name: str) -> bool:
        with self._engine.doing("use an environment"), contextlib.suppress(NotFound):
            create_idle(self._engine, name, self.task, [])  # the engine removes no image that a container has
            # A new tag notes the time, which `clean` reads.
            return bool(self._engine.api.tag(name, REPOSITORY, name.partition(":")[2]))
        return False

    @contextlib.contextmanager
    def build_lock(self, key: str) -> Iterator[bool]:
        """A container's name is the one lock that an engine offers."""
        name, container = f"accelci-turn-{key}", None
        with self._engine.doing("create a container"):
            try:
                container = create_idle(self._engine, self.plain.image, self.task, [], name)
            except APIError as error:
                if error.status_code != _CONFLICT:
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

    @contextlib.contextmanager
    def draft(self, recipe: Recipe) -> Iterator[Draft]:
        """The source is in volumes, so none of it gets into the image."""
        engine, plain = self._engine, self.plain
        outside = {to: path for to, path in recipe.files.items() if not any(map(to.is_relative_to, recipe.tops))}
        mounts: list[Mount] = []
        try:
            for top in recipe.tops:
                mounts.append(new_volume(engine, top, self.task))
                files = {to: path for to, path in recipe.files.items() if to.is_relative_to(top)}
                self.send(mounts[-1], files, (0, 0))
            extras = plain.extras | {to: path.read_bytes() for to, path in outside.items()}
            with replace(plain, mounts=mounts, extras=extras).builder(self.task, to_commit=True) as (builder, channel):
                builder.env = _AS_ROOT | {"PIP_NO_CACHE_DIR": "1"} | builder.env

                def keep(record: Record) -> str:
                    channel.hang_up()
                    return self._commit(channel.container, recipe, record)

                yield Draft(builder=builder, copy=Path("/"), keep=keep)
        finally:
            for mount in mounts:
                engine.remove_volume(mount["Source"])

    def _commit(self, container: str, recipe: Recipe, record: Record) -> str:
        api, tag = self._engine.api, f"{recipe.key}-{secrets.token_hex(4)}"
        with self._engine.doing("store the environment as an image"):
            api.wait(container, timeout=60)
            base = api.inspect_image(self.plain.image)
            config = base["Config"] or {}
            labels = {
                _KEY_LABEL: recipe.key,
                _RECORD_LABEL: record.model_dump_json(),
                WHAT_LABEL: f"{recipe.name} of {recipe.suite.source} on {self.plain.runner.image}",
                BASE_SIZE_LABEL: str(base["Size"]),
            }
            # The engine fills in from the container whatever is left out here, so the run's marks are blanked.
            restored = config | {
                "Entrypoint": config.get("Entrypoint") or [],
                "Env": [*(config.get("Env") or ()), f"{LEASE_VARIABLE}="],
                "Labels": (config.get("Labels") or {}) | labels | {RUN_LABEL: "", LEASE_LABEL: ""},
            }
            api.commit(container, REPOSITORY, tag, conf=restored)
        self.take(f"{REPOSITORY}:{tag}")
        return f"{REPOSITORY}:{tag}"
