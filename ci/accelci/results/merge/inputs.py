"""Finds and reads the runs and result files that the user names. All is read before anything is written."""

import codecs
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from accelci.errors import UsageError
from accelci.model import FAILURES, Run, TestResult
from accelci.results.combine import oldest_first
from accelci.results.folder import RunFolder
from accelci.results.foreign import NotResultsError, opened, read_results
from accelci.results.verdict import how_altered

_SEARCHED = (".xml", ".log", ".txt", ".out")
_OTHER_LOG = re.compile(r"[^.]*|.*\.(?:err|stderr|stdout|output|[^.]*\d)", re.IGNORECASE)


class Inputs:
    """Searches the named paths, and owns the runs and files that it has read. Nothing is read twice."""

    def __init__(self, names: Iterable[str]) -> None:
        # Each by its real path.
        self._runs: dict[str, tuple[RunFolder, Run]] = {}
        self._files: dict[str, tuple[Path, tuple[TestResult, ...]]] = {}
        self._others: dict[str, Path] = {}
        for name in names:
            for path in _expanded(name):
                self._take(path)
        self.runs = oldest_first(self._runs.values(), lambda held: held[1].info)
        _check_alike(self.runs)
        self.files = list(self._files.values())
        read = self._runs.keys() | self._files.keys()
        self.passed_over = [path for real, path in self._others.items() if real not in read]

    def _take(self, path: Path) -> None:
        real = Path(os.path.realpath(path))
        try:
            if any(str(parent) in self._runs for parent in real.parents):
                return  # a glob that matched a run matches its reports too
            if path.is_dir():
                if not sum(self._search(path)):
                    raise UsageError(f"{path}: holds no run and no result file (looked at *{', *'.join(_SEARCHED)})")
            elif path.name in ("results.json", "events.jsonl") and _is_run(path.parent):
                self._take_run(path.parent)
            else:
                self._take_file(path)
        except OSError as error:
            raise UsageError(f"{error.filename or path}: cannot be read: {error.strerror}") from None

    def _search(self, top: Path) -> Iterator[bool]:
        """Whether each thing that it meets holds results. Links to folders are not followed."""
        pending = [top]
        while pending:
            folder = pending.pop()
            if _is_run(folder):
                self._take_run(folder)
                yield True
                continue
            entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
            pending += [path for path in reversed(entries) if path.is_dir() and not path.is_symlink()]
            for path in entries:
                if path.is_symlink() or not path.is_dir():
                    yield self._consider(path)

    def _consider(self, path: Path) -> bool:
        suffix = path.suffix.lower()
        # An empty XML file is what a tool leaves when it dies, so it is not passed over.
        searched = suffix == ".xml" or (suffix in _SEARCHED and path.is_file() and path.stat().st_size)
        if (real := os.path.realpath(path)) in self._files:
            return True
        if searched or _may_be_log(path):
            try:
                tests = read_results(path)
            except NotResultsError as why:
                tests, searched = why.failures, False
            if searched or any(test.outcome in FAILURES for test in tests):
                self._files[real] = path, tests
                return True
        self._others.setdefault(real, path)
        return False

    def _take_run(self, path: Path) -> None:
        if (real := os.path.realpath(path)) not in self._runs:
            folder = RunFolder(path)
            self._runs[real] = folder, folder.load()

    def _take_file(self, path: Path) -> None:
        if (real := os.path.realpath(path)) not in self._files:
            self._files[real] = path, read_results(path)


def _check_alike(runs: Sequence[tuple[RunFolder, Run]]) -> None:
    """A later result replaces an earlier one, so both must come from the same test."""
    ours = [(folder, run.info) for folder, run in runs if any(cell.suite for cell in run.info.cells)]
    differ = len({(info.altering_args, info.altering_addopts) for _, info in ours}) > 1
    for folder, info in ours:
        if info.debugged:
            raise UsageError(f"the run in {folder.path} {how_altered(info)}. Leave it out.")
        if differ and how_altered(info):
            raise UsageError(f"the run in {folder.path} {how_altered(info)}. Merge only runs with the same arguments.")
    # Or `same` against one base would take back `worse` against another. Several commits never pass as one.
    first_of: dict[str | None, tuple[RunFolder, str]] = {}
    for folder, commit, base in ((folder, info.commit, info.selection.against) for folder, info in ours):
        if base and (first := first_of.setdefault(commit, (folder, base)))[1] != base:
            raise UsageError(
                f"the run in {first[0].path} compares metrics with {first[1][:12]}, and that in {folder.path} "
                f"with {base[:12]}. Merge only runs with the same --against."
            )


def _may_be_log(path: Path) -> bool:
    """Text under another name that logs often have, or in a gzip file. It counts only if it shows a failure."""
    name = path.name.lower().removesuffix(".gz")
    if not ((name.endswith(_SEARCHED) or _OTHER_LOG.fullmatch(name)) and path.is_file() and os.access(path, os.R_OK)):
        return False
    try:
        with opened(path) as file:
            head = file.read(4096)
    except UsageError as why:
        raise UsageError(f"{path}: {why}") from None
    is_text = b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_other_text = head.lstrip().startswith((b"#!", b"<")) and not name.endswith(".xml")
    return is_text and bool(head.strip()) and not is_other_text


def _expanded(name: str) -> list[Path]:
    if os.path.lexists(name):
        return [Path(name)]
    if not glob.has_magic(name):
        raise UsageError(f"{name or repr(name)}: no such file or folder")
    if matches := sorted(glob.glob(name, recursive=True)):
        return [Path(match) for match in matches]
    raise UsageError(f"{name}: matches no file or folder")


def _is_run(path: Path) -> bool:
    """Other tools write files of these two names as well."""
    folder = RunFolder(path)
    stored = [file for file in (folder.journal, folder.results) if file.is_file()]
    if len(stored) != 1:
        return bool(stored)
    with stored[0].open("rb") as file:
        head = file.read(4096)
    if stored[0] == folder.journal:
        return b'"run_started"' in head or (path / "logs").is_dir()
    return b'"format"' in head and b'"verdict"' in head
