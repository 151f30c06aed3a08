"""What the command line means for each cell: the files that its test names stand for, and its further arguments."""

import os
from dataclasses import replace
from pathlib import Path

from accelci.config.ctest import read_ctest_options
from accelci.errors import UsageError
from accelci.names import storable
from accelci.plan.arguments import with_paths_moved
from accelci.plan.cells import Cell, Plan
from accelci.plan.named_paths import paths_meant


def with_command_line(plan: Plan) -> Plan:
    """A cell that another needs runs as it is written. With no workflow, a run is always one of named tests."""
    names = plan.selection.tests or tuple(map(storable, plan.paths))
    plan = replace(plan, selection=replace(plan.selection, tests=names))
    args, asked = plan.selection.args, {cell.name: cell for cell in plan.final}
    if args and len(kinds := sorted({cell.suite.kind for cell in asked.values()})) > 1:
        raise UsageError(f"the arguments cannot suit both {kinds[0]} and {kinds[1]} suites. Choose with --suite.")
    cells = (_with_args(cell, args) if args and cell.name in asked else cell for cell in plan.cells)
    return replace(plan, cells=tuple(replace(cell, named_paths=_named_paths(cell, plan)) for cell in cells))


def _with_args(cell: Cell, args: tuple[str, ...]) -> Cell:
    from_root = with_paths_moved(args, Path.cwd(), cell.suite.root.resolve())
    suite = cell.suite.model_copy(update={"args": (*cell.suite.args, *from_root)})
    if suite.kind == "ctest":
        try:
            read_ctest_options(suite.args)
        except ValueError as error:
            raise UsageError(f"the arguments for {cell.name}: {error}") from None
    return replace(cell, suite=suite, typed_args=args)


def _named_paths(cell: Cell, plan: Plan) -> dict[str, list[str]]:
    suite = cell.suite
    names = plan.selection.tests if suite.kind == "pytest" and cell.info.selected else ()
    return {
        name: sorted(os.path.relpath(path, suite.source.resolve()) for path in meant)
        for name in names
        if (meant := paths_meant(name, suite, plan.file))
    }
