"""From the inputs of a merge to the events of one run: which cells it has, and what it says of its source."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelci import events
from accelci.model import CellInfo, Run, RunInfo, Selection, TestResult
from accelci.results.carry import CellInput, imported, in_batches
from accelci.results.folder import RunFolder
from accelci.results.foreign.collector import shortened
from accelci.results.merge.inputs import Inputs


@dataclass
class _Cell:
    """One cell of the merged run, with the runs or the file that its results come from."""

    info: CellInfo
    inputs: list[CellInput] = field(default_factory=list)
    foreign: tuple[TestResult, ...] | None = None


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
    for cell in (cell for cell in cells if cell.info.selected):
        name = cell.info.name
        if cell.foreign is None:
            yield from (replace(event, at=ended) for event in imported(cell.inputs, name, into, marked=False))
        else:
            yield from (events.ResultsImported(at=ended, cell=name, tests=batch) for batch in in_batches(cell.foreign))
        yield events.CellFinished(at=ended, cell=name)
    yield events.RunFinished(at=ended)


def _cells(runs: Sequence[tuple[RunFolder, Run]], files: Sequence[tuple[Path, tuple[TestResult, ...]]]) -> list[_Cell]:
    """A cell is the same cell only within one workflow. A foreign file's is its own, even after an earlier merge."""
    cells: dict[tuple[str, str], _Cell] = {}
    one_event = len({run.info.selection.event for _, run in runs} - {None}) < 2
    for folder, run in runs:
        results = {cell.name: cell for cell in run.cells}
        unplanned = results.keys() - {cell.name for cell in run.info.cells}
        for planned in (*run.info.cells, *(CellInfo(name=name) for name in unplanned)):
            cell = cells.setdefault((run.info.workflow if planned.suite else run.info.id, planned.name), _Cell(planned))
            cell.info = replace(
                max(planned, cell.info, key=lambda each: _weight(each, one_event)),
                fail_on_flaky=planned.fail_on_flaky or cell.info.fail_on_flaky,
                fail_on_new_skips=planned.fail_on_new_skips or cell.info.fail_on_new_skips,
            )
            if planned.name in results:
                cell.inputs.append(CellInput(folder, run, results[planned.name]))
    uses = Counter(name for _, name in cells)
    taken: dict[str, int] = {}
    for (owner, name), cell in cells.items():
        name = _unique(f"{owner}/{name}" if uses[name] > 1 and cell.info.suite else name, taken)
        # An earlier merge may only have found it missing.
        if any(held.cell.sessions or not held.run.info.merged for held in cell.inputs) or cell.info.due:
            why = cell.info.why if cell.info.selected else ""
            cell.info = replace(cell.info, selected=True, why=why, unaffected=False, lacks_runner=False)
            cell.info = replace(cell.info, awaited_events=(), awaited_labels=())
        cell.info = replace(cell.info, name=name)
    names = _file_cell_names([path for path, _ in files])
    foreign = [_Cell(CellInfo(name=_unique(names[path], taken)), foreign=tests) for path, tests in files]
    return [*cells.values(), *foreign]


def _weight(planned: CellInfo, one_event: bool) -> tuple[bool, ...]:
    """Of the inputs' plans for a cell, the heaviest holds. A change excuses nothing that another event asks for."""
    return planned.unaffected and one_event, planned.due, planned.lacks_runner, planned.unaffected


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
    since = {info.selection.changed_since for info in ours}
    named_events = {info.selection.event for info in ours}
    selection = Selection(
        args=ours[-1].altering_args,  # the same in all of them
        changed_since=since.pop() if len(since) == 1 else None,
        hosted_only=all(info.selection.hosted_only for info in ours),
        event=named_events.pop() if len(named_events) == 1 else None,
        labels=tuple(dict.fromkeys(label for info in ours for label in info.selection.labels)),
        against=next((info.selection.against for info in reversed(ours) if info.selection.against), None),
        repeat=max(info.selection.repeat for info in ours),
    )
    info = replace(
        ours[-1],
        id=run_id,
        started=max(info.started for info in infos_of_runs),
        dirty=any(info.dirty for info in infos_of_runs),
        untrusted=any(info.untrusted for info in infos_of_runs),
        merged=True,
        mixed=differ or any(info.mixed for info in infos_of_runs),
        cells=infos,
        selection=selection,
    )
    if len({info.workflow for info in ours}) > 1:
        info = replace(info, workflow="merged", workflow_file=None)
    return info, warnings
