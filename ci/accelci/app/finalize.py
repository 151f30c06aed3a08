"""The end of every command that makes a run: its labels, its history, its reports and its exit status."""

import contextlib
import gc
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from accelci.errors import MachineError, UsageError
from accelci.events import RunCompared
from accelci.github.job import report_to_job
from accelci.model import Comparison, Lineage, Run
from accelci.report.output import standard_output
from accelci.report.summary import print_summary
from accelci.report.write import write_reports
from accelci.results.comparison import compare, inherited
from accelci.results.comparison_fold import with_comparison
from accelci.results.comparison_past import RunPast
from accelci.results.folder import RunFolder
from accelci.results.history.database import HistoryError, reading
from accelci.results.history.lineage import lineage_of
from accelci.results.history.past import HistoryPast
from accelci.results.history.recording import record
from accelci.results.journal import Journal
from accelci.results.verdict import exit_status


def check_baseline(path: Path | None) -> None:
    """Call before the new run's folder is made: `reports/latest` is about to point at it."""
    if path:
        _baseline(path)


@cache
def _baseline(path: Path) -> RunPast:
    try:
        return RunPast(RunFolder.open(path).load())
    except UsageError as error:
        raise UsageError(f"--baseline: {error}") from None


def finish(
    run: Run,
    folder: RunFolder,
    baseline: Path | None,
    inputs: Sequence[Comparison] = (),
    concluded: Callable[[Run, RunFolder], None] | None = None,
) -> int:
    """`inputs` are the comparisons of the runs that this one merges or repeats."""
    gc.freeze()  # the process is about to end, and Python would search all of this for garbage several times
    lineage = lineage_of(run.info)
    usable = True
    try:
        comparison = compare(run, _baseline(baseline)) if baseline else _compare_with_history(run, lineage)
    except HistoryError as error:
        _warn(error)
        comparison, usable = compare(run, None), False
    comparison = inherited(run, comparison, inputs, chosen=baseline is not None)
    run = _stored(run, folder, RunCompared(comparison=comparison, lineage=lineage))
    if concluded:
        concluded(run, folder)
    try:
        write_reports(run, folder)
    except MachineError as error:
        error.exit_status = exit_status(run) or error.exit_status  # a missing report never hides a red run
        raise
    finally:
        if usable:
            _record(run)
        report_to_job(run, folder)
        print_summary(run, folder)
    return exit_status(run)


def compare_again(run: Run, folder: RunFolder, baseline: Path) -> Run:
    if run.verdict == "cancelled" and run.signal is None:
        raise UsageError(f"{folder.path} has no end: it was killed, or is still running. Leave --baseline out.")
    return _stored(run, folder, RunCompared(comparison=compare(run, _baseline(baseline)), lineage=run.info.lineage))


def _compare_with_history(run: Run, lineage: Lineage | None) -> Comparison:
    if lineage is None or lineage.base_branch is None:
        return compare(run, None)
    with reading() as database:
        return compare(run, HistoryPast(database, run.info, lineage) if database else None)


def _stored(run: Run, folder: RunFolder, event: RunCompared) -> Run:
    """In the journal, so that `report` and `publish` show the same labels anywhere."""
    if folder.journal.is_file():
        try:
            with contextlib.closing(Journal(folder.journal, append=True)) as journal:
                journal(event)
        except OSError as error:
            standard_output().say(f"warning: cannot store the labels in {folder.journal}: {error.strerror}")
    return with_comparison(run, event)


def _record(run: Run) -> None:
    try:
        record(run)
    except HistoryError as error:
        _warn(error)


def _warn(error: HistoryError) -> None:
    standard_output().say(f"warning: the history is left as it is: {error}")
