"""Podman, through its socket. It speaks Docker's API, but leaves out some of what a request says."""

import json
from typing import Any
from urllib.parse import quote, unquote

from docker.errors import APIError
from docker.utils import version_lt

from accelci.backends.docker.client import WatchedClient
from accelci.config.settings import Runner
from accelci.protocol.client import LEASE_VARIABLE

_OLDEST, _OLDEST_FOR_GPUS = "4.3", "5.8"
_OUR_LABELS = "accelci."
_NAME_PREFIXES = ("docker.io/library/", "localhost/")


def why_unfit(version: str, runner: Runner) -> str | None:
    release = version.partition("-")[0]
    oldest = _OLDEST_FOR_GPUS if runner.vendor == "nvidia" else _OLDEST
    if version_lt(release, oldest):
        return f"it is Podman {version}, which is too old. Install Podman {oldest} or later."
    if runner.runtime:
        return "it is Podman, which ignores a container's `runtime`. Name that in containers.conf instead."
    return None


class PodmanClient(WatchedClient):
    """Turns the requests that Podman would carry out otherwise than Docker into ones that mean the same."""

    def create_container_from_config(self, config: Any, *args: Any, **options: Any) -> Any:
        host = config["HostConfig"]
        binds = list(host.get("Binds") or ())
        for mount in host.get("Mounts") or ():  # it would drop their labels, and fill them from the image
            volume = mount["VolumeOptions"]
            try:
                self.create_volume(mount["Source"], labels=volume.get("Labels"))
            except APIError:
                self.inspect_volume(mount["Source"])  # it is enough that it exists
            binds.append(f"{mount['Source']}:{mount['Target']}:{'nocopy' if volume.get('NoCopy') else 'rw'}")
        gpus = [f"nvidia.com/gpu={gpu}" for asked in host.get("DeviceRequests") or () for gpu in asked["DeviceIDs"]]
        changed = {
            "Binds": binds,
            "Mounts": [],
            "DeviceRequests": [{"Driver": "cdi", "DeviceIDs": gpus}] if gpus else [],
            "PidsLimit": -1,  # its own limit of 2,048 counts threads too
        }
        create: Any = super().create_container_from_config
        return create({**config, "HostConfig": {**host, **changed}}, *args, **options)

    def commit(self, container: str, repository: str, tag: str, *, conf: dict[str, Any]) -> Any:  # type: ignore[override]
        """It takes settings only as lines of a Containerfile, in which `$` and quotes have a meaning."""
        ours = {name: value for name, value in conf["Labels"].items() if name.startswith(_OUR_LABELS)}
        changes = [f"LABEL {name}={json.dumps(quote(value))}" for name, value in ours.items()]
        changes += [f"ENV {variable}" for variable in conf["Env"] if variable == f"{LEASE_VARIABLE}="]
        changes += [f"USER {conf.get('User') or 0}"]
        return super().commit(container, repository, tag, changes=changes)

    def images(self, *args: Any, **options: Any) -> Any:
        """With the names and labels that `commit` was given."""
        images = super().images(*args, **options)
        for image in () if options.get("quiet") else images:
            image["Labels"] = {name: unquote(value) for name, value in (image["Labels"] or {}).items()}
            for prefix in _NAME_PREFIXES:
                image["RepoTags"] = [name.removeprefix(prefix) for name in image["RepoTags"] or ()]
        return images
