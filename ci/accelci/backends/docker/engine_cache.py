"""What accelci keeps in an engine between runs."""

import contextlib
import time
from collections.abc import Collection, Iterator
from datetime import datetime
from functools import partial
from typing import Any

from docker.errors import APIError
from docker.types import Mount

from accelci.backends.docker.engine import CACHE_LABEL, CACHE_PREFIX, RUN_LABEL, Engine
from accelci.backends.docker.images import BASE_SIZE_LABEL, WHAT_LABEL, own_names
from accelci.backends.shared import CacheEntry

_FORGOTTEN_SECONDS = 2 * 86400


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
        for name, labels in own_names(engine, WHAT_LABEL):
            image = engine.api.inspect_image(name)
            yield CacheEntry(
                kind="environment",
                what=labels[WHAT_LABEL],
                size=max(0, image["Size"] - int(labels[BASE_SIZE_LABEL])),
                used=_moment(image["Metadata"]["LastTagTime"]),
                busy=image["Id"] in taken,
                remove=partial(_remove_image, engine, name),
            )
        volumes = [
            volume
            for volume in engine.api.df()["Volumes"] or ()
            if CACHE_LABEL in (volume["Labels"] or ()) and volume["Name"].startswith(CACHE_PREFIX)
        ]
        for volume in volumes:
            yield CacheEntry(
                kind="cache",
                what=volume["Labels"][CACHE_LABEL],
                size=max(0, volume["UsageData"]["Size"]),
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
