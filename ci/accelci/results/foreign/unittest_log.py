"""unittest's console output.

Tests print between a name and its result, and can print what looks like one. So failures come from the
blocks at the end, and only when the footer admits to some. The footer counts events, not tests.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from accelci.model import FAILURES, Attempt, Case, Outcome
from accelci.results.foreign import limits
from accelci.results.foreign.collector import ResultCollector, Text, result_of, shortened
from accelci.results.verdict import worst

_HEAVY_RULE, _RULE = "=" * 70, "-" * 70
_DESCRIPTION = re.compile(r" {0,2}(\w+) \(([\w.<>]+)\)")
_FIXTURES = ("setUpClass", "tearDownClass", "setUpModule", "tearDownModule")
_HEADING = re.compile(r"(FAIL|ERROR|UNEXPECTED SUCCESS)(?: \[[\d.]+s\])?: (.+)")
_RAN = re.compile(r"Ran (\d{1,9}) tests? in [\d.,]+s")
_VERDICT = re.compile(r"(OK|FAILED|NO TESTS RAN)(?: \(([a-z ]+=\d{1,9}(?:, [a-z ]+=\d{1,9})*)\))?")
_PROGRESS = re.compile(r"[.sxuFE]+")
_TIMED = re.compile(r" \(\d+\.\d{3}s\)$")
_SKIPPED = re.compile(r"""skipped (['"])""")
_EXPECTED_FAILURE, _UNEXPECTED_SUCCESS = "expected failure", "unexpected success"
_WORDS: dict[str, Outcome] = {
    "ok": "passed",
    "FAIL": "failed",
    "ERROR": "error",
    _EXPECTED_FAILURE: "skipped",
    _UNEXPECTED_SUCCESS: "failed",
}


@dataclass(slots=True)
class _Test:
    """What the log has shown of one test so far."""

    step: bool
    shown: tuple[Outcome, str] | None = None  # the last thing that looked like its result
    blocks: list[Case] = field(default_factory=list)


@dataclass(slots=True)
class _Block:
    """One `FAIL:` or `ERROR:` report, with its traceback."""

    test: _Test
    subtest: str
    outcome: Outcome
    text: Text | None = None  # None until the rule under its heading


class UnittestLog:
    """Reads unittest's console output a line at a time, and holds the tests of the current run."""

    def __init__(self, found: ResultCollector) -> None:
        self.seen = False
        self.expected_failures = 0
        self._found = found
        self._previous = ""
        self._reset()

    def _reset(self) -> None:
        self._tests: dict[str, _Test] = {}
        self._current: _Test | None = None
        self._in_subtest = False
        self._described: re.Match[str] | None = None  # its docstring's line may follow
        self._block: _Block | None = None
        self._in_blocks = False
        self._progress = ""
        self._subtest_skips = 0
        self._ran: int | None = None

    def feed(self, line: str) -> None:
        previous, self._previous = self._previous, line
        verdict = _VERDICT.fullmatch(line)
        after_rule = previous.endswith(_HEAVY_RULE) or previous.startswith("UNEXPECTED SUCCESS: ")  # these share one
        if verdict and (self._ran is not None or (self.seen and verdict[1] == "FAILED" and verdict[2])):
            pairs = (pair.split("=") for pair in verdict[2].split(", ")) if verdict[2] else ()
            self._end_run(verdict[1] == "FAILED", Counter({key: int(count) for key, count in pairs}))
        elif previous.endswith(_RULE) and (ran := _RAN.fullmatch(line)):
            self._end_block()
            self.seen, self._ran = True, (self._ran or 0) + int(ran[1])
        elif after_rule and (heading := _HEADING.fullmatch(line)):
            self._start_block(heading[1], heading[2])
        elif self._block:
            if self._block.text:
                self._block.text.write(f"{line}\n")
            elif line == _RULE:
                self._block.text = self._found.text()
        elif line in (_RULE, _HEAVY_RULE):
            if _PROGRESS.fullmatch(previous) and not self._in_blocks:
                self._progress = previous
        elif line and not self._in_blocks:
            self._running(line)

    def _running(self, line: str) -> None:
        described, self._described = self._described, None
        if described and " ..." in line and not _described(line, 0):
            self._begin(described, subtest=bool(described.string[described.end() :]))
        at = 0
        # Before Python 3.11, a test whose subtests fail ends no line, so the next one follows on it.
        while description := _described(line, at):
            dots = line.find(" ...", description.end())
            if dots < 0:
                self._described = description
                return
            self._begin(description, subtest=dots > description.end())
            at = dots + len(" ... ")
        if self._current and (shown := _shown(line[at:])):
            if self._in_subtest and shown[0] == "skipped":
                self._subtest_skips += 1
            elif not (self._in_subtest and self._current.shown):
                self._current.shown = shown

    def _begin(self, description: re.Match[str], *, subtest: bool) -> None:
        self._current, self._in_subtest = self._test(description), subtest
        self.seen = True

    def _test(self, description: re.Match[str]) -> _Test:
        method, owner = description.groups()
        if method in _FIXTURES:
            return self._tests.setdefault(f"{method} ({owner})", _Test(step=True))
        owner = owner.removesuffix(f".{method}")
        return self._tests.setdefault(f"{owner}::{method}", _Test(step=False))

    def _start_block(self, word: str, title: str) -> None:
        self._end_block()
        self.seen = self._in_blocks = True
        if description := _DESCRIPTION.match(title):
            test, subtest = self._test(description), title[description.end() :].strip()
        elif title.startswith("<"):  # unittest-xml-reporting prints an object here
            return
        else:
            test, subtest = self._tests.setdefault(title, _Test(step=False)), ""
        if word == "UNEXPECTED SUCCESS":
            test.blocks.append(Case(name="", outcome="failed", message=_UNEXPECTED_SUCCESS))
        else:
            self._block = _Block(test, subtest, _WORDS[word])

    def _end_block(self) -> None:
        if block := self._block:
            trace = block.text.take() if block.text else ""
            trace = trace.removesuffix(_RULE).removesuffix(_HEAVY_RULE).rstrip()
            details = self._found.details(block.outcome, trace)
            case = Case(name=block.subtest, outcome=block.outcome, message=_cause(trace), details=details)
            block.test.blocks.append(case)
            self._block = None

    def _end_run(self, failed: bool, counts: Counter[str]) -> None:
        self._end_block()
        self.expected_failures += counts["expected failures"]
        skips = counts["skipped"] + counts["expected failures"]
        shown_skips, failures = self._subtest_skips, 0
        blocks = sum(len(test.blocks) for test in self._tests.values())
        blocks_lost = blocks < counts["failures"] + counts["errors"] + counts["unexpected successes"]
        for name, test in self._tests.items():
            outcome, message = test.shown or ("passed", "")
            shown_skips += outcome == "skipped"
            if failed and test.blocks:
                attempt = _failure(test.blocks)
            elif (outcome == "skipped" and skips) or (outcome in FAILURES and blocks_lost):
                attempt = Attempt(outcome=outcome, message=message)
            else:
                attempt = Attempt(outcome="passed")
            failures += attempt.outcome in FAILURES
            self._found.add(result_of(name, attempt, step=test.step))
        if failed and not failures:
            self._found.fault("unittest", "its footer says FAILED, but the log names no failure")
        rest = max(0, (self._ran or 0) - sum(not test.step for test in self._tests.values()))
        skipped = max(0, skips - shown_skips)
        passed = max(0, rest - skipped - (0 if failures else counts["failures"] + counts["errors"]))
        if rest and self._progress.count("s") + self._progress.count("x") == skips and "." in self._progress:
            passed = max(passed, min(rest, self._progress.count(".")))
            subtest_shown = any(block.name for test in self._tests.values() for block in test.blocks)
            skipped = rest - passed if subtest_shown else skipped
        self._found.unnamed.update({"passed": passed, "skipped": skipped})
        self._reset()

    def finish(self) -> None:
        """Without a footer, the results as shown are all there is."""
        self._end_block()
        crashed = self._current if self._current and not (self._current.shown or self._in_blocks) else None
        for name, test in self._tests.items():
            if test.blocks:
                attempt = _failure(test.blocks)
            elif test is crashed and self._ran is None:
                attempt = Attempt(outcome="error", message="the output ends while it runs")
            else:
                outcome, message = test.shown or ("not_run", "it started, and the output has no result")
                attempt = Attempt(outcome=outcome, message=message)
            self._found.add(result_of(name, attempt, step=test.step))
        if self._ran is not None or ((self._tests or self._in_blocks) and not crashed):
            self._found.cut_off("unittest's footer is missing")


def _described(line: str, at: int) -> re.Match[str] | None:
    """A test's description, where it could hardly be anything else."""
    description = _DESCRIPTION.match(line, at)
    if description is None:
        return None
    method, owner = description.groups()
    likely = method in _FIXTURES or owner.endswith((f".{method}", "._FailedTest"))
    likely = likely or (method.startswith(("test", "runTest")) and "." in owner)
    return description if likely and line[description.end() :][:2] in ("", " .", " (", " [") else None


def _shown(text: str) -> tuple[Outcome, str] | None:
    if timed := _TIMED.search(text):  # by unittest-xml-reporting
        text = text[: timed.start()]
        if text.endswith("skip"):
            return "skipped", ""
    if text.endswith(("'", '"')) and (skipped := _SKIPPED.search(text)) and text.endswith(skipped[1]):
        return "skipped", shortened(text[skipped.end() : -1])
    word = next((word for word in _WORDS if text.endswith(word)), None)
    return (_WORDS[word], "" if word == "ok" else word) if word else None


def _failure(blocks: list[Case]) -> Attempt:
    outcome = worst(block.outcome for block in blocks)
    details = Text(2 * limits.TEXT_BYTES)
    for block in blocks:
        details.write(f"{block.name}\n{block.details}\n\n")
    return Attempt(
        outcome=outcome,
        message=next(block.message for block in blocks if block.outcome == outcome),
        details=details.take(),
        cases=tuple(block for block in blocks if block.name),
    )


def _cause(trace: str) -> str:
    """The exception: what follows the last frame of a traceback."""
    lines = trace.splitlines()
    frame = max((at for at, line in enumerate(lines) if line.startswith('  File "')), default=-1)
    return shortened(next((line for line in lines[frame + 1 :] if line[:1].strip()), ""))
