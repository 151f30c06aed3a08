"""The run's writable copies of the source, each a volume. So no container ever writes to the checkout."""

import contextlib
import io
import tarfile
import tempfile
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from docker.errors import NotFound
from docker.types import Mount

from accelci.backends import source as source_tree
from accelci.backends.base import Task
from accelci.backends.docker.engine import Engine, labels_of
from accelci.config.settings import Suite
from accelci.errors import MachineError


@dataclass
class _Copy:
    volume: str
    roots: set[Path] = field(default_factory=set)


class SourceCopies:
    """Shared by a run's runners. Those that run as different users get a copy each, since each must own its files."""

    def __init__(self, leave_out: Collection[Path]) -> None:
        self._leave_out = leave_out
        self._copies: dict[tuple[Path, tuple[int, int]], _Copy] = {}
        self._lock = threading.Lock()
        self.any_made = False

    def mounts_for(self, engine: Engine, image: str, owner: tuple[int, int], suite: Suite, task: Task) -> list[Mount]:
        tops = [suite.source] if suite.root.is_relative_to(suite.source) else [suite.source, suite.root]
        with self._lock:
            return [self._mount(engine, image, owner, top, suite.root, task) for top in tops]

    def _mount(self, engine: Engine, image: str, owner: tuple[int, int], top: Path, root: Path, task: Task) -> Mount:
        copy, files = self._copies.get((top, owner)), {}
        fresh = copy is None
        if copy is None:
            tag, self.any_made = task.new_tag(), True
            copy = _Copy(f"accelci-{tag}")
            with engine.doing("create a volume"):
                engine.api.create_volume(copy.volume, labels=labels_of(tag))
            files = source_tree.files_of(top, self._leave_out)
        if root.is_relative_to(top) and not any(map(root.is_relative_to, copy.roots)):
            files |= source_tree.ignored_root(top, root)
        # What the image has at that path must not show through: it may be the source of another commit.
        mount = Mount(str(top), copy.volume, no_copy=True)
        if files or fresh:
            with idle_container(engine, image, task, [mount]) as container, tempfile.TemporaryFile() as archive:
                try:
                    source_tree.write_tar(files, top, owner, archive)
                except OSError as error:
                    raise MachineError(f"the source could not be copied: {error.filename}: {error.strerror}") from None
                archive.seek(0)
                with engine.doing("take the copy of the source"):
                    engine.api.put_archive(container, "/", archive)
            copy.roots.update([root] if root in files and root != top else [])
        self._copies[top, owner] = copy
        return mount


@contextlib.contextmanager
def idle_container(engine: Engine, image: str, task: Task, mounts: list[Mount]) -> Iterator[str]:
    """Never started: it only gives a way to the files of an image and of volumes."""
    tag = task.new_tag()
    with engine.doing("create a container"):
        container = engine.api.create_container(
            image,
            name=f"accelci-{tag}",
            entrypoint=["true"],
            labels=labels_of(tag),
            host_config=engine.api.create_host_config(mounts=mounts, network_mode="none"),
        )["Id"]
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
    with idle_container(engine, image, task, []) as container, engine.doing("read the image's users"):
        with contextlib.suppress(NotFound):
            packed = b"".join(engine.api.get_archive(container, "/etc/passwd")[0])
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
                for line in archive.extractfile("passwd") or ():
                    match line.decode(errors="replace").split(":"):
                        case [found, _, uid_text, gid_text, *_] if found == name:
                            return int(uid_text), int(group if group.isdigit() else gid_text)
        raise MachineError(f"the image {image} has no user {name}. Set the runner's `user` to one it has, or to a uid.")
