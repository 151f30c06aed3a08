"""`junit.xml`, in Surefire's dialect: one suite per cell. Cases are written one at a time, so memory stays flat."""

import math
from collections.abc import Iterator, Sequence

from junitparser import Element, Error, Failure, JUnitXml, Property, Skipped, SystemErr, SystemOut, TestCase, TestSuite
from junitparser.xunit2 import FlakyError, FlakyFailure, RerunError, RerunFailure

from accelci.model import FAILURES, Attempt, Run, TestResult
from accelci.report.findings import attempt_in_words, cell_in_words, details_of, failed_attempts, kind_of, why_not_run
from accelci.report.text import ends_of, printable, shortened, spelled, utc
from accelci.results.folder import RunFolder
from accelci.results.verdict import blocks

_MESSAGE_CHARACTERS = 2_000
_DETAILS_CHARACTERS = 32_000
_LOG_BYTES = 8_000

_Result = type[Failure] | type[Error] | type[Skipped] | None
_RESULTS: dict[str, _Result] = {"failed": Failure, "error": Error, "not_run": Error, "skipped": Skipped}


def junit_xml(run: Run, folder: RunFolder) -> Iterator[bytes]:
    """Users' text goes through `spelled` or `printable`, which leave nothing that XML forbids."""
    strict = {cell.name for cell in run.info.cells if cell.fail_on_flaky}
    suites = [(name, tests, [_result(test, name in strict) for test in tests]) for name, tests in _suites(run)]
    every_result = [result for _, _, results in suites for result in results]
    yield b"<?xml version='1.0' encoding='utf-8'?>\n"
    yield _start_tag(JUnitXml(spelled(run.info.workflow)), every_result, run.seconds)
    for (_, tests, results), cell in zip(suites, _distinct([name for name, _, _ in suites]), strict=True):
        suite = TestSuite(cell)
        suite.skipped = results.count(Skipped)
        suite.timestamp = utc(run.info.started, "%Y-%m-%dT%H:%M:%S")
        yield _start_tag(suite, results, sum(map(_seconds, tests)))
        names = list(_distinct([test.id for test in tests]))
        yield from _properties(tests, names)
        passed = TestCase(classname=cell)  # one for all: making an element costs more than writing it
        for test, result, shown in zip(tests, results, names, strict=True):
            plain = test.outcome == "passed" and not any(each.warnings or each.xfail for each in test.attempts)
            case = passed if plain else TestCase(classname=cell)
            case.name, case.time = shown, _time(_seconds(test))
            if case is not passed:
                case.extend(list(_children(test, result, folder)))
            yield _xml(case) + b"\n"
        yield b"</testsuite>\n"
    yield b"</testsuites>\n"


def _properties(tests: Sequence[TestResult], names: Sequence[str]) -> Iterator[bytes]:
    """The schema allows none on a case, so they stand on the suite, as `TEST::NAME`."""
    recorded = [(name, test.attempts[-1]) for name, test in zip(names, tests, strict=True) if test.attempts]
    if any(attempt.properties for _, attempt in recorded):
        yield b"<properties>\n"
        for name, attempt in recorded:
            for each in attempt.properties:
                yield _xml(Property(f"{name}::{spelled(each.name)}", printable(each.value))) + b"\n"
        yield b"</properties>\n"


def _distinct(names: Sequence[str]) -> Iterator[str]:
    """A line break is spelled as a backslash and an `n`, which another name may hold. Readers would join the two."""
    taken = set(names)
    for name in names:
        shown = spelled(name)
        if shown != name:
            while shown in taken:
                shown += "~"
            taken.add(shown)
        yield shown


def _suites(run: Run) -> Iterator[tuple[str, Sequence[TestResult]]]:
    """JUnit has no verdict, so one that no test accounts for gets a case of its own."""
    for cell in run.cells:
        tests = cell.tests
        if cell.verdict != "passed" and all(test.outcome == "skipped" for test in tests):
            tests += (TestResult(id="nothing ran", outcome="not_run", message=cell_in_words(cell)),)
        yield cell.name, tests
    if run.verdict == "cancelled" and not any(test.reason == "cancelled" for cell in run.cells for test in cell.tests):
        yield "accelci", [TestResult(id="cancelled", outcome="not_run", reason="cancelled")]


def _result(test: TestResult, fail_on_flaky: bool) -> _Result:
    if test.outcome == "flaky" and blocks(test, fail_on_flaky=fail_on_flaky):
        return Failure
    return _RESULTS.get(test.outcome)


def _start_tag(element: JUnitXml | TestSuite, results: Sequence[_Result], seconds: float) -> bytes:
    """junitparser writes whole elements only, so this is an empty one, left open."""
    element.tests, element.failures, element.errors = len(results), results.count(Failure), results.count(Error)
    element.time = _time(seconds)
    return _xml(element).removesuffix(b"/>") + b">\n"


def _xml(element: Element) -> bytes:
    return bytes(element.tostring())


def _seconds(test: TestResult) -> float:
    return sum([attempt.seconds for attempt in test.attempts])


def _time(seconds: float) -> float:
    return round(seconds, 3) if 0 < seconds < math.inf else 0.0


def _message(text: str) -> str:
    return printable(shortened(text, _MESSAGE_CHARACTERS))


def _details(attempt: Attempt) -> str:
    text = details_of(attempt) or attempt.message
    notes = [attempt_in_words(attempt)]
    notes += [f"hint: {attempt.fault}"] if attempt.fault else []
    notes += [f"card log: {attempt.device_log}"] if attempt.device_log else []
    return printable("\n".join([ends_of(text, _DETAILS_CHARACTERS), "", *notes]).lstrip("\n"))


def _children(test: TestResult, result: _Result, folder: RunFolder) -> Iterator[Element]:
    earlier = failed_attempts(test)
    last = earlier.pop() if earlier and test.outcome in FAILURES else None
    if result:
        kind, message = _kind_and_message(test)
        final = result(type_=kind)
        final.message = _message(message)
        final.text = _details(last) if last else ""
        yield final
    failure, error = (FlakyFailure, FlakyError) if test.outcome == "flaky" else (RerunFailure, RerunError)
    for attempt in earlier:
        retried = (error if attempt.outcome == "error" else failure)(type_=attempt.outcome)
        retried.message = _message(attempt.message)
        retried.stack_trace = _details(attempt)
        if output := _output(attempt, folder):
            retried.system_out = output
        yield retried
    if last and (output := _output(last, folder)):
        yield SystemOut(output)
    if kind_of(test) == "xpassed":
        yield SystemOut(_message(f"xpassed: {test.message}"))
    if warnings := dict.fromkeys(each for attempt in test.attempts for each in attempt.warnings):
        lines = (f"{each.file}:{each.line}: {each.category}: {each.message}" for each in warnings)
        yield SystemErr(printable(ends_of("\n".join(lines), _DETAILS_CHARACTERS)))


def _kind_and_message(test: TestResult) -> tuple[str, str]:
    if test.outcome == "not_run":
        return "not_run", f"not run: {test.message or why_not_run(test)}"
    if test.outcome == "flaky":
        return "flaky", f"passed only on a retry, and fail_on_flaky is set: {test.message}"
    if test.muted and test.outcome in FAILURES:
        return "muted", f"muted: {test.message}"
    if kind_of(test) == "xfailed":
        return "pytest.xfail", test.message  # as in pytest's own file, which readers know
    return test.reason or test.outcome, test.message


def _output(attempt: Attempt, folder: RunFolder) -> str:
    tail = folder.log_tail(attempt.log, _LOG_BYTES)
    return tail and printable(f"{tail}\n\n[the whole log is {attempt.log}]")
