"""Whether a host has what the runner and each of its suites require. A run is asked, so the answer is a run's."""

from collections.abc import Generator, Sequence
from typing import Any

from accelci.app.doctor.findings import Finding
from accelci.app.doctor.rehearsal import Part, cause_of, never_started, rehearse
from accelci.config.settings import Requires, Runner
from accelci.dispatch.phrases import PASSED_OVER, UNCHECKED
from accelci.plan.cells import Cell
from accelci.vendors.requirements import requirements_of


def check_requirements(
    runner: Runner, cells: Sequence[Cell], last_chance: Sequence[Cell]
) -> Generator[Finding, None, tuple[list[Cell], set[int] | None]]:
    """Returns the cells that can run here and, if any is choosy, their cards. `last_chance` have no other host."""
    needs = [_needs_of(cell) for cell in cells]
    if not any(map(_is_choosy, cells)):
        return list(cells), None
    distinct = [each for number, each in enumerate(needs) if each not in needs[:number]]
    run = rehearse([Part(runner, {"devices": 0, **each}) for each in distinct])
    results = [run.cells[distinct.index(each)] for each in needs]
    if broken := [each for each in results if each.verdict != "passed" and PASSED_OVER not in cause_of(each)]:
        yield never_started(broken[0])
        return [], None
    fitting = [cell for cell, result in zip(cells, results, strict=True) if result.verdict == "passed"]
    if met := [cell.name for cell in fitting if _is_choosy(cell)]:
        yield Finding("ok", "requires", f"met for {', '.join(met)}")
    for cell, result in zip(cells, results, strict=True):
        if cell not in fitting:
            why = cause_of(result).partition(PASSED_OVER)[2]
            remedy = "Install what it needs, add a host that has it, or change the suite's or the runner's `requires`."
            if cell in last_chance:
                yield Finding("problem", "requires", f"{cell.name} can run on none of its hosts. Here {why}", remedy)
            else:
                yield Finding("note", "requires", f"{cell.name} passes this host over: {why}", remedy)
    yield from (
        Finding("note", "requires", warning.partition(": ")[2], "See docs/kubernetes.md.")
        for warning in run.warnings
        if UNCHECKED in warning
    )
    return fitting, {device for cards in run.cards for device in cards.devices}


def _is_choosy(cell: Cell) -> bool:
    return bool(cell.suite.memory) or any(each != Requires() for each in requirements_of(cell.runner, cell.suite))


def _needs_of(cell: Cell) -> dict[str, Any]:
    """A suite's variables can choose among the toolkits of an image."""
    suite = cell.suite
    toolkit = any(each.toolkit or each.cann or each.neuware for each in requirements_of(cell.runner, suite))
    return {"requires": suite.requires, "memory": suite.memory, "env": suite.env if toolkit else {}}
