"""What a merge and the reports make of cells that wait for a trigger, or lack a runner."""

import itertools
from pathlib import Path

import pytest

from accelci.github.statuses import statuses_of
from accelci.model import Selection
from accelci.report.findings import run_in_words
from accelci.report.markdown import as_markdown
from accelci.results.folder import RunFolder
from accelci.results.verdict import cells_without_runner
from support.runs import RunBuilder, cell

PLANS = {
    "waits": {"selected": False, "awaited_events": ("schedule",), "awaited_labels": ("wide",)},
    "lacks": {"selected": False, "lacks_runner": True},
    "elsewhere": {"selected": False},
    "ran": {},
}


def job(plan, **selection):
    builder = RunBuilder("unit/box", cell("wide/npu", **PLANS[plan]), id=plan, selection=Selection(**selection))
    builder.tests({"t": "passed"})
    return (builder.tests({"t": "passed"}, "wide/npu") if plan == "ran" else builder).end()


@pytest.mark.parametrize("plans", [*itertools.product(PLANS, repeat=2)], ids="+".join)
def test_a_cell_waits_in_a_merge_only_if_it_did_in_every_input(project, plans):
    folders = [job(plan).save(project.root / str(at)).path for at, plan in enumerate(plans)]
    expected = max(plans, key=[*PLANS].index)
    merged = project.accelci("merge", *folders, "--out", "out").expect(3 if expected == "elsewhere" else 0)
    info = RunFolder(merged.folder).load().info
    assert (info.cells[1].waits, bool(cells_without_runner(info))) == (expected == "waits", expected == "lacks")
    assert info.cells[1].selected == (expected in ("elsewhere", "ran"))


@pytest.mark.parametrize(("other", "event"), [("push", "push"), ("schedule", None)])
def test_a_merge_has_an_event_only_if_its_inputs_agree(project, other, event):
    job("waits", event="push").save(project.root / "a")
    job("ran", event=other, labels=("wide",)).save(project.root / "b")
    selection = project.accelci("merge", "a", "b", "--out", "out").expect(0).results["info"]["selection"]
    assert (selection["event"], selection["labels"]) == (event, ["wide"])


@pytest.mark.parametrize(("other", "status"), [("pull_request", 0), ("schedule", 3)])
def test_a_change_excuses_no_cell_that_another_event_asks_for(project, other, status):
    spared = cell("wide/npu", selected=False, unaffected=True)
    builder = RunBuilder("unit/box", spared, selection=Selection(event="pull_request"))
    builder.tests({"t": "passed"}).end().save(project.root / "a")
    job("elsewhere", event=other).save(project.root / "b")
    project.accelci("merge", "a", "b", "--out", "out").expect(status)


def test_neither_is_shown_as_passed():
    waits, lacks = job("waits").run(), job("lacks").run()
    assert run_in_words(waits) == "1 passed (1 suite waits for a trigger)"
    assert run_in_words(lacks) == "1 passed (1 cell left out for lack of a self-hosted runner)"
    comment = as_markdown(waits, RunFolder(Path("absent")), commit=None, link=None, most_bytes=65_000)
    assert comment.endswith("### Suites that wait\n\n- `wide` waits for the event `schedule` or the label `wide`")
    posted = [status.context for run in (waits, lacks) for status in statuses_of(run) if status.state == "success"]
    assert "accelci/ci/wide/npu" not in posted
