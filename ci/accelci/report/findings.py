"""The tests of a run that a reader needs to hear about, sorted by what there is to say."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.model import FAILURES, Run, TestResult
from accelci.report.describe import failed_attempts
from accelci.report.text import spelled
from accelci.results.verdict import blocks

_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_FIGURES = re.compile(r"0x[0-9a-f]+|\b\d+(?:\.\d+)?(?:e[-+]?\d+)?\b")
_PYTEST_ORIGIN = re.compile(r"^\S+\.py:\d+: [A-Z]\w*$", re.MULTILINE)
_FRAME = re.compile(r'File "[^"\n]+", line \d+')


class CellTest(NamedTuple):
    """A test's result, with the name of its cell."""

    cell: str
    test: TestResult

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


def findings_of(run: Run) -> Findings:
    found = Findings()
    strict = {cell.name for cell in run.info.cells if cell.fail_on_flaky}
    for cell in run.cells:
        for test in cell.tests:
            if blocks(test, fail_on_flaky=cell.name in strict):
                found.failures.append(CellTest(cell.name, test))
            elif test.outcome in FAILURES:
                found.muted.append(CellTest(cell.name, test))
            elif test.outcome == "not_run":
                found.not_run.append(CellTest(cell.name, test))
            elif test.reason == "too_wide":
                found.too_wide.append(CellTest(cell.name, test))
            elif test.outcome == "flaky":
                found.flaky.append(CellTest(cell.name, test))
            elif test.muted and test.outcome == "passed":
                found.recovered.append(CellTest(cell.name, test))
            if test.leaks:
                found.leaking.append(CellTest(cell.name, test))
            if test.carried_from:
                found.carried[test.carried_from] += 1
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
