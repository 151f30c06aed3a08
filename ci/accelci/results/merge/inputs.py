"""From what the user names to the runs and result files to merge. All is read before anything is written."""

import glob
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from accelci.errors import UsageError
from accelci.model import Run, TestResult
from accelci.results.folder import RunFolder
from accelci.results.foreign import NotResultsError, read_results

_SEARCHED = (".xml", ".log", ".txt", ".out")


@dataclass
class Inputs:
    """All that a merge has read. The runs are in order, oldest first."""

    runs: list[tuple[RunFolder, Run]] = field(default_factory=list)
    files: list[tuple[Path, tuple[TestResult, ...]]] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)


def read_inputs(names: Iterable[str]) -> Inputs:
    search = _Search()
    for name in names:
        for path in _expanded(name):
            search.take(path)
    search.inputs.runs = oldest_first(search.inputs.runs)
    search.inputs.passed_over = search.passed_over()
    return search.inputs


def oldest_first(runs: Iterable[tuple[RunFolder, Run]]) -> list[tuple[RunFolder, Run]]:
    """By the hosts' clocks, but those of one workflow run share their places out by attempt: clocks can be wrong."""
    by_clock = sorted(runs, key=lambda held: held[1].info.started)
    attempts: dict[int | None, deque[tuple[RunFolder, Run]]] = defaultdict(deque)
    for held in sorted(by_clock, key=lambda held: held[1].info.actions_attempt or 0):
        attempts[held[1].info.actions_run].append(held)
    return [attempts[run.info.actions_run].popleft() for _, run in by_clock]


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


class _Search:
    """Searches the named paths, and remembers what it has read so that nothing is read twice."""

    def __init__(self) -> None:
        self.inputs = Inputs()
        self._runs: set[str] = set()
        self._files: set[str] = set()
        self._passed_over: dict[str, Path] = {}

    def take(self, path: Path) -> None:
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

    def passed_over(self) -> list[Path]:
        return [path for real, path in self._passed_over.items() if real not in self._runs and real not in self._files]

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
        if suffix == ".xml" or (suffix in _SEARCHED and path.is_file() and path.stat().st_size):
            try:
                self._take_file(path)
            except NotResultsError:
                pass
            else:
                return True
        self._passed_over.setdefault(os.path.realpath(path), path)
        return False

    def _take_run(self, path: Path) -> None:
        if (real := os.path.realpath(path)) not in self._runs:
            folder = RunFolder(path)
            self.inputs.runs.append((folder, folder.load()))
            self._runs.add(real)

    def _take_file(self, path: Path) -> None:
        if (real := os.path.realpath(path)) not in self._files:
            self.inputs.files.append((path, read_results(path)))
            self._files.add(real)
