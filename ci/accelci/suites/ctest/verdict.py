"""An entry's outcome: CTest's rules, and then what unittest or GoogleTest printed inside it."""

from collections.abc import Mapping
from dataclasses import replace

from accelci.model import FAILURES, Attempt
from accelci.suites.ctest.entry import Entry
from accelci.suites.endings import Ending, last_line

PASS, FAIL, SKIP = RULES = ("PASS_REGULAR_EXPRESSION", "FAIL_REGULAR_EXPRESSION", "SKIP_REGULAR_EXPRESSION")

_MOST_CASES = 1000
# `cmake -E env` turns these ends of its program into status 1, and prints them last.
_CRASHES = (
    "Bus error",
    "Floating-point exception",
    "Illegal instruction",
    "Segmentation fault",
    "Subprocess aborted",
    "Subprocess killed",
    "Subprocess terminated",
)
_NO_PROGRAM = (b"no such file or directory", b"permission denied")


def judge(entry: Entry, ending: Ending, found: Mapping[str, str]) -> Attempt:
    """`found` has, by rule, the pattern that the output matched."""
    attempt = _by_ctest(entry, ending, found)
    if not ending.exit.output or attempt.outcome == "skipped":
        return attempt
    if attempt.outcome == "passed" and (ending.exit.status or entry.properties.get("WILL_FAIL")):
        return attempt  # it was meant to fail

    from accelci.results.foreign import cases_in_output, nothing_ran

    output = ending.exit.output.decode(errors="replace")
    if attempt.outcome == "passed" and (why := nothing_ran(output)):
        return replace(attempt, outcome="skipped", message=why)
    failing = [case for case in cases_in_output(output) if case.outcome in FAILURES]
    if failing and attempt.outcome == "failed" and FAIL not in found:
        first = ": ".join(filter(None, [failing[0].name, failing[0].message]))
        attempt = replace(attempt, message=first if len(failing) == 1 else f"{len(failing)} cases failed; {first}")
    return replace(attempt, cases=tuple(failing[:_MOST_CASES]))


def _by_ctest(entry: Entry, ending: Ending, found: Mapping[str, str]) -> Attempt:
    status, seconds = ending.exit.status, ending.seconds
    if ending.hang or ending.exit.unstarted or status is None or status < 0:
        return ending.as_error("it")
    if status == entry.properties.get("SKIP_RETURN_CODE"):
        return Attempt(outcome="skipped", seconds=seconds, message=f"it exited with its SKIP_RETURN_CODE, {status}")
    if SKIP in found:
        return Attempt(outcome="skipped", seconds=seconds, message=f"its output matches {SKIP} {found[SKIP]}")
    fault = None
    if FAIL in found:
        fault = f"its output matches {FAIL} {found[FAIL]}"
    elif entry.values(PASS) and PASS not in found:
        fault = f"its output does not match {PASS} {' or '.join(entry.values(PASS))}"
    elif status and not entry.values(PASS):
        fault = ending.in_words("it")
    if bool(fault) == bool(entry.properties.get("WILL_FAIL")):
        return Attempt(outcome="passed", seconds=seconds)
    if crash := _crash_behind_cmake(entry, ending):
        return Attempt(outcome="error", seconds=seconds, message=crash)
    message = fault or "it succeeded, and WILL_FAIL says that it must not"
    return Attempt(outcome="error" if ending.crashed else "failed", seconds=seconds, message=message)


def _crash_behind_cmake(entry: Entry, ending: Ending) -> str | None:
    if not entry.through_cmake_env or ending.exit.status != 1:
        return None
    said = last_line(ending.exit.output)
    if ending.exit.output.strip().lower() in _NO_PROGRAM:
        program = next((word for word in entry.command[3:] if "=" not in word and not word.startswith("-")), "")
        return f"it could not be started: {program}: {said}"
    crash = next((words for words in _CRASHES if ending.exit.output.rstrip().endswith(words.encode())), None)
    if crash == "Subprocess killed" and ending.exit.out_of_memory:
        return "it was killed by the out-of-memory killer (SIGKILL)"
    return crash and f"it crashed: {crash}"
