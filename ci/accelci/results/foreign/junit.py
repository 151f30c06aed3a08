"""JUnit XML: its elements, and what each tool means by them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from accelci.model import FAILURES, Attempt, Case, Outcome, Property, TestResult
from accelci.results.foreign import limits
from accelci.results.foreign.collector import ResultCollector, Text, number_in, result_of, seconds_in, shortened
from accelci.results.foreign.ctest import outcome_of_failure, outcome_of_not_run
from accelci.results.verdict import worst

_RESULTS: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}
_RETRIES: dict[str, Outcome] = {
    "flakyFailure": "failed",
    "flakyError": "error",
    "rerunFailure": "failed",
    "rerunError": "error",
}
_OUTPUT = ("system-out", "system-err")
_SUITES = ("testsuite", "testsuites", "testrun")
_MOST_PROPERTIES = 1000
_Attributes = dict[str, str]

_BY_ATTRIBUTE: dict[str, Outcome] = {
    **dict.fromkeys(("notrun", "disabled", "skipped", "skip", "suppressed", "ignored"), "skipped"),
    **dict.fromkeys(("fail", "failed", "failure"), "failed"),
    **dict.fromkeys(("error", "errored"), "error"),
}
_CTEST_STATUSES = ("run", "fail", "notrun", "disabled")
_EPOCH = ("1970-01-01T", "1969-12-31T")  # in local time
_UNITTEST_FIXTURE = re.compile(r"(?:setUp|tearDown)(?:Class|Module) \(")
_UNITTEST_SUBTEST = re.compile(r"(\w+) ([(\[].*)", re.DOTALL)
_UNITTEST_SUITE = re.compile(r".*-\d{14}")


class _Finding(NamedTuple):
    """The worst result element of a case."""

    outcome: Outcome
    message: str = ""
    kind: str = ""


_PASSED = _Finding("passed")


@dataclass(slots=True)
class _Suite:
    """A `<testsuite>` that has not ended yet."""

    attributes: _Attributes
    group: str
    failures_before: int
    tests: list[TestResult] = field(default_factory=list)
    output: Text | None = None


@dataclass(slots=True)
class _Case:
    """A `<testcase>` that has not ended yet."""

    attributes: _Attributes
    finding: _Finding | None = None
    trace: str = ""
    later_traces: Text | None = None
    output: Text | None = None
    retries: tuple[list[Attempt], list[Attempt]] | None = None  # before and after the attempt that the case shows
    properties: tuple[Property, ...] = ()


@dataclass(slots=True)
class _Open:
    """The element whose text is being read."""

    tag: str
    attributes: _Attributes
    text: Text
    depth: int = 1


class JUnitReader:
    """Takes a JUnit file's elements in order, and holds those that are still open."""

    def __init__(self, found: ResultCollector) -> None:
        self._found = found
        self._root: _Attributes = {}
        self._suites: list[_Suite] = []
        self._cases: list[_Case] = []
        self._open: _Open | None = None
        self._failures = 0
        self._count = 0

    def start(self, tag: str, attributes: _Attributes) -> None:
        if self._open:
            self._open.depth += 1
        elif tag == "testcase":
            self._cases.append(_Case(attributes))
        elif tag in _SUITES:
            self._root = self._root if self._suites else dict(attributes)
            group = _suite_group(attributes, self._suites[-1].group if self._suites else "")
            self._suites.append(_Suite(attributes, group, self._failures))
        elif tag == "property" and self._cases and len(self._cases[-1].properties) < _MOST_PROPERTIES:
            name, value = (shortened(attributes.get(key, "")) for key in ("name", "value"))
            self._cases[-1].properties += (Property(name=name, value=value),)
        elif tag in _OUTPUT:
            owner = self._cases[-1] if self._cases else self._suites[-1]
            owner.output = owner.output or self._found.text()
            self._open = _Open(tag, attributes, owner.output)
        elif tag in _RESULTS or tag in _RETRIES:
            self._open = _Open(tag, attributes, self._found.text())

    def data(self, text: str) -> None:
        if self._open:
            self._open.text.write(text)

    def end(self, tag: str) -> None:
        if self._open:
            self._open.depth -= 1
            if not self._open.depth:
                self._end_text(self._open)
        elif tag == "testcase":
            self._end_case(self._cases.pop())
        elif tag in _SUITES:
            self._end_suite(self._suites.pop(), whole=True)

    def finish(self, *, whole: bool) -> None:
        if self._open:
            self._end_text(self._open)
        while self._cases:
            case = self._cases.pop()
            if case.finding and case.finding.outcome in FAILURES:  # nothing that follows could undo it
                self._end_case(case)
        while self._suites:
            self._end_suite(self._suites.pop(), whole=whole)

    def _end_text(self, element: _Open) -> None:
        self._open = None
        if element.tag in _OUTPUT:
            element.text.write("\n")
            return
        outcome = _RESULTS.get(element.tag) or _RETRIES[element.tag]
        stated, kind = element.attributes.get("message", "").strip(), element.attributes.get("type", "")
        trace = element.text.take()
        message = shortened(stated or trace.strip().partition("\n")[0] or kind)
        if stated and not trace and message != stated:
            element.text.write(stated)
            trace = element.text.take()
        self._failures += outcome in FAILURES
        if not self._cases:
            if outcome in FAILURES:
                self._found.fault(self._suites[-1].attributes.get("name") or "suite", message, trace)
            return
        case = self._cases[-1]
        if element.tag in _RETRIES:
            case.retries = case.retries or ([], [])
            case.retries[element.tag.startswith("rerun")].append(self._found.attempt(outcome, message, trace))
            return
        if case.finding is None or worst((case.finding.outcome, outcome)) != case.finding.outcome:
            case.finding = _Finding(outcome, message, kind)
        if case.trace:
            case.later_traces = case.later_traces or self._found.text()
            case.later_traces.write(f"{trace or message}\n\n")
        elif trace != message:
            case.trace = trace

    def _end_case(self, case: _Case) -> None:
        self._count += 1
        texts: Sequence[str] = ()
        if case.trace or case.output:
            texts = [case.trace, *(text.take() for text in (case.later_traces, case.output) if text)]
        test = self._result(case.attributes, case.finding, texts)
        xfailed = test.outcome == "skipped" and case.finding and case.finding.kind == "pytest.xfail"
        if (case.properties or xfailed) and test.attempts:
            attempt = replace(test.attempts[0], properties=case.properties, xfail="xfailed" if xfailed else None)
            test = replace(test, attempts=(attempt,))
        if case.retries:
            before, after = case.retries
            retried = result_of(test.id, *before, *test.attempts, *after, step=test.step)
            test = replace(test, attempts=retried.attempts) if test.outcome in FAILURES else retried
        self._failures += test.outcome in FAILURES
        self._suites[-1].tests.append(test)

    def _result(self, case: _Attributes, finding: _Finding | None, texts: Sequence[str]) -> TestResult:
        """What a case really says, given the tool that wrote it."""
        name, owner, status = case.get("name", ""), case.get("classname", ""), case.get("status")
        finding = finding or (_stated(case) if status or "result" in case or "ignored" in case else _PASSED)
        test = f"{owner}::{name}" if owner and owner != name else name
        step = False
        subtest = None
        if name and finding.outcome == "error" and finding.kind == "not_run":  # in our own JUnit
            finding = finding._replace(outcome="not_run", message=finding.message.removeprefix("not run: "))
        elif not name:
            test, finding, step = _nameless(case, finding, self._root, self._count)
        elif owner == name and status in _CTEST_STATUSES:
            finding = _ctest(finding, status)
        elif self._root.get("name") == "AllTests":
            test, finding = f"{owner}.{name}" if owner else name, _googletest(case, finding, self._root)
        elif finding is not _PASSED:
            step = not owner and (finding.message == "collection failure" or _UNITTEST_FIXTURE.match(name) is not None)
            if not owner and finding.message in ("collection failure", "collection skipped"):
                finding = _with_reason(finding, "".join(texts))
            if finding.kind == "UnexpectedSuccess":
                finding = finding._replace(outcome="failed")
            if owner and "timestamp" in case and "file" in case and (subtest := _UNITTEST_SUBTEST.fullmatch(name)):
                test = f"{owner}::{subtest[1]}"
        outcome, message, _ = finding
        details = self._found.details(outcome, *texts) if texts else ""
        seconds = seconds_in(case.get("time", "0"))
        if message or details:
            attempt = Attempt(outcome=outcome, seconds=seconds, message=message, details=details)
        else:
            attempt = _wordless_attempt(outcome, seconds)
        if subtest:
            part = shortened(subtest[2], limits.NAME_BYTES)
            attempt = replace(attempt, cases=(Case(name=part, outcome=outcome, message=message, details=details),))
        return result_of(test, attempt, step=step)

    def _end_suite(self, suite: _Suite, *, whole: bool) -> None:
        output = suite.output.take() if suite.output else ""
        for test in _with_pytest_reruns(suite.tests, suite.attributes, self._root):
            if output and test.outcome in FAILURES and not test.attempts[-1].details:
                # Some tools keep output on the suite alone. It is stored once.
                last = replace(test.attempts[-1], details=self._found.details(test.outcome, output))
                test, output = replace(test, attempts=(*test.attempts[:-1], last)), ""
            self._found.add(test, suite.group)
        claimed = sum(number_in(suite.attributes.get(key)) or 0 for key in ("failures", "errors"))
        if whole and claimed and self._failures == suite.failures_before:
            self._failures += 1
            message = f"its header counts {claimed} failed, but none of its cases shows a failure"
            self._found.fault(suite.attributes.get("name") or "suite", message, output)


def _suite_group(suite: _Attributes, outer: str) -> str:
    """unittest-xml-reporting spreads one test over suites that it names after the time."""
    name = suite.get("name", "")
    return "" if _UNITTEST_SUITE.fullmatch(name) else shortened(name) or outer


@lru_cache(maxsize=10_000)
def _wordless_attempt(outcome: Outcome, seconds: float) -> Attempt:
    """Tools give times in milliseconds, so most cases of a large file can share their record with another."""
    return Attempt(outcome=outcome, seconds=seconds)


def _stated(case: _Attributes) -> _Finding:
    words = (case.get("status", ""), case.get("result", ""), "ignored" if case.get("ignored") == "true" else "")
    return next((_Finding(_BY_ATTRIBUTE[w], w) for w in map(str.lower, words) if w in _BY_ATTRIBUTE), _PASSED)


def _with_reason(finding: _Finding, text: str) -> _Finding:
    """pytest says only in the element's text why it has not collected a file."""
    reasons = re.findall(r"^E   +(.+)|Skipped: (.*)['\"]\)$", text[-4000:].strip(), re.MULTILINE)
    return finding._replace(message=f"{finding.message}: {''.join(reasons[-1])}") if reasons else finding


def _nameless(case: _Attributes, finding: _Finding, root: _Attributes, number: int) -> tuple[str, _Finding, bool]:
    if finding.outcome == "passed" and case.keys() == {"time"}:
        return "interrupted test", _Finding("error", "pytest was interrupted in this test, and ran no later one"), True
    if finding.outcome == "failed" and root.get("name") == "AllTests":
        return "set-up or tear-down", finding._replace(outcome="error"), True
    return f"{case.get('classname') or 'unnamed test'} #{number}", finding, False


def _ctest(finding: _Finding, status: str | None) -> _Finding:
    if finding.outcome == "failed":
        return _Finding(outcome_of_failure(finding.message), finding.message or "Failed")
    if finding.outcome == "skipped" and status == "notrun":
        return finding._replace(outcome=outcome_of_not_run(finding.message))
    return finding


def _googletest(case: _Attributes, finding: _Finding, root: _Attributes) -> _Finding:
    if finding.outcome == "passed" and "line" in case and "status" not in case and "time" not in case:
        return _Finding("not_run", "it was only listed (--gtest_list_tests)")
    never_started = case.get("timestamp", "").startswith(_EPOCH) and not root.get("timestamp", "").startswith(_EPOCH)
    if never_started and case.get("status") == "run":
        if finding.outcome == "passed":
            return _Finding("skipped", "it never started: the global set-up skipped every test")
        if finding.outcome == "skipped":
            return _Finding("not_run", "it never started: the set-up of its suite or program did not succeed")
    return finding


def _with_pytest_reruns(tests: list[TestResult], suite: _Attributes, root: _Attributes) -> list[TestResult]:
    """pytest-rerunfailures writes a failed attempt as a passing case. The header, which leaves those out, tells."""
    counted = number_in(suite.get("tests"))
    by_pytest = suite.get("name") == "pytest" or root.get("name") == "pytest tests"
    if not by_pytest or counted is None or counted >= len(tests):
        return tests
    last = {test.id: at for at, test in enumerate(tests)}
    reruns = {at for at, test in enumerate(tests) if test.outcome == "passed" and at != last[test.id]}
    if len(reruns) > len(tests) - counted:
        return tests
    earlier: dict[str, list[Attempt]] = {}
    kept = []
    for at, test in enumerate(tests):
        if at in reruns:
            failed = replace(test.attempts[0], outcome="failed", message="failed and was rerun; the file has no cause")
            earlier.setdefault(test.id, []).append(failed)
        elif test.id in earlier:
            kept.append(result_of(test.id, *earlier.pop(test.id), *test.attempts))
        else:
            kept.append(test)
    return kept
