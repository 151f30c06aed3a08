"""How much work a cell is expected to be."""

from dataclasses import dataclass

from accelci.model import RunInfo
from accelci.results.history.database import HistoryError, history_file, reading
from accelci.results.history.lineage import lineage_of

_LATEST = """SELECT id FROM cells WHERE project = ? AND workflow = ? AND name = ? AND whole
    ORDER BY started DESC LIMIT 1"""
_TESTS = """SELECT tests.name, coalesce(tests.seconds, results.seconds), results.devices
    FROM results JOIN tests ON tests.id = results.test WHERE results.cell = ? AND NOT results.step"""


@dataclass(frozen=True)
class Load:
    tests: dict[str, tuple[float, int]]  # the seconds and the width of each
    cards: int  # how many it last ran on


def expected_loads(info: RunInfo) -> dict[str, Load]:
    """By selected cell, for the tests of its latest whole run. Empty if there is no history."""
    loads = {}
    try:
        if history_file().exists() and (lineage := lineage_of(info)):
            with reading(1.0) as database:
                for name in (cell.name for cell in info.cells if cell.selected):
                    if database and (
                        cell := database.execute(_LATEST, (lineage.project, info.workflow, name)).fetchone()
                    ):
                        rows = database.execute(_TESTS, cell)
                        loads[name] = Load(
                            tests={test: (seconds, len(ids.replace(",", " ").split())) for test, seconds, ids in rows},
                            cards=database.execute("SELECT count(*) FROM cards WHERE cell = ?", cell).fetchone()[0],
                        )
    except (HistoryError, OSError):
        return {}
    return loads
