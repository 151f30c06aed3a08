"""A workflow, expanded into the cells to run."""

from dataclasses import dataclass, field
from pathlib import Path

from accelci.config.settings import Runner, Suite
from accelci.model import CellInfo, Selection


@dataclass(frozen=True, kw_only=True)
class Cell:
    info: CellInfo
    suite: Suite
    runner: Runner
    axes: dict[str, str] = field(default_factory=dict)  # the further ones
    only: tuple[str, ...] | None = None  # names or globs that the change maps to; None for every test
    changed: tuple[str, ...] = ()  # the changed files, relative to the repository

    @property
    def name(self) -> str:
        return self.info.name


@dataclass(frozen=True, kw_only=True)
class Plan:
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
