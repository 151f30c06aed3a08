"""Puts other functions in the place of `rmtree`, `remove`, `mkdir`, `open` and the start of a command, for a while."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import pathlib
import shutil
import subprocess
import sys
from typing import Any, Callable, Iterator, Mapping

# It is given an absolute path, or a command. It returns something true where it has taken the real function's place.
StandIn = Callable[..., Any]

_HOMES: dict[str, tuple[tuple[Any, str], ...]] = {
    "rmtree": ((shutil, "rmtree"),),
    "remove": ((os, "remove"), (os, "unlink"), (os, "rmdir")),
    "mkdir": ((os, "mkdir"),),
    "open": ((io, "open"), (builtins, "open")),
    "command": ((os, "system"), (subprocess.Popen, "_execute_child")),
}


class StandIns:
    """Owns the list of places where the real functions are bound, and says which stand-ins are in force."""

    def __init__(self) -> None:
        self._places = {job: [*homes, *_aliases(homes)] for job, homes in _HOMES.items()}
        self.in_force: Mapping[str, StandIn] = {}

    @contextlib.contextmanager
    def using(self, **stand_ins: StandIn) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for job in stand_ins.keys() - self.in_force.keys():
                for owner, name in self._places[job]:
                    undo.enter_context(self._replaced(owner, name, job))
            undo.callback(setattr, self, "in_force", self.in_force)
            self.in_force = {**self.in_force, **stand_ins}
            yield

    @contextlib.contextmanager
    def _replaced(self, owner: Any, name: str, job: str) -> Iterator[None]:
        original = getattr(owner, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            stand_in, result = self.in_force.get(job), None  # a conftest may keep `call` for later
            if stand_in and args and job == "command":
                stand_in(args[1] if isinstance(args[0], subprocess.Popen) else args[0])
            elif stand_in and args and isinstance(args[0], (str, os.PathLike)) and kwargs.get("dir_fd") is None:
                result = stand_in(os.path.abspath(os.fsdecode(args[0])), *args[1:], **kwargs)
            return (None if result is True else result) if result else original(*args, **kwargs)

        vars(call).update(getattr(original, "__dict__", {}))
        call.__module__, call.__qualname__ = getattr(owner, "__name__", __name__), name  # for `Pool.map(os.remove)`
        setattr(owner, name, call)
        yield
        if getattr(owner, name) is call:  # or a conftest has put its own there
            setattr(owner, name, original)


def _aliases(homes: tuple[tuple[Any, str], ...]) -> Iterator[tuple[Any, str]]:
    """Where the real functions are bound already: by a plugin's `from shutil import rmtree`, and in pathlib."""
    accessor = getattr(pathlib, "_normal_accessor", None)  # before Python 3.11
    owners = [(module, vars(module)) for module in [*sys.modules.values()] if type(module) is type(os)]
    owners += [(accessor, dict(vars(type(accessor))))] if accessor else []
    for name, real in {name: getattr(home, name) for home, name in homes}.items():
        for owner, names in owners:
            is_home = (owner, name) in homes or names.get("__name__") in sys.builtin_module_names
            if names.get(name) is real and not is_home:
                yield owner, name
