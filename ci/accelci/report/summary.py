"""The end of a run's output: what went wrong, the counts, and the verdict last."""

import contextlib
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from accelci.model import FAILURES, Attempt, Change, ChangeKind, Quarantine, Run
from accelci.names import as_typed
from accelci.report import findings, metrics, suspects
from accelci.report.card_time import card_time_in_words
from accelci.report.findings import CAUSES_IN_FULL, LISTED, NEVER_GROUPED, SAME_CAUSE_LISTED, CellTest
from accelci.report.output import standard_output
from accelci.report.selection import selection_in_words, selections_of
from accelci.report.text import duration, one_line, place, plural, printable, shortened, spelled, table
from accelci.results.folder import RunFolder
from accelci.results.warnings import WarningGroup, warning_groups

_Item = TypeVar("_Item")

_CHANGES_LISTED = 5
_MESSAGE_LINES = 6
_EXCERPT_LINES = 12
_PRINTED_LINES = 8
_FIRST_STACK = re.compile(r".*\n  Main thread .*\n(?:    .*\n?)+")
_LINE_CHARACTERS = 400
_CHANGE_TITLES: dict[ChangeKind, str] = {
    "now_skipped": "Used to run, now skipped",
    "now_blocked": "Used to run, now blocked by a failed step",
    "fixed": "Fixed",
    "slower": "Much slower",
    "added": "Added",
    "removed": "Removed",
}


def print_summary(run: Run, folder: RunFolder) -> None:
    output = standard_output()
    output.say("\n".join(_summary(run, folder)))
    output.finish(hurry=run.verdict == "cancelled")  # Actions kills a cancelled job within seconds


def _summary(run: Run, folder: RunFolder) -> Iterator[str]:
    found = findings.findings_of(run)
    causes = findings.by_cause(found.failures)
    if len(found.failures) <= NEVER_GROUPED:
        causes = [[entry] for group in causes for entry in group]
    causes = sorted((sorted(group, key=_is_old) for group in causes), key=lambda group: _is_old(group[0]))
    for group in causes[:CAUSES_IN_FULL]:
        yield ""
        yield from _failure(group, run, folder)
    with_cause = partial(_with_cause, run)
    others = [entry for group in causes[CAUSES_IN_FULL:] for entry in group]
    yield from _section("Further failures", others, with_cause)
    yield from _section("Causes, by bisection", suspects.culprits(found), _with_note)
    yield from _section("Not run", findings.by_reason(found.not_run), _with_reason)
    yield from _section("Skipped as too wide", findings.by_reason(found.too_wide), _with_reason)
    yield from _section("Flaky: passed on a retry", found.flaky, with_cause)
    yield from _section(suspects.ORDER_TITLE, suspects.order_commands(run.info, found), _with_note, _CHANGES_LISTED)
    yield from _section("Muted failures", found.muted, with_cause)
    yield from _section("Muted, but passing again", found.recovered, lambda entry: entry.name)
    leaks = [f"{_name(entry)}: {one_line('; '.join(entry.test.leaks))}" for entry in found.leaking]
    yield from _section("Left processes behind", leaks, str)
    if run.info.selection.repeat > 1:
        yield from _failure_rates(run)
    yield from _changes(run, _CHANGES_LISTED)
    yield from metrics.terminal_lines(run)
    warned = warning_groups(run)
    yield from _section("New warnings from the tests", [each for each in warned if each.new_in], _warning)
    yield from _section(
        "Warnings from the tests", [each for each in warned if not each.new_in], _warning, _CHANGES_LISTED
    )
    chosen = [f"{spelled(cell)}: {selection_in_words(result)}" for cell, result in selections_of(run)]
    yield from _section("Selection", chosen, str)
    yield from _section("Quarantined cards", run.quarantines, _quarantine)
    yield from _section("Warnings", run.warnings, lambda warning: one_line(warning, 1000))
    yield ""
    yield from _cells(run)
    yield ""
    for earlier, count in found.carried.items():
        yield f"{plural(count, 'result')} carried over from run {spelled(earlier)}."
    if run.info.mixed:
        yield "This run is mixed: its results are not all of one source, so it cannot be published for a commit."
    if card_time := card_time_in_words(run):
        yield card_time
    if counts := findings.label_counts_in_words(found):
        yield f"Failures: {counts}. {findings.baseline_in_words(run)}"
    elif run.comparison.baseline:
        yield findings.baseline_in_words(run)
    yield f"{run.verdict.upper()}{_cancelled_by(run)} in {duration(run.seconds)}: {findings.run_in_words(run)}"
    yield f"Report: {as_typed(folder.page if folder.page.is_file() else folder.path)}"


def _changes(run: Run, most: int) -> Iterator[str]:
    for kind, title in _CHANGE_TITLES.items():
        changes = [change for change in run.comparison.changes if change.kind == kind]
        yield from _section(title, changes, _change, max(most, LISTED) if kind == "now_skipped" else most)
    versions = [f"{v.cell} on {v.host}: {v.name} {v.before} -> {v.now}" for v in run.comparison.versions]
    yield from _section("Versions that differ from the baseline", versions, one_line)


def comparison_lines(run: Run) -> Iterator[str]:
    """All that it has against its baseline, with nothing left out."""
    found, old = findings.findings_of(run), run.comparison.baseline
    if old is None:
        yield "The two runs have no cell in common."
        return
    yield f"From run {spelled(old.run)} to run {spelled(run.info.id)}"
    new, still = ([entry for entry in found.failures if _is_old(entry) == was] for was in (False, True))
    lines = [
        *_section("New failures", new, partial(_with_cause, run), sys.maxsize),
        *_section("Failed before too", still, partial(_with_cause, run), sys.maxsize),
        *_section("Flaky: passed on a retry", found.flaky, partial(_with_cause, run), sys.maxsize),
        *_changes(run, sys.maxsize),
        *_section("New warnings from the tests", [each for each in warning_groups(run) if each.new_in], _warning),
    ]
    yield from lines or ["Nothing differs in the tests that both runs have."]


def _section(title: str, items: Sequence[_Item], line: Callable[[_Item], str], most: int = LISTED) -> Iterator[str]:
    if items:
        yield f"\n{title}"
        yield from (f"  {line(item)}" for item in items[:most])
        if len(items) > most:
            yield f"  and {len(items) - most:,} more"


def _name(entry: CellTest) -> str:
    return shortened(entry.name, _LINE_CHARACTERS)


def _is_old(entry: CellTest) -> bool:
    return entry.kind in ("already_failing", "flaky")


def _label(run: Run, entry: CellTest) -> str:
    """With a space before it. Without a baseline, one line at the end says so, and not every failure."""
    says_nothing = run.comparison.baseline is None and (entry.kind == "unknown" or entry.test.outcome == "flaky")
    if entry.label is None or says_nothing:
        return ""
    return f" [{findings.label_in_words(entry.label, run.comparison)}]"


def _with_cause(run: Run, entry: CellTest) -> str:
    return f"{_name(entry)}: {one_line(entry.test.message, 160) or entry.test.outcome}{_label(run, entry)}"


def _with_note(note: suspects.Note) -> str:
    return f"{_name(note.entry)}\n    {note.text}"


def _change(change: Change) -> str:
    name = shortened(f"{spelled(change.cell)}  {spelled(change.test)}", _LINE_CHARACTERS)
    if excuse := findings.excuse_in_words(change):
        return f"{name}: {excuse}"
    if change.seconds is None or change.seconds_before is None:
        return name
    return f"{name}: {duration(change.seconds_before)} -> {duration(change.seconds)}"


def _warning(group: WarningGroup) -> str:
    return f"{one_line(f'{group.first.category}: {group.first.message}', 300)} ({findings.warning_in_words(group)})"


def _quarantine(card: Quarantine) -> str:
    line = f"{place(card.host, [card.device])} ({spelled(card.vendor)}): {one_line(card.reason)}"
    return f"{line}\n    {one_line(card.advice, 1000)}" if card.advice else line


def _with_reason(group: Sequence[CellTest]) -> str:
    first = group[0].test
    cells = list(dict.fromkeys(spelled(entry.cell) for entry in group))
    where = ", ".join(cells) if len(cells) <= 3 else plural(len(cells), "cell")
    if all(entry.test.step for entry in group):
        who = where
    else:
        who = _name(group[0]) if len(group) == 1 else f"{plural(len(group), 'test')} in {where}"
    cause = one_line(first.message, 1000) or findings.why_not_run(first)
    return f"{who}: {cause}{' [machine]' if first.reason == 'machine' else ''}"


def _lines(text: str) -> list[str]:
    return [shortened(line.rstrip(), _LINE_CHARACTERS) for line in printable(text).split("\n") if line.strip()]


def _failure(group: Sequence[CellTest], run: Run, folder: RunFolder) -> Iterator[str]:
    """One of them in full, and the names of those with the same cause."""
    cell, test, _ = group[0]
    yield f"{test.outcome.upper()}  {_name(group[0])}"
    if label := _label(run, group[0]):
        yield f" {label}"
    message = _lines(test.message[:20_000])[:_MESSAGE_LINES]
    yield from (f"  {line}" for line in message)
    if failed := findings.failed_attempts(test):
        attempt = failed[-1]
        details, printed = _lines(_traceback_of(attempt)[-8_000:]), findings.own_output(attempt, folder)
        excerpt = (details or _lines(printed))[-_EXCERPT_LINES:]
        yield from (f"  | {line}" for line in excerpt if excerpt != message)
        if details and (ending := [line for line in _lines(printed)[-_PRINTED_LINES:] if line not in excerpt]):
            yield from ("  it printed last:", *(f"  | {line}" for line in ending))
        tries = f" ({len(failed)} of {len(test.attempts)} attempts failed)" if len(test.attempts) > 1 else ""
        yield f"  {findings.attempt_in_words(attempt)}{tries}"
        if attempt.log and folder.log_path(attempt.log):
            yield f"  log:    {as_typed(folder.path / attempt.log)}"
        if attempt.device_log and folder.log_path(attempt.device_log):
            yield f"  card log: {as_typed(folder.path / attempt.device_log)}"
        if attempt.fault:
            yield f"  hint:   {one_line(attempt.fault)}"
    if command := findings.repeat_command(run.info, cell, test):
        yield f"  repeat: {command}"
    if same := group[1:]:
        yield f"  {len(same):,} more with this cause:"
        yield from (f"    {_name(entry)}{_label(run, entry)}" for entry in same[:SAME_CAUSE_LISTED])
        if len(same) > SAME_CAUSE_LISTED:
            yield f"    and {len(same) - SAME_CAUSE_LISTED:,} more"


def _failure_rates(run: Run) -> Iterator[str]:
    """Skips and attempts that were cut short say nothing about a test or a card, so they do not count."""
    by_test: dict[str, list[bool]] = defaultdict(list)  # whether each attempt failed
    by_card: dict[str, list[bool]] = defaultdict(list)
    # Card 0 of one runner need not be card 0 of another on the same host.
    runners = {cell.name: f" ({spelled(cell.runner)})" for cell in run.info.cells if cell.runner}
    for cell in run.cells:
        for test in cell.tests:
            for attempt in test.attempts:
                if not test.step and attempt.outcome not in ("skipped", "not_run"):
                    failed = attempt.outcome in FAILURES
                    by_test[CellTest(cell.name, test).name].append(failed)
                    for host, device, decided in attempt.cards:
                        by_card[place(host, [device]) + runners.get(cell.name, "")].append(failed and decided)
    yield from _section("Failure rate per test", _rates(by_test), str)
    yield from _section("Failure rate per card", _rates(by_card), str)


def _rates(failed: dict[str, list[bool]]) -> list[str]:
    percent = {name: 100 * sum(attempts) / len(attempts) for name, attempts in failed.items()}
    worst_first = sorted(percent, key=lambda name: (-percent[name], name))
    return [f"{name}: {sum(failed[name])} of {len(failed[name])} failed ({percent[name]:.3g}%)" for name in worst_first]


def _cells(run: Run) -> list[str]:
    rows = [(cell.name, str(cell.verdict), findings.cell_in_words(cell)) for cell in run.cells]
    rows += [
        (cell.name, "waits" if cell.waits else "left out", findings.why_left_out(cell))
        for cell in run.info.cells
        # Whoever narrowed a run knows why the rest is missing.
        if not cell.selected and (not cell.due or not run.cells or not run.info.selection.narrowed)
    ]
    return table(rows)


def _cancelled_by(run: Run) -> str:
    if run.verdict != "cancelled":
        return ""
    if run.signal is None:
        return " (its journal has no end: it was killed)"
    with contextlib.suppress(ValueError):
        return f" by {signal.Signals(run.signal).name}"
    return f" by signal {run.signal}"


def _traceback_of(attempt: Attempt) -> str:
    """Of a hang's stacks, only the first: that is the main thread of the rank that differs."""
    first = _FIRST_STACK.match(attempt.details) if attempt.timed_out else None
    return first[0].rstrip() if first else findings.details_of(attempt)
