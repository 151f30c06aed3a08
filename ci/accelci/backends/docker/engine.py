"""The Docker engine: reaching it, pulling images, and clearing what a run or a lease left there."""

import contextlib
import io
import os
import tarfile
import time
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import requests
import urllib3
from docker import auth
from docker.errors import APIError, DockerException, InvalidVersion, NotFound
from docker.utils import decode_json_header, kwargs_from_env, parse_repository_tag, version_lt

from accelci.backends.base import Task
from accelci.backends.docker.client import SILENCE_SECONDS, NoAnswer, WatchedClient
from accelci.backends.docker.podman import PodmanClient, why_unfit
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.hosts.base import Host

RUN_LABEL, LEASE_LABEL = "accelci.run", "accelci.lease"
CACHE_LABEL = "accelci.cache"
ORIGINAL_LABEL = "accelci.original"  # a volume that the engine has made again, empty, lacks it
CACHE_PREFIX = "accelci-cache-"

_GREETING_SECONDS = 8
_REMOVAL_SECONDS = 15
_LARGE_REMOVAL_SECONDS = 60
_PEEK_BYTES = 8192
# A release and its API. The SDK mounts volumes from the first on, and asks for GPUs from the second.
_OLDEST, _OLDEST_FOR_GPUS = ("17.06", "1.30"), ("19.03", "1.40")

# The SDK would print it with a line of its own source. `pull` names the missing store itself.
warnings.filterwarnings("ignore", "docker-credential-.* not installed", UserWarning)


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
            settings: dict[str, Any] = {**kwargs_from_env(environment), "silence": _GREETING_SECONDS}
            try:
                self.api: Any = WatchedClient(**settings)
            except InvalidVersion:  # too old for the SDK itself
                raise self._too_old("it", _OLDEST) from None
            if self.api.podman:
                self.api = PodmanClient(host, **settings)

    def check_fits(self, runner: Runner) -> None:
        self.check_age(runner.vendor)
        if why := self.api.podman and why_unfit(self.api.podman, runner):
            raise MachineError(f"the Docker engine{self._where} cannot be used: {why}")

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
            if isinstance(cause := _root_cause(error), NoAnswer):
                frozen = f"the Docker engine at {self.address}{self._where} is frozen or overloaded: {cause}"
                raise EngineUnreachable(f"{frozen}. Try `docker ps`, and restart it if that hangs.") from None
            reason = getattr(cause, "strerror", None) or cause
            advice = "Try it in an SSH command" if self.host.remote else "DOCKER_HOST or a context names another"
            raise EngineUnreachable(
                f"the Docker engine at {self.address}{self._where} cannot be reached ({reason}). "
                f"Check that it runs and that this user may use it: try `docker info`. {advice}."
            ) from None

    def has_image(self, image: str) -> bool:
        with self.doing(f"inspect the image {image}"), contextlib.suppress(NotFound):
            return bool(self.api.inspect_image(image))
        return False

    def pull(self, image: str, task: Task) -> None:
        task.emit(Notice(level="info", text=f"pulling {image}{self._where}"))
        layers: dict[str, tuple[int, int]] = {}
        login, lack = _login_for(image)
        if lack:
            task.emit(Notice(level="warning", text=f"{lack}, so {image} is pulled without a login"))
        advice = f"it had no login, since {lack}" if lack else "check its name, and `docker login`"
        with self.doing(f"pull {image} ({advice})"):
            ask = partial(self.api.pull, image, stream=True, decode=True, auth_config=login)
            steps = self.api.watch(ask, task.pause)
            while (step := self.api.watch(partial(next, steps, None), task.pause)) is not None:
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

    def remove_container(self, container: str, *, hurry: bool = False) -> str | None:
        """Returns once it is gone, or else says that it is not. In a `hurry`, it raises EngineUnreachable sooner."""
        limits = (_GREETING_SECONDS, _REMOVAL_SECONDS) if hurry else (SILENCE_SECONDS, _LARGE_REMOVAL_SECONDS)
        deadline = time.monotonic() + _REMOVAL_SECONDS
        with self.doing("remove a container"), self.api.limited(*limits):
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
            started = [found for found in containers if found["State"] != "created"]
            stuck = [self.remove_container(found["Id"], hurry=found["State"] == "running") for found in started]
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

    def volume_sizes(self) -> dict[str, int]:
        """API 1.52 has moved them, and lists them only when asked to."""
        url = f"{self.api.base_url}/v{self.api.api_version}/system/df"
        with self.doing("measure its volumes"):
            reply = self.api.get(url, params={"type": "volume", "verbose": "1"}, timeout=self.api.timeout)
            if not reply.ok:
                raise APIError(url, reply, reply.text)
            usage = reply.json()
        volumes = (usage.get("VolumeUsage") or {}).get("Items") or usage.get("Volumes") or ()
        return {volume["Name"]: max(0, volume["UsageData"]["Size"]) for volume in volumes}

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
        with self.api.get(url, stream=True, timeout=_REMOVAL_SECONDS, **asked) as reply:
            if not reply.ok:
                raise APIError(path, reply, reply.text)
            return reply.raw.read(_PEEK_BYTES), decode_json_header(reply.headers["X-Docker-Container-Path-Stat"])


def _login_for(image: str) -> tuple[dict[str, str] | None, str | None]:
    """None leaves it to the SDK. Where the credential store fails: no login, and what is wrong."""
    registry, logins = auth.resolve_repository_name(parse_repository_tag(image)[0])[0], auth.load_config()
    try:
        return logins.resolve_authconfig(registry), None
    except (DockerException, RuntimeError, ValueError, KeyError):  # a store's own errors are RuntimeError
        store = f"docker-credential-{logins.get_credential_store(registry)}"
        return {}, f"the credential store {store}, which Docker's config.json names, is missing or fails"


def _root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, NoAnswer) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error
