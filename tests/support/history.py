import itertools
import time
from dataclasses import replace

import pytest

from accelci import events
from accelci.app.finalize import finish
from accelci.cli.console import Console
from accelci.model import Lineage
from support.runs import RunBuilder


class Runs:
    """Finishes runs that are made of events, one after the other, against one history."""

    def __init__(self, base):
        self.base = base
        self.numbers = itertools.count(1)

    def __call__(
        self, tests, branch="main", baseline=None, extend=None, days_ago=1, cell="unit/box", inputs=(), **info
    ):
        """`commit` is `cN` for the Nth run. A branch of None is a pull request."""
        number = next(self.numbers)
        lineage = Lineage(project="o/r", base_branch="main", branch=branch)
        made = RunBuilder(cell, **{"id": f"r{number}", "commit": f"c{number}", "lineage": lineage, **info})
        made.events[0] = events.RunStarted(info=replace(made.info, started=time.time() - days_ago * 86_400))
        made.tests(tests)
        if extend:
            extend(made)
        self.folder = made.end().save(self.base / f"r{number}")
        self.status = finish(made.run(), self.folder, Console(), baseline, inputs)
        return self.folder.load()


@pytest.fixture
def runs(project, monkeypatch):
    monkeypatch.setenv("ACCELCI_STATE", project.env["ACCELCI_STATE"])
    project.env["GITHUB_REPOSITORY"] = "o/r"
    return Runs(project.root / "reports")
