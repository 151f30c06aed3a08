"""From attempts to an outcome, and from outcomes to a verdict, which `fail_on_new_skips` can change."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelci.events import RunCompared
from accelci.model import FAILURES, Attempt, CellInfo, CellResult, Change, Outcome, Run, TestResult, Verdict
from accelci.results.skips import new_skips_message, with_old_blocks

_WORST_FIRST: tuple[Verdict, ...] = ("failed", "inconclusive")
_OUTCOMES_WORST_FIRST: tuple[Outcome, ...] = ("error", "failed", "not_run", "flaky", "passed", "skipped")
_EXIT_STATUS: dict[Verdict, int] = {"passed": 0, "failed": 1, "inconclusive": 3}
_SIGKILL = 9
NEW_SKIPS = "new skips"  # the step that fails under `fail_on_new_skips`


def outcome_of(attempts: Sequence[Attempt], *, repeated: bool = False) -> tuple[Outcome, str]:
    """A test's outcome and its cause. Only a pass on a retry softens a failure: a skip or a repetition does not."""
    if len(attempts) == 1:
        return attempts[0].outcome, attempts[0].message
    counted = [attempt for attempt in attempts if attempt.outcome != "not_run"]
    if not counted:
        return "not_run", attempts[-1].message if attempts else ""
    failures = [attempt for attempt in counted if attempt.outcome in FAILURES]
    if not failures:
        told = next((attempt for attempt in counted if attempt.outcome == "passed"), counted[-1])
        return told.outcome, told.message
    if counted[-1].outcome == "passed" and not repeated and not any(each.shared_teardown for each in failures):
        return "flaky", failures[-1].message
    return failures[-1].outcome, failures[-1].message


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=_OUTCOMES_WORST_FIRST.index)


def worst_result(tests: Iterable[TestResult]) -> TestResult:
    return min(tests, key=lambda test: _OUTCOMES_WORST_FIRST.index(test.outcome))


def blocks(test: TestResult, *, fail_on_flaky: bool = False) -> bool:
    return not test.muted and (test.outcome in FAILURES or (fail_on_flaky and test.outcome == "flaky"))


def cell_verdict(tests: Sequence[TestResult], *, fail_on_flaky: bool = False) -> Verdict:
    if any(blocks(test, fail_on_flaky=fail_on_flaky) for test in tests):
        return "failed"
    unrun = {test.reason for test in tests if test.outcome == "not_run"}
    if "cancelled" in unrun:
        return "cancelled"
    if unrun or all(test.outcome == "skipped" for test in tests):
        return "inconclusive"
    return "passed"


def run_verdict(cells: Iterable[Verdict]) -> Verdict:
    """The verdict of a run that reached its end. Results that a cancel cut short elsewhere only leave it open."""
    verdicts = {"inconclusive" if verdict == "cancelled" else verdict for verdict in cells}
    return next((verdict for verdict in _WORST_FIRST if verdict in verdicts), "passed")


def exit_status(run: Run) -> int:
    return 128 + (run.signal or _SIGKILL) if run.verdict == "cancelled" else _EXIT_STATUS[run.verdict]


def is_new_skips(test: TestResult) -> bool:
    return test.step and test.id == NEW_SKIPS


def with_comparison(run: Run, event: RunCompared) -> Run:
    """New skips turn a cell red through an entry of their own, so that JUnit, `rerun` and `merge` all see them."""
    comparison = with_old_blocks(event.comparison, run.info)
    run = replace(run, comparison=comparison, info=replace(run.info, lineage=event.lineage))
    planned = {cell.name: cell for cell in run.info.cells}
    skips: dict[str, list[Change]] = {}
    for change in comparison.changes:
        if change.blocks:
            skips.setdefault(change.cell, []).append(change)
    if not skips:
        return run
    cells = tuple(
        _red(cell, planned[cell.name], skips[cell.name]) if cell.name in skips else cell for cell in run.cells
    )
    verdict = run.verdict if run.verdict == "cancelled" else run_verdict(cell.verdict for cell in cells)
    return replace(run, cells=cells, verdict=verdict)


def _red(cell: CellResult, info: CellInfo, skips: list[Change]) -> CellResult:
    step = TestResult(id=NEW_SKIPS, outcome="failed", message=new_skips_message(cell, info, skips), step=True)
    tests = (*(test for test in cell.tests if not is_new_skips(test)), step)
    return replace(cell, tests=tests, verdict=cell_verdict(tests, fail_on_flaky=info.fail_on_flaky))
