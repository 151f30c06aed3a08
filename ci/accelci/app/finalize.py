"""The end of every command that makes a run: its labels, its history, its reports and its exit status."""

import contextlib
import gc
import importlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol

from accelci.errors import MachineError, UsageError
from accelci.events import Emit, RunCompared
from accelci.masking.mask import MASK
from accelci.model import Comparison, Lineage, MetricTrend, Run
from accelci.results.comparison import RunBaseline, compare, inherited
from accelci.results.fold import with_comparison
from accelci.results.folder import Journal, RunFolder
from accelci.results.history.database import HistoryError, reading, record
from accelci.results.history.lineage import lineage_of
from accelci.results.history.metrics import trends_of_run
from accelci.results.history.queries import HistoryBaseline
from accelci.results.verdict import exit_status, how_altered, judge

_STARTING_SECONDS = 0.1
_WRITERS = ("accelci.report.write", "accelci.report.summary", "accelci.github.job", "rich.console", "rich.table")


class Reporter(Protocol):
    """Shows a run to the user."""

    def say(self, text: str) -> None: ...

    def progress(self, folder: RunFolder) -> contextlib.AbstractContextManager[Emit]:
        """Takes the events of a run while it goes."""

    def summary(self, run: Run, folder: RunFolder) -> None: ...


def check_baseline(path: Path | None) -> None:
    """Call before the new run's folder is made: `reports/latest` is about to point at it."""
    if path:
        _baseline(path)


@cache
def _baseline(path: Path) -> RunBaseline:
    try:
        run = RunFolder.open(path).load()
    except UsageError as error:
        raise UsageError(f"--baseline: {error}") from None
    if how := how_altered(run.info):
        raise UsageError(f"--baseline: the run in {path} {how}. `accelci compare` takes any two runs.")
    return RunBaseline(run)


def finish(
    run: Run,
    folder: RunFolder,
    reporter: Reporter,
    baseline: Path | None,
    inputs: Sequence[Run] = (),
    concluded: Callable[[Run, RunFolder], None] | None = None,
) -> int:
    """`inputs` are the runs that this one merges or repeats."""
    gc.freeze()  # the process is about to end, and Python would search all of this for garbage several times
    lineage = lineage_of(run.info)
    run = replace(run, info=replace(run.info, lineage=lineage))
    history_error = None
    try:
        comparison = compare(run, _baseline(baseline)) if baseline else _compare_with_history(run, lineage)
    except HistoryError as error:
        comparison, history_error = compare(run, None), error
    comparison = inherited(run, comparison, inputs, chosen=baseline is not None)
    comparison = replace(comparison, trends=_trends(run, inputs, has_history=not history_error))
    run = _stored(run, folder, RunCompared(comparison=comparison, lineage=lineage), reporter)
    if concluded:
        concluded(run, folder)
    try:
        _write_reports(run, folder)
    except MachineError as error:
        error.exit_status = exit_status(run) or error.exit_status  # a missing report never hides a red run
        raise
    finally:
        if history_error := history_error or _record(run, folder):
            reporter.say(f"warning: the history is left as it is: {history_error}")
        reporter.summary(run, folder)
    return exit_status(run)


def against_baseline(run: Run, baseline: Path) -> Run:
    """With new labels and verdicts, which are not stored."""
    return judge(replace(run, comparison=compare(run, _baseline(baseline))))


def rebuild_reports(folder: RunFolder, reporter: Reporter) -> None:
    run = folder.load()
    try:
        _write_reports(run, folder)
    finally:
        reporter.summary(run, folder)


def import_writers_meanwhile() -> None:
    """They take over 0.1 s to import, which costs nothing while a run waits for its first workers."""
    threading.Timer(_STARTING_SECONDS, lambda: [importlib.import_module(name) for name in _WRITERS]).start()


def _write_reports(run: Run, folder: RunFolder) -> None:
    from accelci.report.write import write_reports

    write_reports(run, folder)


def _compare_with_history(run: Run, lineage: Lineage | None) -> Comparison:
    if lineage is None or lineage.base_branch is None:
        return compare(run, None)
    with reading() as database:
        return compare(run, HistoryBaseline(database, run.info, lineage) if database else None)


def _trends(run: Run, inputs: Sequence[Run], *, has_history: bool) -> tuple[MetricTrend, ...]:
    """The longest of each, since the history may be on the machine where an input ran."""
    trends = [trend for earlier in inputs for trend in earlier.comparison.trends]
    if has_history and any(cell.metrics for cell in run.info.cells) and not how_altered(run.info):
        with contextlib.suppress(HistoryError), reading() as database:
            trends += trends_of_run(database, run)
    trends.sort(key=lambda trend: len(trend.points))
    return tuple({(trend.cell, trend.test, trend.metric, trend.model): trend for trend in trends}.values())


def _stored(run: Run, folder: RunFolder, event: RunCompared, reporter: Reporter) -> Run:
    """In the journal, so that `report` and `publish` show the same labels anywhere."""
    event = MASK.record(event)
    if folder.journal.is_file():
        try:
            with contextlib.closing(Journal(folder.journal, append=True)) as journal:
                journal(event)
        except OSError as error:
            reporter.say(f"warning: cannot store the labels in {folder.journal}: {error.strerror}")
    return judge(with_comparison(run, event))


def _record(run: Run, folder: RunFolder) -> HistoryError | None:
    try:
        record(run)
        if any(folder.usage(cell.name).is_dir() for cell in run.cells):
            from accelci.results.history.selections import keep_records

            keep_records(run, folder)
    except HistoryError as error:
        return error
    return None
