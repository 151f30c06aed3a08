"""Metrics in words, for the terminal and for GitHub's Markdown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from accelci.model import MetricComparison, MetricStep, MetricTrend, MetricVerdict, Run
from accelci.report.text import duration, one_line, plural, shortened, spelled, table
from accelci.results.metrics.evidence import metrics_of, percent
from accelci.results.metrics.paired import LOOKS

_MOST_LINES = 40
_WORST_FIRST: tuple[MetricVerdict, ...] = ("worse", "undecided", "better", "same")


class Row(NamedTuple):
    """One comparison."""

    cell: str
    test: str
    metric: str
    verdict: str
    change: str
    interval: str
    pairs: str
    note: str


def worst_first(run: Run) -> list[MetricComparison]:
    return sorted(run.comparison.metrics, key=lambda each: _WORST_FIRST.index(each.verdict))


def base_of(run: Run) -> str:
    sessions = (session for cell in run.cells for session in reversed(cell.sessions))
    return next((session.against[:8] for session in sessions if session.against), "")


def counts_in_words(run: Run) -> str:
    """Such as `1 metric worse, 2 undecided`. Those that are the same need no word."""
    verdicts = [each.verdict for each in run.comparison.metrics]
    found = [(count, each) for each in get_args(MetricVerdict) if each != "same" and (count := verdicts.count(each))]
    return ", ".join(
        f"{f'{count:,}' if n else plural(count, 'metric')} {each}" for n, (count, each) in enumerate(found)
    )


def _note(compared: MetricComparison) -> str:
    if compared.cause or not compared.more_pairs:
        return one_line(str(compared.cause or ""), 400)
    if compared.more_pairs > 100 * LOOKS[-1]:
        return "it is so near its tolerance that more pairs would hardly decide it"
    cost = f"about {plural(compared.more_pairs, 'more pair')} ({duration(compared.more_seconds or 0)} of card time)"
    if compared.pairs + compared.more_pairs > LOOKS[-1]:
        return f"it would take {cost}, but {LOOKS[-1]} is the limit. Reduce its noise, or widen its tolerance"
    return f"it would take {cost}. Raise `metrics_budget`"


def rows_of(run: Run) -> Iterator[Row]:
    for each in worst_first(run):
        change = "" if each.change is None else percent(each.change)
        interval = "" if each.low is None or each.high is None else f"{percent(each.low)} to {percent(each.high)}"
        interval = interval or ("too few pairs" if change else "")
        yield Row(each.cell, each.test, each.metric, each.verdict, change, interval, str(each.pairs), _note(each))


def step_in_words(step: MetricStep) -> str:
    verdict = "" if step.verdict == "undecided" else f" ({step.verdict})"
    if step.after == step.until:
        return f"{percent(step.change)}{verdict} between runs of {step.until[:8]}, so no commit is the cause"
    return f"{percent(step.change)}{verdict} in {step.after[:8]}..{step.until[:8]}"


def step_lines(trends: Iterable[MetricTrend]) -> Iterator[str]:
    lines = [
        f"  {spelled(trend.cell)}  {spelled(trend.test)}  {spelled(trend.metric)}"
        f"{trend.model and f' on {spelled(trend.model)}'}: {spelled(step_in_words(step))}"
        for trend in trends
        for step in trend.steps
    ]
    yield from _at_most("Steps in the history of metrics", lines[:_MOST_LINES], len(lines))


def _at_most(title: str, lines: list[str], count: int) -> Iterator[str]:
    if lines:
        yield from (f"\n{title}", *lines)
    if count > _MOST_LINES:
        yield f"  and {count - _MOST_LINES:,} more"


def terminal_lines(run: Run) -> Iterator[str]:
    if rows := [*rows_of(run)]:
        head = ("Cell", "Test", "Metric", "Verdict", "Change", "90% interval", "Pairs")
        shown = rows[:_MOST_LINES]
        title, *lines = table([head, *([shortened(text, 120) for text in row[:-1]] for row in shown)], indent=2)
        notes = ([line, f"    {row.note}"] if row.note else [line] for line, row in zip(lines, shown, strict=True))
        lines = [title, *(line for pair in notes for line in pair)]
        yield from _at_most(f"Metrics, against {spelled(base_of(run))}", lines, len(rows))
    elif any(cell.metrics for cell in run.info.cells):
        tests = ((cell.name, test) for cell in run.cells for test in cell.tests)
        values = [
            (cell, shortened(test.id, 120), shortened(metric.name, 120), f"{metric.value:.6g}")
            for cell, test in tests
            for metric in metrics_of(test)
        ]
        yield from _at_most("Metrics", table(values[:_MOST_LINES], indent=2), len(values))
    yield from step_lines(run.comparison.trends)
