"""What `accelci notify` says of each kind of run, and when it says nothing."""

import pytest

from accelci import events
from accelci.model import Baseline, Change, Comparison, Label, Lineage, Selection, Shard, Withheld
from accelci.results.folder import RunFolder
from support.project import REPOSITORY
from support.runs import RunBuilder, attempt, cell

SICK = events.CardQuarantined(host="npu-01", vendor="ascend", device=3, reason="ECC errors")


def compared(builder, changes=(), **kinds):
    labels = tuple(Label(cell="unit/box", test=test, kind=kind) for test, kind in kinds.items())
    comparison = Comparison(
        baseline=Baseline(source="history", run="r0", branch="main"), labels=labels, changes=changes
    )
    return builder.add(events.RunCompared(comparison=comparison, lineage=Lineage(project="o/r")))


def passing(*cells, **info):
    return RunBuilder(*cells, **info).tests({"a": "passed"})


@pytest.fixture
def said(project):
    def dry_run(builder, *args):
        builder.save(project.root / "run")
        return project.accelci("notify", "run", "--dry-run", *args).expect(0).output

    return dry_run


def red():
    tests = {"a": "passed", "b": attempt("failed", "assert 1 == 2"), "c": "failed", "d": "error"}
    held = events.CardWithheld(card=Withheld(host="npu-02", vendor="ascend", device=0, quarantined=True))
    builder = RunBuilder(branch="fix", pull_request=7, job_url="https://ci.invalid/<7>").tests(tests).add(SICK, held)
    return compared(builder.end(), b="new", c="already_failing", d="unknown")


def test_it_has_the_verdict_the_cards_and_the_new_failures(said):
    title, facts, *rest = said(red()).splitlines()
    assert title == "❌ accelci ci: failed"
    assert facts.startswith("o/r · #7 · fix · 12345678 · took ")
    assert rest == [
        *("1 passed, 2 failed, 1 error", "Already failing: 1", "https://ci.invalid/%3C7%3E", ""),
        *("Quarantined cards (2)", "- npu-02 [0] ascend: since before this run", "- npu-01 [3] ascend: ECC errors", ""),
        *("New failures (1)", "- unit/box  b: assert 1 == 2", ""),
        *("Other failures (1)", "- unit/box  d: error (no baseline: main has no result for it)", ""),
    ]


def test_it_speaks_chinese(said):
    text = said(red(), "--language", "zh")
    assert all(
        words in text for words in ("ci: 失败", "1 个通过，2 个失败，1 个错误", "新增失败 (1)", "已隔离的卡 (2)")
    )


@pytest.mark.parametrize(
    ("builder", "limit"),
    [
        (passing(selection=Selection(shard=Shard(index=1, count=2))), "shard 1 of 2"),
        (passing("unit/box", cell("wide/box", selected=False)), "1 of 2 cells"),
        (passing("unit/box", cell("a/npu", selected=False, lacks_runner=True)), "1 of 2 cells"),
        (passing(debugged=True), "with --pdb or added arguments"),
        (passing(mixed=True), "of several sources"),
    ],
)
def test_a_partial_run_does_not_read_as_a_pass(said, builder, limit):
    assert said(builder.end()).startswith(f"⚪ accelci ci: no failure so far, in a partial run ({limit})\n")


def test_cells_that_are_not_owed_are_only_listed(said):
    waiting = cell("long/box", selected=False, awaited_events=("schedule",), why="it waits for the event schedule")
    text = said(passing("unit/box", cell("wide/box", selected=False, unaffected=True), waiting).end())
    assert text.startswith("✅ accelci ci: passed\n")
    assert "Left out (2)\n- wide/box: the change does not affect it\n- long/box: it waits for" in text


@pytest.mark.parametrize(
    ("builder", "sent_on"),
    [
        (passing().end(), ()),
        (passing().add(SICK).end(), ("failures", "changes")),
        (passing("unit/box", "killed/box"), ("failures", "changes")),
        (compared(passing().end(), (Change(cell="unit/box", test="a", kind="fixed"),)), ("changes",)),
        (compared(RunBuilder().tests({"a": "failed"}).end(), a="already_failing"), ("failures",)),
        (compared(RunBuilder().tests({"a": "failed"}).end(), a="new"), ("failures", "changes")),
        (RunBuilder().tests({"a": "failed"}).end(), ("failures", "changes")),
    ],
)
@pytest.mark.parametrize("when", ["failures", "changes"])
def test_it_can_keep_quiet(said, builder, sent_on, when):
    assert ("Nothing is sent" not in said(builder, "--when", when)) == (when in sent_on)


def test_a_forks_link_is_not_passed_on(said):
    assert "elsewhere" not in said(passing(untrusted=True, job_url="https://elsewhere.invalid").end())


def test_a_live_run_is_refused(project):
    passing().save(project.root / "run")
    with RunFolder(project.root / "run").in_use():
        assert "is still running" in project.accelci("notify", "run", "--dry-run").expect(2).output


def test_a_run_of_format_1_is_read(project):
    folder = REPOSITORY / "tests/formats/1/run"
    title = project.accelci("notify", folder, "--dry-run").expect(0).output.splitlines()[0]
    assert title.endswith(f": {RunFolder(folder).load().verdict}")
