"""Trials for `--metric`: each is the paired comparison of one commit with the good one."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Lock

from accelci import events
from accelci.app.against import with_base
from accelci.app.bisect.one_round import Job, why_no_result
from accelci.app.bisect.record import Result, Trial
from accelci.app.bisect.request import Request, means
from accelci.app.bisect.trials import TrialRunner
from accelci.app.checkouts import scratch_beside
from accelci.app.execute import PlannedRun, run_plan
from accelci.culprits.belief import Tally
from accelci.culprits.cards import Place, Suspect
from accelci.errors import UsageError
from accelci.model import Run
from accelci.names import did_you_mean
from accelci.plan.cells import Cell
from accelci.report.text import one_line
from accelci.results.folder import RunFolder, new_run_id

# A verdict rests on many pairs, and is wrong in at most 5% of cases. That is about three trials of a flaky test.
_WEIGHT = 3
_RESULTS: dict[str, Result] = {"worse": "failed", "same": "passed", "better": "passed", "undecided": "unclear"}


def against(request: Request, planned: PlannedRun, good: str) -> PlannedRun:
    """Raises UsageError where the cell cannot be compared."""
    cell, name = planned.plan.selected[-1], str(request.metric)
    if name not in cell.suite.metrics:
        advice = did_you_mean(name, cell.suite.metrics) or "Give its suite the key `metrics`."
        raise UsageError(f"--metric: {cell.name} declares no metric {name!r}. {advice}")
    if not cell.suite.metrics[name].direction:
        raise UsageError(f"--metric: {name} needs `better`, which says what a loss is.")
    with_base(request.workspace, replace(planned.plan.selection, tests=()), good)
    return replace(planned, plan=replace(planned.plan, selection=replace(planned.plan.selection, against=good)))


class MetricTrials(TrialRunner):
    """Owns the comparisons of one search. Each is a run of its own, since it needs one for its base too."""

    def tally(self, candidate: str) -> Tally | None:
        if candidate == self.candidates.planned.plan.selection.against:  # it is no worse than itself
            return Tally(0, _WEIGHT * self._request.most_trials // 10 + _WEIGHT)
        tally = super().tally(candidate)
        return tally and Tally(_WEIGHT * tally.failed, _WEIGHT * tally.passed)

    def check_cards(self, candidate: str, other_end: str) -> Suspect | None:
        """Both sides of a pair have the same cards."""
        return None

    def run(self, batch: Mapping[str, int], suspects: int | None) -> bool:
        good = self.candidates.planned.plan.selection.against
        wanted = {commit: math.ceil(count / _WEIGHT) for commit, count in batch.items() if commit != good}
        return super().run(wanted or {self.candidates.bad: 1}, suspects)

    def _run_jobs(self, jobs: Sequence[Job]) -> None:
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(partial(self._compare, Lock()), jobs))

    def _only_that_metric(self, cells: Sequence[Cell]) -> Iterable[Cell]:
        """By today's rule, and without its limits, which would fail the test."""
        name, today = str(self._request.metric), self.candidates.planned.plan.selected[-1]
        rule = today.suite.metrics[name]
        rule = rule.model_copy(update={"better": rule.direction, "min": None, "max": None})
        for cell in cells:
            rules = {name: rule} if cell.name == today.name else {}
            info = replace(cell.info, metrics=dict.fromkeys(rules, rule.tests))
            yield replace(cell, info=info, suite=cell.suite.model_copy(update={"metrics": rules}))

    def _compare(self, lock: Lock, job: Job) -> None:
        like, cells = self.candidates.planned, tuple(self._only_that_metric(job.cells))
        infos, selection = tuple(cell.info for cell in cells), like.plan.selection
        info = replace(like.info, id=new_run_id(), started=time.time(), cells=infos, selection=selection)
        planned = replace(like, plan=replace(like.plan, cells=cells), info=info, watches_source=False)

        def hear(event: events.Event) -> None:
            with lock:
                self._hear(event, info.id)

        with scratch_beside(self._request.workspace.top) as scratch:
            run = run_plan(planned, self._request.cancel, hear, RunFolder.create(info.id, scratch))
        if not run.signal:
            with lock:
                self._note(self._trial(job.candidate, run))

    def _trial(self, commit: str, run: Run) -> Trial:
        request, tests = self._request, [test for cell in run.cells for test in cell.tests if not test.implied]
        compared = [each for each in run.comparison.metrics if means(request.test, each.test)]
        if not (compared := [each for each in compared if each.test == request.test] or compared):
            result, why = why_no_result(tests, [])
            why = f"it gives no {request.metric}" if any(test.outcome == "passed" for test in tests) else why
            return Trial(candidate=commit, result=result, message=why)
        self._settle_test(sorted({each.test for each in compared}))
        found = min(compared, key=lambda each: ["worse", "undecided", "same", "better"].index(each.verdict))
        self._progress.places = self._progress.places or self._places_in(run, len(found.devices) or 1)
        measured = f"{found.metric} {found.change or 0:+.1%} in {found.pairs} pairs: {found.verdict}"
        return Trial(
            candidate=commit,
            result=_RESULTS[found.verdict],
            message=one_line(str(found.cause or measured)),
            place=Place(found.host, found.devices),
        )
