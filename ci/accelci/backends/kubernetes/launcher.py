"""A runner made ready for one cell: its pods, the files that each gets, and the agent in each as a byte stream.

Pods share no folder, so files pass between them in layers: archives that wait where accelci runs.
"""

import contextlib
import json
import os
import select
import shutil
import stat
import tarfile
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

import websocket

from accelci.backends import network
from accelci.backends import source as source_tree
from accelci.backends.base import CACHE_VARIABLE, Launch, Launcher, Task, Wait
from accelci.backends.environments.builder import EnvironmentBuilder, on_path
from accelci.backends.kubernetes.api import Object, patiently
from accelci.backends.kubernetes.gangs import PodGang
from accelci.backends.kubernetes.manifest import CONTAINER, OURS, workers_pod
from accelci.backends.kubernetes.pods import Pods, container_of, fate_of
from accelci.backends.local import wait_for
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.protocol.client import AGENT_ARGUMENTS, LEASE_VARIABLE, AgentClient, Entry
from accelci.suites.endings import Ending
from accelci.vendors import hiding_variables

_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))  # the first byte of each message
_MESSAGE_BYTES = 256 * 1024
_STATUS_SECONDS = 4.0  # for the node to report what has become of the pod
BUNDLE, VENV, CACHE = (OURS / name for name in ("ca-bundle.pem", "venv", "cache"))

# The volume that holds the source belongs to root, whoever runs the tests.
_TRUST_SOURCE = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
CONFIG_HOME = OURS / "config"


def _path_of(file: IO[bytes]) -> Path:
    return Path(f"/proc/self/fd/{file.fileno()}")


@dataclass(frozen=True, eq=False)
class Layer:
    """An archive of files to add to a pod."""

    path: Path
    kept: Path | None = None  # where the cache volume may have it
    file: IO[bytes] | None = None  # one without a name, which goes with the run, even a killed one

    @classmethod
    def temporary(cls) -> "Layer":
        file = tempfile.TemporaryFile()  # noqa: SIM115
        return cls(_path_of(file), file=file)


@contextlib.contextmanager
def _moving(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(f"{what} could not be copied: {error}") from None


def layer_of(files: dict[Path, Path], top: Path) -> Layer:
    with _moving("the source"):
        layer = Layer.temporary()
        with layer.path.open("wb") as archive:
            source_tree.write_tar(files, top, (0, 0), archive)
    return layer


@dataclass
class PodFiles:
    """Those of one pod. Only `matching` and `collect` may be used while a job runs there."""

    agent: AgentClient
    python: str  # the image's own
    _has: set[Layer] = field(default_factory=set)

    def _scratch(self, name: str) -> Path:
        return Path(self.agent.folder, name)

    def call(self, function: str, *arguments: object) -> bytes:
        """A function of `inside`. Returns what it has printed."""
        program, request = Path(__file__).with_name("inside.py").read_text(), [function, *arguments]
        argv = [self.python, "-I", "-S", "-c", program, json.dumps(request, default=str)]
        self.agent.spawn(argv, cwd="/", env=self.agent.environ)
        ending = Ending(exit=self.agent.await_exit()[0], seconds=0)
        if not ending.clean:
            raise MachineError(ending.in_words("copying files in a pod"))
        return ending.exit.output

    def add(self, layers: Sequence[Layer]) -> None:
        """Those that it lacks."""
        for layer in [layer for layer in layers if layer not in self._has]:
            with _moving("files for a pod"):
                if layer.kept and self.agent.list_files(layer.kept.parent, [layer.kept.name]):
                    self.call("take_kept", layer.kept)
                else:
                    self.agent.put(layer.path, self._scratch("layer"))
                    self.call("take", self._scratch("layer"), layer.kept)
            self._has.add(layer)

    def prepare(
        self, caches: Mapping[str, Path | None], tops: Sequence[Path], env: Mapping[str, str]
    ) -> dict[str, str]:
        """For a worker whose tests have `env`. Returns the variables that they need besides."""
        names = [name for name in env if name in ("HOME", "PATH", "XDG_CONFIG_HOME") or name in _TRUST_SOURCE]
        said = self.call("prepare", caches, tops, CONFIG_HOME, {name: env[name] for name in names})
        return {"XDG_CONFIG_HOME": str(CONFIG_HOME)} if os.fsencode(CONFIG_HOME) in said else {}

    def mark(self, tops: Sequence[Path | str], but: Sequence[Path | str] = ()) -> None:
        self.call("mark", self._scratch("marks"), tops, but)

    def changes(self, into: Path | None = None) -> Layer:
        """Since `mark`."""
        self.call("pack_changes", self._scratch("marks"), self._scratch("packed"))
        return self._fetch_packed(into)

    def copy_of(self, paths: Sequence[str]) -> Layer:
        self.call("pack", paths, self._scratch("packed"))
        return self._fetch_packed()

    def _fetch_packed(self, into: Path | None = None) -> Layer:
        with _moving("a pod's files"):
            layer = Layer(into) if into else Layer.temporary()
            self.agent.get(self._scratch("packed"), layer.path)
        self._has.add(layer)
        return layer

    def matching(self, root: Path, patterns: Sequence[str]) -> dict[str, Entry]:
        with contextlib.suppress(OSError):  # a file went while it was listed, which the next look makes up for
            return {name: each for found in self.agent.survey(root, patterns).values() for name, each in found.items()}
        return {}

    def collect(self, root: Path, entries: Mapping[str, Entry], into: Layer) -> None:
        """Appends these files to an uncompressed layer, where the later of two with one name wins."""
        with _moving("the artifacts"), tempfile.TemporaryFile() as copy, into.path.open("ab") as archive:
            for name, found in entries.items():
                entry = tarfile.TarInfo(str(root / name).lstrip("/"))
                entry.mode, entry.mtime = found.mode & 0o777, found.modified / 1e9
                if not stat.S_ISREG(found.mode):
                    entry.type, entry.linkname = tarfile.SYMTYPE if found.link else tarfile.DIRTYPE, found.link or ""
                    archive.write(entry.tobuf())
                    continue
                try:
                    self.agent.get(root / name, _path_of(copy))
                except OSError as error:
                    if error.errno is None and "No such file" in str(error):
                        continue
                    raise
                entry.size = _path_of(copy).stat().st_size
                archive.write(entry.tobuf())
                with _path_of(copy).open("rb") as content:
                    shutil.copyfileobj(content, archive)
                archive.write(bytes(-entry.size % tarfile.BLOCKSIZE))


class PodChannel:
    """Owns a running pod, and the stream of the agent in it."""

    def __init__(self, pods: Pods, pod: Object, python: str, wait: Wait, gang: PodGang | None = None) -> None:
        self.name: str = pod["metadata"]["name"]
        self.node: str = pod["spec"]["nodeName"]
        self.image: str = container_of(pod).get("imageID", "")
        self.fate: str | None = None  # known once the stream has been lost
        self._pods, self._pod, self._containers = pods, pod, pod["spec"]["containers"]
        self._errors = self._status = b""
        self._end = partial((gang or pods).end, self.name)
        try:
            self._stream = patiently(
                partial(pods.api.execute, self.name, CONTAINER, [python, *AGENT_ARGUMENTS]), wait.pause
            )
        except BaseException:
            self._end()
            raise

    def take_locks(self, locks: Collection[str]) -> bool:
        """False where another pod has one of them."""
        return self._pods.take_locks(self._pod, locks)

    def granted(self, resource: str) -> int | None:
        """A webhook may have changed what was asked for."""
        [ours] = (container for container in self._containers if container["name"] == CONTAINER)
        amount = ours.get("resources", {}).get("limits", {}).get(resource, "")
        return int(amount) if amount.isdigit() else None

    def read(self, timeout: float) -> bytes | None:
        socket = self._stream.sock
        if socket is None:
            return b""
        decrypted = getattr(socket, "pending", int)()
        if not decrypted and not wait_for(socket.fileno(), select.POLLIN, timeout):
            return None
        try:
            code, message = self._stream.recv_data(control_frame=True)
        except (websocket.WebSocketException, OSError):
            return b""
        if code == websocket.ABNF.OPCODE_CLOSE:
            return b""
        stream, data = (message[:1], bytes(message[1:])) if code == websocket.ABNF.OPCODE_BINARY else (None, b"")
        if stream == _STDERR:
            self._errors = (self._errors + data)[-500:]
        elif stream == _STATUS:
            self._status += data
        return data if data and stream == _STDOUT else None

    def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _MESSAGE_BYTES):
                self._stream.send_binary(_STDIN + data[start : start + _MESSAGE_BYTES])
        except websocket.WebSocketException as error:
            raise OSError(error) from None

    def last_words(self) -> str:
        deadline = time.monotonic() + (0 if b'"Success"' in self._status else _STATUS_SECONDS)
        with contextlib.suppress(MachineError):
            while not (fate := fate_of(self._pods.api.find(f"pods/{self.name}"))) and time.monotonic() < deadline:
                time.sleep(0.2)
            self.fate = fate
        return f"its pod on {self.node} {self.fate}" if self.fate else self._errors.decode(errors="replace")

    def close(self) -> str | None:
        self._stream.shutdown()
        self._end()
        return None


@dataclass(kw_only=True)
class PodLauncher(Launcher):
    """Starts the pods of one cell. Owns the layers of files that each of them gets."""

    pods: Pods
    manifest: Object
    cardless_manifest: Object
    driver: Sequence[Layer] = ()  # for pods without a card, where they cannot mount their node's
    layers: list[Layer] = field(default_factory=list)  # it grows with what `build` and fixtures make
    outputs: Layer = field(default_factory=Layer.temporary)  # the artifacts that tests have written
    collecting: threading.Lock = field(default_factory=threading.Lock)
    caches: dict[str, Path | None] = field(default_factory=dict)  # with each one's folder in the cache volume

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        added = network.variables(self.host_settings, str(BUNDLE), base, self.written) | {CACHE_VARIABLE: str(CACHE)}
        added |= {} if "GIT_CONFIG_COUNT" in base else _TRUST_SOURCE
        added |= self.keeping_python(base)
        return added | (on_path(VENV, {**base, **added}) if self.python != self.runner.python else {})

    def _manifest_of(self, launch: Launch) -> Object:
        """A pod with cards gets the vendor's variables from the device plugin. One without must not see any."""
        base, env = (self.manifest, {}) if launch.limits else (self.cardless_manifest, dict(hiding_variables()))
        return workers_pod(base, launch.tag, launch.limits, env | {LEASE_VARIABLE: launch.tag})

    def start(self, launch: Launch) -> PodChannel:
        pod = self.pods.start(self._manifest_of(launch), launch.locks, launch.wait)
        return PodChannel(self.pods, pod, self.runner.python, launch.wait)

    def start_gang(self, launch: Launch, count: int, *, apart: bool) -> PodGang:
        """So many pods like that of `start`."""
        gang = PodGang(self.pods, self._manifest_of(launch), count, apart=apart)
        gang.start(launch.locks, launch.wait)
        return gang

    def open_node(self, gang: PodGang, rank: int, wait: Wait) -> PodChannel:
        return PodChannel(self.pods, gang.take(rank), self.runner.python, wait, gang)

    @contextlib.contextmanager
    def builder(
        self, task: Task, purpose: str = "make an environment", limits: Mapping[str, str] | None = None
    ) -> Iterator[tuple[EnvironmentBuilder, PodChannel]]:
        said: set[str] = set()

        def tell(why: str) -> None:
            if why not in said:
                said.add(why)
                text = f"a pod to {purpose} waits, for up to {self.runner.busy_timeout:g} s: {why}"
                task.emit(Notice(level="info", text=text))

        wait = Wait(pause=task.pause, tell=tell)
        with contextlib.closing(self.start(Launch(tag=task.new_tag(), limits=limits or {}, wait=wait))) as channel:
            yield EnvironmentBuilder.open(self, channel, task), channel
