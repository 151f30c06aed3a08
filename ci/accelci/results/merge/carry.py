"""Results of other runs, brought into a new one."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from accelci.model import Attempt, TestResult
from accelci.results.folder import RunFolder, file_name


def carry(
    source: RunFolder, cell: str, tests: Iterable[TestResult], into: RunFolder, *, renamed: str | None = None
) -> tuple[TestResult, ...]:
    """Copies the logs of these results, and their cell's artifacts. Returns the results with their new logs.

    `renamed` is the cell's name in the new run, where that differs.
    """
    copies: dict[Path, str] = {}

    def copied(log: str | None, name: str) -> str | None:
        path = source.log_path(log)
        if path and path not in copies:
            copies[path] = into.write_log(renamed or cell, name, b"")
            shutil.copyfile(path, into.path / copies[path])
        return copies[path] if path else None

    def moved(attempt: Attempt, test: str) -> Attempt:
        cases = tuple(replace(case, log=copied(case.log, f"{test} {case.name}")) for case in attempt.cases)
        return replace(
            attempt, log=copied(attempt.log, test), device_log=copied(attempt.device_log, f"{test} device"), cases=cases
        )

    _copy_artifacts(source, cell, into.path / "artifacts" / file_name(renamed or cell))
    return tuple(
        replace(test, attempts=tuple(moved(attempt, test.id) for attempt in test.attempts))
        if any(attempt.log or attempt.device_log or attempt.cases for attempt in test.attempts)
        else test
        for test in tests
    )


def _copy_artifacts(source: RunFolder, cell: str, destination: Path) -> None:
    """Plain files only. A link is followed only to a file of the same run, and a later copy replaces an earlier one."""
    top = source.path / "artifacts" / file_name(cell)
    if not Path(os.path.realpath(top)).is_relative_to(source.path.resolve()):
        return
    for folder, _, names in os.walk(top):
        copy = destination / os.path.relpath(folder, top)
        if copy.is_file():
            copy.unlink()
        copy.mkdir(parents=True, exist_ok=True)
        for name in names:
            found = os.path.abspath(os.path.join(folder, name))
            if os.path.isfile(found) and (path := source.log_path(found)):  # a link that dangles or loops is no file
                if (copy / name).is_dir():
                    shutil.rmtree(copy / name)
                shutil.copyfile(path, copy / name)
                (copy / name).chmod(0o644 | path.stat().st_mode & 0o111)
