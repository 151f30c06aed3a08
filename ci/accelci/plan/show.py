"""A plan as a table."""

from rich.cells import cell_len, set_cell_size

from accelci.plan.cells import Cell, Plan
from accelci.vendors.slices import describe_slice


def as_table(plan: Plan) -> str:
    rows = [("run" if cell.info.selected else "skip", cell.name, _where(cell), _why(cell)) for cell in plan.cells]
    rows += [("skip", name, "", why) for name, why in plan.excluded.items()]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(["", *map(set_cell_size, row, widths)]).rstrip() for row in rows]
    count = f"{len(plan.selected)} of {len(plan.cells)} cell{'s' if len(plan.cells) > 1 else ''}"
    return "\n".join([f"{plan.name}: {count} to run", *lines])


def _where(cell: Cell) -> str:
    return f"{cell.suite.preset or cell.suite.kind} on {cell.runner.vendor}, {cell.runner.backend}"


def _why(cell: Cell) -> str:
    after = f"after {', '.join(cell.suite.needs)}" if cell.info.selected and cell.suite.needs else ""
    return "; ".join(filter(None, [cell.info.why, describe_slice(cell.runner, cell.suite), after]))
