"""Metrics on their way through the history."""

import time
from dataclasses import replace

import pytest

from accelci.model import Attempt, CellResult, Lineage, Metric, Run, RunInfo, TestResult
from accelci.results.history.database import reading, record
from accelci.results.history.metrics import trends_of_branch, trends_of_run

pytestmark = pytest.mark.slow  # SciPy's import


def run_of(number, value, model, branch="main", **info):
    started = time.time() - 1000 + number
    metric = Metric(name="cost", value=value, declared=("cost",), model=model, better="lower", tolerance=0.03)
    test = TestResult(
        id="a", outcome="passed", attempts=(Attempt(outcome="passed", started=started, metrics=(metric,)),)
    )
    lineage = Lineage(project="p", base_branch="main", branch=branch)
    info = RunInfo(id=f"r{number}", workflow="ci", started=started, commit=f"c{number}", lineage=lineage, **info)
    return Run(verdict="passed", info=info, cells=(CellResult(name="c", tests=(test,)),))


def test_each_model_has_its_own_steps_from_clean_trusted_runs_of_the_branch(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELCI_STATE", str(tmp_path))
    for number in range(0, 28, 2):
        record(run := run_of(number, 100 if number < 14 else 110, "old"))
        record(replace(run, info=replace(run.info, id="merged")))
        record(run_of(number + 1, 50, "new"))
    for number, other in enumerate([{"untrusted": True}, {"dirty": True}, {"branch": None}], 30):
        record(run_of(number, 999, "old", **other))
    with reading() as database:
        old, new = trends_of_branch(database, "p", "main")
        assert trends_of_run(database, run_of(40, 1, "old", branch=None)) == (old,)
        assert trends_of_run(database, run_of(40, 111, "old"))[0].points == (*old.points, ("c40", 111))
    [step] = old.steps
    assert (step.after, step.until, step.verdict, step.change) == ("c12", "c14", "worse", pytest.approx(0.1))
    assert (len(old.points), new.model, new.steps) == (14, "new", ())
