"""The run's writable copies of the source, each a volume. So no container ever writes to the checkout."""

import contextlib
import io
import tarfile
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from docker.errors import NotFound
from docker.types import Mount

from accelci.backends import source as source_tree
from accelci.backends.base import Task
from accelci.backends.docker.engine import Engine, labels_of
from accelci.config.settings import Suite
from accelci.errors import MachineError

Fill = Callable[[Mount, dict[Path, Path], tuple[int, int]], None]  # a volume, with these files, for this owner


@dataclass
class _Copy:
    mount: Mount
    roots: set[Path] = field(default_factory=set)


class SourceCopies:
    """Shared by a run's runners, as far as they agree in the user, who must own the files, and in what they build."""

    def __init__(self, leave_out: Collection[Path]) -> None:
        self._leave_out = leave_out
        self._copies: dict[tuple[Path, tuple[int, int], str], _Copy] = {}
        self._lock = threading.Lock()
        self.any_made = False

    def mounts_for(
        self, engine: Engine, send: Fill, owner: tuple[int, int], toolchain: str, suite: Suite, task: Task
    ) -> list[Mount]:
        """`toolchain` differs between runners that would build the source differently."""
        mounts, root = [], suite.root
        with self._lock:
            for top in source_tree.tops_of(suite.source, root):
                known = self._copies.get((top, owner, toolchain))
                copy = known or _Copy(new_volume(engine, top, task))
                files = {} if known else source_tree.files_of(top, self._leave_out)
                if root.is_relative_to(top) and not any(map(root.is_relative_to, copy.roots)):
                    files |= source_tree.ignored_root(top, root)
                if files or not known:
                    send(copy.mount, files, owner)
                    copy.roots.update([root] if root in files and root != top else [])
                self._copies[top, owner, toolchain] = copy
                mounts.append(copy.mount)
        return mounts


def new_volume(engine: Engine, target: Path, task: Task) -> Mount:
    """It goes when the run ends."""
    tag = task.new_tag()
    with engine.doing("create a volume"):
        engine.api.create_volume(f"accelci-{tag}", labels=labels_of(tag))
    # What the image has at that path must not show through: it may be the source of another commit.
    return Mount(str(target), f"accelci-{tag}", no_copy=True)


def fill(engine: Engine, image: str, task: Task, mount: Mount, files: dict[Path, Path], owner: tuple[int, int]) -> None:
    with idle_container(engine, image, task, [mount]) as container, tempfile.TemporaryFile() as archive:
        try:
            source_tree.write_tar(files, Path(mount["Target"]), owner, archive)
        except OSError as error:
            raise MachineError(f"the source could not be copied: {error.filename}: {error.strerror}") from None
        archive.seek(0)
        with engine.doing("take the copy of the source"):
            engine.api.put_archive(container, "/", archive)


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
def idle_container(engine: Engine, image: str, task: Task, mounts: list[Mount]) -> Iterator[str]:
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
    raise MachineError(f"the image {image} has no user {name}. Set the runner's `user` to one it has, or to a uid.")


def home_of(engine: Engine, image: str, uid: int, task: Task) -> str | None:
    with engine.doing(f"inspect the image {image}"):
        variables = (engine.api.inspect_image(image)["Config"] or {}).get("Env") or ()
    homes = [variable.removeprefix("HOME=") for variable in variables if variable.startswith("HOME=")]
    homes = homes or [fields[5] for fields in _users(engine, image, task) if fields[2] == str(uid)]
    return next((home for home in homes if home.strip("/")), None)


def _users(engine: Engine, image: str, task: Task) -> list[list[str]]:
    with idle_container(engine, image, task, []) as container, engine.doing("read the image's users"):
        try:
            packed = b"".join(engine.api.get_archive(container, "/etc/passwd")[0])
        except NotFound:
            return []
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        rows = [line.decode(errors="replace").split(":") for line in archive.extractfile("passwd") or ()]
    return [fields for fields in rows if len(fields) == 7]
