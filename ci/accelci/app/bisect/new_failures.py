"""`accelci bisect --new-failures`: searches for the new failures of a run, and adds each answer to that run."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from accelci.app.bisect.one_round import is_collection
from accelci.app.bisect.request import Request
from accelci.app.bisect.searches import find_culprit
from accelci.app.rerun import PreviousRun
from accelci.app.workspace import Workspace
from accelci.culprits.answer import Answer
from accelci.errors import UsageError
from accelci.events import FailureBisected
from accelci.masking.mask import MASK
from accelci.model import Culprit, Run
from accelci.report.bisection import percent
from accelci.report.findings import CellTest, by_cause, findings_of
from accelci.report.text import spelled
from accelci.report.write import write_reports
from accelci.results.absences import Absences
from accelci.results.folder import Journal


def _test_to_try(run: Run, entry: CellTest) -> str:
    """Itself where it has passed in the baseline. For a failed collection, a test that it hides. Otherwise none."""
    test, label = entry.test, entry.label
    if not is_collection(test):
        return test.id if label and label.record[-1:] == ("passed",) and not test.step else ""
    absences = Absences(next(cell for cell in run.cells if cell.name == entry.cell))
    blocked = (each.test for each in run.comparison.changes if (each.cell, each.kind) == (entry.cell, "now_blocked"))
    return next((each for each in blocked if absences.cause_of(each) == test), "")


def bisect_new_failures(request: Request) -> Iterator[Answer]:
    """One test for each cause, the commonest first. They share the budget."""
    previous = PreviousRun.open(request.run)
    folder, info = previous.folder, previous.run.info
    if info.untrusted:
        raise UsageError("the run is untrusted. Name one of its tests, and give --untrusted and --base.")
    if not info.commit or info.dirty or info.mixed or not folder.journal.is_file():
        raise UsageError(f"{folder.path} holds no journal of one commit, so no commit can be blamed for its failures.")
    new = [
        entry
        for entry in findings_of(previous.run).failures
        if entry.kind == "new" and _test_to_try(previous.run, entry)
        if not (entry.test.carried_from or (entry.test.culprit and entry.test.culprit.commit))
    ]
    if not new:
        request.say(f"run {spelled(info.id)} has no failure to search for: none that had passed in its baseline")
    request = replace(request, workspace=Workspace(previous.workflow, paths=info.paths), run=folder.path)
    for entry, *_ in by_cause(new):
        if request.cancel.signal or request.card_seconds <= 0:
            return
        assert entry.label
        if entry.label.commit == info.commit:
            summary = "No commit is the cause: the test has passed on this same commit before."
            answer = Answer(summary=summary, test=entry.test.id, cell=entry.cell)
        else:
            test = _test_to_try(previous.run, entry)
            asked = replace(request, test=test, cell=entry.cell, good=entry.label.commit, bad=info.commit)
            try:
                answer = find_culprit(asked)
            except UsageError as error:
                answer = Answer(summary=f"No search is possible: {error}", test=entry.test.id, cell=entry.cell)
        request = replace(request, card_seconds=request.card_seconds - answer.card_seconds)
        sure = f" Confidence {percent(answer.confidence)}." if answer.confidence else ""
        culprit = Culprit(commit=answer.culprit, summary=answer.summary + sure)
        with contextlib.closing(Journal(folder.journal, append=True)) as journal:
            journal(MASK.record(FailureBisected(cell=entry.cell, test=entry.test.id, culprit=culprit)))
        write_reports(folder.load(), folder)
        yield answer
