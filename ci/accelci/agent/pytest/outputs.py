"""The files that a session's plugins and hooks write: where they are, and how they travel."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import time
from binascii import b2a_base64
from typing import Any, Iterable, Iterator

import pytest

from ..wire import Message

_MOST_BYTES = 64 * 1024 * 1024  # from one process
# These name what a session reads, or what is no output.
_OTHER_OPTIONS = {"basetemp", "confcutdir", "file_or_dir", "keyword", "markexpr", "rootdir"}
LOCK_ENDINGS = ("lock", ".pid")  # such a file is no result, and must go when it is removed
_CLOCK_STEP = 0.02  # files' times are coarse


def now() -> float:
    return time.time() - _CLOCK_STEP


def is_below(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def identity_of(path: str) -> list[object] | None:
    """Equal in two processes where both have the very same file or folder there."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        status = os.stat(path)
        return [boot.read(), status.st_dev, status.st_ino]
    return None


def named_by_options(config: pytest.Config) -> set[str]:
    """The paths in the source that an option may mean. Nothing says which option names an output."""
    start, source = str(config.invocation_params.dir), os.environ["ACCELCI_SOURCE"]
    values = (value for name, value in vars(config.option).items() if name not in _OTHER_OPTIONS)
    names = (getattr(value, "name", None) if isinstance(value, io.IOBase) else value for value in values)
    words = (os.fspath(name) for name in names if isinstance(name, (str, os.PathLike)))
    paths = {os.path.normpath(os.path.join(start, word)) for word in words if isinstance(word, str)}
    return {path for path in paths if is_below(path, [source]) and not is_below(start, [path])}


def written_since(began: float, places: Iterable[str]) -> dict[str, int]:
    """The size of each file at or below these paths that is newer."""
    found = {}
    for path in (path for place in places for path in _files_at(place)):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if status.st_mtime >= began and os.path.isfile(path):
                found[path] = status.st_size
    return found


def _files_at(place: str) -> Iterator[str]:
    yield place
    for parent, folders, names in os.walk(place):
        is_run_folder = "events.jsonl" in names and "logs" in folders
        folders[:] = [name for name in folders if name != "__pycache__" and not is_run_folder]
        yield from (os.path.join(parent, name) for name in names if not is_run_folder)


def read_files(sizes: dict[str, int]) -> tuple[dict[str, bytes], list[str]]:
    """The smallest first. Also returns those for which there was no room."""
    files, left_out, room = {}, [], _MOST_BYTES
    for path in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[path]
        if room < 0:
            left_out.append(path)
            continue
        with contextlib.suppress(OSError), open(path, "rb") as file:
            files[path] = file.read()
    return files, left_out


class OutputWatch:
    """Owns the record of the files that this process writes, and the folders that it makes or clears.

    An audit hook cannot be removed, and it slows Python down. So a process starts one only if no test will follow.
    """

    def __init__(self) -> None:
        self.began = now()
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self._source = os.environ["ACCELCI_SOURCE"]
        self._left_out = ["/dev", "/proc"]

    def leave_out(self, folder: str | None) -> None:
        self._left_out += [os.path.abspath(folder)] if folder else []

    def start(self) -> None:
        sys.addaudithook(self._on_event)

    def note(self, path: str) -> None:
        self._note(self.folders if os.path.isdir(path) else self.files, path)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._note(self.files, arguments[0])
        elif event == "os.rename":
            self._note(self.folders if os.path.isdir(arguments[0]) else self.files, arguments[1])
        elif event == "sqlite3.connect":
            self._note(self.files, arguments[0])
        elif event == "shutil.rmtree" or (event == "os.mkdir" and not os.path.exists(arguments[0])):
            self._note(self.folders, arguments[0])

    def _note(self, paths: set[str], name: object) -> None:
        if not isinstance(name, (str, bytes, os.PathLike)):
            return
        with contextlib.suppress(OSError):
            path = os.path.abspath(os.fsdecode(name))
            parts = (path[len(self._source) :] if is_below(path, [self._source]) else path).split("/")
            hidden = any(part.startswith(".") for part in (parts if paths is self.folders else parts[:-1]))
            ours = "__pycache__" in parts or any(part.startswith(("pytest-of-", "pytest-cache-")) for part in parts)
            if not hidden and not ours and not is_below(path, self._left_out):
                paths.add(path)

    def outputs(self, config: pytest.Config, replaced: dict[str, bytes]) -> Message:
        """What accelci keeps, by each file's path in the source."""
        places = [path for path in (*self.files, *self.folders) if is_below(path, [self._source])]
        files, left_out = read_files(written_since(self.began, {*places, *named_by_options(config)}))
        files.update((path, content) for path, content in replaced.items() if is_below(path, [self._source]))
        return {
            "files": {os.path.relpath(path, self._source): b2a_base64(each).decode() for path, each in files.items()},
            "left_out": [os.path.relpath(path, self._source) for path in left_out],
        }
