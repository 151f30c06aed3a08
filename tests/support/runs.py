"""Runs made of events alone, for the tests of what reads a run."""

import time

from accelci import events
from accelci.model import Attempt, CellInfo, RunInfo
from accelci.results.fold import fold
from accelci.results.folder import Journal, RunFolder

COMMIT = "1234567890abcdef1234567890abcdef12345678"


def cell(name, **keys):
    suite, _, runner = name.partition("/")
    return CellInfo(name=name, suite=suite, runner=runner, **keys)


def attempt(outcome, message="", **keys):
    return Attempt(outcome=outcome, message=message, **{"seconds": 1.5, "host": "npu-01", "devices": (4, 5), **keys})


class RunBuilder:
    """Holds the events of one run. Each method adds some, and returns the builder."""

    def __init__(self, *cells, **info):
        cells = tuple(cell(each) if isinstance(each, str) else each for each in cells or ["unit/box"])
        info = {"id": "r1", "workflow": "ci", "workflow_file": "accelci.yaml", "commit": COMMIT, **info}
        self.info = RunInfo(started=time.time(), cells=cells, **info)
        self.events = [events.RunStarted(info=self.info)]

    def add(self, *more):
        self.events += more
        return self

    def tests(self, tests, cell="unit/box", muted=()):
        """`tests` maps each id to its attempts: one or a list, each an Attempt or an outcome."""
        planned = tuple(events.PlannedTest(id=name, width=2, muted=name in muted) for name in tests)
        self.add(events.CellListed(cell=cell, tests=planned))
        for name, attempts in tests.items():
            attempts = attempts if isinstance(attempts, list) else [attempts]
            for number, made in enumerate(attempts, 1):
                made = attempt(made) if isinstance(made, str) else made
                self.add(
                    events.AttemptStarted(worker=1, cell=cell, test=name),
                    events.AttemptFinished(worker=1, cell=cell, test=name, attempt=made, final=number == len(attempts)),
                )
        return self

    def passed_over(self, tests, reason, message, cell="unit/box"):
        outcome = "skipped" if reason in ("too_wide", "disabled") else "not_run"
        return self.add(
            events.PassedOver(cell=cell, tests=tuple(tests), outcome=outcome, reason=reason, message=message)
        )

    def end(self, signal=None):
        self.add(*(events.CellFinished(cell=each.name) for each in self.info.cells if each.selected))
        return self.add(events.RunFinished(signal=signal))

    def run(self):
        return fold(self.events)

    def save(self, path):
        path.mkdir(parents=True, exist_ok=True)
        folder = RunFolder(path)
        journal = Journal(folder.journal)
        for event in self.events:
            journal(event)
        journal.close()
        return folder
