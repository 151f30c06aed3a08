"""What is asked of the history: a run's baseline, how long tests take, and the tables of `accelci history`."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from accelci.model import FAILURES, OUTCOMES, Attempt, Baseline, CellResult, Excuse, Lineage, Run, RunInfo
from accelci.names import NO_WORKFLOW, matches
from accelci.results.baseline import RECORD_RUNS, UNKNOWN, BaselineResult, CellBaseline, Origin
from accelci.results.history.database import HistoryError, began, full_seconds, history_file, reading
from accelci.results.history.lineage import lineage_of
from accelci.results.skips import skipped_entries

if TYPE_CHECKING:  # some Pythons lack it
    from sqlite3 import Connection, Row

_Answer = TypeVar("_Answer")
_CellKey = tuple[str, str, str]  # its project, workflow and name

_PATIENCE_SECONDS = 1.0
_SECONDS = "SELECT name, seconds FROM tests WHERE project = ? AND workflow = ? AND cell = ? AND seconds IS NOT NULL"
_LATEST = """SELECT id FROM cells WHERE project = ? AND workflow = ? AND name = ? AND whole
    ORDER BY started DESC LIMIT 1"""
_TESTS = """SELECT tests.name, coalesce(tests.seconds, results.seconds), results.devices
    FROM results JOIN tests ON tests.id = results.test WHERE results.cell = ? AND NOT results.step"""


def run_count(database: Connection, project: str) -> int:
    [[count]] = database.execute("SELECT count(DISTINCT run) FROM cells WHERE project = ?", [project])
    return int(count)


def flakiest(database: Connection, project: str, most: int) -> list[Row]:
    """On any branch. A run counts if the test passed on a retry, or failed on a commit on which it also passed."""
    return database.execute(  # with no window function, which SQLite 3.24 of openEuler 20.03 lacks
        """WITH suspects AS (SELECT DISTINCT test FROM results WHERE outcome IN ('flaky', 'failed', 'error')),
        trials AS (
            SELECT test, count(*) AS runs, sum(outcome = 'flaky') AS retried, sum(outcome != 'passed') AS unclean,
                commit_id IS NOT NULL AND max(outcome IN ('passed', 'flaky')) AS passed
            FROM cells CROSS JOIN results ON results.cell = cells.id
            WHERE project = ? AND test IN suspects AND outcome NOT IN ('skipped', 'not_run') GROUP BY test, commit_id)
        SELECT workflow, cell, name, sum(CASE WHEN passed THEN unclean ELSE retried END) AS flaky, sum(runs)
        FROM trials JOIN tests ON id = test GROUP BY test HAVING flaky
        ORDER BY flaky DESC, sum(runs), cell, name LIMIT ?""",
        (project, most),
    ).fetchall()


def slowest(database: Connection, project: str, most: int) -> list[Row]:
    """By each test's latest pass or timeout. A run with no workflow counts until a workflow has run that test."""
    database.create_function("is_timeout", 1, lambda cause: Attempt(outcome="error", message=str(cause)).timed_out)
    return database.execute(
        """WITH latest AS (
            SELECT test, max(started) AS started, seconds, outcome NOT IN ('passed', 'flaky') AS timed_out
            FROM cells CROSS JOIN results ON results.cell = cells.id WHERE project = :project AND NOT step
            AND (outcome IN ('passed', 'flaky') OR outcome IN ('failed', 'error') AND is_timeout(cause)) GROUP BY test)
        SELECT workflow, cell, name, latest.seconds, timed_out FROM latest JOIN tests ON id = test
        WHERE workflow != :none OR name NOT IN (SELECT name FROM latest JOIN tests ON id = test WHERE workflow != :none)
        ORDER BY latest.seconds DESC, workflow, cell, name LIMIT :most""",
        {"project": project, "none": NO_WORKFLOW, "most": most},
    ).fetchall()


def by_card(database: Connection, project: str) -> list[Row]:
    """The worst first. Cards without a failure are there too, to compare with."""
    return database.execute(
        """SELECT host, vendor, device, sum(attempts), sum(failures), sum(spoiled)
        FROM cells JOIN cards ON cell = id WHERE project = ? GROUP BY host, vendor, device
        ORDER BY 1.0 * sum(failures + spoiled) / sum(attempts) DESC, host, vendor, device""",
        [project],
    ).fetchall()


def tests_named(database: Connection, project: str, pattern: str) -> dict[int, tuple[str, str, str]]:
    """Their workflows, cells and names, by number."""
    rows = database.execute("SELECT id, workflow, cell, name FROM tests WHERE project = ?", [project])
    return {number: (workflow, cell, name) for number, workflow, cell, name in rows if matches(pattern, name)}


def record_of(database: Connection, test: int, most: int) -> list[Row]:
    """Newest first."""
    return database.execute(
        """SELECT started, outcome, seconds, coalesce(branch, checkout) AS branch, commit_id, host, devices, cause
        FROM cells CROSS JOIN results ON cell = id WHERE test = ? ORDER BY started DESC LIMIT ?""",
        (test, most),
    ).fetchall()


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
    """A history that is missing or cannot be read gives no estimate."""
    try:
        if not (history_file().exists() and (lineage := lineage_of(info))):
            return {}
        with reading(_PATIENCE_SECONDS) as database:
            keys = {cell.name: (lineage.project, info.workflow, cell.name) for cell in info.cells if cell.selected}
            return {name: answer for name, key in keys.items() if database and (answer := query(database, key))}
    except (HistoryError, OSError):
        return {}


def _result(
    execution: Row, outcome: Any, seconds: Any, cause: Any, step: Any = False, host: Any = "", origin: Origin = UNKNOWN
) -> BaselineResult:
    """It goes into the run's journal, which must stay readable whatever a damaged history holds."""
    commit = str(execution["commit_id"])
    return BaselineResult(
        OUTCOMES[OUTCOMES.index(outcome)], float(seconds), commit, str(cause), bool(step), str(host), origin
    )


class HistoryBaseline:
    """Finds each cell's baseline among the recorded runs of the base branch. An execution is a row of `cells`."""

    def __init__(self, database: Connection, info: RunInfo, lineage: Lineage) -> None:
        self._database, self._info, self._lineage = database, info, lineage
        # A history that only the first release has written to lacks the later tables.
        tables = {name for [name] in database.execute("SELECT name FROM sqlite_master")}
        self._has_skips, self._has_warnings = "skips" in tables, "warnings" in tables
        self._fingerprints = cache(self._read_fingerprints)

    def __call__(self, cell: CellResult) -> CellBaseline | None:
        key = (self._lineage.project, self._info.workflow, cell.name)
        executions = self._database.execute(
            """SELECT id, name, started, run, commit_id, whole, versions FROM cells
            WHERE project = ? AND workflow = ? AND name = ? AND branch = ? AND started < ? AND run != ?
            ORDER BY started DESC""",
            (*key, self._lineage.base_branch, self._cutoff(cell), self._info.id),
        ).fetchall()
        if not executions:
            return None
        newest = executions[0]
        run, commit = str(newest["run"]), str(newest["commit_id"])
        latest, whole = self._latest(executions[:RECORD_RUNS])
        at_times = (test for execution in executions[:RECORD_RUNS] for test in self._skips(execution, "no_change"))
        return CellBaseline(
            Baseline(source="history", run=run, branch=self._lineage.base_branch, commit=commit),
            latest,
            whole,
            json.loads(newest["versions"]),
            lambda test: self._record(executions, key, test, step=test in latest and latest[test].step),
            dict.fromkeys(at_times, RECORD_RUNS),
            warnings=self._warnings(executions[:RECORD_RUNS]) if self._has_warnings else None,
        )

    def _warnings(self, executions: list[Row]) -> set[str] | None:
        """Those of the newest whole run and of the parts since. None if one of these did not record them."""
        digests: set[str] = set()
        for execution in executions:
            key = (execution["started"], execution["run"], execution["name"])
            query = "SELECT digests FROM warnings WHERE started = ? AND run = ? AND cell = ?"
            if not (found := self._database.execute(query, key).fetchone()):
                return None
            digests.update(json.loads(found[0]))
            if execution["whole"]:
                break
        return digests

    def _skips(self, execution: Row, excuse: Excuse | None) -> dict[str, None]:
        query = "SELECT test FROM skips WHERE started = ? AND run = ? AND cell = ? AND excuse IS ?"
        key = (execution["started"], execution["run"], execution["name"], excuse)
        return dict.fromkeys(str(test) for [test] in (self._database.execute(query, key) if self._has_skips else ()))

    def _read_fingerprints(self, commit: str) -> str:
        query = "SELECT fingerprints FROM commits WHERE id = ?"
        found = self._has_skips and self._database.execute(query, [commit]).fetchone()
        return str(found[0]) if found else ""

    def _origin(self, execution: Row) -> Origin:
        commit = str(execution["commit_id"])
        return Origin(
            commit=commit,
            fingerprints=self._fingerprints(commit),
            versions=json.loads(execution["versions"]),
            unaccepted=self._skips(execution, None),
        )

    def _cutoff(self, cell: CellResult) -> float:
        """A merge is not compared with its own inputs, nor a rerun with what came after the results that it carries."""
        carried = (attempt.started for test in cell.tests if test.carried_from for attempt in test.attempts)
        return min(filter(None, (began(cell), *carried)), default=self._info.started)

    def _latest(self, executions: list[Row]) -> tuple[dict[str, BaselineResult], bool]:
        """The newest whole run says which tests exist. Older ones only fill in for those that it could not run."""
        latest: dict[str, BaselineResult] = {}
        whole = False
        for execution in executions:
            origin, skipped_since = self._origin(execution), skipped_entries(latest)
            for name, outcome, seconds, cause, step, host in self._database.execute(
                """SELECT name, outcome, results.seconds, cause, step, host FROM results JOIN tests ON id = test
                WHERE results.cell = ?""",
                [execution["id"]],
            ):
                if known := latest.get(name):
                    wanted = known.outcome == "not_run"
                else:
                    wanted = execution is executions[0] or not (whole or step or skipped_since.entry_for(name) != name)
                if wanted:
                    latest[str(name)] = _result(execution, outcome, seconds, cause, step, host, origin)
            whole = whole or bool(execution["whole"])
            if whole and all(result.outcome != "not_run" for result in latest.values()):
                break
        return latest, whole

    def _record(self, executions: list[Row], key: tuple[str, ...], test: str, *, step: bool) -> list[BaselineResult]:
        [[number]] = self._database.execute(
            "SELECT max(id) FROM tests WHERE project = ? AND workflow = ? AND cell = ? AND name = ?", (*key, test)
        )
        record: list[BaselineResult] = []
        for execution in executions:
            found = self._database.execute(
                "SELECT outcome, seconds, cause FROM results WHERE cell = ? AND test = ?", (execution["id"], number)
            ).fetchone()
            absent = "passed" if step and execution["whole"] else "not_run"  # a step is recorded only if it fails
            result = _result(execution, *found) if found else _result(execution, absent, 0, "")
            if result.outcome == "not_run":
                continue
            if len(record) < RECORD_RUNS:
                record.append(result)
            elif all(each.outcome in FAILURES for each in (result, *record)):
                record[-1] = record[-1]._replace(commit=result.commit)  # it has failed for longer than the record
            else:
                break
        return record[::-1]
