"""A run, written into the history."""

import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from sqlite3 import Connection

from accelci.errors import UsageError
from accelci.model import FAILURES, CellResult, Run, TestResult
from accelci.results.compare.baseline import baseline_result, is_whole
from accelci.results.compare.new_skips import is_new_skips
from accelci.results.folder import RunFolder
from accelci.results.history.database import writing

KEPT_DAYS = 90


def runs_in(path: Path) -> list[RunFolder]:
    """The run at this path, or else those directly in it, oldest id first."""
    try:
        return [RunFolder.open(path)]
    except UsageError:
        stored = (file for name in ("events.jsonl", "results.json") for file in path.glob(f"*/{name}"))
        folders = {file.parent.resolve(): RunFolder(file.parent) for file in sorted(stored, reverse=True)}
        if not folders:
            raise
        return [folders[real] for real in sorted(folders)]


def why_not_recorded(run: Run) -> str | None:
    if run.info.untrusted:
        return "it is untrusted"
    if run.info.lineage is None:
        return "it names no project: it was killed, or holds only other tools' results"
    if run.info.started < _oldest_kept():
        return f"it is more than {KEPT_DAYS} days old"
    return None


def record(run: Run) -> int:
    """Returns how many of its cells were news. Results that are there already, as after a merge, are not doubled."""
    if run.info.lineage is None or why_not_recorded(run):
        return 0
    with writing() as database:
        _prune(database)
        return sum(_record_cell(database, run, run.info.lineage.project, cell) for cell in run.cells)


def began(cell: CellResult) -> float | None:
    """When its first own attempt started. This tells one execution of a cell from another, in any run that holds it."""
    starts = (attempt.started for test in cell.tests if not test.carried_from for attempt in test.attempts)
    return min(filter(None, starts), default=None)


def _oldest_kept() -> float:
    return time.time() - KEPT_DAYS * 86_400


def _prune(database: Connection) -> None:
    old = database.execute("SELECT id FROM cells WHERE started < ?", [_oldest_kept()]).fetchall()
    if old:
        database.executemany("DELETE FROM results WHERE cell = ?", old)
        database.executemany("DELETE FROM cards WHERE cell = ?", old)
        database.executemany("DELETE FROM cells WHERE id = ?", old)
        database.execute("DELETE FROM tests WHERE seen < ?", [_oldest_kept()])


def _record_cell(database: Connection, run: Run, project: str, cell: CellResult) -> bool:
    info = run.info
    own = [test for test in cell.tests if not test.carried_from and not is_new_skips(test)]
    if not any(test.attempts for test in own):
        return False
    key, started = (project, info.workflow, cell.name), began(cell) or info.started
    clean = info.commit is not None and not info.dirty and not info.mixed
    branch = info.lineage.branch if info.lineage and clean else None
    whole = is_whole(cell, info) and not any(test.carried_from for test in cell.tests)
    added = database.execute(
        "INSERT OR IGNORE INTO cells VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*key, started, info.id, branch, info.branch, info.commit if clean else None, whole, json.dumps(cell.versions)),
    )
    if not added.rowcount:
        return False
    database.executemany(
        """INSERT INTO tests VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT (project, workflow, cell, name) DO UPDATE SET
        seconds = coalesce((seconds + excluded.seconds) / 2, seconds, excluded.seconds),
        seen = max(seen, excluded.seen)""",
        ((*key, test.id, full_seconds(test), started) for test in own),
    )
    database.executemany(
        """INSERT OR IGNORE INTO results SELECT ?, id, ?, ?, ?, ?, ?, ? FROM tests
        WHERE project = ? AND workflow = ? AND cell = ? AND name = ?""",
        ((added.lastrowid, *_result(test), *key, test.id) for test in own),
    )
    cards = ((added.lastrowid, *card) for card in _cards(run, cell.name, own))
    database.executemany("INSERT INTO cards VALUES (?, ?, ?, ?, ?, ?, ?)", cards)
    return True


def full_seconds(test: TestResult) -> float | None:
    """How long it takes to run to its end. A failure may have come early, and a skip says nothing."""
    passes = [attempt.seconds for attempt in test.attempts if attempt.outcome == "passed"]
    return passes[-1] if passes and not test.step and math.isfinite(passes[-1]) else None


def _result(test: TestResult) -> tuple[object, ...]:
    trial = baseline_result(test, None)
    last = test.attempts[-1] if test.attempts else None
    place = (last.host, ",".join(map(str, last.devices))) if last else ("", "")
    return trial.outcome, trial.seconds if math.isfinite(trial.seconds) else 0.0, trial.cause, trial.step, *place


def _cards(run: Run, cell: str, tests: list[TestResult]) -> Iterator[tuple[object, ...]]:
    vendor = next((lease.vendor for lease in run.leases if lease.cell == cell), "")
    counts: dict[tuple[str, int], list[int]] = {}
    for attempt in (attempt for test in tests if not test.step for attempt in test.attempts):
        # An attempt that a stop cut short says nothing of its cards.
        spoiled = attempt.outcome == "not_run" and run.verdict != "cancelled"
        if spoiled or attempt.outcome not in ("skipped", "not_run"):
            for device in attempt.devices:
                count = counts.setdefault((attempt.host, device), [0, 0, 0])
                count[0] += 1
                count[1] += attempt.outcome in FAILURES
                count[2] += spoiled
    return ((host, vendor, device, *count) for (host, device), count in counts.items())
