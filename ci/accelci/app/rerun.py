"""What of an earlier run is run again, and what is carried over."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from accelci import events
from accelci.app.execute import prepare_run
from accelci.app.workspace import Workspace
from accelci.dispatch.options import Options
from accelci.errors import UsageError
from accelci.git import top_level
from accelci.github.target import Target
from accelci.model import CellResult, Run, Selection, TestResult
from accelci.names import did_you_mean
from accelci.plan.cells import Cell
from accelci.plan.shards import Portion
from accelci.report.text import spelled
from accelci.results.folder import RunFolder
from accelci.results.merge.carry import carry
from accelci.results.verdict import blocks

_DIGEST = re.compile(r"(?:(?P<name>[\w][\w./:-]*)@)?sha256:[0-9a-f]{64}", re.ASCII)


def _workflow_of(run: Run, folder: RunFolder) -> Path:
    """As it was typed; and where that is not found from here, from where it was typed."""
    if run.info.workflow_file is None:
        raise UsageError(f"{folder.path} holds results of other tools only, so there is no workflow to run again.")
    typed = Path(run.info.workflow_file)
    for path in (typed, Path(run.info.folder or ".", typed)):
        if path.is_file():
            return path
    raise UsageError(f"the run's workflow {typed} is not here. Start accelci in the folder that holds it.")


def _settled(cell: CellResult, fail_on_flaky: bool) -> set[str]:
    """The tests that need not run again."""
    # A worker that died at exit casts doubt on every test that it ran. A file that could not be collected does not.
    if not cell.listed or any(test.step and not test.id.startswith("collection: ") for test in cell.tests):
        return set()
    owed = [test for test in cell.tests if test.outcome == "not_run" or blocks(test, fail_on_flaky=fail_on_flaky)]
    if not owed or any(attempt.shared_teardown for test in owed for attempt in test.attempts):
        return set()
    return {test.id for test in cell.tests} - {test.id for test in owed}


def _with_needs(names: Collection[str], planned: Mapping[str, Cell], earlier: Run) -> set[str]:
    """The named cells, and those that they need."""
    held = {cell.name for cell in earlier.cells}
    if unknown := [name for name in names if name not in held]:
        raise UsageError(f"run {spelled(earlier.info.id)} has no cell {unknown[0]!r}. {did_you_mean(unknown[0], held)}")
    wanted = set(names)
    for cell in reversed(list(planned.values())):  # a cell comes after those that it needs
        if cell.name in wanted:
            wanted |= {other.name for other in planned.values() if other.info.suite in cell.suite.needs}
    return wanted


@dataclass(frozen=True, kw_only=True)
class PreviousRun:
    """The run to repeat, and where its workflow is now."""

    folder: RunFolder
    run: Run
    workflow: Path
    target: Target | None = None  # the pull request that it was fetched from; `workflow` is then in its own tree

    @classmethod
    def open(cls, path: Path | None) -> "PreviousRun":
        folder = RunFolder.open(path)
        run = folder.load()
        return cls(folder=folder, run=run, workflow=_workflow_of(run, folder))


class Rerun:
    """Owns the choice of what runs again and what is carried over. `planned` is the new run."""

    def __init__(self, source: PreviousRun, only: Collection[str], options: Options, out: Path | None) -> None:
        self._folder, self._earlier = source.folder, source.run
        earlier, workflow = source.run.info, source.workflow
        if earlier.untrusted and earlier.trusted_ref is None:
            raise UsageError("the run is untrusted, and records no base. Start it with `accelci run --untrusted`.")
        workspace = Workspace(workflow, earlier.trusted_ref if earlier.untrusted else None, out)
        whole = workspace.plan(Selection(changed_since=earlier.selection.changed_since))
        planned = {cell.name: cell for cell in whole.cells}
        wanted = _with_needs(only, planned, source.run)
        unfinished = [c for c in self._earlier.cells if c.verdict != "passed" and (c.name in wanted or not only)]
        if gone := [cell.name for cell in unfinished if cell.name not in planned]:
            raise UsageError(f"{workflow} has no cell {gone[0]!r}, which is to be run again. Start a new run instead.")
        self._settled = {cell.name: _settled(cell, planned[cell.name].info.fail_on_flaky) for cell in unfinished}
        portions = {
            cell.name: Portion(cell.shares[0], frozenset(test.id for test in cell.tests if not test.step))
            for cell in unfinished
            if cell.shares
        }
        self._warnings: list[str] = []
        for result in unfinished if source.target else ():
            planned[result.name] = on_recorded_image(planned[result.name], result, earlier.untrusted, self._warnings)
        selection = replace(earlier.selection, repeat=1)
        cells = (replace(c, info=replace(c.info, selected=c.name in self._settled)) for c in planned.values())
        new = prepare_run(workspace, replace(whole, selection=selection, cells=tuple(cells)), options)
        now = new.info
        if source.target:  # a job's untracked files, such as what it downloaded, are no part of the commit
            digest = now.source_digest if earlier.dirty else earlier.source_digest
            in_tree = workflow.relative_to(top_level(workflow.parent) or workflow.parent)
            now = replace(now, source_digest=digest, workflow_file=str(in_tree), folder=str(top_level(Path.cwd())))
        self._source_changed = now.source_digest != earlier.source_digest
        # A disabled test that the change had enabled must not now pass for skipped, even if the base is out of reach.
        attempted = {cell.name: {test.id for test in cell.tests if test.reason != "disabled"} for cell in unfinished}
        enabled = {} if self._source_changed else attempted
        carries = any(self._settled.values()) or len(unfinished) < len(self._earlier.cells)
        known = {cell.name for cell in earlier.cells}
        added = [replace(cell.info, selected=False) for cell in whole.cells if cell.name not in known]
        mixed = (carries and (earlier.mixed or self._source_changed)) or bool(added)
        self.planned = replace(
            new,
            info=replace(now, cells=(*earlier.cells, *added), mixed=mixed),
            options=replace(new.options, settled=self._settled, enabled=enabled, portions=portions),
            carry=self._carry,
            compared=(source.run.comparison,),
        )

    def _carry(self, folder: RunFolder) -> Iterator[events.Event]:
        earlier = self._earlier
        for warning in self._warnings:
            yield events.Notice(level="warning", text=warning)
        if self._source_changed:
            mixed = ": this run mixes results of both, and cannot be published" if self.planned.info.mixed else ""
            text = f"the source has changed since run {earlier.info.id}{mixed}"
            yield events.Notice(level="warning", text=text)
        if not self._settled:
            yield events.Notice(level="info", text=f"nothing in run {earlier.info.id} is left to run again")
        for cell in earlier.cells:
            again = cell.name in self._settled
            kept = [test for test in cell.tests if not again or self._keeps(cell.name, test)]
            tests = carry(self._folder, earlier, cell.name, kept, folder)
            marked = tuple(replace(test, carried_from=test.carried_from or earlier.info.id) for test in tests)
            yield events.ResultsImported(cell=cell.name, tests=marked, listed=cell.listed and not again)
            if cell.shares and (earlier.info.selection.shard or not again):
                yield events.CellSharded(cell=cell.name, shares=cell.shares)
            if not again:
                for host, versions in cell.versions.items():
                    yield events.VersionsRecorded(cell=cell.name, host=host, versions=versions)
                yield events.CellFinished(cell=cell.name)

    def _keeps(self, cell: str, test: TestResult) -> bool:
        """On the same source, a failure stands until a new attempt replaces it, even if it is not collected now."""
        return not test.step and (test.id in self._settled[cell] or not self._source_changed)


def on_recorded_image(cell: Cell, result: CellResult, untrusted: bool, warnings: list[str]) -> Cell:
    image = cell.runner.image
    if not image:
        return cell
    recorded = {versions["image"] for versions in result.versions.values() if "image" in versions}
    digest = _DIGEST.fullmatch(next(iter(recorded))) if len(recorded) == 1 else None
    if digest is None:
        warnings.append(f"{cell.name} records no single digest of its image, so it runs on today's {image}")
        return cell
    # A fork wrote the record. It may name a version of the base's image, and no other image.
    if untrusted and _repository(digest["name"] or "") != _repository(image):
        record = "names another image" if digest["name"] else "has only the id of an image that no registry holds"
        warnings.append(f"{cell.name} is untrusted, and its record {record}, so it runs on today's {image}")
        return cell
    pull = "never" if digest["name"] is None or cell.runner.pull == "never" else "missing"  # an id cannot be pulled
    return replace(cell, runner=cell.runner.model_copy(update={"image": digest[0], "pull": pull}))


def _repository(image: str) -> str:
    name = re.sub(r":[^:/]*$", "", image.partition("@")[0])
    return name.removeprefix("docker.io/").removeprefix("library/")
