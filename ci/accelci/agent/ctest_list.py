"""Asks CTest for a build folder's entries. Its JSON travels on a lane, since a job's output is cut."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys

from .lane import Lane
from .wire import Message


def _ctest(*options: str) -> subprocess.CompletedProcess[str]:
    command = ["ctest", *sys.argv[1:], *options]
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        sys.exit(f"cannot run ctest where the tests run: {error.strerror}. Install CMake 3.14 or newer there.")


def _listing() -> Message:
    done = _ctest("--show-only=json-v1")
    start = re.search(r"^\{$", done.stdout, re.MULTILINE)
    if done.returncode or not start:
        print(done.stdout, done.stderr, sep="\n")
        said = " ".join(done.stderr.split())[:250]
        sys.exit(f"ctest could not list the tests: {said or 'it wrote no JSON, which takes CMake 3.14 or newer'}")
    listing: Message = json.JSONDecoder(strict=False).raw_decode(done.stdout, start.start())[0]
    return listing


def _missing_programs() -> dict[str, str]:
    """By entry. The JSON only leaves such a command out."""
    done = _ctest("-N", "-V")
    missing, program = {}, None
    for line in done.stdout.splitlines():
        if line.startswith("Could not find executable "):
            program = line[len("Could not find executable ") :]
        elif entry := re.fullmatch(r" *Test +#\d+: (.*)", line):
            missing[entry[1]], program = program, None
    return {name: program for name, program in missing.items() if program}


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
    if not configured and not any(word.startswith(("--test-dir", "--preset")) for word in sys.argv):
        sys.exit(f"{os.getcwd()} has no CTestTestfile.cmake. Set `root` to the build folder, and make it with `build`.")
    listing = _listing()
    missing = {} if all(test.get("command") for test in listing["tests"]) else _missing_programs()
    entries = [
        {
            "name": test["name"],
            "command": test.get("command", []),
            "missing": missing.get(test["name"]),
            "properties": {each["name"]: each["value"] for each in test.get("properties", ())},
            "defined_in": _defining_files(listing["backtraceGraph"], test.get("backtrace")),
        }
        for test in listing["tests"]
    ]
    Lane(own_output=False).send({"project": _project(), "entries": entries})
