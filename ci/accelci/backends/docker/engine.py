"""The Docker engine: reaching it, pulling images, and clearing what a run or a lease left there."""

import contextlib
import io
import os
import tarfile
import time
from collections.abc import Iterable, Iterator
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, InvalidVersion, NotFound
from docker.utils import decode_json_header, version_lt

from accelci.backends.base import Task
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.hosts.base import Host

RUN_LABEL, LEASE_LABEL = "accelci.run", "accelci.lease"
CACHE_LABEL = "accelci.cache"
ORIGINAL_LABEL = "accelci.original"  # a volume that the engine has made again, empty, lacks it
CACHE_PREFIX = "accelci-cache-"

_REQUEST_SECONDS = 600  # copying a large source tree is one request
_REMOVAL_SECONDS = 15
_PEEK_BYTES = 8192
# A release and its API. The SDK mounts volumes from the first on, and asks for GPUs from the second.
_OLDEST, _OLDEST_FOR_GPUS = ("17.06", "1.30"), ("19.03", "1.40")


class EngineUnreachable(MachineError):
    """The engine did not answer, so what it holds is not known."""


def labels_of(tag: str) -> dict[str, str]:
    return {RUN_LABEL: tag.partition("-")[0], LEASE_LABEL: tag}


class Engine:
    """Owns the API client of one host's engine, and turns its errors into MachineError."""

    def __init__(self, host: Host, address: str | None = None) -> None:
        """The address is as the host knows it; by default that of its own engine."""
        self.host, self.address = host, address or host.engine_address()
        self._where = f" on {host.name}" if host.remote else ""
        with self.doing("answer"):
            environment = {**({} if host.remote else os.environ), "DOCKER_HOST": host.route_to(self.address)}
            try:
                self.api = docker.from_env(environment=environment, timeout=10, max_pool_size=64).api
            except InvalidVersion:  # too old for the SDK itself
                raise self._too_old("it", _OLDEST) from None
        self.api.timeout = _REQUEST_SECONDS

    def check_age(self, vendor: str) -> None:
        oldest = _OLDEST_FOR_GPUS if vendor == "nvidia" else _OLDEST
        if version_lt(self.api.api_version, oldest[1]):
            raise self._too_old(f"its API, {self.api.api_version},", oldest)

    def _too_old(self, what: str, oldest: tuple[str, str]) -> MachineError:
        remedy = f"Install Docker {oldest[0]} (API {oldest[1]}) or later."
        return MachineError(f"the Docker engine{self._where} cannot be used: {what} is too old. {remedy}")

    @contextlib.contextmanager
    def doing(self, what: str) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            raise MachineError(f"the Docker engine{self._where} could not {what}: {error.explanation}") from None
        except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            self.host.check()
            advice = "Try it in an SSH command" if self.host.remote else "DOCKER_HOST or a context names another"
            raise EngineUnreachable(
                f"the Docker engine at {self.address}{self._where} cannot be reached ({_root_cause(error)}). "
                f"Check that it runs and that this user may use it: try `docker info`. {advice}."
            ) from None

    def has_image(self, image: str) -> bool:
        with self.doing(f"inspect the image {image}"), contextlib.suppress(NotFound):
            return bool(self.api.inspect_image(image))
        return False

    def pull(self, image: str, task: Task) -> None:
        task.emit(Notice(level="info", text=f"pulling {image}{self._where}"))
        layers: dict[str, tuple[int, int]] = {}
        with self.doing(f"pull {image} (check its name, and `docker login`)"):
            for step in self.api.pull(image, stream=True, decode=True):
                task.pause(0)
                if "error" in step:
                    raise MachineError(f"the Docker engine{self._where} could not pull {image}: {step['error']}")
                sizes = step.get("progressDetail") or {}
                if step.get("status") == "Downloading" and sizes.get("total"):
                    layers[step["id"]] = sizes.get("current", 0), sizes["total"]
                    done, total = (sum(column) / 1e6 for column in zip(*layers.values(), strict=True))
                    text = f"pulling {image}{self._where}: {done:.0f} of {total:.0f} MB"
                    task.emit(Notice(level="progress", text=text))
        task.emit(Notice(level="info", text=f"pulled {image}{self._where}"))

    def remove_container(self, container: str) -> str | None:
        """Returns once it is gone, or else says that it is not."""
        deadline = time.monotonic() + _REMOVAL_SECONDS
        with self.doing("remove a container"):
            while True:
                try:
                    self.api.remove_container(container, force=True, v=True)
                    return None
                except NotFound:
                    return None
                except APIError as error:  # usually: the engine is removing it already
                    if time.monotonic() > deadline:
                        return f"container {container[:12]} ({error.explanation})"
                    time.sleep(0.05)

    def remove_leftovers(self, tag: str) -> str | None:
        """A run's tag covers its leases' containers too, and its copies of the source."""
        label = {"label": f"{LEASE_LABEL if '-' in tag else RUN_LABEL}={tag}"}
        with self.doing("clear what a run left"):
            containers = self.api.containers(all=True, filters=label)
            stuck = [self.remove_container(found["Id"]) for found in containers if found["State"] != "created"]
            idle = [found for found in containers if found["State"] == "created"]
            unused = [] if "-" in tag else [name for found in idle for name in self._empty_caches(found)]
            stuck += [self.remove_container(found["Id"]) for found in idle]
            if any(stuck):
                return ", ".join(filter(None, stuck))
            for volume in self.api.volumes(filters=label)["Volumes"] or ():
                with contextlib.suppress(NotFound):
                    self.api.remove_volume(volume["Name"])
        for name in unused:
            self.remove_volume(name)
        return None

    def check_volumes(self, mounts: Iterable[dict[str, Any]]) -> None:
        """Once a container has them, so that they cannot go any more. A cache may be empty, but no other volume."""
        for mount in mounts:
            if not mount["Source"].startswith(CACHE_PREFIX):
                with self.doing("inspect a volume"):
                    labels = self.api.inspect_volume(mount["Source"])["Labels"] or {}
                if ORIGINAL_LABEL not in labels:
                    lost = f"the run's copy of {mount['Target']} was removed from the Docker engine{self._where}"
                    raise MachineError(f"{lost}, as by `docker system prune`")

    def remove_volume(self, name: str) -> bool:
        """Unless a container has it."""
        with self.doing("remove a volume"), contextlib.suppress(APIError):
            self.api.remove_volume(name)
            return True
        return False

    def _empty_caches(self, container: dict[str, Any]) -> Iterator[str]:
        for mount in container["Mounts"] or ():
            if mount.get("Name", "").startswith(CACHE_PREFIX):
                with contextlib.suppress(APIError, tarfile.TarError):
                    start = self.peek(container["Id"], mount["Destination"])[0]
                    if len(start) < _PEEK_BYTES:
                        with tarfile.open(fileobj=io.BytesIO(start)) as archive:
                            yield from [mount["Name"]] if len(archive.getnames()) == 1 else []

    def peek(self, container: str, path: str) -> tuple[bytes, dict[str, Any]]:
        """The start of a folder's archive, and its status. The SDK's own call cannot stop half-way."""
        url = f"{self.api.base_url}/v{self.api.api_version}/containers/{container}/archive"
        asked = {"params": {"path": path}, "headers": {"Accept-Encoding": "identity"}}
        with self.api.get(url, stream=True, timeout=_REMOVAL_SECONDS, **asked) as reply:  # type: ignore[arg-type]
            if not reply.ok:
                raise APIError(path, reply, reply.text)
            return reply.raw.read(_PEEK_BYTES), decode_json_header(reply.headers["X-Docker-Container-Path-Stat"])


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
