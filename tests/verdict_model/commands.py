"""accelci's own `run`, `rerun` and `merge`, with no git, YAML, report or process around them."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

from accelci import events
from accelci.app import rerun
from accelci.app.run import plan_run
from accelci.config.settings import NameList, Runner, Suite
from accelci.dispatch.options import Options
from accelci.model import CellInfo, Lineage, RunInfo, Selection
from accelci.plan import cells
from accelci.plan.revision import Revision
from accelci.results.combine import oldest_first
from accelci.results.comparison import RunBaseline, compare, inherited
from accelci.results.fold import RunFold, with_comparison
from accelci.results.folder import Journal, RunFolder, results_json
from accelci.results.merge.inputs import Inputs
from accelci.results.merge.runs import merged_events
from accelci.results.verdict import judge
from verdict_model.world import ROOT, full_name

_WORKFLOW = Path(ROOT, "accelci.yaml")
_LINEAGE = Lineage(project="project", base_branch="main")
_RUNNER = Runner.model_construct(vendor="nvidia")
_SUITE = Suite.model_construct(kind="pytest", root=Path(ROOT), source=Path(ROOT))


def _names(setting, names):
    return (NameList(origin=setting, patterns=tuple(map(full_name, names))),) if names else ()


def _cell(cell):
    settings = {
        "needs": cell.needs,
        "isolate": {full_name(file): "file" for file in cell.isolated},
        "build": f"make {cell.name}" if cell.build else None,
        "retries": cell.retries,
        "retry_cap": cell.retry_cap,
        "mute": _names("mute", cell.mute),
        "disable": _names("disable", cell.disable),
        "tests_for": {f"{ref}.py": tuple(map(full_name, names)) for ref, names in cell.tests_for},
    }
    strict = {"fail_on_flaky": cell.fail_on_flaky, "fail_on_new_skips": cell.fail_on_new_skips}
    info = CellInfo(name=cell.name, suite=cell.name, runner="cards", **strict)
    return cells.Cell(info=info, suite=_SUITE.model_copy(update=settings | strict), runner=_RUNNER)


class _Workspace:
    """Stands in for a checkout of one source, at the time of one run."""

    out = None

    def __init__(self, source, step):
        self._number, self._cells = step.out, [_cell(cell) for cell in source.cells.values()]
        self.variables = {"PYTEST_ADDOPTS": f"-k {step.variable}"} if step.variable else {}
        edited = {"edited.py": f"{source.number}"} if source.number != source.commit else {}
        self.revision = Revision(Path(ROOT), f"{source.commit:040}", "topic", f"{source.number}", edited, {}, ())

    def plan(self, selection, done=()):
        chosen = cells.select(self._cells, selection, {cell.name: () for cell in self._cells}, done, _WORKFLOW)
        return cells.Plan(name="ci", file=_WORKFLOW, timeout=3600, selection=selection, cells=tuple(chosen))

    def run_info(self, plan, run_id):
        return RunInfo(
            id=f"run{self._number}",
            workflow="ci",
            workflow_file=str(_WORKFLOW),
            folder=ROOT,
            started=1000.0 * (self._number + 1),
            commit=self.revision.commit,
            branch=self.revision.branch,
            dirty=self.revision.dirty,
            source_digest=self.revision.digest,
            cells=tuple(cell.info for cell in plan.cells),
            selection=plan.selection,
        )


class _Folder(RunFolder):
    """Holds its run in memory."""

    run = None

    def load(self):
        return self.run


class Commands:
    """Owns the stored runs of one scenario, by number."""

    def __init__(self, scratch, random):
        self._scratch, self._random = scratch, random
        self._folders, self._workspace = {}, None
        self.baseline = None

    @contextlib.contextmanager
    def installed(self):
        with (
            mock.patch.object(rerun, "Workspace", side_effect=lambda *_: self._workspace),
            mock.patch.object(cells.Cell, "inherited", property(lambda _: self._workspace.variables)),
            mock.patch.object(RunFolder, "open", lambda path: self._folders[int(path.name)]),
            mock.patch.object(cells, "_find_change", lambda top, ref: cells.Change(ref, top, (f"{ref}.py",))),
        ):
            yield self

    def folder(self, number):
        if number not in self._folders:
            self._folders[number] = _Folder(self._scratch / str(number))
        return self._folders[number]

    def plan_run(self, step, source):
        names = tuple(map(full_name, step.names))
        selection = Selection(cells=step.cells, tests=names, changed_since=step.changed_since, repeat=step.repeat)
        self._workspace = _Workspace(source, step)
        return plan_run(
            self._workspace,
            selection,
            Options(max_failures=step.max_failures),
            [self.folder(number).path for number in step.with_runs],
            step.shard and "{}/{}".format(*step.shard),
        )

    def plan_rerun(self, step, source):
        self._workspace, folder = _Workspace(source, step), self.folder(step.of)
        previous = rerun.PreviousRun(folder=folder, run=folder.run, workflow=_WORKFLOW)
        return rerun.Rerun(previous, step.cells, Options(max_failures=step.max_failures), None).planned

    def merge(self, step):
        inputs = Inputs([])
        inputs.runs = oldest_first(((each, each.run) for each in map(self.folder, step.of)), lambda held: held[1].info)
        journal = [*merged_events(inputs, f"run{step.out}", self.folder(step.out))]
        return self.store(step, journal, [run for _, run in inputs.runs])

    def store(self, step, journal, inputs):
        """Compares the run as `finish` does, unless it was killed. Some runs go through their files."""
        folded, folder = RunFold(), self.folder(step.out)
        for event in journal:
            folded(event)
        run = folded.run()
        if isinstance(journal[-1], events.RunFinished):
            run = replace(run, info=replace(run.info, lineage=_LINEAGE))
            past = RunBaseline(self.baseline) if self.baseline and not step.without_baseline else None
            comparison = inherited(run, compare(run, past), inputs, chosen=past is not None)
            journal = [*journal, events.RunCompared(comparison=comparison, lineage=_LINEAGE)]
            run = judge(with_comparison(run, journal[-1]))
        draw = self._random.random()  # reading results.json takes longer than a whole scenario
        folder.run = self._through_file(run, journal if draw > 0.004 else None) if draw < 0.05 else run
        return folder.run

    def _through_file(self, run, journal):
        folder = RunFolder.create(run.info.id, self._scratch / "files")
        try:
            if journal:
                with contextlib.closing(Journal(folder.journal)) as write:
                    for event in journal:
                        write(event)
            else:
                folder.results.write_bytes(b"".join(results_json(run)))
            return folder.load()
        finally:
            shutil.rmtree(folder.path)
