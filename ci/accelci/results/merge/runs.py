"""From what the user names to the events of one merged run. All is read before anything is written."""

import contextlib
import glob
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from accelci import events
from accelci.errors import UsageError
from accelci.model import CellInfo, Run, RunInfo, Selection, TestResult
from accelci.results.folder import RunFolder
from accelci.results.foreign import NotResultsError, read_results
from accelci.results.foreign.collector import shortened
from accelci.results.merge.cells import (
    NO_INPUT,
    OTHER_SHARDS,
    OTHER_TESTS,
    CellInput,
    carry,
    in_order_of_precedence,
    kept_results,
    oldest_first,
    shard_gap,
    shares_of,
)

_SEARCHED = (".xml", ".log", ".txt", ".out")
_BATCH_TESTS = 1_000
_BATCH_TEXT = 1 << 20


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
        self.runs = oldest_first(self._runs.values())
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
        if suffix == ".xml" or (suffix in _SEARCHED and path.is_file() and path.stat().st_size):
            with contextlib.suppress(NotResultsError):
                self._take_file(path)
                return True
        self._others.setdefault(os.path.realpath(path), path)
        return False

    def _take_run(self, path: Path) -> None:
        if (real := os.path.realpath(path)) not in self._runs:
            folder = RunFolder(path)
            self._runs[real] = folder, folder.load()

    def _take_file(self, path: Path) -> None:
        if (real := os.path.realpath(path)) not in self._files:
            self._files[real] = path, read_results(path)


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


@dataclass
class _Cell:
    """One cell of the merged run, with the runs or the file that its results come from."""

    info: CellInfo
    inputs: list[CellInput] = field(default_factory=list)
    foreign: tuple[TestResult, ...] | None = None

    @property
    def partial(self) -> bool:
        """Only runs of some of its tests hold it."""
        return any(held.cell.listed for held in self.inputs) and not any(held.unfiltered for held in self.inputs)

    @cached_property
    def gap(self) -> str | None:
        """What its shards leave unproven, where no other run holds it whole."""
        if not shares_of(self.inputs) or any(held.whole and not held.cell.shares for held in self.inputs):
            return None
        return shard_gap(self.inputs)


def merged_events(inputs: Inputs, run_id: str, into: RunFolder) -> Iterator[events.Event]:
    """Copies logs and artifacts into the folder as it goes."""
    runs = inputs.runs
    cells = _cells(runs, inputs.files)
    info, warnings = _info(run_id, [run for _, run in runs], cells)
    # It keeps its inputs' time, so that in a later merge old results do not pass for new ones.
    ended = max((run.info.started + run.seconds for _, run in runs), default=info.started)
    yield events.RunStarted(at=info.started, info=info)
    causes = {text: cause for _, run in runs for text, cause in run.warning_causes.items()}
    for warning in warnings:
        yield events.Notice(at=ended, level="warning", text=warning, cause=causes.get(warning))
    for _, run in runs:
        yield events.CardsImported(
            at=ended, cards=run.cards, leases=run.leases, quarantines=run.quarantines, withheld=run.withheld
        )
    for cell in cells:
        name = cell.info.name
        if not cell.info.selected:
            continue
        for held in cell.inputs:
            for host, versions in held.cell.versions.items():
                yield events.VersionsRecorded(at=ended, cell=name, host=host, versions=versions)
        if cell.gap:  # kept, so that a later merge can add the rest
            yield events.CellSharded(at=ended, cell=name, shares=shares_of(cell.inputs))
        listed = cell.foreign is not None or any(held.cell.listed for held in cell.inputs)
        if cell.foreign is None and not cell.inputs:
            yield events.PassedOver(
                at=ended, cell=name, tests=(), outcome="not_run", reason="stopped", message=NO_INPUT
            )
        else:
            for batch in _batches(_tests(cell, into) if cell.foreign is None else cell.foreign):
                yield events.ResultsImported(at=ended, cell=name, tests=batch, listed=listed)
        yield events.CellFinished(at=ended, cell=name)
    yield events.RunFinished(at=ended)


def _tests(cell: _Cell, into: RunFolder) -> Iterator[TestResult]:
    inputs = in_order_of_precedence(cell.inputs)
    for held, tests in zip(inputs, kept_results(inputs), strict=True):
        if tests:
            yield from carry(held.folder, held.cell.name, tests, into, renamed=cell.info.name)
    if cell.gap:
        yield TestResult(id=OTHER_SHARDS, outcome="not_run", reason="stopped", message=cell.gap, step=True)
    if cell.partial:
        message = "the inputs ran only the tests that were named"
        yield TestResult(id=OTHER_TESTS, outcome="not_run", reason="stopped", message=message, step=True)


def _batches(tests: Iterable[TestResult]) -> Iterator[tuple[TestResult, ...]]:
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


def _cells(runs: Sequence[tuple[RunFolder, Run]], files: Sequence[tuple[Path, tuple[TestResult, ...]]]) -> list[_Cell]:
    """A cell is the same cell only within one workflow. A foreign file's is its own, even after an earlier merge."""
    cells: dict[tuple[str, str], _Cell] = {}
    for folder, run in runs:
        results = {cell.name: cell for cell in run.cells}
        unplanned = results.keys() - {cell.name for cell in run.info.cells}
        for planned in (*run.info.cells, *(CellInfo(name=name) for name in unplanned)):
            cell = cells.setdefault((run.info.workflow if planned.suite else run.info.id, planned.name), _Cell(planned))
            cell.info = replace(
                planned if planned.unaffected or not cell.info.unaffected else cell.info,
                fail_on_flaky=planned.fail_on_flaky or cell.info.fail_on_flaky,
                fail_on_new_skips=planned.fail_on_new_skips or cell.info.fail_on_new_skips,
            )
            if planned.name in results:
                cell.inputs.append(CellInput(folder, run, results[planned.name]))
    uses = Counter(name for _, name in cells)
    taken: dict[str, int] = {}
    for (owner, name), cell in cells.items():
        name = _unique(f"{owner}/{name}" if uses[name] > 1 and cell.info.suite else name, taken)
        if cell.inputs or not cell.info.unaffected:
            why = cell.info.why if cell.info.selected else ""
            cell.info = replace(cell.info, selected=True, unaffected=False, why=why)
        cell.info = replace(cell.info, name=name)
    names = _file_cell_names([path for path, _ in files])
    foreign = [_Cell(CellInfo(name=_unique(names[path], taken)), foreign=tests) for path, tests in files]
    return [*cells.values(), *foreign]


def _unique(name: str, taken: dict[str, int]) -> str:
    unique = name
    while unique in taken:
        taken[name] += 1
        unique = f"{name} ({taken[name]})"
    taken[unique] = 1
    return unique


def _file_cell_names(paths: Sequence[Path]) -> dict[Path, str]:
    """A file's name without its suffix, with as much of its path as tells it from its namesakes."""
    namesakes: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        namesakes[path.stem].append(path)
    names = {}
    for group in namesakes.values():
        common = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in group])
        folders = Counter(path.parent for path in group)
        for path in group:
            named = path if folders[path.parent] > 1 else path.with_name(path.stem)
            names[path] = shortened(os.path.relpath(named, common))
    return names


def _info(run_id: str, runs: Sequence[Run], cells: Sequence[_Cell]) -> tuple[RunInfo, list[str]]:
    infos = tuple(cell.info for cell in cells)
    warnings = [warning for run in runs for warning in run.warnings]
    if not runs:
        return RunInfo(id=run_id, workflow="merged", started=time.time(), cells=infos), warnings
    infos_of_runs = [run.info for run in runs]
    # A merge of foreign files alone names no source, and contradicts none.
    ours = [info for info in infos_of_runs if any(cell.suite for cell in info.cells)] or infos_of_runs
    commits = sorted({info.commit or "none" for info in ours})
    differ = len(commits) > 1 or len({info.source_digest for info in ours} - {None}) > 1
    if differ:
        sources = f"commits ({', '.join(c[:12] for c in commits)})" if len(commits) > 1 else "uncommitted edits"
        warnings.append(f"the inputs ran different {sources}, so this run speaks for no commit")
    named = (test for cell in cells if cell.partial for held in cell.inputs for test in held.run.info.selection.tests)
    since = {info.selection.changed_since for info in ours} - {None}
    selection = Selection(
        tests=tuple(dict.fromkeys(named)),
        changed_since=since.pop() if len(since) == 1 else None,
        hosted_only=all(info.selection.hosted_only for info in ours),
        repeat=max(info.selection.repeat for info in ours),
    )
    info = replace(
        ours[-1],
        id=run_id,
        started=max(info.started for info in infos_of_runs),
        dirty=any(info.dirty for info in infos_of_runs),
        untrusted=any(info.untrusted for info in infos_of_runs),
        mixed=differ or any(info.mixed for info in infos_of_runs),
        cells=infos,
        selection=selection,
    )
    if len({info.workflow for info in ours}) > 1:
        info = replace(info, workflow="merged", workflow_file=None)
    return info, warnings
