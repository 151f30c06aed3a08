"""Keeps a worker from wiping what other processes of its session have written.

Under pytest-xdist all workers start before the first test and end after the last, so a plugin may clear its folder at
each start. Here they come and go.
"""

from __future__ import annotations

import builtins
import contextlib
import io
import itertools
import os
import pathlib
import re
import shutil
import sys
from typing import Any, Callable, Collection, Iterator

from .outputs import is_below, now, written_since

_UNUSED_NUMBERS = 1000  # from here on


def keep_namesakes(path: str, worker: str) -> None:
    """Before a worker writes a file that has its name. An earlier worker's file of that name gets an unused number."""
    if not (found := [*re.finditer(rf"{worker}(?!\d)", path)]):
        return
    names = (f"{path[: found[-1].start()]}gw{n}{path[found[-1].end() :]}" for n in itertools.count(_UNUSED_NUMBERS))
    with contextlib.suppress(OSError):
        new = next(name for name in names if not os.path.lexists(name))
        os.makedirs(os.path.dirname(new), exist_ok=True)
        os.rename(path, new)


def _aliases() -> Iterator[tuple[Any, str]]:
    """Where the real functions are bound already: by a plugin's `from shutil import rmtree`, and in pathlib."""
    accessor = getattr(pathlib, "_normal_accessor", None)  # before Python 3.11
    owners = [(module, vars(module)) for module in [*sys.modules.values()] if type(module) is type(os)]
    owners += [(accessor, dict(vars(type(accessor))))] if accessor else []
    for home, name in ((shutil, "rmtree"), (os, "remove"), (os, "unlink"), (os, "rmdir"), (os, "mkdir"), (io, "open")):
        real = getattr(home, name)
        for owner, names in owners:
            if (
                names.get(name) is real
                and owner is not home
                and getattr(owner, "__name__", "") not in sys.builtin_module_names
            ):
                yield owner, name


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
        self._active = self._ending = False
        self._aliases = [*_aliases()]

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
        """Keeps what the controller made, and all that the session has written `within` those paths."""
        stand_ins: list[tuple[Any, str, Callable[..., Any]]] = [
            (shutil, "rmtree", self._rmtree),
            *((os, name, self._remove) for name in ("remove", "unlink", "rmdir")),
            (os, "mkdir", self._mkdir),
            *((module, "open", self._open) for module in (builtins, io) if from_open),
        ]
        by_name = {name: stand_in for _, name, stand_in in stand_ins}
        stand_ins += [(owner, name, by_name[name]) for owner, name in self._aliases if name in by_name]
        with contextlib.ExitStack() as undo:
            for module, name, stand_in in stand_ins:
                undo.enter_context(self._replaced(module, name, stand_in))
            undo.callback(vars(self).update, _within=self._within, _active=self._active)
            self._within, self._active = within, True
            yield

    @contextlib.contextmanager
    def _replaced(self, module: Any, name: str, stand_in: Callable[..., Any]) -> Iterator[None]:
        original = getattr(module, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            named = args and isinstance(args[0], (str, os.PathLike)) and kwargs.get("dir_fd") is None
            result = named and self._active and stand_in(os.path.abspath(os.fsdecode(args[0])), *args[1:], **kwargs)
            return (None if result is True else result) if result else original(*args, **kwargs)

        vars(call).update(getattr(original, "__dict__", {}))
        setattr(module, name, call)
        yield
        if getattr(module, name) is call:  # or a conftest has put its own there
            setattr(module, name, original)

    # Each of these returns something true where it has taken the place of the real function.

    def _holds_results(self, path: str) -> bool:
        ours = is_below(path, self._own) or "__pycache__" in path or path.endswith(("lock", ".pid"))
        return not ours and is_below(path, self._within) and bool(written_since(self._began, [path]))

    def _rmtree(self, path: str, *_: Any, **__: Any) -> bool:
        if spared := os.path.isdir(path) and (path in self._folders or self._holds_results(path)):
            self._spared.append(path)
        return spared

    def _remove(self, path: str, **_: Any) -> bool:
        if path in self._folders or path in self._files:
            return True
        # One with its own name is the state of an earlier worker, such as a database, which it must be able to reset.
        others = os.path.isfile(path) and self._worker not in path and os.path.getmtime(path) < self._started
        return others and self._holds_results(path)

    def _mkdir(self, path: str, *_: Any, **__: Any) -> bool:
        if not os.path.isdir(path):
            self._own.add(path)
            return False
        return path in self._folders or is_below(path, self._spared)

    def _open(self, path: str, mode: str = "r", *_: Any, **options: Any) -> Any:
        if mode not in ("w", "wt", "wb") or not os.path.isfile(path) or not self._holds_results(path):
            return None
        file = io.BufferedWriter(_ResumedFile(path, lambda: self._active))
        text = {name: options[name] for name in ("encoding", "errors", "newline") if name in options}
        return file if mode == "wb" else io.TextIOWrapper(file, line_buffering=True, **text)
