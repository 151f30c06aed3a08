"""Lets a worker import before it holds its cards.

The listing holds cards, and notes the imports that open none. A prewarmed process makes only those, and waits for its
lease at the first thing that could reach a card or that it would have to undo. So it can be killed at any time.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import linecache
import os
import socket
import sys
import time
import traceback
from types import FrameType
from typing import Any, Callable, Iterator

from ..connection import FOLDER_VARIABLE, AgentConnection
from ..wire import Message
from .callers import SESSION_HOOKS, called_by_project, project_has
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
    """Owns the listing's record of the imports that it made before it opened any card."""

    def __init__(self, nodes: CardNodes) -> None:
        self.nodes = nodes
        self._earlier = [] if nodes.opened else [*sys.modules]  # the watch itself has needed some of these
        self._imports: list[tuple[str, list[tuple[str, int]]]] = []  # each with the lines that led to it
        self._hook = _ImportHook(self._note)

    def _note(self, name: str) -> None:
        if not self.nodes.opened:
            frames = itertools.takewhile(lambda each: not _is_pytest(each[0]), traceback.walk_stack(sys._getframe(2)))
            self._imports.append((name, [(frame.f_code.co_filename, line) for frame, line in frames]))

    def finish(self) -> list[str]:
        """A prewarmed process stops at the first that is left out, so that one must lie on its way to the card.

        It may skip an import under an `if`, as where the listing has filled a cache.
        """
        unsafe = set()
        while self.nodes.opened and self._imports:
            name, lines = self._imports.pop()
            unsafe.add(name)
            if not any(linecache.getline(*each)[:1].isspace() for each in lines):
                break
        self._hook.remove()
        self.nodes.close()
        return sorted({*self._earlier, *(name for name, _ in self._imports)} - unsafe)


def _is_pytest(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("_pytest.", "pluggy.", "accelci_agent."))


class LeaseWait:
    """Owns the hooks at which a prewarmed process waits for its lease."""

    def __init__(self, safe_imports: list[str] | None, variables: list[str]) -> None:
        """`variables` are those that tell of its cards. With no `safe_imports` it has slots, and nothing to open."""
        self.agent, self._hooks = AgentConnection(), contextlib.ExitStack()
        self._file, self._leased = os.path.join(os.environ[FOLDER_VARIABLE], LEASED), False
        # What these find depends on the tests that run now, or they leave something to undo.
        self._hooks.enter_context(_preceded(atexit, "register", self._wait_in_project))
        self._hooks.enter_context(_preceded(socket.socket, "__init__", self._wait_in_project))
        self._hooks.enter_context(StandIns().using(command=self._wait_in_project))
        if safe_imports is not None:
            self._safe, self._variables = set(safe_imports), {*variables, *map(os.fsencode, variables)}
            self._hooks.callback(_ImportHook(self._before_import).remove)
            self._hooks.enter_context(_preceded(type(os.environ), "__getitem__", self._before_reading))
            os.register_at_fork(before=self.wait)

    def wait(self) -> None:
        if not self._leased and not os.access(self._file, os.F_OK):
            self.agent.send({"op": "waiting"})
            while not os.access(self._file, os.F_OK):
                time.sleep(_LOOK_SECONDS)
        self._leased = True

    def watch_pytest(self, config: Any) -> None:
        self._hooks.enter_context(_preceded(config, "add_cleanup", self._wait_in_project))
        self._hooks.enter_context(_preceded(config.pluginmanager, "register", self._before_plugin))
        for plugin in config.pluginmanager.get_plugins():
            self._before_plugin(plugin)

    def _before_plugin(self, plugin: object = None, *_: object) -> None:
        if project_has(plugin, SESSION_HOOKS):
            self.wait()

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
