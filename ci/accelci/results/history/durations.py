"""How long tests are expected to take, by cell and then by test."""

from accelci.model import Run, RunInfo
from accelci.results.history.database import HistoryError, history_file, reading
from accelci.results.history.lineage import lineage_of
from accelci.results.history.recording import full_seconds

_PATIENCE_SECONDS = 1.0


def expected_seconds(info: RunInfo) -> dict[str, dict[str, float]]:
    """For the selected cells, from passes on any branch, the newest counting for half. Empty if there is no history."""
    expected: dict[str, dict[str, float]] = {}
    try:
        if history_file().exists() and (lineage := lineage_of(info)):
            with reading(_PATIENCE_SECONDS) as database:
                for cell in info.cells:
                    if database and cell.selected:
                        rows = database.execute(
                            """SELECT name, seconds FROM tests
                            WHERE project = ? AND workflow = ? AND cell = ? AND seconds IS NOT NULL""",
                            (lineage.project, info.workflow, cell.name),
                        )
                        expected[cell.name] = {test: float(seconds) for test, seconds in rows}
    except (HistoryError, OSError):
        return {}
    return {cell: tests for cell, tests in expected.items() if tests}


def seconds_in(run: Run) -> dict[str, dict[str, float]]:
    """The same from one run, such as `RunFolder.open(path).load()`."""
    return {
        cell.name: {test.id: seconds for test in cell.tests if (seconds := full_seconds(test)) is not None}
        for cell in run.cells
    }
