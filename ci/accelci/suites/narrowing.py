"""The variables with which a test tool runs only a part of a suite, though the workflow asks for all of it."""

import re
import shlex
from collections.abc import Callable, Mapping

# Any plugin can add an option that selects, so these name what is known to select nothing.
_HARMLESS_WITH_VALUE = re.compile(
    r"-[rnW]|--(?:assert|basetemp|capture|code-highlight|color|dist|durations(?:-min)?|import-mode|max(?:fail|processes)"
    r"|max-worker-restart|numprocesses|pythonwarnings|report-chars|reruns(?:-delay)?|show-capture|tb|verbosity"
    r"|junit-?(?:xml|prefix)|html|alluredir|report-log|log-[\w-]+|timeout(?:[-_]method)?|randomly-seed"
    r"|cov-(?:config|context|fail-under|report))"
)
_HARMLESS = re.compile(
    r"-[lqsvx]+|--(?:quiet|verbose|exitfirst|(?:no-)?showlocals|full-trace|no-(?:header|summary|fold-skipped|cov)"
    r"|strict(?:-\w+)?|disable-(?:pytest-)?warnings|disable-plugin-autoload|cache-clear|continue-on-collection-errors"
    r"|ff|failed-first|nf|new-first|setup-show|runxfail|xfail-tb|force-short-summary|forked|instafail"
    r"|self-contained-html|cov|cov-append|cov-branch|doctest-modules)"
)
_COLLECTORS = ("no:python", "no:unittest", "no:doctest", "no:nose")
_SELECTING_SETTING = re.compile(r"addopts|testpaths|norecursedirs|python_\w+|collect_\w+")


def _selects_for_pytest(options: str) -> bool:
    try:
        words = shlex.split(options)[::-1]
    except ValueError:
        return True
    while words:
        word = words.pop()
        if short := re.fullmatch(r"-[lqsvx]*([a-zA-Z])=?(.*)", word):
            name, value = f"-{short[1]}", short[2]
        else:
            name, _, value = word.partition("=")
        if _HARMLESS.fullmatch(name):
            if word == "--cov" and words and not words[-1].startswith("-"):
                words.pop()  # its value is optional
            continue
        value = value or ("" if "=" in word or not words else words.pop())
        if name == "-p":
            selects = value in _COLLECTORS
        elif name in ("-o", "--override-ini"):
            selects = bool(_SELECTING_SETTING.match(value))
        else:
            selects = not _HARMLESS_WITH_VALUE.fullmatch(name)
        if selects:
            return True
    return False


# Each with a test for the values that select.
_NARROWING: dict[str, Callable[[str], object]] = {
    "PYTEST_ADDOPTS": _selects_for_pytest,
    "GTEST_FILTER": lambda value: value != "*",
    "TESTBRIDGE_TEST_ONLY": lambda value: value != "*",  # GoogleTest's default filter
    "GTEST_TOTAL_SHARDS": lambda value: value not in ("", "1"),
    "GTEST_REPEAT": lambda value: value == "0",
    "GTEST_FLAGFILE": bool,
    # CTest itself selects by no variable, but CMake's `make test` hands it this one.
    "ARGS": re.compile(r"(?<!\S)(?:-(?:[REINL]|LE)\b|--(?:tests|exclude|label|rerun)-)").search,
}


def narrowing_variable(inherited: Mapping[str, str]) -> str:
    """The name of the first that selects tests, or nothing."""
    return next((name for name, selects in _NARROWING.items() if name in inherited and selects(inherited[name])), "")
