"""`junit.xml`, in Surefire's dialect: one suite per cell. Written as text: a tree costs several times as much."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO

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
_REFERENCES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
_SPECIAL_IN_TEXT = re.compile(r"[&<>]")
_SPECIAL_IN_ATTRIBUTE = re.compile(r'[&<>"\n\t]')


def write_junit(run: Run, folder: RunFolder, file: BinaryIO) -> None:
    file.writelines(map(str.encode, _lines(run, folder)))


def _lines(run: Run, folder: RunFolder) -> Iterator[str]:
    strict = {cell.name for cell in run.info.cells if cell.fail_on_flaky}
    suites = [(name, tests, [_result_tag(test, name in strict) for test in tests]) for name, tests in _suites(run)]
    every_tag = [tag for _, _, tags in suites for tag in tags]
    started = utc(run.info.started, "%Y-%m-%dT%H:%M:%S")
    yield "<?xml version='1.0' encoding='utf-8'?>\n"
    yield f"<testsuites {_heading(run.info.workflow, every_tag, run.seconds)}>\n"
    for name, tests, tags in suites:
        times = list(map(_seconds, tests))
        heading = _heading(name, tags, sum(times))
        yield f'<testsuite {heading} skipped="{tags.count("skipped")}" timestamp="{started}">\n'
        cell = _name(name)
        for test, tag, seconds in zip(tests, tags, times, strict=True):
            case = f'<testcase classname="{cell}" name="{_name(test.id)}" time="{_time(seconds)}"'
            inside = "" if test.outcome == "passed" else "".join(_children(test, tag, folder))
            yield f"{case}>{inside}</testcase>\n" if inside else f"{case}/>\n"
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _suites(run: Run) -> Iterator[tuple[str, Sequence[TestResult]]]:
    """JUnit has no verdict, so one that no test accounts for gets a case of its own."""
    for cell in run.cells:
        yield cell.name, (*cell.tests, *_nothing_ran(cell))
    if run.verdict == "cancelled" and not any(test.reason == "cancelled" for cell in run.cells for test in cell.tests):
        yield "accelci", [TestResult(id="cancelled", outcome="not_run", reason="cancelled")]


def _nothing_ran(cell: CellResult) -> Iterator[TestResult]:
    if cell.verdict != "passed" and all(test.outcome == "skipped" for test in cell.tests):
        yield TestResult(id="nothing ran", outcome="not_run", message=cell_in_words(cell))


def _result_tag(test: TestResult, fail_on_flaky: bool) -> str | None:
    if test.outcome == "flaky" and blocks(test, fail_on_flaky=fail_on_flaky):
        return "failure"
    return _RESULT_TAGS.get(test.outcome)


def _heading(name: str, tags: Sequence[str | None], seconds: float) -> str:
    counts = f'tests="{len(tags)}" failures="{tags.count("failure")}" errors="{tags.count("error")}"'
    return f'name="{_name(name)}" {counts} time="{_time(seconds)}"'


def _seconds(test: TestResult) -> float:
    seconds = 0.0
    for attempt in test.attempts:
        seconds += attempt.seconds
    return seconds


def _time(seconds: float) -> str:
    return f"{seconds:.3f}" if 0 < seconds < math.inf else "0.000"


def _reference(special: re.Match[str]) -> str:
    return _REFERENCES[special[0]]


# Users' text enters the file through these three alone. `spelled` and `printable` leave nothing that XML forbids.
def _name(name: str) -> str:
    return _SPECIAL_IN_ATTRIBUTE.sub(_reference, spelled(name))


def _message(text: str) -> str:
    return _SPECIAL_IN_ATTRIBUTE.sub(_reference, printable(shortened(text, _MESSAGE_CHARACTERS)))


def _text(text: str) -> str:
    return _SPECIAL_IN_TEXT.sub(_reference, printable(text))


def _details(attempt: Attempt) -> str:
    text = details_of(attempt) or attempt.message
    notes = [attempt_in_words(attempt)]
    notes += [f"hint: {attempt.fault}"] if attempt.fault else []
    notes += [f"device log: {attempt.device_log}"] if attempt.device_log else []
    return _text("\n".join([ends_of(text, _DETAILS_CHARACTERS), "", *notes]).lstrip("\n"))


def _children(test: TestResult, tag: str | None, folder: RunFolder) -> Iterator[str]:
    earlier = failed_attempts(test)
    last = earlier.pop() if earlier and test.outcome in FAILURES else None
    if tag:
        yield _element(tag, *_kind_and_message(test), _details(last) if last else "")
    for attempt in earlier:
        name = ("flaky" if test.outcome == "flaky" else "rerun") + (
            "Error" if attempt.outcome == "error" else "Failure"
        )
        inside = f"<stackTrace>{_details(attempt)}</stackTrace>{_output(attempt, folder)}"
        yield _element(name, attempt.outcome, attempt.message, inside)
    if last:
        yield _output(last, folder)


def _element(tag: str, kind: str, message: str, inside: str) -> str:
    start = f'<{tag} type="{kind}" message="{_message(message)}"'
    return f"{start}>{inside}</{tag}>" if inside else f"{start}/>"


def _kind_and_message(test: TestResult) -> tuple[str, str]:
    if test.outcome == "not_run":
        return "not_run", f"not run: {test.message or why_not_run(test)}"
    if test.outcome == "flaky":
        return "flaky", f"passed only on a retry, and fail_on_flaky is set: {test.message}"
    if test.muted and test.outcome in FAILURES:
        return "muted", f"muted: {test.message}"
    return test.reason or test.outcome, test.message


def _output(attempt: Attempt, folder: RunFolder) -> str:
    if not (tail := log_tail(folder, attempt.log, _LOG_BYTES)):
        return ""
    text = _text(f"{tail}\n\n[the whole log is {attempt.log}]")
    return f"<system-out>{text}</system-out>"
