"""The source's way to another host, whose engine keeps the files by content so that only new ones travel."""

import contextlib
import hashlib
import io
import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, Any

from docker.types import Mount

from accelci.agent import unpack
from accelci.backends import source as source_tree
from accelci.backends.base import Task
from accelci.backends.docker.caches import cache_mount
from accelci.backends.docker.channel import ContainerChannel
from accelci.backends.docker.launcher import OURS, DockerLauncher
from accelci.backends.shared import Shared, pause
from accelci.errors import MachineError

_STORE = OURS / "store"


@dataclass
class Transfer:
    plain: DockerLauncher  # on the runner's own image. No other container mounts the store, so no test can change it
    shared: Shared
    task: Task

    def fill(self, mount: Mount, files: dict[Path, Path], owner: tuple[int, int]) -> None:
        top = Path(mount["Target"])
        try:
            entries = list(source_tree.entries_of(files, top))
            listing = [self._described(*entry) for entry in entries]
            store = cache_mount(_STORE, self.shared.key("source", top), f"the source {top}")
            program = Path(unpack.__file__).read_text("utf-8")
            place = replace(self.plain, mounts=[mount, store])
            with contextlib.closing(place.start_as_root(self.task, program, str(_STORE))) as channel:
                self._send(channel, io.BytesIO(json.dumps([owner, listing]).encode()))
                answers = self._answers(channel)
                for index in next(answers):
                    with source_tree.opened(entries[index][1]) as content:
                        self._send(channel, content)
                next(answers)
        except OSError as error:
            raise MachineError(f"the source could not be copied: {error.filename}: {error.strerror}") from None

    def _described(self, entry: tarfile.TarInfo, content: Path | bytes) -> list[object]:
        pause(self.task, 0)
        kind = "folder" if entry.isdir() else "symlink" if entry.issym() else "link" if entry.islnk() else "file"
        what = _digest(content, entry.size, entry.mtime) if entry.isfile() else entry.linkname
        return [f"/{entry.name}", kind, what, entry.mode, entry.mtime]

    def _send(self, channel: ContainerChannel, content: IO[bytes]) -> None:
        for piece in unpack.packed(content):
            pause(self.task, 0)
            try:
                channel.write(piece)
            except OSError:
                channel.hang_up()
                raise self._failure(channel) from None

    def _answers(self, channel: ContainerChannel) -> Iterator[Any]:
        """With nothing to send, both come in one read."""
        unread = b""
        while True:
            pause(self.task, 0)
            if (data := channel.read(0.1)) == b"":
                raise self._failure(channel)
            *lines, unread = (unread + (data or b"")).split(b"\n")
            yield from (json.loads(line) for line in lines if line.startswith((b"[", b"true")))

    def _failure(self, channel: ContainerChannel) -> MachineError:
        host = self.plain.host
        host.check()
        why = channel.last_words().strip() or "its container ended"
        return MachineError(f"the source could not be copied to {host.name}: {why}")


@cache
def _digest(content: Path | bytes, size: int, changed: float) -> str:
    """Read once for all the hosts of a run."""
    digest = hashlib.sha256()
    with source_tree.opened(content) as file:
        for piece in unpack.pieces_of(file):
            digest.update(piece)
    return digest.hexdigest()
