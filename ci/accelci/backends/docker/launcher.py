"""From a runner's keys and a lease to a container, and the agent in it as a byte stream."""

import contextlib
import io
import re
import select
import socket
import struct
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from accelci.agent import tree
from accelci.agent.wire import CHUNK_BYTES, SILENCE_SECONDS
from accelci.backends import network
from accelci.backends.base import Launch, Launcher, Task
from accelci.backends.docker import client
from accelci.backends.docker.engine import Engine, EngineUnreachable, labels_of
from accelci.backends.environments.builder import EnvironmentBuilder, on_path
from accelci.backends.local import wait_for
from accelci.errors import MachineError
from accelci.protocol.client import AGENT_ARGUMENTS, LEASE_VARIABLE, Channel
from accelci.vendors import VENDORS, hiding_variables

OURS = Path("/accelci")
BUNDLE = OURS / "ca-bundle.pem"

_SHM_BYTES = 1024**3  # Docker's own 64 MB is too little for any collective library
_TO_START_PYTHON = ("PATH", "LD_LIBRARY_PATH")
_HEADER = struct.Struct(">BxxxI")  # how Docker interleaves stdout and stderr
_STDOUT = 1
_START_SECONDS = 120


@dataclass(kw_only=True)
class DockerLauncher(Launcher):
    """Owns the image, mounts and variables of one suite's containers, and starts them."""

    engine: Engine
    image: str
    mounts: list[Mount] = field(default_factory=list)
    layer: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    owner: tuple[int, int] = (0, 0)
    # Put into each container for its owner, before it starts.
    folders: set[Path] = field(default_factory=set)
    extras: dict[Path, bytes] = field(default_factory=dict)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        added = network.variables(self.host_settings, str(BUNDLE), base, self.written) | self.variables
        added |= self.keeping_python(base)
        return added | (on_path(self.layer, {**base, **added}) if self.layer else {})

    def start(self, launch: Launch) -> Channel:
        return self._open(launch.tag, self.settings(launch))

    @contextlib.contextmanager
    def builder(
        self, task: Task, *, to_commit: bool = False
    ) -> Iterator[tuple[EnvironmentBuilder, "ContainerChannel"]]:
        """A container `to_commit` is root's, stays once it has ended, and gets its variables only through the agent."""
        launch = self._without_cards(task)
        settings = self.settings(launch)
        if to_commit:
            needed = {name: value for name, value in self.runner.env.items() if name in _TO_START_PYTHON}
            with self.engine.doing(f"inspect the image {self.runner.image}"):
                of_image = (self.engine.api.inspect_image(self.image)["Config"] or {}).get("Env") or ()
            names = {variable.partition("=")[0] for variable in of_image}  # any other would stay in the new image
            needed |= {name: value for name, value in launch.env.items() if name in names}
            settings |= {"user": "0", "environment": needed | {LEASE_VARIABLE: launch.tag}}
            settings["host_config"]["AutoRemove"] = False
        with contextlib.closing(self._open(launch.tag, settings)) as channel:
            yield EnvironmentBuilder.open(self, channel, task), channel

    def _without_cards(self, task: Task) -> Launch:
        """A framework may not even import without the driver's files. They are mounts, so no image keeps them."""
        access = VENDORS[self.runner.vendor].container_access((), runtime=self.runner.runtime)
        return Launch(tag=task.new_tag(), access=access, env={**hiding_variables(), **access.env})

    def start_as_root(self, task: Task, program: str, *args: str) -> "ContainerChannel":
        """A Python program of ours, in place of the agent."""
        launch = self._without_cards(task)
        entrypoint = [self.runner.python, "-I", "-S", "-c", program, *args]
        return self._open(launch.tag, self.settings(launch) | {"user": "0", "entrypoint": entrypoint})

    def _open(self, tag: str, settings: dict[str, Any]) -> "ContainerChannel":
        files = archive_of(self.folders, self.owner, self.extras) if self.folders or self.extras else b""
        try:
            return ContainerChannel(self.engine, tag, settings, files)
        except MachineError as error:
            if re.search(rf'(exec: "|executable file `){re.escape(self.runner.python)}["`]', str(error)):
                hint = "Set the runner's `python` to an interpreter of version 3.8 or newer."
                raise MachineError(f"the image {self.runner.image} has no {self.runner.python}. {hint}") from None
            raise

    def settings(self, launch: Launch) -> dict[str, Any]:
        runner, access = self.runner, launch.access
        own = [*access.nodes, *access.renamed_nodes]
        found = self.engine.host.owning_groups([*own, *access.optional_nodes, *access.groups_of, *access.mounts])
        if missing := [node for node in own if node not in found]:
            raise MachineError(
                f"{missing[0]} does not exist on {self.engine.host.name}. Is the vendor's driver loaded?"
            )
        nodes = [node for node in (*own, *access.optional_nodes) if node in found]
        overridden = {mount.target for mount in runner.mounts}
        binds = [f"{path}:{path}:ro" for path in access.mounts if path in found and path not in overridden]
        binds += [f"{mount.source}:{mount.target}:{'ro' if mount.read_only else 'rw'}" for mount in runner.mounts]
        gpus = [DeviceRequest(device_ids=list(access.gpu_ids), capabilities=[["gpu"]])] if access.gpu_ids else None
        with self.engine.doing("take these settings"):
            host_config = self.engine.api.create_host_config(
                auto_remove=True,
                binds=binds,
                mounts=self.mounts,
                devices=[_device(node, access.renamed_nodes.get(node, node)) for node in nodes],
                device_requests=gpus,
                group_add=sorted(
                    {*runner.group_add, *(str(group) for path, group in found.items() if path not in access.mounts)}
                ),
                network_mode=runner.network,
                shm_size=runner.shm_size or _SHM_BYTES,
                ulimits=[Ulimit(name=name, soft=limit.soft, hard=limit.hard) for name, limit in runner.ulimits.items()],
                runtime=access.runtime or runner.runtime,
                pid_mode=runner.pid,
                cap_add=list(runner.cap_add),
                security_opt=list(runner.security_opt),
                privileged=runner.privileged,
                log_config=LogConfig(type="none"),  # or the engine would store the agent's whole stream
            )
        return {
            "image": self.image,
            "name": f"accelci-{launch.tag}",
            "entrypoint": [runner.python, *AGENT_ARGUMENTS],
            "environment": {**runner.env, **launch.env, LEASE_VARIABLE: launch.tag},
            "user": runner.user,
            "working_dir": "/",
            "labels": labels_of(launch.tag),
            "healthcheck": {"test": ["NONE"]},
            "host_config": host_config,
        }


def _device(node: str, inside: str) -> dict[str, str]:
    """The SDK would split a text at each colon, and /dev/cambr-msgq:0 has one."""
    return {"PathOnHost": node, "PathInContainer": inside, "CgroupPermissions": "rw"}


def archive_of(folders: Iterable[Path], owner: tuple[int, int], files: Mapping[Path, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in [*sorted(folders), *files]:
            entry = tarfile.TarInfo(str(path.relative_to("/")))
            (entry.uid, entry.gid), entry.mtime, entry.size = owner, int(time.time()), len(files.get(path, b""))
            if path not in files:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry, io.BytesIO(files.get(path, b"")))
    return packed.getvalue()


class ContainerChannel:
    """Owns one container and the socket attached to it."""

    def __init__(self, engine: Engine, tag: str, settings: dict[str, Any], files: bytes = b"") -> None:
        """`settings` are those of the SDK's `create_container`. The tar archive `files` is unpacked there first."""
        self._engine, self._tag = engine, tag
        self._unread = bytearray()
        self._errors = b""
        self._attached: Any = None
        with engine.doing("create a container"):
            # The SDK sets StdinOnce too: when accelci dies, the agent's input closes and the container ends.
            self.container: str = engine.api.create_container(stdin_open=True, use_config_proxy=False, **settings)["Id"]
        try:
            with engine.doing("start a container"), engine.api.limited(client.SILENCE_SECONDS, _START_SECONDS):
                engine.check_volumes(settings["host_config"].get("Mounts") or ())
                if files:
                    engine.api.put_archive(self.container, "/", files)
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._attached = engine.api.attach_socket(self.container, params=streams)
                self._socket: socket.socket = getattr(self._attached, "_sock", self._attached)
                self._socket.settimeout(SILENCE_SECONDS)
                engine.api.start(self.container)
        except MachineError:
            self._remove()
            raise

    def read(self, timeout: float) -> bytes | None:
        if not wait_for(self._socket.fileno(), select.POLLIN, timeout):
            return None
        try:
            data = self._socket.recv(CHUNK_BYTES)
        except OSError:
            return b""
        self._unread += data
        output = bytearray()
        while len(self._unread) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._unread)
            end = _HEADER.size + size
            if len(self._unread) < end:
                break
            if stream == _STDOUT:
                output += self._unread[_HEADER.size : end]
            else:
                self._errors = (self._errors + self._unread[_HEADER.size : end])[-500:]
            del self._unread[:end]
        return bytes(output) or (None if data else b"")

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def last_words(self) -> str:
        return self._errors.decode(errors="replace")

    def hang_up(self) -> None:
        """Lets the agent end its tree and exit. The container is still there, unless it removes itself."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + tree.TERM_SECONDS + 1
            while time.monotonic() < deadline and self.read(0.1) != b"":
                pass

    def close(self) -> str | None:
        self.hang_up()
        return self._remove()

    def _remove(self) -> str | None:
        if self._attached:
            self._socket.close()
            self._attached.close()
        try:
            return self._engine.remove_container(self.container, hurry=True)
        except EngineUnreachable:
            # With the engine down or frozen the container may live on, but the host shows its processes.
            return self._engine.host.end_processes(self._tag, {}, ours=True)
