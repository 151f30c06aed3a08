"""The end of a run's output: what went wrong, the counts, and the verdict last."""

import contextlib
import signal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from accelci.model import FAILURES, Attempt, Run
from accelci.report import describe
from accelci.report.findings import Entry, by_cause, by_reason, findings_of
from accelci.report.logs import find_log, log_tail
from accelci.report.output import standard_output
from accelci.report.text import duration, one_line, place, plural, printable, shortened, spelled
from accelci.results.folder import RunFolder

_Item = TypeVar("_Item")

_NEVER_GROUPED = 10
_CAUSES_IN_FULL = 20
_LISTED = 20
_SAME_CAUSE_LISTED = 5
_MESSAGE_LINES = 6
_EXCERPT_LINES = 12
_LINE_CHARACTERS = 400


def print_summary(run: Run, folder: RunFolder) -> None:
    output = standard_output()
    output.say("\n".join(_summary(run, folder)))
    output.finish(hurry=run.verdict == "cancelled")  # Actions kills a cancelled job within seconds


def _summary(run: Run, folder: RunFolder) -> Iterator[str]:
    found = findings_of(run)
    causes = by_cause(found.failures)
    if len(found.failures) <= _NEVER_GROUPED:
        causes = [[entry] for group in causes for entry in group]
    for group in causes[:_CAUSES_IN_FULL]:
        yield ""
        yield from _failure(group, run, folder)
    others = [entry for group in causes[_CAUSES_IN_FULL:] for entry in group]
    yield from _section("Further failures", others, _with_cause)
    yield from _section("Not run", by_reason(found.not_run), _with_reason)
    yield from _section("Skipped as too wide", by_reason(found.too_wide), _with_reason)
    yield from _section("Flaky: passed on a retry", found.flaky, _with_cause)
    yield from _section("Muted failures", found.muted, _with_cause)
    yield from _section("Muted, but passing again", found.recovered, lambda entry: entry.name)
    yield from _section("Left processes behind", found.leaking, _with_leaks)
    if run.info.selection.repeat > 1:
        yield from _failure_rates(run)
    yield from _section("Warnings", run.warnings, lambda warning: one_line(warning, 1000))
    yield ""
    yield from _cells(run)
    yield ""
    for earlier, count in found.carried.items():
        yield f"{plural(count, 'result')} carried over from run {spelled(earlier)}."
    if run.info.mixed:
        yield "This run is mixed: the source changed between its results, so it cannot be published for a commit."
    yield f"{run.verdict.upper()}{_cancelled_by(run)} in {duration(run.seconds)}: {describe.run_in_words(run)}"
    yield f"Report: {folder.page if folder.page.is_file() else folder.path}"


def _section(title: str, items: Sequence[_Item], line: Callable[[_Item], str]) -> Iterator[str]:
    if items:
        yield f"\n{title}"
        yield from (f"  {line(item)}" for item in items[:_LISTED])
        if len(items) > _LISTED:
            yield f"  and {len(items) - _LISTED:,} more"


def _name(entry: Entry) -> str:
    return shortened(entry.name, _LINE_CHARACTERS)


def _with_cause(entry: Entry) -> str:
    return f"{_name(entry)}: {one_line(entry.test.message, 160) or entry.test.outcome}"


def _with_leaks(entry: Entry) -> str:
    return f"{_name(entry)}: {one_line('; '.join(entry.test.leaks))}"


def _with_reason(group: Sequence[Entry]) -> str:
    first = group[0].test
    cells = list(dict.fromkeys(spelled(entry.cell) for entry in group))
    where = ", ".join(cells) if len(cells) <= 3 else plural(len(cells), "cell")
    if all(entry.test.step for entry in group):
        who = where
    else:
        who = _name(group[0]) if len(group) == 1 else f"{plural(len(group), 'test')} in {where}"
    cause = one_line(first.message, 1000) or describe.why_not_run(first)
    return f"{who}: {cause}"


def _lines(text: str) -> list[str]:
    return [shortened(line.rstrip(), _LINE_CHARACTERS) for line in printable(text).split("\n") if line.strip()]


def _failure(group: Sequence[Entry], run: Run, folder: RunFolder) -> Iterator[str]:
    """One of them in full, and the names of those with the same cause."""
    cell, test = group[0]
    yield f"{test.outcome.upper()}  {_name(group[0])}"
    message = _lines(test.message[:20_000])[:_MESSAGE_LINES]
    yield from (f"  {line}" for line in message)
    if failed := describe.failed_attempts(test):
        attempt = failed[-1]
        excerpt = _excerpt(attempt, folder)
        yield from (f"  | {line}" for line in excerpt if excerpt != message)
        tries = f" ({len(failed)} of {len(test.attempts)} attempts failed)" if len(test.attempts) > 1 else ""
        yield f"  {describe.attempt_in_words(attempt)}{tries}"
        if attempt.log and find_log(folder, attempt.log):
            yield f"  log:    {folder.path / attempt.log}"
    if command := describe.repeat_command(run.info, cell, test):
        yield f"  repeat: {command}"
    if same := group[1:]:
        yield f"  {len(same):,} more with this cause:"
        yield from (f"    {_name(entry)}" for entry in same[:_SAME_CAUSE_LISTED])
        if len(same) > _SAME_CAUSE_LISTED:
            yield f"    and {len(same) - _SAME_CAUSE_LISTED:,} more"


def _excerpt(attempt: Attempt, folder: RunFolder) -> list[str]:
    text = describe.details_of(attempt)[-8_000:] or log_tail(folder, attempt.log, 8_000)
    return _lines(text)[-_EXCERPT_LINES:]


def _failure_rates(run: Run) -> Iterator[str]:
    """Skips and attempts that were cut short say nothing about a test or a card, so they do not count."""
    by_test: list[tuple[str, bool]] = []
    by_card: list[tuple[str, bool]] = []
    for cell in run.cells:
        for test in cell.tests:
            name = _name(Entry(cell.name, test))
            for attempt in test.attempts:
                if not test.step and attempt.outcome not in ("skipped", "not_run"):
                    failed = attempt.outcome in FAILURES
                    by_test.append((name, failed))
                    by_card += [(_card(run, cell.name, attempt, device), failed) for device in attempt.devices]
    yield from _section("Failure rate per test", _rates(by_test), str)
    yield from _section("Failure rate per card", _rates(by_card), str)


def _card(run: Run, cell: str, attempt: Attempt, device: int) -> str:
    # Card 0 of one runner need not be card 0 of another on the same host.
    runner = next((known.runner for known in run.info.cells if known.name == cell), "")
    return f"{place(attempt.host, [device])}{f' ({spelled(runner)})' if runner else ''}"


def _rates(trials: Iterable[tuple[str, bool]]) -> list[str]:
    tried: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    for name, failure in trials:
        tried[name] += 1
        failed[name] += failure
    worst_first = sorted(tried, key=lambda name: (-failed[name] / tried[name], name))
    return [
        f"{name}: {failed[name]} of {tried[name]} failed ({100 * failed[name] / tried[name]:.3g}%)"
        for name in worst_first
    ]


def _cells(run: Run) -> Iterator[str]:
    rows = [(spelled(cell.name), str(cell.verdict), describe.cell_in_words(cell)) for cell in run.cells]
    rows += [
        (spelled(cell.name), "left out", describe.why_left_out(cell))
        for cell in run.info.cells
        # Whoever narrowed a run knows why the rest is missing.
        if not cell.selected and (cell.unaffected or not run.cells or not run.info.selection.narrowed)
    ]
    name_width, verdict_width = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for name, verdict, words in rows:
        yield f"{name:{name_width}}  {verdict:{verdict_width}}  {words}"


def _cancelled_by(run: Run) -> str:
    if run.verdict != "cancelled":
        return ""
    if run.signal is None:
        return " (its journal has no end: it was killed, or is still running)"
    with contextlib.suppress(ValueError):
        return f" by {signal.Signals(run.signal).name}"
    return f" by signal {run.signal}"
