"""What `accelci history` asks of one project's history."""

from sqlite3 import Connection
from typing import NamedTuple

from accelci.model import Outcome
from accelci.names import matches


class Flakiness(NamedTuple):
    """In how many of its runs a test was flaky."""

    workflow: str
    cell: str
    test: str
    flaky: int
    runs: int


class Slowness(NamedTuple):
    """How long a test is expected to take."""

    workflow: str
    cell: str
    test: str
    seconds: float


class CardRecord(NamedTuple):
    """How the attempts on one card ended."""

    host: str
    vendor: str
    device: int
    attempts: int
    failures: int
    spoiled: int


class PastResult(NamedTuple):
    """One recorded result of a test, with where it ran."""

    started: float
    outcome: Outcome
    seconds: float
    branch: str | None
    commit: str | None
    host: str
    devices: str
    cause: str


def run_count(database: Connection, project: str) -> int:
    [[count]] = database.execute("SELECT count(DISTINCT run) FROM cells WHERE project = ?", [project])
    return int(count)


def flakiest(database: Connection, project: str, most: int) -> list[Flakiness]:
    """On any branch. A run counts if the test passed on a retry, or failed on a commit on which it also passed."""
    rows = database.execute(
        """WITH suspects AS (SELECT DISTINCT test FROM results WHERE outcome IN ('flaky', 'failed', 'error')),
        trials AS (
            SELECT test, outcome,
                commit_id IS NOT NULL
                AND max(outcome IN ('passed', 'flaky')) OVER (PARTITION BY test, commit_id) AS passed
            FROM cells CROSS JOIN results ON results.cell = cells.id
            WHERE project = ? AND test IN suspects AND outcome NOT IN ('skipped', 'not_run'))
        SELECT workflow, cell, name, sum(outcome = 'flaky' OR (outcome != 'passed' AND passed)) AS flaky, count(*)
        FROM trials JOIN tests ON id = test GROUP BY test HAVING flaky
        ORDER BY flaky DESC, count(*), cell, name LIMIT ?""",
        (project, most),
    )
    return [Flakiness(*row) for row in rows]


def slowest(database: Connection, project: str, most: int) -> list[Slowness]:
    rows = database.execute(
        """SELECT workflow, cell, name, seconds FROM tests WHERE project = ? AND seconds IS NOT NULL
        ORDER BY seconds DESC LIMIT ?""",
        (project, most),
    )
    return [Slowness(*row) for row in rows]


def by_card(database: Connection, project: str) -> list[CardRecord]:
    """The worst first. Cards without a failure are there too, to compare with."""
    rows = database.execute(
        """SELECT host, vendor, device, sum(attempts), sum(failures), sum(spoiled)
        FROM cells JOIN cards ON cell = id WHERE project = ? GROUP BY host, vendor, device
        ORDER BY 1.0 * sum(failures + spoiled) / sum(attempts) DESC, host, vendor, device""",
        [project],
    )
    return [CardRecord(*row) for row in rows]


def tests_named(database: Connection, project: str, pattern: str) -> dict[int, tuple[str, str, str]]:
    """Their workflows, cells and names, by number."""
    rows = database.execute("SELECT id, workflow, cell, name FROM tests WHERE project = ?", [project])
    return {number: (workflow, cell, name) for number, workflow, cell, name in rows if matches(pattern, name)}


def record_of(database: Connection, test: int, most: int) -> list[PastResult]:
    """Newest first."""
    rows = database.execute(
        """SELECT started, outcome, seconds, coalesce(branch, checkout), commit_id, host, devices, cause
        FROM cells CROSS JOIN results ON cell = id WHERE test = ? ORDER BY started DESC LIMIT ?""",
        (test, most),
    )
    return [PastResult(*row) for row in rows]
