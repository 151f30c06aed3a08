"""Podman, through its socket. It speaks Docker's API, but leaves out some of what a request says."""

import json
from typing import Any
from urllib.parse import quote, unquote

from docker.errors import APIError
from docker.utils import version_lt

from accelci.backends.docker.client import WatchedClient
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.protocol.client import LEASE_VARIABLE

_OLDEST, _OLDEST_FOR_GPUS = "4.3", "5.8"
_OLDEST_FOR_DEVICE_RULES = "5.8"  # 4.3 ignores them
_OUR_LABELS = "accelci."
_NAME_PREFIXES = ("docker.io/library/", "localhost/")


def _is_older(version: str, oldest: str) -> bool:
    return bool(version_lt(version.partition("-")[0], oldest))


def why_unfit(version: str, runner: Runner) -> str | None:
    oldest = _OLDEST_FOR_GPUS if runner.vendor == "nvidia" else _OLDEST
    if _is_older(version, oldest):
        return f"it is Podman {version}, which is too old. Install Podman {oldest} or later."
    if runner.runtime:
        return "it is Podman, which ignores a container's `runtime`. Name that in containers.conf instead."
    return None


class PodmanClient(WatchedClient):
    """Turns the requests that Podman would carry out otherwise than Docker into ones that mean the same."""

    def __init__(self, host: Host, **settings: Any) -> None:
        self._host = host
        super().__init__(**settings)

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
        # It splits a device's path at each colon, and /dev/cambr-msgq:0 has one. A mount's path may have any.
        devices = host.get("Devices") or ()
        mounted = [node for node in devices if ":" in node["PathOnHost"] + node["PathInContainer"]]
        changed = {
            "Binds": binds,
            "Devices": [node for node in devices if node not in mounted],
            "Mounts": [{"Type": "bind", "Source": n["PathOnHost"], "Target": n["PathInContainer"]} for n in mounted],
            "DeviceCgroupRules": [self._rule_that_allows(node) for node in mounted],
            "DeviceRequests": [{"Driver": "cdi", "DeviceIDs": gpus}] if gpus else [],
            "PidsLimit": -1,  # its own limit of 2,048 counts threads too
        }
        create: Any = super().create_container_from_config
        return create({**config, "HostConfig": {**host, **changed}}, *args, **options)

    def _rule_that_allows(self, node: dict[str, str]) -> str:
        """A mount alone does not let a container open a device."""
        path = node["PathOnHost"]
        if self.podman and _is_older(self.podman, _OLDEST_FOR_DEVICE_RULES):
            remedy = f"Install Podman {_OLDEST_FOR_DEVICE_RULES} or later, or use Docker."
            raise MachineError(f"Podman {self.podman} cannot pass {path}, since its name has a colon. {remedy}")
        status, said = self._host.call('test -c "$1" && stat -L -c "%t %T" -- "$1"', [path])
        if status:
            raise MachineError(f"{path} is no character device on {self._host.name}. Is the vendor's driver loaded?")
        major, minor = (int(number, 16) for number in said.split()[-2:])
        return f"c {major}:{minor} {node['CgroupPermissions']}"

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
