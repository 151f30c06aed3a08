"""Finds the files behind a skip where the tool does not say: by the test's name, its command and the place it gives."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from accelci.model import Attempt
from accelci.suites.base import LeaseContext
from accelci.suites.ctest.entry import Entry

_SEARCHED = 64 * 1024
# Only where a tool says that it skips. A traceback names the file that broke, and that one asked for nothing.
_PYTEST_PLACE = re.compile(r"\(?'?([^\s':]+)(?::|', )\d+")
_GTEST_PLACE = re.compile(r"^([^\s:]+):\d+: Skipped", re.MULTILINE)
_WORD = re.compile(r"[^\s'\";|&<>()=:]+")


def with_skip_files(context: LeaseContext, attempt: Attempt, found_as: str = "") -> Attempt:
    """For a suite's command, or for the test that its result file names so."""
    if attempt.outcome != "skipped":
        return attempt
    suite = context.suite
    places = [found[1] for text in (attempt.details, attempt.message) if (found := _PYTEST_PLACE.match(text))]
    files = _existing([suite.root], [*_modules(found_as), *places]) if found_as else []
    command = [suite.command] if isinstance(suite.command, str) else suite.command or ()
    words = _WORD.findall(" ".join([*command, *suite.args, *suite.paths]))
    return replace(attempt, skip_files=context.in_repository(files or _existing([suite.root], words)))


def files_of_entry(context: LeaseContext, entry: Entry, output: bytes) -> tuple[str, ...]:
    """Its CMake files, its script, and the source beside them that has its name or its program's."""
    folders = [Path(entry.folder(context.suite.root)), *(Path(file).parent for file in entry.defined_in)]
    stems = {entry.name, *(Path(word).stem for word in entry.command[:1])}
    sources = (
        file for stem in stems for folder in folders for file in glob.glob(f"{glob.escape(f'{folder}/{stem}')}.*")
    )
    places = _GTEST_PLACE.findall(output[-_SEARCHED:].decode(errors="replace"))
    return context.in_repository([*_existing(folders, [*entry.command, *places]), *sorted(sources), *entry.defined_in])


def _modules(test: str) -> Iterator[str]:
    """`tests.test_a.TestB::test_c` may be in `tests/test_a.py`."""
    yield (owner := test.partition("::")[0])
    parts = owner.split(".")
    yield from ("/".join(parts[:count]) + ".py" for count in range(1, min(len(parts), 20) + 1))


def _existing(folders: Iterable[Path], names: Iterable[str]) -> list[Path]:
    return [folder / name for name in names for folder in folders if os.path.isfile(folder / name)]
