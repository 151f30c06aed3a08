"""Lets a worker import before it holds its cards.

The listing holds cards, and notes the imports that open none. A prewarmed process makes only those, and waits for its
lease at the first thing that could reach a card or that it would have to undo. So it can be killed at any time.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
from typing import Any, Callable, Iterator

from ..connection import FOLDER_VARIABLE, AgentConnection
from ..wire import Message
from .callers import called_by_project
from .card_nodes import CardNodes
from .stand_ins import StandIns

LEASED = "leased"  # a file in the agent's folder, which accelci makes once the process may go on
_LOOK_SECONDS = 0.02
_STANDARD = ("os", "collections.abc", "_collections_abc")


class _ImportHook:
    """A finder that only tells of each module that is about to be imported."""

    def __init__(self, on_import: Callable[[str], None]) -> None:
        self._on_import = on_import
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._on_import(name)

    def remove(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # another thread may be in the list


class SafeImports:
    """Owns the listing's record of the imports after which no card was opened, up to the next import."""

    def __init__(self, nodes: CardNodes) -> None:
        self.nodes = nodes
        self._names = set() if nodes.opened else set(sys.modules)  # the watch itself has needed some of these
        self._latest: str | None = None
        self._hook = _ImportHook(self._note)

    def _note(self, name: str | None) -> None:
        if self.nodes.opened:
            self._names.discard(self._latest or "")
        elif name:
            self._names.add(name)
            self._latest = name

    def finish(self) -> list[str]:
        self._note(None)
        self._hook.remove()
        self.nodes.close()
        return sorted(self._names)


class LeaseWait:
    """Owns the hooks at which a prewarmed process waits for its lease."""

    def __init__(self, safe_imports: list[str] | None, variables: list[str]) -> None:
        """`variables` are those that tell of its cards. With no `safe_imports` it has slots, and nothing to open."""
        self.agent, self._hooks = AgentConnection(), contextlib.ExitStack()
        self._file, self._leased = os.path.join(os.environ[FOLDER_VARIABLE], LEASED), False
        self._hooks.enter_context(_preceded(atexit, "register", self._wait_in_project))
        if safe_imports is not None:
            self._safe, self._variables = set(safe_imports), {*variables, *map(os.fsencode, variables)}
            self._hooks.callback(_ImportHook(self._before_import).remove)
            self._hooks.enter_context(_preceded(type(os.environ), "__getitem__", self._before_reading))
            self._hooks.enter_context(StandIns().using(command=self._wait_in_project))
            os.register_at_fork(before=self.wait)

    def wait(self) -> None:
        if not self._leased and not os.access(self._file, os.F_OK):
            self.agent.send({"op": "waiting"})
            while not os.access(self._file, os.F_OK):
                time.sleep(_LOOK_SECONDS)
        self._leased = True

    def end(self) -> None:
        self._leased = True
        self._hooks.close()

    def _wait_in_project(self, *_: object) -> None:
        if not self._leased and called_by_project():
            self.wait()

    def _before_import(self, name: str) -> None:
        if name not in self._safe:
            self.wait()

    def _before_reading(self, _: object, name: object) -> None:
        """Up to here it has done what the listing did, since it knew nothing else."""
        if name in self._variables and not self._leased:
            frame = sys._getframe(2)
            while frame.f_back and frame.f_globals.get("__name__") in _STANDARD:
                if frame.f_code.co_name in ("__iter__", "copy"):  # importing PyTorch goes through all variables
                    return
                frame = frame.f_back
            if frame.f_globals.get("__package__") != __package__:
                self.wait()


@contextlib.contextmanager
def _preceded(owner: Any, name: str, first: Callable[..., None]) -> Iterator[None]:
    original = getattr(owner, name)

    def call(*args: Any, **options: Any) -> Any:
        first(*args)
        return original(*args, **options)

    setattr(owner, name, call)
    yield
    if getattr(owner, name) is call:
        setattr(owner, name, original)


listing: SafeImports | None = None
prewarmed: LeaseWait | None = None


def start(spec: Message) -> None:
    """Before pytest and its plugins are imported."""
    global listing, prewarmed
    listing = SafeImports(CardNodes(**spec["nodes"])) if "nodes" in spec else None
    prewarmed = LeaseWait(**spec["prewarm"]) if "prewarm" in spec else None


def wait_for_lease() -> None:
    if prewarmed:
        prewarmed.wait()
