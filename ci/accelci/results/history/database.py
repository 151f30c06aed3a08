"""The history's SQLite file. One that is not ours, or is newer, is never written to."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from accelci.errors import AccelciError
from accelci.results.state import state_folder

FORMAT = 1
_APPLICATION = 0x61636369  # "acci"
_PATIENCE_SECONDS = 10.0
_TABLES = (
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


class HistoryError(AccelciError):
    """The history cannot be used. A run goes on without it."""


def history_file() -> Path:
    return state_folder() / "history.db"


@contextlib.contextmanager
def reading(patience: float | None = None) -> Iterator[sqlite3.Connection | None]:
    """One consistent view, or None where nothing was ever recorded."""
    path, patience = history_file(), patience or _PATIENCE_SECONDS
    with _faults_named(path):
        if not path.exists():
            yield None
            return
        with contextlib.closing(sqlite3.connect(path, timeout=patience, isolation_level=None)) as database:
            database.execute("PRAGMA query_only = ON")
            database.execute("BEGIN")
            yield database if _is_set_up(database, path) else None


@contextlib.contextmanager
def writing() -> Iterator[sqlite3.Connection]:
    """One transaction. Writers take turns; the rollback journal, unlike WAL, also works on a network folder."""
    path = history_file()
    with _faults_named(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            if not _is_set_up(database, path):
                for statement in (
                    *_TABLES,
                    f"PRAGMA application_id = {_APPLICATION}",
                    f"PRAGMA user_version = {FORMAT}",
                ):
                    database.execute(statement)
            yield database
            database.execute("COMMIT")


def _is_set_up(database: sqlite3.Connection, path: Path) -> bool:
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
        yield
    except sqlite3.OperationalError as error:  # locked, read-only, or out of room
        raise HistoryError(f"cannot use {path}: {error}.") from None
    except (sqlite3.Error, ValueError, TypeError) as error:  # SQLite does not notice damage inside a value
        remedy = "Move it away, and rebuild it with `accelci history --add reports`."
        raise HistoryError(f"{path} is damaged: {error}. {remedy}") from None
    except OSError as error:
        raise HistoryError(f"cannot use {path}: {error.strerror}.") from None
