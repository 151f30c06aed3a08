"""What a JUnit case really says, given the tool that wrote it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from accelci.model import Attempt, Case, Outcome, TestResult
from accelci.results.foreign import limits
from accelci.results.foreign.collector import ResultCollector, number_in, result_of, seconds_in, shortened
from accelci.results.foreign.ctest_log import outcome_of_failure, outcome_of_not_run

Attributes = dict[str, str]


class Finding(NamedTuple):
    """The worst result element of a case."""

    outcome: Outcome
    message: str = ""
    kind: str = ""


_PASSED = Finding("passed")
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


def suite_group(suite: Attributes, outer: str) -> str:
    """unittest-xml-reporting spreads one test over suites that it names after the time."""
    name = suite.get("name", "")
    return "" if _UNITTEST_SUITE.fullmatch(name) else shortened(name) or outer


def case_result(
    case: Attributes,
    finding: Finding | None,
    texts: Sequence[str],
    root: Attributes,
    number: int,
    found: ResultCollector,
) -> TestResult:
    name, owner, status = case.get("name", ""), case.get("classname", ""), case.get("status")
    finding = finding or (_stated(case) if status or "result" in case or "ignored" in case else _PASSED)
    test = f"{owner}::{name}" if owner and owner != name else name
    step = False
    subtest = None
    if name and finding.outcome == "error" and finding.kind == "not_run":  # in our own JUnit
        finding = finding._replace(outcome="not_run", message=finding.message.removeprefix("not run: "))
    elif not name:
        test, finding, step = _nameless(case, finding, root, number)
    elif owner == name and status in _CTEST_STATUSES:
        finding = _ctest(finding, status)
    elif root.get("name") == "AllTests":
        test, finding = f"{owner}.{name}" if owner else name, _googletest(case, finding, root)
    elif finding is not _PASSED:
        step = not owner and (finding.message == "collection failure" or _UNITTEST_FIXTURE.match(name) is not None)
        if finding.kind == "UnexpectedSuccess":
            finding = finding._replace(outcome="failed")
        if owner and "timestamp" in case and "file" in case and (subtest := _UNITTEST_SUBTEST.fullmatch(name)):
            test = f"{owner}::{subtest[1]}"
    outcome, message, _ = finding
    details = found.details(outcome, *texts) if texts else ""
    seconds = seconds_in(case.get("time", "0"))
    if message or details:
        attempt = Attempt(outcome=outcome, seconds=seconds, message=message, details=details)
    else:
        attempt = _wordless_attempt(outcome, seconds)
    if subtest:
        part = Case(name=shortened(subtest[2], limits.NAME_BYTES), outcome=outcome, message=message, details=details)
        attempt = replace(attempt, cases=(part,))
    return result_of(test, attempt, step=step)


@lru_cache(maxsize=10_000)
def _wordless_attempt(outcome: Outcome, seconds: float) -> Attempt:
    """Tools give times in milliseconds, so most cases of a large file can share their record with another."""
    return Attempt(outcome=outcome, seconds=seconds)


def _stated(case: Attributes) -> Finding:
    words = (case.get("status", ""), case.get("result", ""), "ignored" if case.get("ignored") == "true" else "")
    return next((Finding(_BY_ATTRIBUTE[w], w) for w in map(str.lower, words) if w in _BY_ATTRIBUTE), _PASSED)


def _nameless(case: Attributes, finding: Finding, root: Attributes, number: int) -> tuple[str, Finding, bool]:
    if finding.outcome == "passed" and case.keys() == {"time"}:
        return "interrupted test", Finding("error", "pytest was interrupted in this test, and ran no later one"), True
    if finding.outcome == "failed" and root.get("name") == "AllTests":
        return "set-up or tear-down", finding._replace(outcome="error"), True
    return f"{case.get('classname') or 'unnamed test'} #{number}", finding, False


def _ctest(finding: Finding, status: str | None) -> Finding:
    if finding.outcome == "failed":
        return Finding(outcome_of_failure(finding.message), finding.message or "Failed")
    if finding.outcome == "skipped" and status == "notrun":
        return finding._replace(outcome=outcome_of_not_run(finding.message))
    return finding


def _googletest(case: Attributes, finding: Finding, root: Attributes) -> Finding:
    if finding.outcome == "passed" and "line" in case and "status" not in case and "time" not in case:
        return Finding("not_run", "it was only listed (--gtest_list_tests)")
    never_started = case.get("timestamp", "").startswith(_EPOCH) and not root.get("timestamp", "").startswith(_EPOCH)
    if never_started and case.get("status") == "run":
        if finding.outcome == "passed":
            return Finding("skipped", "it never started: the global set-up skipped every test")
        if finding.outcome == "skipped":
            return Finding("not_run", "it never started: the set-up of its suite or program did not succeed")
    return finding


def with_pytest_reruns(tests: list[TestResult], suite: Attributes, root: Attributes) -> list[TestResult]:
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
