"""What the command line means for each cell: the files that its test names stand for, and its further arguments."""

import os
from dataclasses import replace
from pathlib import Path

from accelci.config.ctest import read_ctest_options
from accelci.errors import UsageError
from accelci.names import path_in, stored_path
from accelci.plan.cells import Cell, Plan


def with_command_line(plan: Plan) -> Plan:
    """A cell that another needs runs as it is written."""
    args, needed = plan.selection.args, {suite for cell in plan.selected for suite in cell.suite.needs}
    asked = {cell.name: cell for cell in plan.selected if cell.info.suite not in needed}
    if args and len(kinds := sorted({cell.suite.kind for cell in asked.values()})) > 1:
        raise UsageError(f"the arguments cannot suit both {kinds[0]} and {kinds[1]} suites. Choose with --suite.")
    cells = (_with_args(cell, args) if args and cell.name in asked else cell for cell in plan.cells)
    return replace(plan, cells=tuple(replace(cell, named_paths=_named_paths(cell, plan)) for cell in cells))


def _with_args(cell: Cell, args: tuple[str, ...]) -> Cell:
    suite = cell.suite.model_copy(update={"args": (*cell.suite.args, *args)})
    if suite.kind == "ctest":
        try:
            read_ctest_options(suite.args)
        except ValueError as error:
            raise UsageError(f"the arguments for {cell.name}: {error}") from None
    return replace(cell, suite=suite, typed_args=args)


def _named_paths(cell: Cell, plan: Plan) -> dict[str, list[str]]:
    """A path is typed from here, and an id mostly starts at the suite's root."""
    found, suite = {}, cell.suite
    for name in plan.selection.tests if suite.kind == "pytest" and cell.info.selected else ():
        if path := path_in(name):
            meant = {start.resolve() / stored_path(path) for start in (Path.cwd(), plan.file.parent, suite.root)}
            found[name] = sorted(
                os.path.relpath(each, suite.source.resolve()) for each in meant if os.path.exists(each)
            )
    return {name: paths for name, paths in found.items() if paths}
