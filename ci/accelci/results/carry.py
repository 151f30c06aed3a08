"""Brings the results of an earlier run into a new one, with their logs and artifacts."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from accelci import events
from accelci.agent.guard import remove_folder
from accelci.masking.mask import MASK
from accelci.model import Attempt, CellResult, Comparison, Run, TestResult
from accelci.results.artifact_folders import stamp_folder
from accelci.results.artifact_links import write_link
from accelci.results.combine import combine, evidence_of
from accelci.results.folder import ON_FAILURE, RunFolder, file_name

_BATCH_TESTS = 1_000
_BATCH_TEXT = 1 << 20


class CellInput(NamedTuple):
    """One run's results for a cell."""

    folder: RunFolder
    run: Run
    cell: CellResult


def imported(inputs: Sequence[CellInput], name: str, into: RunFolder, *, marked: bool) -> Iterator[events.Event]:
    """What stands of these inputs, oldest first, as the cell `name`. With `marked`, it is shown as carried over."""
    combined = combine([held.cell for held in inputs]) if inputs else CellResult(name=name, tests=())
    origins = {id(test): at for at, held in enumerate(inputs) for test in evidence_of(held.cell)}
    kept: dict[int, list[TestResult]] = defaultdict(list)
    for test in evidence_of(combined):
        kept[origins[id(test)]].append(test)
    for at, held in enumerate(inputs):
        tests = carry(held.folder, held.cell.name, kept[at], into, renamed=name) if kept[at] else ()
        _name_dumps(into.artifacts(name), held.run.info.id)
        if not held.run.info.untrusted:
            _copy_files(held.folder, held.folder.usage(held.cell.name), into, into.usage(name))
        if marked:
            tests = tuple(replace(test, carried_from=test.carried_from or held.run.info.id) for test in tests)
        yield from (events.ResultsImported(cell=name, tests=batch, sessions=()) for batch in in_batches(tests))
    # Last, so that a journal which is cut before it does not pass for whole.
    yield events.ResultsImported(cell=name, tests=(), sessions=combined.sessions)
    for host, versions in combined.versions.items():
        yield events.VersionsRecorded(cell=name, host=host, versions=versions)


def _name_dumps(artifacts: Path, run: str) -> None:
    """After their run, so that the dumps of a later failure do not replace them."""
    if (dumps := artifacts / ON_FAILURE).is_dir():
        remove_folder(str(named := artifacts / f"{ON_FAILURE}.{file_name(run)}"))
        with contextlib.suppress(OSError):  # the run's own files have that name
            dumps.rename(named)


def inherited_skips(runs: Iterable[Run]) -> Iterator[events.Event]:
    """A run that is killed is never compared, and must not forget the new skips that made these red."""
    if blocking := tuple(dict.fromkeys(change for run in runs for change in run.comparison.changes if change.blocks)):
        yield events.RunCompared(comparison=Comparison(changes=blocking))


def in_batches(tests: Iterable[TestResult]) -> Iterator[tuple[TestResult, ...]]:
    batch: list[TestResult] = []
    size = 0
    for test in tests:
        if len(batch) == _BATCH_TESTS or size > _BATCH_TEXT:
            yield tuple(batch)
            batch, size = [], 0
        batch.append(test)
        for attempt in test.attempts:
            size += len(attempt.details)
    yield tuple(batch)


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
            copies[path] = into.write_log(renamed or cell, name, path.read_bytes())
        return copies[path] if path else None

    def moved(attempt: Attempt, test: str) -> Attempt:
        cases = tuple(replace(case, log=copied(case.log, f"{test} {case.name}")) for case in attempt.cases)
        return replace(
            attempt, log=copied(attempt.log, test), device_log=copied(attempt.device_log, f"{test} device"), cases=cases
        )

    _copy_files(source, source.artifacts(cell), into, into.artifacts(renamed or cell))
    _copy_files(source, source.outputs(cell), into, into.outputs(renamed or cell))
    return tuple(
        replace(test, attempts=tuple(moved(attempt, test.id) for attempt in test.attempts))
        if any(attempt.log or attempt.device_log or attempt.cases for attempt in test.attempts)
        else test
        for test in tests
    )


def _copy_files(source: RunFolder, top: Path, into: RunFolder, new_top: Path) -> None:
    """A later copy replaces an earlier one. A link that leaves `top` is followed only to a file of the same run."""
    if not Path(os.path.realpath(top)).is_relative_to(source.path.resolve()):
        return
    filled: list[tuple[Path, os.stat_result]] = []
    for folder, folders, names in os.walk(top):
        copy = new_top / MASK.name(os.path.relpath(folder, top))
        if copy.is_symlink() or copy.is_file():
            copy.unlink()
        copy.mkdir(parents=True, exist_ok=True)
        if copy != new_top:
            copy.chmod(stat.S_IRWXU)  # an earlier copy may be read-only
            filled.append((copy, os.stat(folder)))
        for name in [*names, *(name for name in folders if os.path.islink(os.path.join(folder, name)))]:
            found = Path(os.path.abspath(folder), name)
            relative = os.path.relpath(found, top)
            if found.is_symlink() and write_link(new_top, relative, os.readlink(found), found.lstat().st_mtime_ns):
                continue
            if os.path.isfile(found) and (path := source.log_path(str(found))):  # a link that dangles or loops is none
                if (copy / name).is_symlink():
                    (copy / name).unlink()
                elif (copy / name).is_dir():
                    (copy / name).chmod(stat.S_IRWXU)
                    remove_folder(str(copy / name))
                status = path.stat()
                stored = into.write_artifact(new_top, relative, path, status.st_mode & 0o775 | 0o400)[0]
                os.utime(stored, ns=(status.st_mtime_ns, status.st_mtime_ns))
    for copy, status in reversed(filled):
        stamp_folder(copy, status.st_mode & 0o775, status.st_mtime_ns)
