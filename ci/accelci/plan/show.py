"""A plan as text: for people, and for GitHub Actions."""

import json

from rich.cells import cell_len, set_cell_size

from accelci.plan.cells import Cell, Plan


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
    return "; ".join(filter(None, [cell.info.why, after]))


def as_github_matrix(plan: Plan) -> str:
    """One job per runner, so that its cells share the host's cards. Labels that vary by cell split the job."""
    jobs: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for cell in plan.selected:
        jobs.setdefault((cell.info.runner, cell.runner.labels), []).append(cell.name)
    include = [{"runner": runner, "labels": labels, "cells": cells} for (runner, labels), cells in jobs.items()]
    return json.dumps({"include": include}, separators=(",", ":"))
