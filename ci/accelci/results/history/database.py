"""The history's SQLite file, and how a run is written into it. One that is not ours, or is newer, is left alone."""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from accelci.errors import AccelciError, UsageError
from accelci.model import FAILURES, CellResult, Run, TestResult
from accelci.results.baseline import baseline_result
from accelci.results.folder import RunFolder
from accelci.results.history.metrics import METRICS_TABLE, record_metrics
from accelci.results.selection import selection_in
from accelci.results.skips import is_unaccepted
from accelci.results.state import state_folder
from accelci.results.verdict import how_altered, is_whole
from accelci.results.warnings import digests_of

if TYPE_CHECKING:
    from sqlite3 import Connection

FORMAT = 1
_APPLICATION = 0x61636369  # "acci"
_PATIENCE_SECONDS = 10.0
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
    # One cell of one run. `branch` is set only where the results speak for a clean commit of that branch.
    """CREATE TABLE cells (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, workflow TEXT NOT NULL, name TEXT NOT NULL,
        started REAL NOT NULL, run TEXT NOT NULL, branch TEXT, checkout TEXT, commit_id TEXT,
        whole INTEGER NOT NULL, versions TEXT NOT NULL, UNIQUE (project, workflow, name, started))""",
    # `seconds` is what the test is expected to take, as of `seen`.
    """CREATE TABLE tests (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, workflow TEXT NOT NULL, cell TEXT NOT NULL, name TEXT NOT NULL,
        seconds REAL, seen REAL NOT NULL, UNIQUE (project, workflow, cell, name))""",
    """CREATE TABLE results (
        cell INTEGER NOT NULL, test INTEGER NOT NULL, outcome TEXT NOT NULL, seconds REAL NOT NULL,
        cause TEXT NOT NULL, step INTEGER NOT NULL, host TEXT NOT NULL, devices TEXT NOT NULL,
        PRIMARY KEY (cell, test)) WITHOUT ROWID""",
    """CREATE TABLE cards (
        cell INTEGER NOT NULL, host TEXT NOT NULL, vendor TEXT NOT NULL, device INTEGER NOT NULL,
        attempts INTEGER NOT NULL, failures INTEGER NOT NULL, spoiled INTEGER NOT NULL,
        PRIMARY KEY (cell, host, vendor, device)) WITHOUT ROWID""",
)
# The first release knows nothing of these. It neither fills nor prunes them, so they name no row of its tables.
_LATER_TABLES = (
    "CREATE TABLE IF NOT EXISTS commits (id TEXT PRIMARY KEY, fingerprints TEXT NOT NULL, seen REAL NOT NULL)",
    # The new skips that later runs must know of. A null `excuse` is of one that nobody has accepted.
    """CREATE TABLE IF NOT EXISTS skips (
        started REAL NOT NULL, run TEXT NOT NULL, cell TEXT NOT NULL, test TEXT NOT NULL, excuse TEXT,
        PRIMARY KEY (started, run, cell, test)) WITHOUT ROWID""",
    # The digests of a cell's warnings, as a JSON list. A cell with no row did not record them.
    """CREATE TABLE IF NOT EXISTS warnings (
        started REAL NOT NULL, run TEXT NOT NULL, cell TEXT NOT NULL, digests TEXT NOT NULL,
        PRIMARY KEY (started, run, cell))""",
    METRICS_TABLE,
    # The parts of each cell's newest record of what its tests use.
    """CREATE TABLE IF NOT EXISTS usage (
        project TEXT NOT NULL, workflow TEXT NOT NULL, cell TEXT NOT NULL, branch TEXT NOT NULL, started REAL NOT NULL,
        shard TEXT NOT NULL, commit_id TEXT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (project, workflow, cell, branch, started))""",
    # What selection by use did in a cell. `saved` is the card time, and null where no test was left out.
    """CREATE TABLE IF NOT EXISTS selections (
        project TEXT NOT NULL, workflow TEXT NOT NULL, cell TEXT NOT NULL, started REAL NOT NULL, saved REAL,
        scored INTEGER NOT NULL, failures INTEGER NOT NULL, missed INTEGER NOT NULL)""",
)
KEPT_DAYS = 90


class HistoryError(AccelciError):
    """The history cannot be used. A run goes on without it."""


def history_file() -> Path:
    return state_folder() / "history.db"


@contextlib.contextmanager
def reading(patience: float | None = None) -> Iterator[Connection | None]:
    """One consistent view, or None where nothing was ever recorded."""
    path, patience = history_file(), patience or _PATIENCE_SECONDS
    with _faults_named(path):
        import sqlite3

        if not path.exists():
            yield None
            return
        with contextlib.closing(sqlite3.connect(path, timeout=patience, isolation_level=None)) as database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA query_only = ON")
            database.execute("BEGIN")
            yield database if _is_set_up(database, path) else None


@contextlib.contextmanager
def writing() -> Iterator[Connection]:
    """One transaction. Writers take turns; the rollback journal, unlike WAL, also works on a network folder."""
    path = history_file()
    with _faults_named(path):
        import sqlite3

        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            if not _is_set_up(database, path):
                for statement in _SCHEMA:
                    database.execute(statement)
            for statement in _LATER_TABLES:
                database.execute(statement)
            yield database
            database.execute("COMMIT")


def _is_set_up(database: Connection, path: Path) -> bool:
    [[application]], [[version]] = database.execute("PRAGMA application_id"), database.execute("PRAGMA user_version")
    if version > FORMAT:
        raise HistoryError(f"{path} is in format {version}, and this accelci reads up to {FORMAT}. Upgrade it.")
    if application == _APPLICATION:
        return True
    if application or version or database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise HistoryError(f"{path} is another program's database. Move it, or set ACCELCI_STATE.")
    return False


@contextlib.contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        import sqlite3
    except ImportError:
        remedy = "Use another, or build it again with SQLite's headers installed (sqlite-devel or libsqlite3-dev)."
        raise HistoryError(f"this Python was built without SQLite, which the history needs. {remedy}") from None
    try:
        yield
    except sqlite3.OperationalError as error:  # locked, read-only, or out of room
        raise HistoryError(f"cannot use {path}: {error}.") from None
    except (sqlite3.Error, ValueError, TypeError) as error:  # SQLite does not notice damage inside a value
        remedy = "Move it away, and rebuild it with `accelci history --add reports`."
        raise HistoryError(f"{path} is damaged: {error}. {remedy}") from None
    except OSError as error:
        raise HistoryError(f"cannot use {path}: {error.strerror}.") from None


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
    if how := how_altered(run.info):
        return f"it {how}"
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
        for table, time_column in (
            ("tests", "seen"),
            ("commits", "seen"),
            ("skips", "started"),
            ("warnings", "started"),
            ("metrics", "started"),
            ("usage", "started"),
            ("selections", "started"),
        ):
            database.execute(f"DELETE FROM {table} WHERE {time_column} < ?", [_oldest_kept()])


def _record_cell(database: Connection, run: Run, project: str, cell: CellResult) -> bool:
    info = run.info
    own = [test for test in cell.tests if not test.carried_from and not test.implied]
    if not any(test.attempts for test in own):
        return False
    key, started = (project, info.workflow, cell.name), began(cell) or info.started
    clean = info.commit is not None and not info.dirty and not info.mixed
    branch = info.lineage.branch if info.lineage and clean else None
    whole = is_whole(cell) and not any(test.carried_from for test in cell.tests)
    record_metrics(database, run, cell)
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
    if (chosen := selection_in(cell)) and not any(test.carried_from for test in cell.tests):
        saved, score = sum(chosen.left_out.values()) if chosen.applied and chosen.left_out else None, chosen.own
        facts = (*key, max(started, info.started), saved, score.runs, score.failures, score.missed)
        database.execute("INSERT INTO selections VALUES (?, ?, ?, ?, ?, ?, ?, ?)", facts)
    if branch:
        _record_skips(database, run, cell.name, started)
        if (digests := digests_of(cell)) is not None:
            row = (started, info.id, cell.name, json.dumps(sorted(digests)))
            database.execute("INSERT OR IGNORE INTO warnings VALUES (?, ?, ?, ?)", row)
    return True


def _record_skips(database: Connection, run: Run, cell: str, started: float) -> None:
    """What a later run needs to judge its own skips."""
    info = run.info
    if info.fingerprints:
        database.execute(
            "INSERT INTO commits VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "fingerprints = excluded.fingerprints, seen = excluded.seen WHERE seen < excluded.seen",
            (info.commit, info.fingerprints, started),
        )
    kept = (change for change in run.comparison.changes if is_unaccepted(change) or change.excuse == "no_change")
    rows = ((started, info.id, cell, change.test, change.excuse) for change in kept if change.cell == cell)
    database.executemany("INSERT OR IGNORE INTO skips VALUES (?, ?, ?, ?, ?)", rows)


def full_seconds(test: TestResult) -> float | None:
    """How long it takes to run to its end or its timeout. Another failure may have come early."""
    whole = [each.seconds for each in test.attempts if each.outcome == "passed" or each.timed_out]
    return whole[-1] if whole and not test.step and math.isfinite(whole[-1]) else None


def _result(test: TestResult) -> tuple[object, ...]:
    trial = baseline_result(test)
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
            for host, device, decided in attempt.cards:
                count = counts.setdefault((host, device), [0, 0, 0])
                count[0] += 1
                count[1] += decided and attempt.outcome in FAILURES
                count[2] += decided and spoiled
    return ((host, vendor, device, *count) for (host, device), count in counts.items())
