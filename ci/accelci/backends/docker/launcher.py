"""From a runner's keys and a lease to a container."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from accelci.backends import network
from accelci.backends.base import Launch, Task, cardless
from accelci.backends.docker.caches import archive_of
from accelci.backends.docker.channel import ContainerChannel
from accelci.backends.docker.engine import Engine, labels_of
from accelci.backends.environments.builder import EnvironmentBuilder, on_path
from accelci.config.host import HostSettings
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.protocol.client import AGENT_ARGUMENTS, LEASE_VARIABLE, Channel

OURS = Path("/accelci")
BUNDLE = OURS / "ca-bundle.pem"

_SHM_BYTES = 1024**3  # Docker's own 64 MB is too little for any collective library
_TO_START_PYTHON = ("PATH", "LD_LIBRARY_PATH")


@dataclass(kw_only=True)
class DockerLauncher:
    """Owns the image, mounts and variables of one suite's containers, and starts them."""

    engine: Engine
    host: Host
    runner: Runner
    image: str
    python: str
    sees_host: bool
    in_place: bool = False
    network: HostSettings
    written: Mapping[str, str]  # the runner's and the suite's `env`
    runtimes: tuple[str, ...] | None = ()
    image_digest: str | None = None  # of the runner's image, not of the environment built on it
    tree: str = ""
    mounts: list[Mount] = field(default_factory=list)
    layer: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    owner: tuple[int, int] = (0, 0)
    # Put into each container for its owner, before it starts.
    folders: set[Path] = field(default_factory=set)
    extras: dict[Path, bytes] = field(default_factory=dict)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        added = network.variables(self.network, str(BUNDLE), base, self.written) | self.variables
        return added | (on_path(self.layer, base) if self.layer else {})

    def start(self, launch: Launch) -> Channel:
        return self._open(launch.tag, self.settings(launch))

    @contextlib.contextmanager
    def builder(self, task: Task, *, to_commit: bool = False) -> Iterator[tuple[EnvironmentBuilder, ContainerChannel]]:
        """A container `to_commit` is root's, stays once it has ended, and gets its variables only through the agent."""
        launch = cardless(task)
        settings = self.settings(launch)
        if to_commit:
            needed = {name: value for name, value in self.runner.env.items() if name in _TO_START_PYTHON}
            settings |= {"user": "0", "environment": needed | {LEASE_VARIABLE: launch.tag}}
            settings["host_config"]["AutoRemove"] = False

        def variables(own: Mapping[str, str]) -> dict[str, str]:
            base = {**own, **self.written, "ACCELCI_VENDOR": self.runner.vendor}
            folders = [os.path.dirname(self.python), base.get("PATH", os.defpath)]  # so that `pip` is this one's
            return base | self.environment(base) | {"PATH": os.pathsep.join(filter(None, folders))}

        with contextlib.closing(self._open(launch.tag, settings)) as channel:
            yield EnvironmentBuilder.open(channel, task, self.python, variables), channel

    def start_as_root(self, task: Task, program: str, *args: str) -> ContainerChannel:
        """A Python program of ours, in place of the agent."""
        launch = cardless(task)
        entrypoint = [self.runner.python, "-I", "-S", "-c", program, *args]
        return self._open(launch.tag, self.settings(launch) | {"user": "0", "entrypoint": entrypoint})

    def _open(self, tag: str, settings: dict[str, Any]) -> ContainerChannel:
        files = archive_of(self.folders, self.owner, self.extras) if self.folders or self.extras else b""
        try:
            return ContainerChannel(self.engine, self.host, tag, settings, files)
        except MachineError as error:
            if f'exec: "{self.runner.python}"' in str(error):
                hint = "Set the runner's `python` to an interpreter of version 3.8 or newer."
                raise MachineError(f"the image {self.runner.image} has no {self.runner.python}. {hint}") from None
            raise

    def settings(self, launch: Launch) -> dict[str, Any]:
        runner, access = self.runner, launch.access
        own = [*access.nodes, *access.renamed_nodes]
        found = self.host.owning_groups([*own, *access.optional_nodes, *access.groups_of, *access.mounts])
        if missing := [node for node in own if node not in found]:
            raise MachineError(f"{missing[0]} does not exist on {self.host.name}. Is the vendor's driver loaded?")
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
                devices=[f"{node}:{access.renamed_nodes.get(node, node)}:rw" for node in nodes],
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
