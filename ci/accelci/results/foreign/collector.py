"""What the readers find, gathered into one result per test, with its texts bounded."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from accelci.agent.wire import BoundedOutput, clip
from accelci.errors import UsageError
from accelci.masking.mask import MASK
from accelci.model import FAILURES, Attempt, Outcome, TestResult
from accelci.results.foreign import limits
from accelci.results.verdict import outcome_of, worst_result

READING = "reading results"  # the step that a cut-off file fails
_SLICE = 1 << 20


class NotResultsError(UsageError):
    """The file is in none of the formats, so a search of a folder may pass it over, unless it shows `failures`."""

    def __init__(self, message: str, failures: tuple[TestResult, ...] = ()) -> None:
        super().__init__(message)
        self.failures = failures


def shortened(text: str, limit: int = limits.MESSAGE_BYTES) -> str:
    if len(text) > _SLICE:
        kept = Text(limit)
        kept.write(text)
        return kept.take()
    return text if len(text) <= limit and text.isascii() else clip(text, limit)


def shortened_name(name: str) -> str:
    """Two names that differ only in what is left out still differ."""
    if len(name.encode(errors="backslashreplace")) <= limits.NAME_BYTES:
        return shortened(name, limits.NAME_BYTES)
    masked = MASK.name(name)
    return f"{shortened(masked, limits.NAME_BYTES - 100)}~{hashlib.sha256(masked.encode()).hexdigest()[:16]}"


def seconds_in(text: str) -> float:
    """Reads `0,001` as a decimal comma and `2,503.1` as thousands. What is no duration counts as none."""
    if "," in text:
        decimal_comma = text.count(",") == 1 and text.rfind(".") < text.find(",")
        text = text.replace(".", "").replace(",", ".") if decimal_comma else text.replace(",", "")
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) and 0 < seconds < 1e15 else 0.0


def number_in(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def result_of(test: str, *attempts: Attempt, step: bool = False) -> TestResult:
    """Several attempts are retries, in order."""
    outcome, message = outcome_of(attempts)
    test = shortened_name(test)
    if outcome == "not_run":
        return TestResult(id=test, outcome=outcome, reason="stopped", message=message, step=step)
    return TestResult(id=test, outcome=outcome, attempts=attempts, message=message, step=step)


class Text:
    """Text of any length that arrives in pieces, kept as its head and its tail."""

    __slots__ = ("_kept", "_limit", "_pieces", "_size")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[str] = []
        self._size = 0
        self._kept: BoundedOutput | None = None

    def write(self, piece: str) -> None:
        self._pieces.append(piece)
        self._size += len(piece)
        if self._size > self._limit:
            self._spill()

    def _spill(self) -> BoundedOutput:
        self._kept = self._kept or BoundedOutput(self._limit // 4, self._limit - self._limit // 4)
        text = "".join(self._pieces)
        for start in range(0, len(text), _SLICE):  # so that a huge text is never copied whole
            self._kept.write(text[start : start + _SLICE].encode(errors="backslashreplace"))
        self._pieces, self._size = [], 0
        return self._kept

    def take(self) -> str:
        """What was written since the last take."""
        if self._kept is None and not self._pieces:
            return ""
        return self._spill().take().decode(errors="replace").strip("\n").rstrip()


class ResultCollector:
    """Owns the tests found in one file, and the count of the output that is kept for them."""

    def __init__(self, name: str) -> None:
        self.name = shortened(name)
        self.unnamed: Counter[Outcome] = Counter()  # the tests that a log counts without naming them
        self._first: dict[str, TestResult] = {}
        self._group: dict[str, str] = {}
        self._later: dict[str, dict[str, list[TestResult]]] = {}
        self._failures_output = 0
        self._others_output = 0

    def text(self) -> Text:
        roomy = self._failures_output < limits.FAILURES_OUTPUT
        return Text(limits.TEXT_BYTES if roomy else limits.SHORT_TEXT_BYTES)

    def details(self, outcome: Outcome, *texts: str) -> str:
        """As much of an attempt's texts as the file still has room for."""
        details = "\n\n".join(filter(None, texts))
        if outcome in FAILURES:
            self._failures_output += len(details)
            return details
        self._others_output += len(details)
        return details if self._others_output <= limits.OTHERS_OUTPUT else ""

    def attempt(self, outcome: Outcome, message: str, output: str, seconds: float = 0.0) -> Attempt:
        return Attempt(outcome=outcome, seconds=seconds, message=message, details=self.details(outcome, output))

    def add(self, test: TestResult, group: str = "") -> None:
        """One name in two groups, such as two suites, is two tests."""
        if test.id in self._first:
            groups = self._later.setdefault(test.id, {self._group[test.id]: [self._first[test.id]]})
            groups.setdefault(group, []).append(test)
        else:
            self._first[test.id] = test
            self._group[test.id] = group

    def fault(self, step: str, message: str, details: str = "") -> None:
        self.add(result_of(step, self.attempt("error", shortened(message), details), step=True))

    def cut_off(self, why: str) -> None:
        self.fault(READING, f"{self.name} is cut off or damaged, so results may be missing: {why}")

    def results(self) -> tuple[TestResult, ...]:
        if not self._later:
            return tuple(self._first.values())
        tests: dict[str, TestResult] = {}
        for name, first in self._first.items():
            groups = self._later.get(name) or {"": [first]}
            for group, repeats in groups.items():
                unique = f"{name} [{group}]" if group and len(groups) > 1 else name
                clash = [tests[unique]] if unique in tests else []
                tests[unique] = _combined(unique, clash + repeats)
        return tuple(tests.values())


def _combined(name: str, repeats: Sequence[TestResult]) -> TestResult:
    """Nothing shows these to be retries: they may be ranks or cards, so the worst one stands."""
    if len(repeats) == 1 and repeats[0].id == name:
        return repeats[0]
    chosen = worst_result(repeats)
    attempts = tuple(attempt for test in repeats for attempt in test.attempts)
    if chosen.attempts and all(attempt.cases for attempt in attempts):  # the subtests of one attempt
        cases = tuple(case for attempt in attempts for case in attempt.cases)
        attempts = (replace(chosen.attempts[-1], cases=cases),)
    return replace(chosen, id=name, attempts=attempts)
