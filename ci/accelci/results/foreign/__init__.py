"""Other tools' result files and console output, as records. A log may hold several runs, among other output."""

import contextlib
import gzip
import itertools
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from accelci.errors import UsageError
from accelci.masking.mask import MASK
from accelci.model import FAILURES, Attempt, Case, TestResult
from accelci.names import storable
from accelci.results.foreign import limits
from accelci.results.foreign.collector import READING, NotResultsError, ResultCollector, result_of, shortened
from accelci.results.foreign.ctest import CTestLog, read_last_test_log
from accelci.results.foreign.decoding import decoded
from accelci.results.foreign.gtest_log import GoogleTestLog
from accelci.results.foreign.markup import MARKUP_START, read_markup
from accelci.results.foreign.pytest_log import SESSION, PytestLog
from accelci.results.foreign.unittest_log import UnittestLog

__all__ = ["NotResultsError", "cases_in_output", "nothing_ran", "opened", "read_results"]

_LINE_END = 8 << 10  # how much is kept of each end of a long line
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[A-Za-z]")
_RETURN = re.compile(r"\r+\n?")
_TIMESTAMP = re.compile(r"\[?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3,9}Z\]? ?")  # of Actions, Jenkins or Docker
_LEFT_OUT = re.compile(r"\[accelci: [\d,]+ bytes left out\]")


def read_results(file: Path, *, name: str | None = None) -> tuple[TestResult, ...]:
    """The tests that a file shows, whatever its format. `name` stands for its path in messages."""
    name = name or str(file)
    found = ResultCollector(name)
    try:
        _read(file, found)
    except NotResultsError as why:
        failures = tuple(test for test in found.results() if test.outcome in FAILURES)
        raise NotResultsError(f"{name}: not a result file: {why}", failures) from None
    except UsageError as why:
        raise UsageError(f"{name}: {why}") from None
    except OSError as error:
        raise UsageError(f"{name}: cannot be read: {error.strerror}") from None
    return found.results()


@contextlib.contextmanager
def opened(file: Path) -> Iterator[BinaryIO]:
    """Unpacked, where its name ends in `.gz`."""
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            yield cast(BinaryIO, stream)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"it is a damaged gzip file: {error}") from None


def _read(file: Path, found: ResultCollector) -> None:
    if not stat.S_ISREG(file.stat().st_mode):
        raise NotResultsError("it is not a plain file")
    with opened(file) as stream:
        stream.seek(limits.FILE_BYTES)
        if stream.read(1):
            raise UsageError(f"it is larger than the limit of {limits.FILE_BYTES >> 30} GiB. Split it.")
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


class _Logs:
    """Hands each line of console output to the reader of the tool that printed it."""

    def __init__(self, found: ResultCollector) -> None:
        self.ctest, self.googletest = CTestLog(found), GoogleTestLog(found)
        self.pytest, self.unittest = PytestLog(found), UnittestLog(found)

    @property
    def name_tests(self) -> bool:
        return self.ctest.seen or self.googletest.seen or self.unittest.seen

    def feed(self, line: str) -> None:
        taken = not self.pytest.open_sessions and (self.ctest.feed(line) or self.googletest.feed(line))
        if not taken and not self.pytest.feed(line):
            self.unittest.feed(line)

    def finish(self) -> None:
        for log in (self.ctest, self.googletest, self.pytest, self.unittest):
            log.finish()


def read_console(pieces: Iterable[str], found: ResultCollector) -> None:
    logs, lines, pytest_first = _Logs(found), _lines(pieces), False
    for line in lines:
        if line.startswith("Start testing: ") and not logs.name_tests:
            read_last_test_log(lines, found)
            raise NotResultsError("it is CTest's LastTest.log. Have CTest write a file with --output-junit.")
        logs.feed(line)
        pytest_first = pytest_first or (logs.pytest.open_sessions > 0 and not logs.name_tests)
    logs.finish()
    if pytest_first or (logs.pytest.seen and not logs.name_tests):
        raise NotResultsError("it is pytest's console output. Have pytest write a file with --junitxml.")
    if not logs.name_tests:
        raise NotResultsError("it is neither XML nor the console output of CTest, unittest or GoogleTest")
    if found.unnamed.total() > limits.UNNAMED_TESTS:
        raise UsageError(f"it counts more tests without naming them than the limit of {limits.UNNAMED_TESTS:,}")
    for number, outcome in enumerate(found.unnamed.elements(), 1):
        found.add(result_of(f"unnamed test #{number}", Attempt(outcome=outcome)))


def cases_in_output(output: str) -> tuple[Case, ...]:
    """The cases that a program's console output names. Of pytest's, these are only the failures."""
    found, _ = _read_output(output)
    return tuple(_as_case(test) for test in found.results() if test.id != READING)


def nothing_ran(output: str) -> str | None:
    """Why nothing was tested, where finished runs of the test tools ran no case or skipped all."""
    found, logs = _read_output(output)
    tests = [test for test in found.results() if test.id != SESSION]
    if logs.pytest.ran_tests or found.unnamed["passed"] or logs.unittest.expected_failures:
        return None
    if not (logs.name_tests or logs.pytest.seen) or any(test.outcome != "skipped" for test in tests):
        return None
    if not tests and not found.unnamed["skipped"] and not logs.pytest.skipped_tests:
        return "it ran no case"
    reason = next((test.message for test in tests if test.message), None)
    return f"it skipped every case: {reason}" if reason else "it skipped every case"


def _read_output(output: str) -> tuple[ResultCollector, _Logs]:
    """What one program printed. Its exit status is known elsewhere, so only its cases matter."""
    found = ResultCollector("the output")
    logs = _Logs(found)
    for line in _lines([storable(output)]):
        if _LEFT_OUT.fullmatch(line):
            logs.googletest.forget_running()
        logs.feed(line)
    logs.finish()
    return found, logs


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
    """A checksum of what is cut keeps two long names apart."""
    if len(line) <= 3 * _LINE_END:
        return line
    middle = zlib.crc32(MASK.name(line).encode())
    return f"{line[:_LINE_END]} [accelci: {middle:08x} cut] {line[-_LINE_END:]}"


def _plain(line: str) -> str:
    stamp = _TIMESTAMP.match(line)
    return _ends(line[stamp.end() :] if stamp else line).rstrip()
