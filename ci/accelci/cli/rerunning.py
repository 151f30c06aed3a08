"""What of an earlier run is run again, and what is carried over."""

from dataclasses import replace
from pathlib import Path

from accelci import events
from accelci.cli.planning import plan_for
from accelci.cli.running import info_of
from accelci.dispatch.recording import Recording
from accelci.errors import UsageError
from accelci.model import CellResult, Run, Selection, TestResult
from accelci.results.folder import RunFolder
from accelci.results.merge import carry
from accelci.results.verdict import blocks


def workflow_of(run: Run, folder: RunFolder) -> Path:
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
    owed = (test for test in cell.tests if test.outcome == "not_run" or blocks(test, fail_on_flaky=fail_on_flaky))
    owed_ids = {test.id for test in owed}
    return {test.id for test in cell.tests} - owed_ids if owed_ids else set()


class Rerun:
    def __init__(self, folder: RunFolder, out: Path | None) -> None:
        self._folder, self._earlier = folder, folder.load()
        earlier, workflow = self._earlier.info, workflow_of(self._earlier, folder)
        whole = plan_for(workflow, Selection())
        planned = {cell.name: cell for cell in whole.cells}
        unfinished = [cell for cell in self._earlier.cells if cell.verdict != "passed"]
        if gone := [cell.name for cell in unfinished if cell.name not in planned]:
            raise UsageError(f"{workflow} has no cell {gone[0]}, which is to be run again. Start a new run instead.")
        self.settled = {cell.name: _settled(cell, planned[cell.name].info.fail_on_flaky) for cell in unfinished}
        selection = replace(earlier.selection, repeat=1)
        cells = (replace(cell, info=replace(cell.info, selected=cell.name in self.settled)) for cell in whole.cells)
        self.plan = replace(whole, selection=selection, cells=tuple(cells))
        now = info_of(self.plan, workflow, out)
        self._source_changed = now.source_digest != earlier.source_digest
        carries = any(self.settled.values()) or len(unfinished) < len(self._earlier.cells)
        known = {cell.name for cell in earlier.cells}
        added = [replace(cell.info, selected=False) for cell in whole.cells if cell.name not in known]
        self.info = replace(
            now,
            cells=(*earlier.cells, *added),
            untrusted=earlier.untrusted,
            mixed=(carries and (earlier.mixed or self._source_changed)) or bool(added),
        )

    def carry(self, recording: Recording) -> None:
        earlier = self._earlier
        if self._source_changed:
            mixed = ": this run mixes results of both, and cannot be published" if self.info.mixed else ""
            text = f"the source has changed since run {earlier.info.id}{mixed}"
            recording.emit(events.Notice(level="warning", text=text))
        if not self.settled:
            recording.emit(events.Notice(level="info", text=f"nothing in run {earlier.info.id} is left to run again"))
        for cell in earlier.cells:
            again = cell.name in self.settled
            kept = [test for test in cell.tests if not again or self._keeps(cell.name, test)]
            tests = carry(self._folder, earlier, cell.name, kept, recording.folder)
            marked = tuple(replace(test, carried_from=test.carried_from or earlier.info.id) for test in tests)
            recording.emit(events.ResultsImported(cell=cell.name, tests=marked, listed=cell.listed and not again))
            if not again:
                recording.emit(events.CellFinished(cell=cell.name))

    def _keeps(self, cell: str, test: TestResult) -> bool:
        """On the same source, a failure stands until a new attempt replaces it, even if it is not collected now."""
        return not test.step and (test.id in self.settled[cell] or not self._source_changed)
