"""The history, as tables for a terminal or as data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from accelci.errors import UsageError
from accelci.report.text import duration, one_line, place, plural, shortened, spelled, table, utc
from accelci.results.baseline import RECORD_RUNS
from accelci.results.history import queries
from accelci.results.history.selections import scores

if TYPE_CHECKING:  # some Pythons lack it
    from sqlite3 import Connection

_TESTS = 10
_CARDS = 32
_ALL = -1  # to SQLite


def overview_lines(database: Connection, project: str) -> Iterator[str]:
    yield f"{spelled(project)}: {plural(queries.run_count(database, project), 'run')}"
    flaky = [(f"{hits} of {runs}", *names) for *names, hits, runs in queries.flakiest(database, project, _TESTS)]
    yield from _table("Flakiest tests", ("flaky runs", "workflow", "cell", "test"), flaky)
    slow = [
        (f"{duration(seconds)} (timed out)" if timed_out else duration(seconds), *names)
        for *names, seconds, timed_out in queries.slowest(database, project, _TESTS)
    ]
    yield from _table("Slowest tests", ("last time", "workflow", "cell", "test"), slow)
    chosen = [
        (f"{missed:,} of {failures:,}", f"{scored:,}", f"{narrowed:,}", duration(saved), *names)
        for *names, narrowed, saved, scored, failures, missed in scores(database, project)
    ]
    if chosen:
        heading = ("failures missed", "whole runs", "selected runs", "card time saved", "workflow", "cell")
        yield from _table("Selection", heading, chosen)
    cards = [
        (place(host, [device]), vendor, f"{failures:,} of {attempts:,} ({failures / attempts:.0%})", f"{spoiled:,}")
        for host, vendor, device, attempts, failures, spoiled in queries.by_card(database, project)
    ]
    yield from _table("Failures by card", ("card", "vendor", "failed attempts", "cut short"), cards[:_CARDS])
    if len(cards) > _CARDS:
        yield f"  and {len(cards) - _CARDS:,} more"


def record_lines(database: Connection, project: str, pattern: str) -> Iterator[str]:
    tests = queries.tests_named(database, project, pattern)
    if not tests:
        raise UsageError(f"the history of {spelled(project)} has no test that matches '{spelled(pattern)}'")
    yield f"{spelled(project)}: {plural(len(tests), 'match', 'matches')}"
    for number, names in list(tests.items())[:_TESTS]:
        rows = [
            (
                utc(result["started"], "%Y-%m-%d %H:%M"),
                result["outcome"].replace("_", " "),
                duration(result["seconds"]),
                result["branch"] or "-",
                (result["commit_id"] or "-")[:8],
                place(result["host"], map(int, filter(None, result["devices"].split(",")))),
                one_line(result["cause"], 100),
            )
            for result in queries.record_of(database, number, RECORD_RUNS)
        ]
        heading = ("when (UTC)", "outcome", "time", "branch", "commit", "where", "cause")
        yield from _table("  ".join(map(spelled, names)), heading, rows)
    if len(tests) > _TESTS:
        yield f"\n{len(tests) - _TESTS:,} more match. Give a longer name."


def overview_data(database: Connection | None, project: str) -> dict[str, object]:
    """As `history --json` prints it. No list is cut."""
    test = ("workflow", "cell", "test")
    flaky = queries.flakiest(database, project, _ALL) if database else ()
    slow = queries.slowest(database, project, _ALL) if database else ()
    cards = queries.by_card(database, project) if database else ()
    return {
        "project": project,
        "runs": queries.run_count(database, project) if database else 0,
        "flakiest": _named((*test, "flaky_runs", "runs"), flaky),
        "slowest": _named((*test, "seconds", "timed_out"), ((*row, bool(timed_out)) for *row, timed_out in slow)),
        "cards": _named(("host", "vendor", "id", "attempts", "failures", "cut_short"), cards),
        "selection": _named(
            ("workflow", "cell", "selected_runs", "card_seconds_saved", "whole_runs", "failures", "missed"),
            scores(database, project) if database else (),
        ),
    }


def record_data(database: Connection | None, project: str, pattern: str) -> dict[str, object]:
    fields, tests = ("started", "outcome", "seconds", "branch", "commit", "host", "devices", "cause"), []
    for number, (workflow, cell, test) in queries.tests_named(database, project, pattern).items() if database else ():
        results = _named(fields, queries.record_of(database, number, RECORD_RUNS) if database else ())
        results = [{**each, "devices": [*map(int, filter(None, each["devices"].split(",")))]} for each in results]
        tests.append({"workflow": workflow, "cell": cell, "test": test, "results": results})
    return {"project": project, "tests": tests}


def _named(fields: Sequence[str], rows: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(fields, row, strict=True)) for row in rows]


def _table(title: str, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield f"\n{title}"
    cut = [[shortened(text, 400) for text in row] for row in (heading, *rows)]
    yield from table(cut, indent=2) if rows else ["  none"]
