"""The history's part in selection by use: each cell's newest record, its score, and the tests that failed lately."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from accelci.model import Run, Score
from accelci.results.folder import RunFolder
from accelci.results.history.database import why_not_recorded, writing
from accelci.results.usage import DamagedRecord, parts_in, unpacked

if TYPE_CHECKING:  # some Pythons lack it
    from sqlite3 import Connection, Row

CellKey = tuple[str, str, str]  # its project, workflow and name

_LATELY_DAYS = 7
_OF_CELL = "project = ? AND workflow = ? AND cell = ?"


def _has_tables(database: Connection) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'selections'").fetchone())


def keep_records(run: Run, folder: RunFolder) -> None:
    """They replace those of older commits, and those that the same shard made earlier."""
    info, lineage = run.info, run.info.lineage
    if why_not_recorded(run) or info.mixed or not lineage or not lineage.branch:
        return
    with writing() as database:
        for cell in run.cells:
            try:
                parts = [(unpacked(data).started, data) for data in parts_in(folder, cell.name)]
            except DamagedRecord:
                continue
            key = (lineage.project, info.workflow, cell.name, lineage.branch)
            shard = " ".join(sorted(f"{share.index}/{share.count}" for share in cell.shares))
            for started, data in sorted(parts):
                row = (*key, started, shard, info.commit, data)
                database.execute("INSERT OR IGNORE INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            if parts:
                database.execute(
                    f"""DELETE FROM usage WHERE {_OF_CELL} AND branch = ? AND started < ?
                    AND (commit_id != ? OR ? IN (shard, ''))""",
                    (*key, min(parts)[0], info.commit, shard),
                )


def record_parts(database: Connection, key: CellKey, branch: str) -> list[bytes]:
    query = f"SELECT data FROM usage WHERE {_OF_CELL} AND branch = ?"
    return [bytes(data) for [data] in database.execute(query, (*key, branch))] if _has_tables(database) else []


def score_of(database: Connection, key: CellKey) -> tuple[Score, float]:
    """Also when the run of its latest miss began, or 0."""
    if not _has_tables(database):
        return Score(), 0
    [[runs, failures, missed, latest]] = database.execute(
        f"""SELECT total(scored), total(failures), total(missed), max(CASE WHEN missed THEN started END)
        FROM selections WHERE {_OF_CELL}""",
        key,
    )
    return Score(runs=int(runs), failures=int(failures), missed=int(missed)), float(latest or 0)


def failed_lately(database: Connection, key: CellKey) -> set[str]:
    """On any branch."""
    rows = database.execute(
        """SELECT DISTINCT tests.name FROM cells JOIN results ON results.cell = cells.id JOIN tests ON tests.id = test
        WHERE cells.project = ? AND cells.workflow = ? AND cells.name = ? AND started > ?
        AND outcome IN ('failed', 'error', 'flaky')""",
        (*key, time.time() - _LATELY_DAYS * 86_400),
    )
    return {str(name) for [name] in rows}


def scores(database: Connection, project: str) -> list[Row]:
    """By cell: the runs that left tests out and the card time saved; the scored runs, their failures and the misses."""
    query = """SELECT workflow, cell, sum(saved IS NOT NULL), total(saved), sum(scored), sum(failures), sum(missed)
        FROM selections WHERE project = ? GROUP BY workflow, cell ORDER BY sum(missed) DESC, workflow, cell"""
    return database.execute(query, [project]).fetchall() if _has_tables(database) else []
