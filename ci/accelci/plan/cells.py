"""A workflow, expanded into the cells to run."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from accelci.backends.base import BuildKey
from accelci.config.settings import Runner, Suite
from accelci.model import CellInfo, Selection


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One suite on one runner, with one value of each further axis."""

    info: CellInfo
    suite: Suite
    runner: Runner
    axes: dict[str, str] = field(default_factory=dict)  # the further ones
    only: tuple[str, ...] | None = None  # names or globs that the change maps to; None for every test
    changed: tuple[str, ...] = ()  # the changed files, relative to the repository

    @property
    def name(self) -> str:
        return self.info.name

    def likeness(self, other: "Cell") -> int:
        """On how many axes the two agree, the runner among them."""
        return (self.info.runner == other.info.runner) + len(self.axes.items() & other.axes.items())


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A workflow's cells in the order of their needs, each marked as selected or not."""

    name: str
    file: Path
    timeout: float
    selection: Selection
    cells: tuple[Cell, ...]  # all of them, selected or not
    excluded: dict[str, str] = field(default_factory=dict)  # why `exclude` removed a combination, by its name
    trusted_ref: str | None = None  # for a fork's checkout: the commit that the runners come from

    @property
    def selected(self) -> tuple[Cell, ...]:
        return tuple(cell for cell in self.cells if cell.info.selected)

    def build_key(self, cell: Cell) -> BuildKey:
        return BuildKey(self._recipe_of(cell), tuple(sorted(cell.axes.items())) if self._builds_vary else ())

    @cached_property
    def _builds_vary(self) -> bool:
        """By a further axis. `make` would take the files of one such build for those of the next."""
        builds = {(c.info.suite, c.info.runner, self._recipe_of(c)) for c in self.cells if c.suite.build}
        return len(builds) > len({(suite, runner) for suite, runner, _ in builds})

    def _recipe_of(self, cell: Cell) -> tuple[object, ...]:
        suite, runner, closest = cell.suite, cell.runner, list[str]()
        for needed in suite.needs:
            suppliers = [other for other in self.cells if other.info.suite == needed and other.suite.artifacts]
            best = max(map(cell.likeness, suppliers), default=0)
            closest += [other.name for other in suppliers if cell.likeness(other) == best]
        return suite.build, suite.root, runner.vendor, *sorted((runner.env | suite.env).items()), *sorted(closest)
