"""What a cell's metrics tell the judge: which comparisons stand, and what is wrong or still owed."""

from collections.abc import Iterator
from dataclasses import replace

from accelci.causes import Cause, Why
from accelci.model import FAILURES, CellInfo, CellResult, Metric, MetricComparison, Outcome, TestResult
from accelci.names import NamePatterns
from accelci.results.skips import some

MISSING_METRICS = "missing metrics"
COMPARISON = "comparison"
_OF_TEST = "metrics: "  # begins the entry of a test whose comparison makes its cell red
_ERRORS = (Why.METRIC_VANISHED, Why.FAILED_IN_PAIR)


def metrics_of(test: TestResult) -> tuple[Metric, ...]:
    """Those of its last attempt that gave any."""
    return next((attempt.metrics for attempt in reversed(test.attempts) if attempt.metrics), ())


def percent(change: float) -> str:
    return ">+999%" if change > 9.99 else f"{change:+.1%}"


def standing_comparisons(cell: CellResult) -> list[MetricComparison]:
    """A test's latest. But `worse` stands until a later session has decided otherwise: no doubt takes it back."""
    by_test: dict[str, dict[str, MetricComparison]] = {}
    for session in cell.sessions:
        for test in by_test.keys() & {each.test for each in session.compared}:
            by_test[test] = {name: each for name, each in by_test[test].items() if each.verdict == "worse"}
        for each in session.compared:
            known = by_test.setdefault(each.test, {})
            if each.verdict != "undecided" or each.metric not in known:
                known[each.metric] = replace(each, cell=cell.name)
    return [each for known in by_test.values() for each in known.values()]


def _is_error(compared: MetricComparison) -> bool:
    return compared.cause is not None and compared.cause.kind in _ERRORS


def _lacks_base(compared: MetricComparison) -> bool:
    return compared.cause is not None and compared.cause.kind is Why.BASE_UNUSABLE


def _uncompared(cell: CellResult, standing: list[MetricComparison]) -> list[str]:
    if not any(session.against for session in cell.sessions):
        return []
    compared = {each.test for each in standing}
    passing = (test for test in cell.tests if test.outcome in ("passed", "flaky"))
    return [test.id for test in passing if test.id not in compared and metrics_of(test)]


def tests_to_compare_again(cell: CellResult) -> set[str]:
    standing = standing_comparisons(cell)
    unsettled = (each for each in standing if each.verdict == "worse" or _is_error(each) or _lacks_base(each))
    return {*(each.test for each in unsettled), *_uncompared(cell, standing)}


def test_behind(entry: str) -> str | None:
    """The test whose comparison the judge's entry of that name is about."""
    return entry.removeprefix(_OF_TEST) if entry.startswith(_OF_TEST) else None


def _entry(name: str, outcome: Outcome, cause: Cause) -> TestResult:
    return TestResult(id=name, outcome=outcome, message=str(cause), cause=cause, step=True, implied=True)


def _loss(compared: MetricComparison) -> Cause:
    return Why.METRIC_WORSE(
        metric=compared.metric,
        change=percent(compared.change or 0),
        low=percent(compared.low or 0),
        high=percent(compared.high or 0),
        pairs=compared.pairs,
        tolerance=f"{compared.tolerance * 100:g}%",
    )


def comparison_entries(cell: CellResult) -> Iterator[TestResult]:
    standing = standing_comparisons(cell)
    wrong: dict[str, list[MetricComparison]] = {}
    for each in (each for each in standing if each.verdict == "worse" or _is_error(each)):
        wrong.setdefault(each.test, []).append(each)
    muted = {test.id for test in cell.tests if test.muted} if wrong else ()
    for test, found in wrong.items():
        causes = {str(cause := each.cause or _loss(each)): cause for each in found}
        entry = _entry(
            _OF_TEST + test, "error" if any(map(_is_error, found)) else "failed", Why.SEVERAL(*causes.values())
        )
        yield replace(entry, muted=test in muted)
    if why := next((each.cause for each in standing if _lacks_base(each)), None):
        yield replace(_entry(COMPARISON, "not_run", why), reason="needs")
    elif tests := _uncompared(cell, standing):
        yield replace(_entry(COMPARISON, "not_run", Why.NOT_COMPARED_YET(tests=some(tests))), reason="stopped")


def missing_metrics(cell: CellResult, info: CellInfo) -> TestResult | None:
    """For a cell that has passed whole. Only a muted failure or a skip explains one, of a test that `tests` names.

    Where it names none, any muted failure does.
    """
    if not info.metrics:
        return None
    given = {name for test in cell.tests for metric in metrics_of(test) for name in metric.declared}
    failed = [test.id for test in cell.tests if test.outcome in FAILURES]
    unpassed = [*failed, *(test.id for test in cell.tests if test.outcome == "skipped")]
    missing = [
        name
        for name, tests in info.metrics.items()
        if name not in given and not (any(map(NamePatterns(tests).matching, unpassed)) if tests else failed)
    ]
    return _entry(MISSING_METRICS, "error", Why.METRIC_MISSING(metric=some(missing))) if missing else None
