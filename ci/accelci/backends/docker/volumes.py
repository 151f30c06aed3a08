"""Volumes: caches, and a run's copies of the source, so no container writes to the checkout."""

import contextlib
import io
import json
import tarfile
import tempfile
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from docker.errors import NotFound
from docker.types import Mount

from accelci.agent import unpack
from accelci.backends import source as source_tree
from accelci.backends.base import BackendContext, Task, digest_of
from accelci.backends.docker.engine import CACHE_LABEL, CACHE_PREFIX, ORIGINAL_LABEL, Engine, labels_of
from accelci.backends.docker.launcher import OURS, ContainerChannel, DockerLauncher, archive_of
from accelci.config.settings import Suite
from accelci.errors import MachineError

_STORE = OURS / "store"
_MAKE_FOLDERS = """import json, os, sys
owner, folders = json.loads(sys.argv[1])
for folder in folders:
    os.makedirs(folder, exist_ok=True)
    os.chown(folder, *owner)
    os.chmod(folder, 0o755)
    os.utime(folder)
print("true")"""


class NoSuchUser(MachineError):
    """The image lacks the runner's `user`."""


class SourceCopies:
    """Owns a run's workspaces in one engine. Each is a volume with a copy of the source."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Path, str], Mount] = {}
        self._roots: set[tuple[str, Path]] = set()  # the suites' roots that each volume has
        self._lock = threading.Lock()
        self.any_made = False

    def mounts_for(self, transfer: "SourceTransfer", owner: tuple[int, int], key: str, suite: Suite) -> list[Mount]:
        """Cells with one `key` share them."""
        mounts = []
        with self._lock:
            for top in source_tree.tops_of(suite.source, suite.root):
                known = self._copies.get((top, key))
                copy = known or new_volume(transfer.plain, top, transfer.task)
                if not any(at == copy["Source"] and suite.root.is_relative_to(root) for at, root in self._roots):
                    files = {} if known else source_tree.files_of(top, transfer.context.run_folders)
                    if (files := source_tree.for_suite(files, top, suite)) or not known:
                        transfer.fill(copy, files, owner)
                    if suite.root in files and suite.root != top:
                        self._roots.add((copy["Source"], suite.root))
                self._copies[top, key] = copy
                mounts.append(copy)
        return mounts


def new_volume(plain: DockerLauncher, target: Path, task: Task, filled_from: Path | None = None) -> Mount:
    """Empty, or with what the image has in a folder. It goes with its tag's leftovers, or when the run ends.

    A container keeps `docker volume prune` from it.
    """
    tag, engine = task.new_tag(), plain.engine
    name, labels = f"accelci-{tag}", labels_of(tag)
    first = Mount(str(filled_from or target), name, no_copy=not filled_from, labels=labels | {ORIGINAL_LABEL: "yes"})
    with engine.doing("create a volume"):
        container = create_idle(engine, plain.image, replace(task, new_tag=lambda: tag), [first])
        if filled_from and engine.api.podman:  # which fills it only as a container starts
            engine.api.start(container)
    # What the image has at that path must not show through: it may be the source of another commit.
    return Mount(str(target), name, no_copy=True, labels=labels)


def give_to_owner(launcher: DockerLauncher, mounts: list[Mount], folders: Collection[Path], task: Task) -> None:
    """Makes these folders in the volumes, as the owner's and with a new time. The volumes stay until the run ends."""
    engine = launcher.engine
    with engine.doing("create a volume"):
        container = create_idle(engine, launcher.image, task, mounts)
        if not engine.api.podman:  # which would unpack an archive beneath the volumes
            engine.api.put_archive(container, "/", archive_of(folders, launcher.owner, {}))
            return
    maker = replace(launcher, mounts=mounts, folders=set())
    arguments = json.dumps([launcher.owner, sorted(map(str, folders))])
    with contextlib.closing(maker.start_as_root(task, _MAKE_FOLDERS, arguments)) as channel:
        next(_answers(channel, engine, task, "a volume could not be prepared"))


def _answers(channel: ContainerChannel, engine: Engine, task: Task, failure: str) -> Iterator[Any]:
    """The lines of JSON that a program of ours prints. Several may come in one read."""
    unread = b""
    while True:
        task.pause(0)
        if (data := channel.read(1)) == b"":
            raise _failure(channel, engine, failure)
        if data is None:
            with engine.doing("answer"):
                engine.api.check_alive()
        *lines, unread = (unread + (data or b"")).split(b"\n")
        yield from (json.loads(line) for line in lines if line.startswith((b"[", b"true")))


def _failure(channel: ContainerChannel, engine: Engine, what: str) -> MachineError:
    engine.host.check()
    return MachineError(f"{what}: {channel.last_words().strip() or 'its container ended'}")


def create_idle(engine: Engine, image: str, task: Task, mounts: list[Mount], name: str | None = None) -> str:
    """Never started: it gives a way to the files of an image and of volumes, and keeps them from being removed."""
    tag = task.new_tag()
    container: str = engine.api.create_container(
        image,
        name=name or f"accelci-{tag}",
        entrypoint=["true"],
        labels=labels_of(tag),
        use_config_proxy=False,
        host_config=engine.api.create_host_config(mounts=mounts, network_mode="none"),
    )["Id"]
    return container


@contextlib.contextmanager
def _idle_container(engine: Engine, image: str, task: Task, mounts: list[Mount]) -> Iterator[str]:
    with engine.doing("create a container"):
        container = create_idle(engine, image, task, mounts)
    try:
        yield container
    finally:
        engine.remove_container(container)


def owner_of(engine: Engine, image: str, user: str | None, task: Task) -> tuple[int, int]:
    """The ids that a container's user has in this image."""
    with engine.doing(f"inspect the image {image}"):
        name, _, group = (user or (engine.api.inspect_image(image)["Config"] or {}).get("User") or "0").partition(":")
    if name.isdigit() or name == "root":
        uid = int(name) if name.isdigit() else 0
        return uid, int(group) if group.isdigit() else 0
    for found, _, uid_text, gid_text, *_ in _users(engine, image, task):
        if found == name:
            return int(uid_text), int(group if group.isdigit() else gid_text)
    raise NoSuchUser(f"the image {image} has no user {name}. Set the runner's `user` to one it has, or to a uid.")


def home_of(engine: Engine, image: str, uid: int, task: Task) -> str | None:
    with engine.doing(f"inspect the image {image}"):
        variables = (engine.api.inspect_image(image)["Config"] or {}).get("Env") or ()
    homes = [variable.removeprefix("HOME=") for variable in variables if variable.startswith("HOME=")]
    homes = homes or [fields[5] for fields in _users(engine, image, task) if fields[2] == str(uid)]
    return next((home for home in homes if home.strip("/")), None)


def _users(engine: Engine, image: str, task: Task) -> list[list[str]]:
    with _idle_container(engine, image, task, []) as container, engine.doing("read the image's users"):
        try:
            packed = engine.api.watch(partial(b"".join, engine.api.get_archive(container, "/etc/passwd")[0]))
        except NotFound:
            return []
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        rows = [line.decode(errors="replace").split(":") for line in archive.extractfile("passwd") or ()]
    return [fields for fields in rows if len(fields) == 7]


@dataclass
class SourceTransfer:
    """Fills volumes with files of the source."""

    plain: DockerLauncher  # on the runner's own image. No other container mounts the store, so no test can change it
    context: BackendContext
    task: Task

    def fill(self, mount: Mount, files: dict[Path, Path], owner: tuple[int, int]) -> None:
        engine = self.plain.engine
        send = self._send_new if engine.host.remote or engine.api.podman else self._send_all
        try:
            send(mount, files, owner)
        except OSError as error:
            raise MachineError(f"the source could not be copied: {error.filename}: {error.strerror}") from None

    def _send_all(self, mount: Mount, files: dict[Path, Path], owner: tuple[int, int]) -> None:
        engine, image = self.plain.engine, self.plain.image
        with _idle_container(engine, image, self.task, [mount]) as container, tempfile.TemporaryFile() as archive:
            source_tree.write_tar(files, Path(mount["Target"]), owner, archive)
            archive.seek(0)
            with engine.doing("take the copy of the source"):
                engine.api.put_archive(container, "/", archive)

    def _send_new(self, mount: Mount, files: dict[Path, Path], owner: tuple[int, int]) -> None:
        """Through a program in a container. The engine keeps the files by content, so that only new ones travel."""
        top = Path(mount["Target"])
        entries = list(source_tree.entries_of(files, top))
        listing = [self._described(*entry) for entry in entries]
        # Forks can share one: a file is found only by its content, which is checked.
        store = cache_mount(_STORE, digest_of(bool(self.context.fork), "source", top), f"the source {top}")
        program = Path(unpack.__file__).read_text("utf-8")
        launcher = replace(self.plain, mounts=[mount, store])
        with contextlib.closing(launcher.start_as_root(self.task, program, str(_STORE))) as channel:
            self._send(channel, io.BytesIO(json.dumps([owner, listing]).encode()))
            answers = _answers(channel, self.plain.engine, self.task, self._not_copied)
            for index in next(answers):
                with source_tree.opened(entries[index][1]) as content:
                    self._send(channel, content)
            next(answers)

    def _described(self, entry: tarfile.TarInfo, content: Path | bytes) -> list[object]:
        self.task.pause(0)
        kind = "folder" if entry.isdir() else "symlink" if entry.issym() else "link" if entry.islnk() else "file"
        what = _digest(content, entry.size, entry.mtime) if entry.isfile() else entry.linkname
        return [f"/{entry.name}", kind, what, entry.mode, entry.mtime]

    def _send(self, channel: ContainerChannel, content: IO[bytes]) -> None:
        for piece in unpack.packed(content):
            self.task.pause(0)
            try:
                channel.write(piece)
            except OSError:
                channel.hang_up()
                raise _failure(channel, self.plain.engine, self._not_copied) from None

    @property
    def _not_copied(self) -> str:
        return f"the source could not be copied to {self.plain.engine.host.name}"


@cache
def _digest(content: Path | bytes, size: int, changed: float) -> str:
    """Read once for all the hosts of a run."""
    return source_tree.sha256_of(content)


def cache_mount(target: Path, key: str, what: str) -> Mount:
    """The engine makes the volume together with the first container that mounts it."""
    return Mount(str(target), CACHE_PREFIX + key, no_copy=True, labels={CACHE_LABEL: what})
