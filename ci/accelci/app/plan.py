"""`accelci plan`: a plan as a table, and how long it should take, going by history."""

from collections import Counter, defaultdict
from pathlib import Path

from accelci.model import RunInfo
from accelci.names import first_match
from accelci.plan.cells import Cell, Plan
from accelci.report.text import duration, plural, table
from accelci.results.history.queries import expected_loads
from accelci.vendors.requirements import describe_slice


def estimate(plan: Plan, workflow: Path) -> str | None:
    """A runner's cells share its cards, and runners work side by side."""
    cells = tuple(cell.info for cell in plan.cells)
    info = RunInfo(id="", workflow=plan.name, workflow_file=str(workflow), started=0, cells=cells)
    if not (loads := expected_loads(info)):
        return None
    work: defaultdict[str, float] = defaultdict(float)
    cards: Counter[str] = Counter()
    serial: defaultdict[tuple[str, str], float] = defaultdict(float)  # by runner and lock
    longest = 0.0
    for cell in plan.selected:
        if load := loads.get(cell.name):
            runner, slots = cell.info.runner, cell.runner.devices
            tests = [each for test, each in load.tests.items() if first_match(cell.only or (), test)]
            for seconds, width in tests or load.tests.values():
                work[runner] += seconds * width
                longest = max(longest, seconds)
                for lock in cell.suite.locks:
                    serial[runner, lock] += seconds
            cards[runner] = max(cards[runner], load.cards, slots if isinstance(slots, int) else len(slots or ()), 1)
    seconds = max([longest, *serial.values(), *(work[runner] / cards[runner] for runner in work)])
    unknown = len(plan.selected) - len(loads)
    return (
        f"By history, the tests take about {duration(seconds)} on free cards ({duration(sum(work.values()))} of card"
        f" time), plus start-up{f' and {unknown} cell(s) with no history' if unknown else ''}."
    )


def as_table(plan: Plan) -> str:
    rows = [(_action(cell), cell.name, _where(cell), _why(cell)) for cell in plan.cells]
    rows += [("skip", name, "", why) for name, why in plan.excluded.items()]
    count = f"{len(plan.selected)} of {plural(len(plan.cells), 'cell')}"
    return "\n".join([f"{plan.name}: {count} to run", *table(rows, indent=2)])


def _action(cell: Cell) -> str:
    return "run" if cell.info.selected else "wait" if cell.info.waits else "skip"


def _where(cell: Cell) -> str:
    return f"{cell.suite.preset or cell.suite.kind} on {cell.runner.vendor}, {cell.runner.backend}"


def _why(cell: Cell) -> str:
    after = f"after {', '.join(cell.suite.needs)}" if cell.info.selected and cell.suite.needs else ""
    return "; ".join(filter(None, [cell.info.why, describe_slice(cell.runner, cell.suite), after]))
