"""What every report says of a run, worded once: its counts, its cells, and the tests that a reader needs to hear of."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.model import FAILURES, Attempt, CellInfo, CellResult, Label, LabelKind, Run, RunInfo, TestResult
from accelci.names import DEFAULT_WORKFLOW
from accelci.report.text import duration, one_line, place, plural, shell_word, spelled
from accelci.results.merge.cells import NO_INPUT, OTHER_SHARDS, OTHER_TESTS
from accelci.results.verdict import blocks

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
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_FIGURES = re.compile(r"0x[0-9a-f]+|\b\d+(?:\.\d+)?(?:e[-+]?\d+)?\b")
_PYTEST_ORIGIN = re.compile(r"^\S+\.py:\d+: [A-Z]\w*$", re.MULTILINE)
_FRAME = re.compile(r'File "[^"\n]+", line \d+')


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


def _counted(tests: Iterable[TestResult]) -> str:
    return counts_in_words(Counter(map(kind_of, tests)))


def _ran_nothing(cell: CellResult) -> bool:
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
    words = f"{'nothing ran: ' if _ran_nothing(cell) else ''}{_counted(cell.tests)}"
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
    if run.verdict == "inconclusive" and (empty := sum(map(_ran_nothing, run.cells))):
        notes.append(f"{plural(empty, 'cell')} ran nothing")
    if any(map(_red_for_flakiness, run.cells)):
        notes.append("fail_on_flaky is set")
    said = "; ".join(filter(None, notes))
    return f"{_counted(tests)} ({said})" if said else _counted(tests)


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
    file = [] if info.workflow_file.removeprefix("./") == str(DEFAULT_WORKFLOW) else [info.workflow_file]
    narrowing = [] if test.step else ["--test", test.id]
    return " ".join(map(shell_word, ["accelci", "run", *file, "--cell", cell, *narrowing]))


class CellTest(NamedTuple):
    """A test's result, with the name of its cell and its label."""

    cell: str
    test: TestResult
    label: Label | None = None

    @property
    def kind(self) -> LabelKind:
        return self.label.kind if self.label else "unknown"

    @property
    def name(self) -> str:
        return f"{spelled(self.cell)}  {spelled(self.test.id)}"


@dataclass
class Findings:
    """A run's notable tests, in one list for each section of a report."""

    failures: list[CellTest] = field(default_factory=list)  # whatever makes the run red
    not_run: list[CellTest] = field(default_factory=list)
    too_wide: list[CellTest] = field(default_factory=list)
    flaky: list[CellTest] = field(default_factory=list)
    muted: list[CellTest] = field(default_factory=list)
    recovered: list[CellTest] = field(default_factory=list)  # muted, but they passed
    leaking: list[CellTest] = field(default_factory=list)
    carried: Counter[str] = field(default_factory=Counter)  # by the run that they come from


def labels_of(run: Run) -> dict[tuple[str, str], Label]:
    """By cell and test."""
    return {(label.cell, label.test): label for label in run.comparison.labels}


def findings_of(run: Run) -> Findings:
    found, labels = Findings(), labels_of(run)
    strict = {cell.name for cell in run.info.cells if cell.fail_on_flaky}
    for cell in run.cells:
        for test in cell.tests:
            if test.carried_from:
                found.carried[test.carried_from] += 1
            if test.outcome == "passed" and not (test.muted or test.leaks):
                continue
            entry = CellTest(cell.name, test, labels.get((cell.name, test.id)))
            if blocks(test, fail_on_flaky=cell.name in strict):
                found.failures.append(entry)
            elif test.outcome in FAILURES:
                found.muted.append(entry)
            elif test.outcome == "not_run":
                found.not_run.append(entry)
            elif test.reason == "too_wide":
                found.too_wide.append(entry)
            elif test.outcome == "flaky":
                found.flaky.append(entry)
            elif test.muted and test.outcome == "passed":
                found.recovered.append(entry)
            if test.leaks:
                found.leaking.append(entry)
    return found


def _grouped(entries: Iterable[CellTest], key: Callable[[CellTest], Hashable]) -> list[list[CellTest]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return sorted(groups.values(), key=len, reverse=True)


def _origin(details: str) -> str | None:
    """Where the error was raised, which may be in code that many tests share."""
    if summary := _PYTEST_ORIGIN.search(details):
        return summary[0]
    frames = _FRAME.findall(details[-20_000:])
    return frames[-1] if frames else None


def cause_of(entry: CellTest) -> Hashable:
    test = entry.test
    failed = failed_attempts(test)
    if failed and test.message and (origin := _origin(failed[-1].details)):
        return test.outcome, test.step, _FIGURES.sub("", test.message.partition("\n")[0]), origin
    # `assert False` in two places is two causes, and so is `exit status 1` in two cells.
    where = [(last.file, last.line) if last.file else entry.cell for last in failed[-1:]]
    return test.outcome, test.step, _ADDRESS.sub("", test.message) or entry.name, *where


def by_cause(failures: Iterable[CellTest]) -> list[list[CellTest]]:
    """Faults outside any test come first, since they often explain the rest; then the largest groups."""
    return sorted(_grouped(failures, cause_of), key=lambda group: not group[0].test.step)


def by_reason(entries: Iterable[CellTest]) -> list[list[CellTest]]:
    return _grouped(entries, lambda entry: (entry.test.reason, entry.test.message))
