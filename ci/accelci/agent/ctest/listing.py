"""Asks CTest for a build folder's entries. Its JSON is sent as a message, since a job's output is cut."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys

from ..connection import FOLDER_VARIABLE, AgentConnection
from ..wire import Message
from .preset import preset_fields

# CTest passes over an option that it does not know, up to some version.
_NEWER = ("--test-dir", "--build-dir", "--preset", "--presets-file", "--tests-from-file", "--exclude-from-file")
_SAVE_ENVIRONMENT = """
set(CTEST_RUN_CURRENT_SCRIPT OFF)
execute_process(COMMAND cat /proc/self/environ OUTPUT_FILE "${CMAKE_CURRENT_LIST_FILE}.out")
"""


def _ctest(*options: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(["ctest", *options], capture_output=True, encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        sys.exit(f"cannot run ctest where the tests run: {error.strerror}. Install CMake 3.14 or newer there.")


def _value_of(option: str) -> str | None:
    return dict(zip(sys.argv, sys.argv[1:])).get(option)


def _check_version() -> None:
    asked = [option for option in _NEWER if option in sys.argv]
    known = _ctest("--help").stdout.split() if asked else ()
    for option in (option for option in asked if option not in known):
        sys.exit(f"the ctest where the tests run has no {option}. Install a newer CMake there.")


def _show(*options: str) -> subprocess.CompletedProcess[str]:
    """Even a listing would write a preset's JUnit file, with no test in it."""
    elsewhere = ["--output-junit", os.path.join(os.environ[FOLDER_VARIABLE], "unused.xml")]
    return _ctest(*sys.argv[1:], *(elsewhere if _value_of("--preset") else ()), *options)


def _listing() -> Message:
    done = _show("--show-only=json-v1")
    start = re.search(r"^\{$", done.stdout, re.MULTILINE)
    if done.returncode or not start:
        print(done.stdout, done.stderr, sep="\n")
        said = " ".join(done.stderr.split())[:250]
        sys.exit(f"ctest could not list the tests: {said or 'it wrote no JSON, which takes CMake 3.14 or newer'}")
    listing: Message = json.JSONDecoder(strict=False).raw_decode(done.stdout, start.start())[0]
    if paths := _paths_not_in_utf_8():
        text = json.dumps(listing)
        for path in paths:
            text = text.replace(json.dumps(_as_ctest_writes(path))[1:-1], json.dumps(os.fsdecode(path))[1:-1])
        listing = json.loads(text)
    return listing


def _paths_not_in_utf_8() -> list[bytes]:
    """The folder on the way here whose name is not, and what it holds, since CTest also spoils the next letters."""
    found = re.match(r".*[\udc80-\udcff][^/]*", os.getcwd(), re.DOTALL)
    if not found:
        return []
    folder = os.fsencode(found[0])
    return sorted([folder, *(os.path.join(folder, name) for name in os.listdir(folder))], key=len, reverse=True)


def _as_ctest_writes(path: bytes) -> str:
    """Its JSON library takes any byte above 127 for the start of a character of UTF-8."""
    text = ""
    while path:
        first = path[0]
        size = 1 if first < 0x80 or first >= 0xF8 else 2 if first < 0xE0 else 3 if first < 0xF0 else 4
        code = first & (0xFF, 0x1F, 0x0F, 0x07)[size - 1]
        for byte in path[1:size]:
            code = code << 6 | byte & 0x3F
        whole = len(path) >= size and first < 0xF8
        valid = whole and (0, 0x80, 0x800, 0x10000)[size - 1] <= code and not 0xD800 <= code < 0xE000
        code = 0x10000 + (code - 0x10000) % 0x100000 if code > 0xFFFF else code
        text += chr(code) if valid else "\N{REPLACEMENT CHARACTER}"
        path = path[size if whole else 1 :]
    return text


def _missing_programs() -> dict[str, str]:
    """By entry. The JSON only leaves such a command out."""
    done = _show("-N", "-V")
    missing, program = {}, None
    for line in done.stdout.splitlines():
        if line.startswith("Could not find executable "):
            program = line[len("Could not find executable ") :]
        elif entry := re.fullmatch(r" *Test +#\d+: (.*)", line):
            missing[entry[1]], program = program, None
    return {name: program for name, program in missing.items() if program}


def _unavailable() -> list[str]:
    """The entries that the chosen configuration lacks. CTest fails on them, but its JSON leaves them out."""
    log = os.path.join(os.environ[FOLDER_VARIABLE], "listing.log")  # a preset can silence the console
    _show("-N", "-V", "-O", log)
    with open(log, encoding="utf-8", errors="surrogateescape") as file:
        text = file.read()
    names = dict(re.findall(r"(?m)^ *Test\s+#(\d+): (.*)", text))
    return [names[number] for number in re.findall(r"(?m)^(\d+): Test command: NOT_AVAILABLE\b", text)]


def _preset_environment() -> list[str]:
    """What a `--preset` sets. The JSON leaves it out, but CTest runs a script with it."""
    preset = [f"{option}={_value_of(option)}" for option in ("--preset", "--presets-file") if _value_of(option)]
    if not preset:
        return []
    script = os.path.join(os.environ[FOLDER_VARIABLE], "preset.cmake")
    with open(script, "w", encoding="utf-8") as file:
        file.write(_SAVE_ENVIRONMENT)
    done = _ctest(*preset, "-S", script)
    if done.returncode:
        sys.exit(f"ctest could not show the preset's environment: {' '.join(done.stderr.split())[:250]}")
    with open(f"{script}.out", "rb") as saved:
        settings = (os.fsdecode(setting).partition("=") for setting in saved.read().split(b"\0") if setting)
    return [f"{name}={value}" for name, _, value in settings if os.environ.get(name) != value]


def _preset() -> Message:
    name = _value_of("--preset")
    try:
        return preset_fields(name, _value_of("--presets-file")) if name else {}
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot read the test preset {name}: {error}")


def _project() -> str:
    try:
        with open("CMakeCache.txt", encoding="utf-8", errors="replace") as cache:
            return next(line.strip() for line in cache if line.startswith("CMAKE_PROJECT_NAME:")).partition("=")[2]
    except (OSError, StopIteration):
        return os.getcwd()


def _defining_files(graph: Message, node: int | None) -> list[str]:
    files = []
    while node is not None:
        files.append(graph["files"][graph["nodes"][node]["file"]])
        node = graph["nodes"][node].get("parent")
    return list(dict.fromkeys(files))


def main() -> None:
    configured = os.path.exists("CTestTestfile.cmake") or os.path.exists("DartTestfile.txt")
    if not configured and not any(map(_value_of, ("--test-dir", "--build-dir", "--preset"))):
        sys.exit(f"{os.getcwd()} has no CTestTestfile.cmake. Set `root` to the build folder, and make it with `build`.")
    _check_version()
    listing = _listing()
    missing = {} if all(test.get("command") for test in listing["tests"]) else _missing_programs()
    for name in _unavailable():
        listing["tests"].append({"name": name})
        missing[name] = "NOT_AVAILABLE"
    entries = [
        {
            "name": test["name"],
            "command": test.get("command", []),
            "config": test.get("config", ""),
            "missing": missing.get(test["name"]),
            "properties": {each["name"]: each["value"] for each in test.get("properties", ())},
            "defined_in": _defining_files(listing["backtraceGraph"], test.get("backtrace")),
        }
        for test in listing["tests"]
    ]
    said = {"project": _project(), "preset": _preset(), "environment": _preset_environment(), "entries": entries}
    AgentConnection().send(said)
