"""Choosing the cells to run, and saying why each is in or out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from accelci.errors import UsageError
from accelci.model import Selection
from accelci.names import did_you_mean
from accelci.plan.cells import Cell
from accelci.plan.changes import effect_on, find_change


def select(
    cells: Sequence[Cell], selection: Selection, own_files: Mapping[str, Collection[Path]], done: Collection[str]
) -> list[Cell]:
    _check_names(cells, selection)
    left_out = {cell.name: why for cell in cells if (why := _why_not_asked(cell, selection))}
    if len(left_out) == len(cells):
        raise UsageError("the selection leaves no cell: nothing that it names runs on the chosen runners.")
    if selection.changed_since is not None:
        cells = _by_change(cells, selection.changed_since, own_files)
    if selection.hosted_only:
        cells = _hosted_only(cells)
    chosen = {cell.name for cell in cells if cell.name not in left_out and not cell.info.unaffected}
    owed = [cell for cell in cells if not cell.info.unaffected]
    needed = _needed(owed, chosen, selection.runners, done)

    def decided(cell: Cell) -> Cell:
        if cell.name in chosen or cell.info.unaffected:
            return cell
        why = needed.get(cell.name) or left_out[cell.name]
        return replace(cell, info=replace(cell.info, selected=cell.name in needed, why=why))

    return [decided(cell) for cell in cells]


def _check_names(cells: Sequence[Cell], selection: Selection) -> None:
    for role, asked, valid in (
        ("suite", selection.suites, {cell.info.suite for cell in cells}),
        ("runner", selection.runners, {cell.info.runner for cell in cells}),
        ("cell", selection.cells, {cell.name for cell in cells}),
    ):
        for name in asked:
            if name not in valid:
                raise UsageError(f"--{role}: the matrix has no {role} {name!r}. {did_you_mean(name, valid)}")


def _why_not_asked(cell: Cell, selection: Selection) -> str:
    named = cell.info.suite in selection.suites or cell.name in selection.cells
    flags = [flag for flag, given in (("--suite", selection.suites), ("--cell", selection.cells)) if given]
    if flags and not named:
        return f"not chosen by {' or '.join(flags)}"
    return "not chosen by --runner" if selection.runners and cell.info.runner not in selection.runners else ""


def _by_change(cells: Sequence[Cell], since: str, own_files: Mapping[str, Collection[Path]]) -> list[Cell]:
    """Judges the whole workflow, so that jobs which each run a part of it agree on what is owed."""
    change_in = cache(lambda source: find_change(source, since))
    effects = {cell.name: effect_on(cell, change_in(cell.suite.source), own_files[cell.name]) for cell in cells}
    needed = _needed(cells, {name for name, effect in effects.items() if effect.affected})
    judged = []
    for cell in cells:
        effect = effects[cell.name]
        owed = effect.affected or cell.name in needed
        info = replace(cell.info, selected=owed, unaffected=not owed, why=needed.get(cell.name, effect.why))
        judged.append(replace(cell, info=info, only=effect.only, changed=change_in(cell.suite.source).files))
    return judged


def _hosted_only(cells: Sequence[Cell]) -> list[Cell]:
    """Nobody owes the cells that could only queue, nor those that need them. A cell comes after what it needs."""
    judged: list[Cell] = []
    lacking: set[str] = set()
    for cell in cells:
        why = "the repository has no self-hosted runner" if "self-hosted" in cell.runner.labels else ""
        hosted = {other.info.suite for other in judged if other.name not in lacking}
        if not why and (missing := [suite for suite in cell.suite.needs if suite not in hosted]):
            why = f"it needs {missing[0]}, which needs a self-hosted runner"
        if why:
            lacking.add(cell.name)
            cell = replace(cell, info=replace(cell.info, selected=False, unaffected=True, why=why))
        judged.append(cell)
    if len(lacking) == len(cells):
        raise UsageError(
            "--hosted-only leaves no cell: all need a runner labelled `self-hosted`. "
            "If the repository has one, set its variable ACCELCI_SELF_HOSTED to true."
        )
    return judged


def _needed(
    cells: Sequence[Cell], chosen: Collection[str], runners: Collection[str] = (), done: Collection[str] = ()
) -> dict[str, str]:
    """The further cells that the chosen ones wait for, each with why. They stay on `runners` where they can."""
    needed: dict[str, str] = {}
    seen = set(done)
    waiting = [cell for cell in cells if cell.name in chosen]
    for cell in waiting:  # grows as it goes
        for suite in cell.suite.needs:
            if suite in seen:
                continue
            seen.add(suite)
            everywhere = [other for other in cells if other.info.suite == suite]
            for other in [other for other in everywhere if other.info.runner in runners] or everywhere:
                if other.name not in chosen and other.name not in done:
                    needed[other.name] = f"needed by {cell.info.suite}"
                    waiting.append(other)
    return needed
