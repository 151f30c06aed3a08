"""Whether the failures in a command's result files explain its end, or it crashed or stopped early beside them."""

import re
import shlex
from collections.abc import Mapping, Sequence

from accelci.config.pipelines import Pipeline, pipelines, words_of

_MAKE_FAILED = re.compile(r"^g?make(?:\[\d+\])?: \*\*\* .*Error (\d+)$", re.MULTILINE)
_CTEST_FAILED = 8
_PYTEST_STOPPED = re.compile(
    r"(?:stopping after \d+ failures|continuing from this test next run\.) !|= xdist: .*crashed"
)
_WORKER_CRASHED = re.compile(r"worker '?gw\d+'? crashed while running")
_LOW_COVERAGE = re.compile(r"ERROR: Coverage failure: |FAIL Required test coverage of ")
_MAXFAIL = re.compile(r"--maxfail[= ](\d{1,9})")
_FAIL_FAST = re.compile(
    r"--(?:exitfirst|failfast|gtest_fail_fast(?!=[0f])|stop-on-failure|sw|stepwise)(?![\w-])"
    r"|py\.?test\b.* -[lqsv]*x[lqsv]*(?!\S)|(?:unittest|xmlrunner)\b.* -[bcqv]*f[bcqv]*(?!\S)"
)


def _last_command(script: str) -> Pipeline | None:
    """In a loop, no command is known to be the last."""
    last = max(pipelines(script), key=lambda pipeline: pipeline.commands[0][0].start, default=None)
    return None if last is None or last.in_loop else last


def with_marker(script: str, marker: str) -> str:
    """The script makes the file `marker` as its last command starts."""
    if (last := _last_command(script)) is None:
        return script
    start, end = last.commands[0][0].start, last.commands[-1][-1].end
    before = f"{{ accelci_before=$?; : >{shlex.quote(marker)}; (exit $accelci_before) && :; "
    return f"{script[:start]}{before}{script[start:end]}; }}{script[end:]}"


def ends_in_exit(script: str) -> bool:
    """Such a script hands on a status that it has kept."""
    last = _last_command(script)
    return last is not None and words_of(script, last.commands[0])[:1] == ["exit"]


def odd_end(words: Sequence[str], env: Mapping[str, str], status: int, output: str, failed: int) -> str:
    """What is wrong with the end of a command in which that many tests `failed`, or nothing."""
    command = " ".join([*words, "\npytest", env.get("PYTEST_ADDOPTS", "")])
    if status == 2 and (recipe := _MAKE_FAILED.search(output)):
        status = int(recipe[1])
    by_ctest = status == _CTEST_FAILED and ("ctest" in command or "The following tests FAILED:" in output)
    if status != 1 and not by_ctest:
        return f"it exited with status {status}, which is not a test tool's status for a failed test"
    if _PYTEST_STOPPED.search(output):
        return "pytest stopped early"
    if _WORKER_CRASHED.search(output) and "replacing crashed worker" not in output:
        return "a worker of pytest-xdist crashed, and the output does not show that it was replaced"
    if _LOW_COVERAGE.search(output):
        return "the coverage is too low"
    if option := _FAIL_FAST.search(command):
        return f"{option[0].split()[-1]} stopped it early"
    if any(0 < int(most) <= failed for most in _MAXFAIL.findall(command)):
        return "--maxfail stopped it early"
    return "GTEST_FAIL_FAST stopped it early" if env.get("GTEST_FAIL_FAST", "0") != "0" else ""
