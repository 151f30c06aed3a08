"""`junit.xml`, in Surefire's dialect: one suite per cell. Written a case at a time."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from lxml import etree

from accelci.model import FAILURES, Attempt, CellResult, Run, TestResult
from accelci.report.describe import attempt_in_words, cell_in_words, details_of, failed_attempts, why_not_run
from accelci.report.logs import log_tail
from accelci.report.text import ends_of, printable, shortened, spelled, utc
from accelci.results.folder import RunFolder
from accelci.results.verdict import blocks

_MESSAGE_CHARACTERS = 2_000
_DETAILS_CHARACTERS = 32_000
_LOG_BYTES = 8_000
_RESULT_TAGS = {"failed": "failure", "error": "error", "not_run": "error", "skipped": "skipped"}


def write_junit(run: Run, folder: RunFolder, file: BinaryIO) -> None:
    strict = {cell.name for cell in run.info.cells if cell.fail_on_flaky}
    suites = [(name, tests, [_result_tag(test, name in strict) for test in tests]) for name, tests in _suites(run)]
    every_tag = [tag for _, _, tags in suites for tag in tags]
    started = utc(run.info.started, "%Y-%m-%dT%H:%M:%S")
    with etree.xmlfile(file, encoding="utf-8") as xml:
        xml.write_declaration()
        with xml.element("testsuites", _heading(run.info.workflow, every_tag, run.seconds)):
            for name, tests, tags in suites:
                heading = _heading(name, tags, sum(map(_seconds, tests)))
                xml.write("\n")
                with xml.element("testsuite", heading | {"skipped": str(tags.count("skipped")), "timestamp": started}):
                    xml.write("\n")
                    for test, tag in zip(tests, tags, strict=True):
                        xml.write(_case(heading["name"], test, tag, folder))
            xml.write("\n")
    file.write(b"\n")


def _suites(run: Run) -> Iterator[tuple[str, Sequence[TestResult]]]:
    """JUnit has no verdict, so one that no test accounts for gets a case of its own."""
    for cell in run.cells:
        yield cell.name, (*cell.tests, *_nothing_ran(cell))
    if run.verdict == "cancelled" and not any(test.reason == "cancelled" for cell in run.cells for test in cell.tests):
        yield "accelci", [TestResult(id="cancelled", outcome="not_run", reason="cancelled")]


def _nothing_ran(cell: CellResult) -> Iterator[TestResult]:
    if all(test.outcome == "skipped" for test in cell.tests):
        yield TestResult(id="nothing ran", outcome="not_run", message=cell_in_words(cell))


def _result_tag(test: TestResult, fail_on_flaky: bool) -> str | None:
    if test.outcome == "flaky" and blocks(test, fail_on_flaky=fail_on_flaky):
        return "failure"
    return _RESULT_TAGS.get(test.outcome)


def _heading(name: str, tags: Sequence[str | None], seconds: float) -> dict[str, str]:
    counts = Counter(tags)
    return {
        "name": spelled(name),
        "tests": str(len(tags)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "time": _time(seconds),
    }


def _seconds(test: TestResult) -> float:
    return sum(attempt.seconds for attempt in test.attempts)


def _time(seconds: float) -> str:
    return f"{seconds:.3f}" if 0 < seconds < math.inf else "0.000"


def _message(text: str) -> str:
    return printable(shortened(text, _MESSAGE_CHARACTERS))


def _details(attempt: Attempt) -> str:
    text = details_of(attempt) or attempt.message
    notes = [attempt_in_words(attempt)]
    notes += [f"hint: {attempt.fault}"] if attempt.fault else []
    notes += [f"device log: {attempt.device_log}"] if attempt.device_log else []
    return printable("\n".join([ends_of(text, _DETAILS_CHARACTERS), "", *notes]).lstrip("\n"))


def _case(cell: str, test: TestResult, tag: str | None, folder: RunFolder) -> etree._Element:
    case = etree.Element("testcase", {"classname": cell, "name": spelled(test.id), "time": _time(_seconds(test))})
    case.tail = "\n"
    if test.outcome == "passed":
        return case
    earlier = failed_attempts(test)
    last = earlier.pop() if earlier and test.outcome in FAILURES else None
    if tag:
        kind, message = _kind_and_message(test)
        result = etree.SubElement(case, tag, type=kind, message=_message(message))
        result.text = _details(last) if last else None
    for attempt in earlier:
        name = ("flaky" if test.outcome == "flaky" else "rerun") + (
            "Error" if attempt.outcome == "error" else "Failure"
        )
        retried = etree.SubElement(case, name, type=attempt.outcome, message=_message(attempt.message))
        etree.SubElement(retried, "stackTrace").text = _details(attempt)
        _add_log(retried, attempt, folder)
    if last:
        _add_log(case, last, folder)
    return case


def _kind_and_message(test: TestResult) -> tuple[str, str]:
    if test.outcome == "not_run":
        return "not_run", f"not run: {test.message or why_not_run(test)}"
    if test.outcome == "flaky":
        return "flaky", f"passed only on a retry, and fail_on_flaky is set: {test.message}"
    if test.muted and test.outcome in FAILURES:
        return "muted", f"muted: {test.message}"
    return test.reason or test.outcome, test.message


def _add_log(parent: etree._Element, attempt: Attempt, folder: RunFolder) -> None:
    if tail := log_tail(folder, attempt.log, _LOG_BYTES):
        etree.SubElement(parent, "system-out").text = printable(f"{tail}\n\n[the whole log is {attempt.log}]")
