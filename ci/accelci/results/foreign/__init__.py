"""Other tools' result files and console output, as records. A log may hold several runs, among other output."""

import itertools
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from accelci.errors import UsageError
from accelci.model import FAILURES, Attempt, Case, TestResult
from accelci.results.foreign import limits
from accelci.results.foreign.collector import READING, NotResultsError, ResultCollector, result_of, shortened
from accelci.results.foreign.ctest import CTestLog
from accelci.results.foreign.decoding import decoded
from accelci.results.foreign.gtest_log import GoogleTestLog
from accelci.results.foreign.markup import MARKUP_START, read_markup
from accelci.results.foreign.unittest_log import UnittestLog

__all__ = ["NotResultsError", "cases_in_output", "nothing_ran", "read_results"]

_LINE_END = 8 << 10  # how much is kept of each end of a long line
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[A-Za-z]")
_RETURN = re.compile(r"\r+\n?")
_ACTIONS_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{7}Z ?")
_PYTEST = re.compile(r"=+ test session starts =+")
_PYTEST_SUMMARY = re.compile(r"(?:=+ )?(no tests ran|\d+ [a-z]+[a-z\d, ]*) in [\d.]+s(?: \([^()]*\))?(?: =+)?")
_PYTEST_IDLE = re.compile(r"no tests ran|\d+ (?:skipped|subtests skipped|deselected|warnings?)")


def read_results(file: Path, *, name: str | None = None) -> tuple[TestResult, ...]:
    """The tests that a file shows, whatever its format. `name` stands for its path in messages."""
    name = name or str(file)
    found = ResultCollector(name)
    try:
        _read(file, found)
    except NotResultsError as why:
        raise NotResultsError(f"{name}: not a result file: {why}") from None
    except UsageError as why:
        raise UsageError(f"{name}: {why}") from None
    except OSError as error:
        raise UsageError(f"{name}: cannot be read: {error.strerror}") from None
    return found.results()


def _read(file: Path, found: ResultCollector) -> None:
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise NotResultsError("it is not a plain file")
    if status.st_size > limits.FILE_BYTES:
        raise UsageError(f"it is larger than the limit of {limits.FILE_BYTES >> 30} GiB. Split it.")
    with file.open("rb") as stream:
        pieces = decoded(stream)
        head = next((piece for piece in pieces if piece.strip()), None)
        if head is None:
            raise UsageError("it is empty. Did the tool die before it wrote its results?")
        if MARKUP_START.match(head):
            read_markup(head, pieces, found)
            return
        try:
            read_console(itertools.chain([head], pieces), found)
        except NotResultsError as why:
            if file.suffix.lower() == ".xml":  # it may have held results once, so it is not to be passed over
                raise UsageError(f"not a result file, or a damaged one: {why}") from None
            raise


def read_console(pieces: Iterable[str], found: ResultCollector) -> None:
    ctest, googletest, unittest = CTestLog(found), GoogleTestLog(found), UnittestLog(found)
    for line in _lines(pieces):
        if line.startswith(("=", "Start testing: ")) and not (ctest.seen or googletest.seen or unittest.seen):
            # These quote some tests' output, which must not pass for the whole.
            if _PYTEST.fullmatch(line):
                raise NotResultsError("it is pytest's console output. Have pytest write a file with --junitxml.")
            if line.startswith("Start testing: "):
                raise NotResultsError("it is CTest's LastTest.log. Have CTest write a file with --output-junit.")
        if not ctest.feed(line) and not googletest.feed(line):
            unittest.feed(line)
    for log in (ctest, googletest, unittest):
        log.finish()
    if not (ctest.seen or googletest.seen or unittest.seen):
        raise NotResultsError("it is neither XML nor the console output of CTest, unittest or GoogleTest")
    if found.unnamed.total() > limits.UNNAMED_TESTS:
        raise UsageError(f"it counts more tests without naming them than the limit of {limits.UNNAMED_TESTS:,}")
    for number, outcome in enumerate(found.unnamed.elements(), 1):
        found.add(result_of(f"unnamed test #{number}", Attempt(outcome=outcome)))


def cases_in_output(output: str) -> tuple[Case, ...]:
    """The cases that unittest's or GoogleTest's console output names."""
    return _Output(output).cases


def nothing_ran(output: str) -> str | None:
    """Why nothing was tested, where finished runs of unittest, GoogleTest or pytest ran no case or skipped all."""
    shown = _Output(output)
    if not shown.only_skips:
        return None
    if not shown.cases and not shown.unnamed["skipped"] and not shown.pytest_skips:
        return "it ran no case"
    reason = next((case.message for case in shown.cases if case.message), None)
    return f"it skipped every case: {reason}" if reason else "it skipped every case"


class _Output:
    """What one program printed. Its exit status is known elsewhere, so only its cases matter."""

    def __init__(self, output: str) -> None:
        found = ResultCollector("the output")
        self.unnamed = found.unnamed
        googletest, unittest = GoogleTestLog(found), UnittestLog(found)
        sessions, summaries = 0, []
        for line in _lines([output.encode(errors="backslashreplace").decode()]):
            sessions += "= test session starts =" in line
            if summary := _PYTEST_SUMMARY.fullmatch(line):
                summaries.append(summary[1])
            if not googletest.feed(line):
                unittest.feed(line)
        googletest.finish()
        unittest.finish()
        tests = found.results()
        self.cases = tuple(_as_case(test) for test in tests if test.id != READING)
        counts = [count for summary in summaries for count in summary.split(", ")]
        other_tests = sessions > len(summaries) or not all(map(_PYTEST_IDLE.fullmatch, counts))
        self.pytest_skips = any(count.endswith("skipped") for count in counts)
        self.only_skips = (
            bool(googletest.seen or unittest.seen or summaries)
            and not (other_tests or self.unnamed["passed"] or unittest.expected_failures)
            and all(test.outcome == "skipped" for test in tests)
        )


def _as_case(test: TestResult) -> Case:
    details = "\n\n".join(attempt.details for attempt in test.attempts if attempt.outcome in FAILURES)
    return Case(name=test.id, outcome=test.outcome, message=test.message, details=shortened(details, limits.TEXT_BYTES))


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    held = ""
    for piece in pieces:
        text = _COLOUR.sub("", held + piece)
        body = text.rstrip("\r")  # the next piece may start with its line feed
        *lines, held = _RETURN.sub("\n", body).split("\n")
        held = _ends(held) + text[len(body) : len(body) + 1]
        yield from map(_plain, lines)
    if held:
        yield _plain(held)


def _ends(line: str) -> str:
    return line if len(line) <= 3 * _LINE_END else f"{line[:_LINE_END]} [accelci: cut] {line[-_LINE_END:]}"


def _plain(line: str) -> str:
    stamp = _ACTIONS_TIME.match(line)
    return _ends(line[stamp.end() :] if stamp else line).rstrip()
