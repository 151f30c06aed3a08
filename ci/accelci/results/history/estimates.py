"""How long tests are expected to take. A history that is missing or cannot be read gives no estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from sqlite3 import Connection
from typing import TypeVar

from accelci.model import Run, RunInfo
from accelci.results.history.database import HistoryError, history_file, reading
from accelci.results.history.lineage import lineage_of
from accelci.results.history.recording import full_seconds

_Answer = TypeVar("_Answer")
_CellKey = tuple[str, str, str]  # its project, workflow and name

_PATIENCE_SECONDS = 1.0
_SECONDS = "SELECT name, seconds FROM tests WHERE project = ? AND workflow = ? AND cell = ? AND seconds IS NOT NULL"
_LATEST = """SELECT id FROM cells WHERE project = ? AND workflow = ? AND name = ? AND whole
    ORDER BY started DESC LIMIT 1"""
_TESTS = """SELECT tests.name, coalesce(tests.seconds, results.seconds), results.devices
    FROM results JOIN tests ON tests.id = results.test WHERE results.cell = ? AND NOT results.step"""


@dataclass(frozen=True)
class Load:
    """How much work a cell is expected to be."""

    tests: dict[str, tuple[float, int]]  # the seconds and the width of each
    cards: int  # how many it last ran on


def expected_seconds(info: RunInfo) -> dict[str, dict[str, float]]:
    """By selected cell and test, from passes on any branch, the newest counting for half."""
    return _by_cell(info, lambda database, key: {test: float(s) for test, s in database.execute(_SECONDS, key)})


def seconds_in(run: Run) -> dict[str, dict[str, float]]:
    """The same from one run."""
    return {
        cell.name: {test.id: seconds for test in cell.tests if (seconds := full_seconds(test)) is not None}
        for cell in run.cells
    }


def expected_loads(info: RunInfo) -> dict[str, Load]:
    """By selected cell, for the tests of its latest whole run."""
    return _by_cell(info, _load)


def _load(database: Connection, key: _CellKey) -> Load | None:
    if not (cell := database.execute(_LATEST, key).fetchone()):
        return None
    rows = database.execute(_TESTS, cell)
    return Load(
        tests={test: (seconds, len(ids.replace(",", " ").split())) for test, seconds, ids in rows},
        cards=database.execute("SELECT count(*) FROM cards WHERE cell = ?", cell).fetchone()[0],
    )


def _by_cell(info: RunInfo, query: Callable[[Connection, _CellKey], _Answer | None]) -> dict[str, _Answer]:
    try:
        if not (history_file().exists() and (lineage := lineage_of(info))):
            return {}
        with reading(_PATIENCE_SECONDS) as database:
            keys = {cell.name: (lineage.project, info.workflow, cell.name) for cell in info.cells if cell.selected}
            return {name: answer for name, key in keys.items() if database and (answer := query(database, key))}
    except (HistoryError, OSError):
        return {}
