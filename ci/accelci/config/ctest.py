"""CTest's options, up to CMake 4.4, in `args` and in a test preset. Each is honoured, or refused by its name."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from accelci.names import did_you_mean

_SELECTING = (
    *("-R", "--tests-regex", "-E", "--exclude-regex", "-L", "--label-regex", "-LE", "--label-exclude"),
    *("-FA", "--fixture-exclude-any", "-FS", "--fixture-exclude-setup", "-FC", "--fixture-exclude-cleanup"),
    *("-I", "--tests-information", "-U", "--union", "--tests-from-file", "--exclude-from-file"),
    *("-C", "--build-config", "--test-dir", "--build-dir", "--preset", "--presets-file"),
)
_RUNNING = (
    *("--timeout", "--repeat", "--repeat-until-fail", "-j", "--parallel", "--stop-on-failure"),
    *("--schedule-random", "--schedule-random-seed", "--interactive-debug-mode", "--no-tests"),
)
_CONSOLE_FLAGS = (
    *("-V", "--verbose", "-VV", "--extra-verbose", "--debug", "-Q", "--quiet", "--progress", "--output-on-failure"),
    *("--no-label-summary", "--no-subproject-summary", "--no-compress-output", "--force-new-ctest-process"),
)
_CONSOLE = ("--max-width", "--test-output-size-passed", "--test-output-size-failed", "--test-output-truncation")
_FLAGS = (*_CONSOLE_FLAGS, "--stop-on-failure", "--schedule-random")
_VALUE_IS_OPTIONAL = ("-j", "--parallel", "-U", "--union")

_KEEPS_LOGS = "accelci keeps each test's output in its own reports"
# They cannot change an outcome, so the suite runs without them.
_NEEDLESS = {
    **dict.fromkeys((*_CONSOLE_FLAGS, *_CONSOLE), _KEEPS_LOGS),
    **dict.fromkeys(("--resource-spec-file", "--test-load"), "the runner's devices decide which tests may start"),
}
_RUNS_NOTHING = "It runs no test. Take it out."
_NOT_A_TEST_RUN = "It belongs to a dashboard, a script or --build-and-test. Run that in a suite of kind `command`."
_REFUSED = {
    **dict.fromkeys(("--rerun-failed", "-F"), "It selects by an earlier run of ctest. Use `accelci rerun`."),
    **dict.fromkeys(("-O", "--output-log"), "Use the logs in the run's folder."),
    "--output-junit": "Use junit.xml in the run's folder.",
    "--stop-time": "Set the workflow's `timeout`.",
    "--test-timeout": "It is for --build-and-test. Use --timeout.",
    **dict.fromkeys(("-N", "--show-only", "--print-labels", "--list-presets"), _RUNS_NOTHING),
    **dict.fromkeys(("-h", "-H", "--help", "-help", "-usage", "--version", "-version"), _RUNS_NOTHING),
    **dict.fromkeys(
        (
            *("-D", "--dashboard", "-M", "--test-model", "-T", "--test-action", "--group", "--track", "--source-dir"),
            *("-S", "--script", "-SP", "--script-new-process", "-A", "--add-notes", "--tomorrow-tag", "--overwrite"),
            *("--extra-submit", "--submit-index", "--http-header", "--http1.0", "--collect-instrumentation"),
            *("--test-command", "--build-and-test"),
        ),
        _NOT_A_TEST_RUN,
    ),
}
_KNOWN = (*_SELECTING, *_RUNNING, *_NEEDLESS)

# CTest itself applies these as it lists.
_PRESET_LISTED = (
    *("name", "hidden", "inherits", "condition", "vendor", "displayName", "description", "$comment", "filter"),
    *("configurePreset", "inheritConfigureEnvironment", "environment", "configuration"),
    "execution.testPassthroughArguments",
)
_PRESET_OPTIONS = {
    "execution.timeout": "--timeout",
    "execution.repeat": "--repeat",
    "execution.jobs": "--parallel",
    "execution.stopOnFailure": "--stop-on-failure",
    "execution.scheduleRandom": "--schedule-random",
    "execution.interactiveDebugging": "--interactive-debug-mode",
    "execution.noTestsAction": "--no-tests",
    "execution.resourceSpecFile": "--resource-spec-file",
    "execution.testLoad": "--test-load",
    "execution.enableFailover": "-F",
    "execution.showOnly": "--show-only",
    "overwriteConfigurationFile": "--overwrite",
}
_PRESET_FILES = ("output.outputJUnitFile", "output.outputLogFile")


@dataclass
class CTestOptions:
    """What a suite's `args` and its test preset ask for."""

    listing: list[str] = field(default_factory=list)  # the words that CTest itself must see
    passthrough: Sequence[str] = ()  # for each test's command
    timeout: float = 0  # for entries with no TIMEOUT
    repeat: tuple[str, int] = ("", 1)  # the mode, and the most runs
    jobs: int = 0  # no limit
    stop_on_failure: bool = False
    shuffle: bool = False
    seed: int | None = None
    interactive: bool = True
    no_tests: str = "default"
    needless: dict[str, str] = field(default_factory=dict)  # by name: why it has no effect
    unwritten: list[str] = field(default_factory=list)  # the preset's fields that ask for a file of CTest's


def read_ctest_options(args: Sequence[str], preset: Mapping[str, Any] = {}) -> CTestOptions:
    """`preset` has the fields by their paths, such as `execution.timeout`. Raises ValueError with the one at fault."""
    options, end = CTestOptions(), args.index("--") if "--" in args else len(args)
    for name, value in preset.items():
        _apply_field(options, name, value)
    for option, text in _pairs(args[:end]):
        _apply(options, option, text, f"CTest's {option}")
    options.passthrough = args[end + 1 :]
    return options


def _pairs(args: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Older versions of CTest pass over `--option=value` without a word, so that becomes two."""
    left = list(args)
    while left:
        word = left.pop(0)
        option, equals, value = re.sub(r"^-j(?=\d)", "-j=", word).partition("=")
        if option not in _KNOWN:
            raise ValueError(_refusal(option, f"CTest's {option}"))
        if option in _FLAGS and equals:
            raise ValueError(f"CTest's {option} takes no value.")
        if option in _VALUE_IS_OPTIONAL and not equals:
            yield option, left.pop(0) if left and not left[0].startswith("-") else None
        elif option in _FLAGS or equals or left:
            yield option, None if option in _FLAGS else value if equals else left.pop(0)
        else:
            raise ValueError(f"CTest's {option} needs a value.")


def _refusal(option: str, name: str) -> str:
    families = {"--build-": _NOT_A_TEST_RUN, "--help-": _RUNS_NOTHING, "-D": _NOT_A_TEST_RUN}
    why = _REFUSED.get(option) or next((why for start, why in families.items() if option.startswith(start)), None)
    if why:
        return f"{name} cannot be used here. {why}"
    return f"'{option}' is no option of CTest that accelci knows. {did_you_mean(option, _KNOWN)}"


def _apply_field(options: CTestOptions, path: str, value: Any) -> None:
    name, option = f"the test preset's {path}", _PRESET_OPTIONS.get(path)
    if path in _PRESET_LISTED or path.endswith(".$comment"):
        return
    if option == "--interactive-debug-mode":
        options.interactive = bool(value)
    elif not value:
        return
    elif path in _PRESET_FILES:
        options.unwritten.append(name)
    elif path.startswith("output."):
        options.needless[name] = _KEEPS_LOGS
    elif option in _REFUSED:
        raise ValueError(_refusal(option, name))
    elif option:
        _apply(options, option, f"{value['mode']}:{value['count']}" if option == "--repeat" else str(value), name)
    else:
        raise ValueError(f"{name} is not known to accelci. Use a preset without it.")


def _apply(options: CTestOptions, option: str, value: str | None, name: str) -> None:
    def checked(pattern: str, expected: str) -> str:
        if not re.fullmatch(pattern, value or "", re.ASCII):
            raise ValueError(f"{name} takes {expected}, not '{value}'.")
        return value or ""

    match option:
        case "--timeout":
            seconds = float(checked(r"(\d+\.?\d*|\.\d+)([eE]\+?\d+)?", "a number of seconds"))
            options.timeout = seconds if math.isfinite(seconds) else 0
        case "--repeat":
            modes = "until-fail:N, until-pass:N or after-timeout:N"
            mode, _, count = checked(r"(until-fail|until-pass|after-timeout):0*[1-9]\d{0,8}", modes).partition(":")
            options.repeat = mode, int(count)
        case "--repeat-until-fail":
            options.repeat = "until-fail", int(checked(r"0*[1-9]\d{0,8}", "a number of runs"))
        case "-j" | "--parallel":
            options.jobs = int(checked(r"\d{0,9}", "a number of tests") or 0)
        case "--stop-on-failure":
            options.stop_on_failure = True
        case "--schedule-random":
            options.shuffle = True
        case "--schedule-random-seed":
            options.seed = int(checked(r"\d{1,20}", "a number"))
        case "--interactive-debug-mode":
            truth = checked("(?i)0|1|on|off|true|false|yes|no", "0 or 1").lower()
            options.interactive = truth in ("1", "on", "true", "yes")
        case "--no-tests":
            options.no_tests = checked("error|ignore|default", "error or ignore")
        case _ if option in _NEEDLESS:
            options.needless[name] = _NEEDLESS[option]
        case _:
            options.listing += [option] if value is None else [option, value]
