"""The copies of the source that a run's cells work in, and whose turn it is where they would overwrite each other."""

from collections.abc import Hashable, Mapping
from pathlib import Path

from accelci.dispatch.cell.artifacts import Stamped
from accelci.events import StepFailed

Spot = tuple[str, str, Path]  # a host, a tree, and a path or glob in it


class Trees:
    def __init__(self) -> None:
        self._users: dict[str, Mapping[Spot, Hashable]] = {}
        self._builds: dict[Spot, tuple[Hashable, tuple[StepFailed, ...] | None]] = {}
        self.written: set[Stamped] = set()  # the artifacts that tests have made

    def enter(self, cell: str, wants: Mapping[Spot, Hashable]) -> str | None:
        """All or nothing. Returns instead a cell that must leave first, since it needs something else in a spot."""
        for other, theirs in self._users.items():
            if any(theirs.get(spot, content) != content for spot, content in wants.items()):
                return other
        self._users[cell] = wants
        return None

    def leave(self, cell: str) -> None:
        self._users.pop(cell, None)

    def is_building(self, root: Spot) -> bool:
        return root in self._builds and self._builds[root][1] is None

    def failures_of(self, root: Spot, build: Hashable) -> tuple[StepFailed, ...] | None:
        """None unless it is the last that was built there."""
        last, failures = self._builds.get(root, (None, None))
        return failures if last == build else None

    def note_build(self, root: Spot, build: Hashable, failures: tuple[StepFailed, ...] | None) -> None:
        """`failures` is None while it runs."""
        self._builds[root] = build, failures

    def forget_build(self, root: Spot) -> None:
        del self._builds[root]
