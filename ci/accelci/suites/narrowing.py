"""The variables with which a test tool runs only a part of a suite, or runs it otherwise than the workflow says."""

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
_ONLY_SELECTING = re.compile(r"-[km]|--(?:deselect|ignore(?:-glob)?|lf|last-failed|sw|stepwise)|[^-@].*")
# These select nothing, but a test or a session that is red without them can be green with them.
_LENIENT = re.compile(
    r"-W|--(?:pythonwarnings|reruns|timeout|runxfail|no-cov|cov-(?:append|config|fail-under)|disable-plugin-autoload)"
)
_OUTPUT_SETTING = re.compile(r"(?:cache_dir|console_output_style|(?:junit|log|truncation_limit|verbosity)_\w+)=")
_NEEDLESS_PLUGINS = ("no:cacheprovider", "no:sugar", "no:xdist", "no:randomly", "no:random_order")
_TAKES_NO_VALUE = re.compile(r"--(?:lf|last-failed|sw|stepwise)|[^-].*")


def _options_in(text: str) -> list[tuple[str, str]]:
    """Each with its value. A path is an option with none, and so is a text that cannot be split."""
    try:
        words, options = shlex.split(text)[::-1], []
    except ValueError:
        return [(text, "")]
    while words:
        word = words.pop()
        if short := re.fullmatch(r"-[lqsvx]*([a-zA-Z])=?(.*)", word):
            name, value = f"-{short[1]}", short[2]
        else:
            name, _, value = word.partition("=")
        if word == "--cov":
            is_next = bool(words) and not words[-1].startswith("-")  # its value is optional
        else:
            is_next = not (value or "=" in word or _HARMLESS.fullmatch(name) or _TAKES_NO_VALUE.fullmatch(name))
        options.append((name, words.pop() if is_next and words else value))
    return options


def _selects(name: str, value: str) -> bool:
    if name == "-p":
        return value in _COLLECTORS
    if name in ("-o", "--override-ini"):
        return bool(_SELECTING_SETTING.match(value))
    return not (_HARMLESS.fullmatch(name) or _HARMLESS_WITH_VALUE.fullmatch(name))


def _alters(name: str, value: str) -> bool:
    """An unknown option may be the project's own, such as a tolerance."""
    if name == "-p":
        return value not in _NEEDLESS_PLUGINS
    if name in ("-o", "--override-ini"):
        return not _OUTPUT_SETTING.match(value)
    return bool(_LENIENT.fullmatch(name)) or (_selects(name, value) and not _ONLY_SELECTING.fullmatch(name))


def altering_addopts(inherited: Mapping[str, str]) -> tuple[str, ...]:
    """The options in `PYTEST_ADDOPTS` that may do more than choose tests or change the output."""
    options = (option for option in _options_in(inherited.get("PYTEST_ADDOPTS", "")) if _alters(*option))
    return tuple(("=" if name.startswith("--") else " ").join(filter(None, (name, value))) for name, value in options)


# Each with a test for the values that select.
_NARROWING: dict[str, Callable[[str], object]] = {
    "PYTEST_ADDOPTS": lambda value: any(_selects(*option) for option in _options_in(value)),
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
