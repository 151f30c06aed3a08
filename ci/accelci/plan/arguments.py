"""The words after `--`: which of them name tests, and which are paths."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from accelci.errors import UsageError
from accelci.names import path_in

COLLECT_ONLY = ("--co", "--collect-only", "--collectonly")
# pytest's options, by what follows them.
_TAKES_NOTHING = re.compile(r"-[lqsvx]+|--(?:quiet|verbose|exitfirst|showlocals|full-trace|runxfail|ff|nf|strict-\w+)")
_TAKES_TEXT = re.compile(r"-[lqsvx]*[kmoprW]|--(?:deselect|override-ini)")
_TAKES_PATH = re.compile(
    r"-c|--(?:ignore(?:-glob)?|rootdir|confcutdir|config-file|basetemp|junit-?xml|log-file|html|report-log|alluredir)"
)


def names_among(args: Sequence[str], typed_in: Path) -> tuple[list[str], list[str]]:
    """The test names in pytest's arguments, and the other words. pytest would add such a name to the whole suite."""
    names: list[str] = []
    others: list[str] = []
    for before, word in zip(("", *args), args, strict=False):
        if word in COLLECT_ONLY:
            raise UsageError(f"{word} would not stop the tests from running. `accelci plan --tests` lists them.")
        is_path = bool(path_in(word)) and os.path.exists(typed_in / path_in(word))
        is_file = "::" in word or (is_path and word.endswith(".py"))
        if word.startswith(("-", "@")) or _TAKES_TEXT.fullmatch(before) or _TAKES_PATH.fullmatch(before):
            others.append(word)
        elif re.fullmatch(r"--[^=]+|-[a-zA-Z]", before) and not _TAKES_NOTHING.fullmatch(before):
            if is_file:
                raise UsageError(
                    f"{word} may be a test or the value of {before}. Put a test before --, or write {before}={word}."
                )
            others.append(word)
        else:
            # Some options take several values.
            is_name = is_path or is_file or all(map(_TAKES_NOTHING.fullmatch, others))
            (names if is_name else others).append(word)
    return names, others


def with_paths_moved(args: Sequence[str], start: Path, folder: Path) -> tuple[str, ...]:
    """The same for a program that runs in `folder`, where they were meant for `start`."""

    def moved(before: str, word: str) -> str:
        option, equals, value = word.partition("=") if word.startswith("-") else (before, "", word)
        if not value or os.path.isabs(value) or _TAKES_TEXT.fullmatch(option):
            return word
        exists = os.path.exists(start / value)
        if _TAKES_PATH.fullmatch(option):
            is_path = exists or not os.path.exists(folder / value)
        else:
            is_path = exists and ("/" in value or "." in value)  # a plain word may be a folder's name by chance
        return (option + equals if equals else "") + os.path.relpath(start / value, folder) if is_path else word

    return tuple(args if start == folder else map(moved, ("", *args), args))
