"""Test names that are paths: the files that they stand for, and the suites that cannot have them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from accelci.config.settings import Suite
from accelci.errors import UsageError
from accelci.model import Selection
from accelci.names import as_typed, matches, path_in, stored_path


def paths_meant(name: str, suite: Suite, workflow: Path) -> set[Path]:
    """A path is typed from here, and an id mostly starts at the suite's root."""
    starts = (Path.cwd(), workflow.parent, suite.root) if path_in(name) else ()
    meant = {_from(start, stored_path(path_in(name))) for start in starts}
    return set(filter(os.path.exists, meant))


def spellings(test_id: str, suite: Suite) -> Iterator[str]:
    """The id, and the same with its path from here. It starts at pytest's root folder, which is above the tests."""
    yield test_id
    head = path_in(test_id)
    for start in {folder for path in _collected(suite) for folder in (path, *path.parents)}:
        if os.path.isfile(file := start / stored_path(head)):
            yield os.path.relpath(file) + test_id.removeprefix(head)


def cells_without(selection: Selection, cells: Mapping[str, tuple[str, Suite]], workflow: Path) -> set[str]:
    """Those that have none of the named tests. Each cell comes with its suite's name and settings."""
    if not selection.tests or all(suite.kind != "pytest" for _, suite in cells.values()):
        return set()
    without = set(cells)
    for name in selection.tests:
        answers = {cell: _has(name, *suite, workflow) for cell, suite in cells.items()}
        tried = selection.cells if True in answers.values() else cells
        holders = {cell for cell, has in answers.items() if has or (has is None and cell in tried)}
        if not holders:
            raise UsageError(
                f"{as_typed(Path(stored_path(path_in(name))))} is outside the `paths` of each chosen pytest suite, "
                "so none has its tests. Choose another suite, or add it to one."
            )
        without -= holders
    return without


def _has(name: str, suite_name: str, suite: Suite, workflow: Path) -> bool | None:
    """Whether it may have such a test. None where that is unlikely, and only listing the suite would tell."""
    if not (meant := paths_meant(name, suite, workflow)):
        return True
    if suite.kind != "pytest":
        if matches(name, suite_name) or (suite.kind == "ctest" and not path_in(name).endswith(".py")):
            return True
        return None if suite.kind == "ctest" or suite.results else False
    if any(path.is_relative_to(top) or top.is_relative_to(path) for path in meant for top in _collected(suite)):
        return True
    return False if suite.paths and "--pyargs" not in suite.args else None


def _collected(suite: Suite) -> set[Path]:
    """Its `args` may hold paths too."""
    return {_from(suite.root, word.partition("::")[0]) for word in (*(suite.paths or ["."]), *suite.args)}


def _from(start: Path, path: str) -> Path:
    """As in pytest, a link in `path` is not followed."""
    return Path(os.path.normpath(start.resolve() / path))
