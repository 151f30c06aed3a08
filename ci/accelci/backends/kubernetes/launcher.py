"""A runner made ready for one cell: its pods, and the files that each of them gets."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from accelci.backends import network
from accelci.backends.base import Launch, Task, Wait, cardless
from accelci.backends.environments.builder import EnvironmentBuilder, on_path
from accelci.backends.kubernetes.api import Object
from accelci.backends.kubernetes.channel import PodChannel
from accelci.backends.kubernetes.files import Layer, PodFiles
from accelci.backends.kubernetes.manifest import OURS, workers_pod
from accelci.backends.kubernetes.pods import Pods
from accelci.backends.shared import CACHE_VARIABLE, pause
from accelci.config.host import HostSettings
from accelci.config.settings import Runner
from accelci.events import Notice
from accelci.protocol.client import LEASE_VARIABLE
from accelci.vendors import VENDORS

BUNDLE, VENV, CACHE = (OURS / name for name in ("ca-bundle.pem", "venv", "cache"))

# The volume that holds the source belongs to root, whoever runs the tests.
_TRUST_SOURCE = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}


@dataclass(kw_only=True)
class PodLauncher:
    """Starts the pods of one cell. Owns the layers of files that each of them gets."""

    pods: Pods
    manifest: Object
    runner: Runner
    network: HostSettings
    written: Mapping[str, str]  # the runner's and the suite's `env`
    python: str
    tree: str
    layers: list[Layer] = field(default_factory=list)  # it grows with what `build` and fixtures make
    outputs: Layer = field(default_factory=Layer.temporary)  # the artifacts that tests have written
    collecting: threading.Lock = field(default_factory=threading.Lock)
    caches: dict[str, Path | None] = field(default_factory=dict)  # with each one's folder in the cache volume
    runtimes: tuple[str, ...] | None = ()
    image_digest: str | None = None
    sees_host: bool = False
    in_place: bool = False

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        added = network.variables(self.network, str(BUNDLE), base, self.written) | {CACHE_VARIABLE: str(CACHE)}
        added |= {} if "GIT_CONFIG_COUNT" in base else _TRUST_SOURCE
        return added | (on_path(VENV, base) if self.python != self.runner.python else {})

    def start(self, launch: Launch) -> PodChannel:
        """A pod with cards gets the vendor's variables from the device plugin. One without must not see any."""
        env = {} if launch.limits else VENDORS[self.runner.vendor].environment([], sees_host=False)
        manifest = workers_pod(self.manifest, launch.tag, launch.limits, env | {LEASE_VARIABLE: launch.tag})
        return PodChannel(self.pods, self.pods.start(manifest, launch.wait), self.runner.python)

    def copy_files_in(self, files: PodFiles) -> None:
        files.add(self.layers)
        files.make_caches(self.caches)

    @contextlib.contextmanager
    def builder(self, task: Task) -> Iterator[tuple[EnvironmentBuilder, PodChannel]]:
        said: set[str] = set()

        def tell(why: str) -> None:
            if why not in said:
                said.add(why)
                text = f"a pod to make an environment waits, for up to {self.runner.busy_timeout:g} s: {why}"
                task.emit(Notice(level="info", text=text))

        def variables(own: Mapping[str, str]) -> dict[str, str]:
            base = {**own, **self.written, "ACCELCI_VENDOR": self.runner.vendor}
            return base | self.environment(base)

        wait = Wait(pause=partial(pause, task), tell=tell)
        with contextlib.closing(self.start(replace(cardless(task), wait=wait))) as channel:
            yield EnvironmentBuilder.open(channel, task, self.runner.python, variables), channel
