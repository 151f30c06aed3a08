"""A cell's earlier results on the base branch, read from the history."""

import json
from sqlite3 import Connection
from typing import Any, NamedTuple

from accelci.model import FAILURES, OUTCOMES, Baseline, CellResult, Lineage, Outcome, RunInfo
from accelci.results.compare.baseline import RECORD_RUNS, BaselineResult, CellBaseline
from accelci.results.history.recording import began


class _Execution(NamedTuple):
    """One recorded run of a cell."""

    id: int
    run: str
    commit: str
    whole: bool
    versions: str


def _result(commit: str, outcome: Any, seconds: Any, cause: Any, step: Any = False) -> BaselineResult:
    """It goes into the run's journal, which must stay readable whatever a damaged history holds."""
    return BaselineResult(OUTCOMES[OUTCOMES.index(outcome)], float(seconds), commit, str(cause), bool(step))


class HistoryBaseline:
    """Finds each cell's baseline among the recorded runs of the base branch."""

    def __init__(self, database: Connection, info: RunInfo, lineage: Lineage) -> None:
        self._database, self._info, self._lineage = database, info, lineage

    def cell(self, cell: CellResult) -> CellBaseline | None:
        key = (self._lineage.project, self._info.workflow, cell.name)
        rows = self._database.execute(
            """SELECT id, run, commit_id, whole, versions FROM cells
            WHERE project = ? AND workflow = ? AND name = ? AND branch = ? AND started < ? AND run != ?
            ORDER BY started DESC""",
            (*key, self._lineage.base_branch, self._cutoff(cell), self._info.id),
        )
        if not (
            executions := [_Execution(number, str(run), str(commit), *rest) for number, run, commit, *rest in rows]
        ):
            return None
        newest = executions[0]
        latest, whole = self._latest(executions[:RECORD_RUNS])
        return CellBaseline(
            Baseline(source="history", run=newest.run, branch=self._lineage.base_branch, commit=newest.commit),
            latest,
            whole,
            json.loads(newest.versions),
            lambda test: self._record(executions, key, test, step=latest[test].step),
        )

    def _cutoff(self, cell: CellResult) -> float:
        """A merge is not compared with its own inputs, nor a rerun with what came after the results that it carries."""
        carried = (attempt.started for test in cell.tests if test.carried_from for attempt in test.attempts)
        return min(filter(None, (began(cell), *carried)), default=self._info.started)

    def _latest(self, executions: list[_Execution]) -> tuple[dict[str, BaselineResult], bool]:
        """The newest whole run says which tests exist. Older ones only fill in for those that it could not run."""
        latest: dict[str, BaselineResult] = {}
        whole = False
        for execution in executions:
            for name, outcome, seconds, cause, step in self._database.execute(
                """SELECT name, outcome, results.seconds, cause, step FROM results JOIN tests ON id = test
                WHERE results.cell = ?""",
                [execution.id],
            ):
                if known := latest.get(name):
                    wanted = known.outcome == "not_run"
                else:
                    wanted = execution is executions[0] or not (whole or step)
                if wanted:
                    latest[str(name)] = _result(execution.commit, outcome, seconds, cause, step)
            whole = whole or bool(execution.whole)
            if whole and all(result.outcome != "not_run" for result in latest.values()):
                break
        return latest, whole

    def _record(
        self, executions: list[_Execution], key: tuple[str, ...], test: str, *, step: bool
    ) -> list[BaselineResult]:
        [[number]] = self._database.execute(
            "SELECT id FROM tests WHERE project = ? AND workflow = ? AND cell = ? AND name = ?", (*key, test)
        )
        record: list[BaselineResult] = []
        for execution in executions:
            found = self._database.execute(
                "SELECT outcome, seconds, cause FROM results WHERE cell = ? AND test = ?", (execution.id, number)
            ).fetchone()
            absent: Outcome = "passed" if step and execution.whole else "not_run"  # a step is recorded only if it fails
            result = _result(execution.commit, *found) if found else BaselineResult(absent, 0, execution.commit)
            if result.outcome == "not_run":
                continue
            if len(record) < RECORD_RUNS:
                record.append(result)
            elif all(each.outcome in FAILURES for each in (result, *record)):
                record[-1] = record[-1]._replace(commit=execution.commit)  # it has failed for longer than the record
            else:
                break
        return record[::-1]
