"""Metrics in the history, and their trends on a branch."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from accelci.model import CellResult, MetricStep, MetricTrend, Run
from accelci.results.metrics.steps import find_steps

if TYPE_CHECKING:
    from sqlite3 import Connection

# `branch` is set as in `cells`. `card` names the host and its devices, and `versions` are that host's.
METRICS_TABLE = """CREATE TABLE IF NOT EXISTS metrics (
    project TEXT NOT NULL, workflow TEXT NOT NULL, cell TEXT NOT NULL, test TEXT NOT NULL, name TEXT NOT NULL,
    model TEXT NOT NULL, started REAL NOT NULL, branch TEXT, commit_id TEXT, card TEXT NOT NULL, value REAL NOT NULL,
    better TEXT, tolerance REAL NOT NULL, versions TEXT NOT NULL,
    PRIMARY KEY (project, workflow, cell, test, name, model, started)) WITHOUT ROWID"""
_LATEST_RUNS = 100


class _Row(NamedTuple):
    project: str
    workflow: str
    cell: str
    test: str
    name: str
    model: str
    started: float
    branch: str | None
    commit: str | None
    card: str
    value: float
    better: str | None
    tolerance: float
    versions: str


def _rows_of(run: Run, cell: CellResult) -> Iterator[_Row]:
    """A value is known by when its attempt began, so no merge or re-run doubles it."""
    info = run.info
    commit = None if info.dirty or info.mixed else info.commit
    for test in (test for test in cell.tests if not test.carried_from):
        attempt = next((each for each in reversed(test.attempts) if each.metrics), None)
        for metric in attempt.metrics if attempt else ():
            assert attempt
            assert info.lineage
            yield _Row(
                *(info.lineage.project, info.workflow, cell.name, test.id, metric.name, metric.model),
                started=attempt.started or info.started,
                branch=info.lineage.branch if commit else None,
                commit=commit,
                card=f"{attempt.host} {','.join(map(str, attempt.devices))}",
                value=metric.value,
                better=metric.better,
                tolerance=metric.tolerance,
                versions=json.dumps(cell.versions.get(attempt.host, {})),
            )


def record_metrics(database: Connection, run: Run, cell: CellResult) -> None:
    database.executemany(
        f"INSERT OR IGNORE INTO metrics VALUES (?{', ?' * (len(_Row._fields) - 1)})", _rows_of(run, cell)
    )


def _recorded(database: Connection | None, project: str, branch: str) -> list[_Row]:
    if not database or not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'metrics'").fetchone():
        return []
    found = database.execute("SELECT * FROM metrics WHERE project = ? AND branch = ?", [project, branch])
    return [_Row(*row) for row in found]


def _series(rows: Sequence[_Row]) -> dict[tuple[object, ...], list[_Row]]:
    series: dict[tuple[object, ...], list[_Row]] = defaultdict(list)
    for row in sorted({row[:7]: row for row in rows}.values(), key=lambda row: row.started):
        series[row[:6]].append(row)
    return series


def _trend(rows: Sequence[_Row]) -> MetricTrend:
    rows, last = rows[-_LATEST_RUNS:], rows[-1]
    commits = [row.commit or "" for row in rows]
    steps = (
        MetricStep(
            at=step.at,
            after=commits[step.after],
            until=commits[step.until],
            change=step.change,
            verdict="undecided"
            if not last.better
            else "worse"
            if (step.change > 0) == (last.better == "lower")
            else "better",
        )
        for step in find_steps([row.value for row in rows], [row.card for row in rows], last.tolerance)
    )
    points = tuple(zip(commits, (row.value for row in rows), strict=True))
    return MetricTrend(
        cell=last.cell, test=last.test, metric=last.name, model=last.model, points=points, steps=tuple(steps)
    )


def trends_of_run(database: Connection | None, run: Run) -> tuple[MetricTrend, ...]:
    """Those of its own metrics and card models, on its base branch. A run of that branch is their last point."""
    lineage = run.info.lineage
    if not lineage or not (branch := lineage.base_branch):
        return ()
    own = [row for cell in run.cells for row in _rows_of(run, cell)]
    counted = [row for row in own if row.branch == branch and not run.info.untrusted]
    series = _series([*_recorded(database, lineage.project, branch), *counted]) if own else {}
    return tuple(_trend(series[key]) for key in dict.fromkeys(row[:6] for row in own) if len(series.get(key, ())) > 1)


def trends_of_branch(database: Connection | None, project: str, branch: str) -> list[MetricTrend]:
    return [_trend(rows) for rows in _series(_recorded(database, project, branch)).values()]
