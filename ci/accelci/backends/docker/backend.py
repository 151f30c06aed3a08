"""From a runner's keys and a lease to a container."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from accelci.agent.wire import Message
from accelci.backends.base import Launch, Task, Workplace
from accelci.backends.docker.channel import ContainerChannel
from accelci.backends.docker.copies import SourceCopies, owner_of
from accelci.backends.docker.engine import Engine, engine_address, labels_of
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.hosts.base import Host
from accelci.link import AGENT_ARGUMENTS, LEASE_VARIABLE, Channel

_SHM_BYTES = 1024**3  # Docker's own 64 MB is too little for any collective library


class DockerBackend:
    def __init__(self, runner: Runner, host: Host, copies: SourceCopies) -> None:
        self._runner, self._host, self._copies = runner, host, copies
        self._lock = threading.Lock()
        self._ready: tuple[Engine, str] | None = None

    def note(self) -> Message:
        return {"engine": engine_address()}

    def prepare(self, name: str, suite: Suite, task: Task) -> Workplace:
        with self._lock:
            engine, image = self._ready = self._ready or self._connect_and_pull(task)
        owner = owner_of(engine, image, self._runner.user, task)
        mounts = self._copies.mounts_for(engine, image, owner, suite, task)
        return DockerWorkplace(
            engine=engine,
            host=self._host,
            runner=self._runner,
            image=image,
            mounts=mounts,
            python=self._runner.python,
            tree=mounts[0]["Source"],
            sees_host=self._runner.privileged,
        )

    def _connect_and_pull(self, task: Task) -> tuple[Engine, str]:
        runner, address = self._runner, engine_address()
        assert runner.image
        if not address.startswith(("unix://", "tcp://127.", "tcp://localhost")):
            raise MachineError(f"DOCKER_HOST is {address}, but only an engine on this machine can be used so far.")
        engine = Engine(address)
        if runner.pull == "always" or not engine.has_image(runner.image):
            if runner.pull == "never":
                raise MachineError(f"the image {runner.image} is missing, and the runner says `pull: never`. Load it.")
            engine.pull(runner.image, task)
        if runner.privileged:
            text = f"{runner.image} runs privileged, so it sees every card: its leases are only advisory"
            task.emit(Notice(level="warning", text=text))
        with engine.doing(f"inspect the image {runner.image}"):
            return engine, engine.api.inspect_image(runner.image)["Id"]  # the tag may move during the run


@dataclass(kw_only=True)
class DockerWorkplace:
    engine: Engine
    host: Host
    runner: Runner
    image: str
    mounts: list[Mount]
    python: str
    tree: str
    sees_host: bool

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        return {}

    def start(self, launch: Launch) -> Channel:
        try:
            return ContainerChannel(self.engine, self.host, launch.tag, self.settings(launch))
        except MachineError as error:
            if f'exec: "{self.python}"' in str(error):
                hint = "Set the runner's `python` to an interpreter of version 3.8 or newer."
                raise MachineError(f"the image {self.runner.image} has no {self.python}. {hint}") from None
            raise

    def settings(self, launch: Launch) -> dict[str, Any]:
        runner, access = self.runner, launch.access
        found = self.host.owning_groups([*access.nodes, *access.optional_nodes, *access.mounts])
        if missing := [node for node in access.nodes if node not in found]:
            raise MachineError(f"{missing[0]} does not exist on {self.host.name}. Is the vendor's driver loaded?")
        nodes = [node for node in (*access.nodes, *access.optional_nodes) if node in found]
        overridden = {mount.target for mount in runner.mounts}
        binds = [f"{path}:{path}:ro" for path in access.mounts if path in found and path not in overridden]
        binds += [f"{mount.source}:{mount.target}:{'ro' if mount.read_only else 'rw'}" for mount in runner.mounts]
        gpus = [DeviceRequest(device_ids=list(access.gpu_ids), capabilities=[["gpu"]])] if access.gpu_ids else None
        with self.engine.doing("take these settings"):
            host_config = self.engine.api.create_host_config(
                auto_remove=True,
                binds=binds,
                mounts=self.mounts,
                devices=[f"{node}:{node}:rw" for node in nodes],
                device_requests=gpus,
                group_add=sorted({*runner.group_add, *(str(found[node]) for node in nodes)}),
                network_mode=runner.network,
                shm_size=runner.shm_size or _SHM_BYTES,
                ulimits=[Ulimit(name=name, soft=limit.soft, hard=limit.hard) for name, limit in runner.ulimits.items()],
                runtime=runner.runtime,
                pid_mode=runner.pid,
                cap_add=list(runner.cap_add),
                security_opt=list(runner.security_opt),
                privileged=runner.privileged,
                log_config=LogConfig(type="none"),  # or the engine would store the agent's whole stream
            )
        return {
            "image": self.image,
            "name": f"accelci-{launch.tag}",
            "entrypoint": [self.python, *AGENT_ARGUMENTS],
            "environment": {**runner.env, **launch.env, LEASE_VARIABLE: launch.tag},
            "user": runner.user,
            "working_dir": "/",
            "labels": labels_of(launch.tag),
            "healthcheck": {"test": ["NONE"]},
            "host_config": host_config,
        }
