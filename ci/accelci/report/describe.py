"""What every report says of a run, a cell or a test, worded once."""

from collections import Counter
from collections.abc import Iterable

from accelci.model import FAILURES, Attempt, CellInfo, CellResult, Run, RunInfo, TestResult
from accelci.report.text import duration, one_line, place, plural, shell_word
from accelci.results.merge.cells import NO_INPUT, OTHER_SHARDS, OTHER_TESTS

_DEFAULT_WORKFLOW = "accelci.yaml"
_KINDS = {
    "passed": "passed",
    "flaky": "flaky",
    "failed": "failed",
    "error": "error",
    "muted": "failed but muted",
    "not_run": "not run",
    "skipped": "skipped",
    "too_wide": "skipped as too wide",
    "disabled": "disabled",
}
_WHY_NOT_RUN = {
    "machine": "a machine fault",
    "needs": "a needed suite did not pass",
    "stopped": "the run stopped early",
    "cancelled": "the run was cancelled",
}
_GAPS = {OTHER_SHARDS: "a shard is missing or does not fit", OTHER_TESTS: "only named tests were run"}


def kind_of(test: TestResult) -> str:
    """Its outcome, but with muted failures and accelci's own skips set apart."""
    if test.muted and test.outcome in FAILURES:
        return "muted"
    return test.reason if test.outcome == "skipped" and test.reason in ("too_wide", "disabled") else test.outcome


def counts_in_words(counts: Counter[str]) -> str:
    said = (
        plural(counts[kind], kind) if kind == "error" else f"{counts[kind]:,} {words}"
        for kind, words in _KINDS.items()
        if counts[kind]
    )
    return ", ".join(said) or "no tests"


def counted(tests: Iterable[TestResult]) -> str:
    return counts_in_words(Counter(map(kind_of, tests)))


def ran_nothing(cell: CellResult) -> bool:
    return all(test.outcome in ("skipped", "not_run") for test in cell.tests)


def why_not_run(test: TestResult) -> str:
    if test.reason == "stopped":  # also what a merge finds missing, though nothing stopped
        if test.step and test.id in _GAPS:
            return _GAPS[test.id]
        if test.message == NO_INPUT:
            return "a cell's results did not arrive"
    return _WHY_NOT_RUN.get(test.reason or "", "no result was recorded")


def _reasons(tests: Iterable[TestResult]) -> str:
    reasons = Counter(why_not_run(test) for test in tests if test.outcome == "not_run")
    return "; ".join(reason for reason, _ in reasons.most_common())


def _red_for_flakiness(cell: CellResult) -> bool:
    return cell.verdict == "failed" and not any(kind_of(test) in FAILURES for test in cell.tests)


def cell_in_words(cell: CellResult) -> str:
    """Its counts, and whatever else explains its verdict."""
    if cell.verdict == "passed" and not cell.tests:
        return "the other shards have all of its tests"
    words = f"{'nothing ran: ' if ran_nothing(cell) else ''}{counted(cell.tests)}"
    if _red_for_flakiness(cell):
        return f"{words} (fail_on_flaky is set)"
    reasons = _reasons(cell.tests)
    return f"{words} ({reasons})" if reasons else words


def run_in_words(run: Run) -> str:
    """Likewise for a whole run."""
    if not run.cells:
        if not (run.info.cells and all(cell.unaffected for cell in run.info.cells)):
            return "nothing to run: no cell was selected"
        if run.info.selection.hosted_only:
            return "nothing to run: the repository has no self-hosted runner, and the change affects no hosted cell"
        return "nothing to run: the change affects no cell"
    tests = [test for cell in run.cells for test in cell.tests]
    notes = [_reasons(tests)]
    if run.verdict == "inconclusive" and (empty := sum(map(ran_nothing, run.cells))):
        notes.append(f"{plural(empty, 'cell')} ran nothing")
    if any(map(_red_for_flakiness, run.cells)):
        notes.append("fail_on_flaky is set")
    said = "; ".join(filter(None, notes))
    return f"{counted(tests)} ({said})" if said else counted(tests)


def why_left_out(cell: CellInfo) -> str:
    return one_line(cell.why) or ("the change does not affect it" if cell.unaffected else "not selected")


def failed_attempts(test: TestResult) -> list[Attempt]:
    return [attempt for attempt in test.attempts if attempt.outcome in FAILURES]


def attempt_in_words(attempt: Attempt) -> str:
    where = place(attempt.host, attempt.devices)
    return f"{attempt.outcome.replace('_', ' ')} after {duration(attempt.seconds)}{f' on {where}' if where else ''}"


def details_of(attempt: Attempt) -> str:
    """Its traceback, and then those of its parts that failed."""
    parts = [
        f"{case.name}: {case.outcome}: {case.message}\n{case.details}".strip()
        for case in attempt.cases
        if case.outcome in FAILURES and not (case.details and case.details in attempt.details)
    ]
    return "\n\n".join(filter(None, [attempt.details.rstrip(), *parts]))


def repeat_command(info: RunInfo, cell: str, test: TestResult) -> str | None:
    """None for another tool's results, which no runner made."""
    if info.workflow_file is None or not any(known.name == cell and known.runner for known in info.cells):
        return None
    file = [] if info.workflow_file.removeprefix("./") == _DEFAULT_WORKFLOW else [info.workflow_file]
    narrowing = [] if test.step else ["--test", test.id]
    return " ".join(map(shell_word, ["accelci", "run", *file, "--cell", cell, *narrowing]))
