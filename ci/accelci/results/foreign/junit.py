"""The elements of JUnit XML. What each tool means by them is in `dialects`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelci.model import FAILURES, Attempt, Outcome, TestResult
from accelci.results.foreign.collector import ResultCollector, Text, number_in, result_of, shortened
from accelci.results.foreign.dialects import Attributes, Finding, case_result, suite_group, with_pytest_reruns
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


@dataclass(slots=True)
class _Suite:
    """A `<testsuite>` that has not ended yet."""

    attributes: Attributes
    group: str
    failures_before: int
    tests: list[TestResult] = field(default_factory=list)
    output: Text | None = None


@dataclass(slots=True)
class _Case:
    """A `<testcase>` that has not ended yet."""

    attributes: Attributes
    finding: Finding | None = None
    trace: str = ""
    later_traces: Text | None = None
    output: Text | None = None
    retries: tuple[list[Attempt], list[Attempt]] | None = None  # before and after the attempt that the case shows


@dataclass(slots=True)
class _Open:
    """The element whose text is being read."""

    tag: str
    attributes: Attributes
    text: Text
    depth: int = 1


class JUnitReader:
    """Takes a JUnit file's elements in order, and holds those that are still open."""

    def __init__(self, found: ResultCollector) -> None:
        self._found = found
        self._root: Attributes = {}
        self._suites: list[_Suite] = []
        self._cases: list[_Case] = []
        self._open: _Open | None = None
        self._failures = 0
        self._count = 0

    def start(self, tag: str, attributes: Attributes) -> None:
        if self._open:
            self._open.depth += 1
        elif tag == "testcase":
            self._cases.append(_Case(attributes))
        elif tag in _SUITES:
            self._root = self._root if self._suites else dict(attributes)
            group = suite_group(attributes, self._suites[-1].group if self._suites else "")
            self._suites.append(_Suite(attributes, group, self._failures))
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
            attempt = Attempt(outcome=outcome, message=message, details=self._found.details(outcome, trace))
            case.retries[element.tag.startswith("rerun")].append(attempt)
            return
        if case.finding is None or worst((case.finding.outcome, outcome)) != case.finding.outcome:
            case.finding = Finding(outcome, message, kind)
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
        test = case_result(case.attributes, case.finding, texts, self._root, self._count, self._found)
        if case.retries:
            before, after = case.retries
            retried = result_of(test.id, *before, *test.attempts, *after, step=test.step)
            test = replace(test, attempts=retried.attempts) if test.outcome in FAILURES else retried
        self._failures += test.outcome in FAILURES
        self._suites[-1].tests.append(test)

    def _end_suite(self, suite: _Suite, *, whole: bool) -> None:
        output = suite.output.take() if suite.output else ""
        for test in with_pytest_reruns(suite.tests, suite.attributes, self._root):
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
