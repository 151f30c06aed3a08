"""Keeps a worker from wiping what other processes of its session have written.

Under pytest-xdist all workers start before the first test and end after the last, so a plugin may clear its folder at
each start. Here they come and go.
"""

from __future__ import annotations

import contextlib
import glob
import io
import itertools
import math
import os
import re
import shutil
import sys
from typing import Any, Callable, Collection, Iterator

from .outputs import LOCK_ENDINGS, is_below, now, written_since
from .prewarm import wait_for_lease
from .stand_ins import StandIn, StandIns
from .transport import write_file

_UNUSED_NUMBERS = 1000  # from here on
_ASIDE = ".accelci-aside-"


def _namings(path: str, worker: str) -> list[re.Match[str]]:
    """Where a path has a worker's name. The folders above the source do not count."""
    source = os.environ["ACCELCI_SOURCE"]
    return [*re.compile(rf"{worker}(?!\d)").finditer(path, len(source) if is_below(path, [source]) else 0)]


def keep_namesakes(path: str, worker: str) -> None:
    """Before a worker writes a file that has its name. An earlier worker's file of that name gets an unused number."""
    if not (found := _namings(path, worker)):
        return
    names = (f"{path[: found[-1].start()]}gw{n}{path[found[-1].end() :]}" for n in itertools.count(_UNUSED_NUMBERS))
    with contextlib.suppress(OSError):
        new = next(name for name in names if not os.path.lexists(name))
        os.makedirs(os.path.dirname(new), exist_ok=True)
        os.rename(path, new)


class _SetAside:
    """Owns hard links to files that are about to be removed. One that another worker has open stays the same file."""

    def __init__(self, source: str) -> None:
        self._folder = os.path.join(source, f"{_ASIDE}{os.urandom(4).hex()}")
        self.links: dict[str, str] = {}
        self.fixtures_began = math.inf  # those that have run since the last `put_back`

    def add(self, path: str) -> None:
        wait_for_lease()  # a prewarmed process may be killed before it puts the file back
        with contextlib.suppress(OSError):
            if not self.links:
                write_file(os.path.join(self._folder, ".gitignore"), b"*")
            os.link(path, self.links.setdefault(path, os.path.join(self._folder, str(len(self.links)))))

    def put_back(self) -> None:
        """A file that has been made anew stays as it is now."""
        links, self.links, self.fixtures_began = self.links, {}, math.inf
        for path, link in links.items():
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.link(link, path)
        if links:
            shutil.rmtree(self._folder, ignore_errors=True)


class _ResumedFile(io.FileIO):
    """Stands for a file that is opened to be written anew, and keeps its content for as long as that still fits.

    So a header is not written twice, and what comes after the worker's start is appended.
    """

    def __init__(self, path: str, is_starting: Callable[[], bool]) -> None:
        super().__init__(path, "a")
        self._is_starting, self._written = is_starting, 0
        with io.FileIO(path) as old:
            self._old = old.readall()

    def write(self, data: Any) -> int:
        data = bytes(data)
        if self._is_starting() and self._written < len(self._old):
            if self._old.startswith(data, self._written):
                self._written += len(data)
                return len(data)
            self.truncate(self._written)
            self._old = b""
        return super().write(data)


class SharedFiles:
    """Owns the functions that stand in for `rmtree`, `remove`, `mkdir` and `open` while a worker starts or ends."""

    def __init__(self, began: float, folders: Collection[str], files: Collection[str], worker: str) -> None:
        """The session `began` then, and its controller made these `folders` and `files`."""
        self._began, self._folders, self._files, self._worker = began, folders, files, worker
        self._started = now()
        self._spared: list[str] = []  # the folders that it believes to be gone
        self._own: set[str] = set()  # the folders that it made
        self._within: Collection[str] = ()  # where newer files are safe now
        self._source, self._ending = os.environ["ACCELCI_SOURCE"], False
        self._stand_ins, self.aside = StandIns(), _SetAside(self._source)

    def begin_end(self) -> None:
        """From now on, what this worker writes under its own name replaces nothing that an earlier one wrote."""
        if not self._ending:
            self._ending = True
            sys.addaudithook(self._before_open)

    def _before_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_TRUNC and not isinstance(arguments[0], int):
            with contextlib.suppress(OSError):
                path = os.path.abspath(os.fsdecode(arguments[0]))
                if self._began <= os.path.getmtime(path) < self._started:
                    keep_namesakes(path, self._worker)

    @contextlib.contextmanager
    def kept(self, within: Collection[str], *, from_open: bool = False) -> Iterator[None]:
        """Keeps what the controller made, and all that the session has written `within` those paths.

        What the session has written elsewhere in the source, and what a command removes, is kept in `aside`.
        """
        stand_ins: dict[str, StandIn] = {"open": self._open} if from_open else {}
        stand_ins.update(rmtree=self._rmtree, remove=self._remove, mkdir=self._mkdir, command=self._before_command)
        with contextlib.ExitStack() as undo:
            undo.callback(setattr, self, "_within", self._within)
            self._within = within
            undo.enter_context(self._stand_ins.using(**stand_ins))
            yield

    def begin_fixture(self) -> None:
        self.aside.fixtures_began = min(self.aside.fixtures_began, now())

    def _set_aside(self, path: str) -> None:
        is_own = self._ending or _namings(path, self._worker)
        if not is_own and self._holds_results(path, [self._source, *self._folders]):
            written = written_since(self._began, [path]).keys()
            if written - written_since(self.aside.fixtures_began, [path]).keys():  # or the fixtures made all of it
                for name in (name for name in written if not name.endswith(LOCK_ENDINGS)):
                    self.aside.add(name)

    def _before_command(self, command: Any) -> None:
        text = command if isinstance(command, (str, bytes, os.PathLike)) else " ".join(map(os.fsdecode, command))
        for removal in re.findall(r"\brm\s([^;&|\n]*)", os.fsdecode(text)):
            for word in (word.strip("'\"") for word in removal.split()):
                for path in glob.glob(os.path.expandvars(word)):
                    self._set_aside(os.path.abspath(path))

    # These return something true where they have taken the place of the real function.

    def _holds_results(self, path: str, within: Collection[str] = ()) -> bool:
        ours = is_below(path, self._own) or "__pycache__" in path or _ASIDE in path or path.endswith(LOCK_ENDINGS)
        return not ours and is_below(path, within or self._within) and bool(written_since(self._began, [path]))

    def _rmtree(self, path: str, *_: Any, **__: Any) -> bool:
        if spared := os.path.isdir(path) and (path in self._folders or self._holds_results(path)):
            self._spared.append(path)
        else:
            self._set_aside(path)
        return spared

    def _remove(self, path: str, **_: Any) -> bool:
        if path in self._folders or path in self._files:
            return True
        # One with its own name is the state of an earlier worker, such as a database, which it must be able to reset.
        others = os.path.isfile(path) and not _namings(path, self._worker) and os.path.getmtime(path) < self._started
        if others and not self._holds_results(path):
            self._set_aside(path)
        return others and self._holds_results(path)

    def _mkdir(self, path: str, *_: Any, **__: Any) -> bool:
        if not os.path.isdir(path):
            self._own.add(path)
            return False
        return path in self._folders or is_below(path, self._spared)

    def _open(self, path: str, mode: str = "r", *_: Any, **options: Any) -> Any:
        if mode not in ("w", "wt", "wb") or not os.path.isfile(path) or not self._holds_results(path):
            return None
        file = io.BufferedWriter(_ResumedFile(path, lambda: bool(self._stand_ins.in_force)))
        text = {name: options[name] for name in ("encoding", "errors", "newline") if name in options}
        return file if mode == "wb" else io.TextIOWrapper(file, line_buffering=True, **text)
