"""One round of trials as one run: each candidate is a cell of it, with a workspace and a build of its own."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from accelci import events
from accelci.app.bisect.record import Result, Trial
from accelci.app.bisect.request import means
from accelci.app.execute import PlannedRun
from accelci.config.settings import NameList
from accelci.culprits.cards import Place
from accelci.culprits.signature import signature_of
from accelci.model import FAILURES, Attempt, Run, Scope, TestResult
from accelci.names import NamePatterns
from accelci.plan.cells import Cell
from accelci.report.text import one_line
from accelci.results.absences import Absences
from accelci.results.folder import RunFolder, new_run_id
from accelci.results.verdict import Owed

_OUTPUT_BYTES = 16_000


@dataclass(frozen=True, kw_only=True)
class Job:
    """Trials of one candidate that share a cell."""

    candidate: str
    cells: Sequence[Cell]  # those that it needs, and then the test's own
    count: int = 1
    sequence: tuple[str, ...] = ()  # for --order: the tests to run, with the victim last
    avoid: frozenset[tuple[str, str]] = frozenset()


def _as_trial(cell: Cell) -> Cell:
    """Every attempt is evidence, so nothing is retried or disabled, and no failure ends the session."""
    everything = NameList(origin="bisect", patterns=NamePatterns(["*"]))
    no_files = dict.fromkeys(("artifacts", "optional_artifacts", "failure_artifacts"), ())
    suite = cell.suite.model_copy(update={"retries": 0, "disable": (), "mute": (everything,), **no_files})
    return replace(cell, suite=suite, own_copy=cell.other_revision is None)


class Round:
    """Owns the plan of one round, and makes trials of its events."""

    def __init__(self, jobs: Sequence[Job], test: str, folder: RunFolder, note: Callable[[Trial], None]) -> None:
        self._test, self._folder, self._note = test, folder, note
        self._cells: dict[str, Cell] = {}
        self.jobs: dict[str, Job] = {}  # by the name of the test's cell
        self.matching: dict[str, list[str]] = {}  # likewise, the tests that the user's name means
        self.width = self.nodes = 1
        self._answered: Counter[str] = Counter()
        self._suppliers: dict[str, list[str]] = {}
        numbers = {job.candidate: number for number, job in enumerate(jobs)}
        for number, job in enumerate(jobs):
            *suppliers, cell = job.cells
            suites = {each.info.suite: f"{each.info.suite} #{numbers[job.candidate]}" for each in suppliers}
            needed = [self._add(each, numbers[job.candidate], suites) for each in suppliers]
            name = self._add(_as_trial(cell), number, suites)
            self.jobs[name], self._suppliers[name] = job, needed

    def _add(self, cell: Cell, number: int, suites: dict[str, str]) -> str:
        """`suites` has the new names of those that hand on files, so that no candidate gets another's."""
        info = replace(cell.info, name=f"{cell.name} #{number}", suite=suites.get(cell.info.suite, cell.info.suite))
        needs = tuple(suites[suite] for suite in cell.suite.needs if suite in suites)
        self._cells[info.name] = replace(cell, info=info, suite=cell.suite.model_copy(update={"needs": needs}))
        return info.name

    def planned(self, like: PlannedRun) -> PlannedRun:
        jobs, cells = self.jobs.items(), tuple(self._cells.values())
        selection = replace(like.plan.selection, cells=tuple(self.jobs), repeat=max(job.count for _, job in jobs))
        options = replace(
            like.options,
            about={"workflow": f"bisect {self._test}"},
            in_order=any(job.sequence for _, job in jobs),
            owed={name: Owed(scope=Scope(names=job.sequence)) for name, job in jobs if job.sequence},
            repeats={name: job.count for name, job in jobs},
            avoid={name: job.avoid for name, job in jobs},
        )
        infos = tuple(cell.info for cell in cells)
        info = replace(like.info, id=new_run_id(), started=time.time(), cells=infos, selection=selection)
        plan = replace(like.plan, cells=cells, selection=selection)
        return replace(like, plan=plan, info=info, options=options, watches_source=False)

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.CellListed) and event.cell in self.jobs:
            found = [test for test in event.tests if test.id == self._test]
            found = found or [test for test in event.tests if means(self._test, test.id)]
            known = self.matching.setdefault(event.cell, [])
            known += (test.id for test in found if test.id not in known and self._test not in known)
            self.width = max([self.width, *(test.width for test in found)])
            self.nodes = max([self.nodes, *(test.nodes for test in found)])
        elif isinstance(event, events.AttemptFinished) and self.matching.get(event.cell) == [event.test]:
            job, attempt = self.jobs[event.cell], event.attempt
            if attempt.outcome in ("passed", *FAILURES) and self._answered[event.cell] < job.count:
                self._answered[event.cell] += 1
                self._note(self._trial(job, attempt))

    def _trial(self, job: Job, attempt: Attempt) -> Trial:
        # The node that fails first is not the one that decides a pass, so no host of a gang can be blamed.
        place, suite = Place("") if attempt.nodes else Place(attempt.host, attempt.devices), job.cells[-1].suite
        if attempt.outcome == "passed":
            return Trial(candidate=job.candidate, result="passed", place=place)

        def read(file: str) -> list[str]:
            """A workspace has the source's whole path inside its own. A fork's link leads nowhere else."""
            inside = Path(file.rpartition(f"{suite.source}/")[2])
            for path in (suite.source / inside, suite.root / inside):
                with contextlib.suppress(OSError, ValueError, RuntimeError):
                    if path.resolve().is_relative_to(suite.source) and path.is_file():
                        return path.read_text("utf-8-sig", "replace").split("\n")
            return []

        signature = signature_of(attempt, self._folder.log_tail(attempt.log, _OUTPUT_BYTES), read)
        message = one_line(attempt.message.strip().partition("\n")[0], 200)
        return Trial(candidate=job.candidate, result="failed", message=message, signature=signature, place=place)

    def conclude(self, run: Run, test_id: str) -> None:
        """Notes why each job without a result has none. A test that cannot be collected has failed in that way."""
        results = {cell.name: cell.tests for cell in run.cells}
        causes = {cell.name: Absences(cell).cause_of(test_id) for cell in run.cells}
        for name, job in self.jobs.items():
            if self._answered[name] or run.signal:
                continue
            if (cause := causes.get(name)) and is_collection(cause) and cause.attempts:
                self._note(self._trial(job, cause.attempts[-1]))
                continue
            before = [test for other in self._suppliers[name] for test in results.get(other, ())]
            result, why = why_no_result(before, results.get(name, ()))
            self._note(Trial(candidate=job.candidate, result=result, message=why))


def is_collection(result: TestResult) -> bool:
    """Of one file, or of all, as where a conftest cannot be imported."""
    return result.step and result.id.partition(":")[0] == "collection"


def why_no_result(needed: Sequence[TestResult], own: Sequence[TestResult]) -> tuple[Result, str]:
    """`needed` had to pass. Of its `own` cell, only the steps had to."""
    for test in (*needed, *(test for test in own if test.step)):
        if test.outcome in FAILURES and not test.implied:
            return "untestable", one_line(f"{test.id} failed: {test.message}")
    for test in (*needed, *own):
        if test.outcome == "not_run" and not test.implied:
            return "machine", one_line(test.message)
    if skipped := [test for test in own if test.outcome == "skipped"]:
        return "unclear", one_line(f"skipped: {skipped[-1].message}")
    return "untestable", "it has no such test"
