import sqlite3

import pytest

from accelci import events
from accelci.model import Scope, TestWarning
from accelci.report.markdown import as_markdown
from accelci.results.history.database import history_file
from accelci.results.warnings import digest_of, warning_groups
from support.runs import attempt


def warned(*messages):
    return tuple(TestWarning(category="UserWarning", message=message) for message in messages)


def passing(**messages):
    return {name: attempt("passed", warnings=warned(*texts)) for name, texts in messages.items()}


def listed(*messages, scope=None):
    scoped = events.CellScoped(cell="unit/box", scope=scope or Scope())
    return lambda run: run.add(events.ListingWarned(cell="unit/box", warnings=warned(*messages)), scoped)


def new(run):
    return sorted(warning.message for warning in run.comparison.new_warnings)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("This process (pid=12) is multi-threaded", "This process (pid=345) is multi-threaded", True),
        ("unclosed <File at 0x7f00aa01>", "unclosed <File at 0x7f99bb02>", True),
        ("cannot read '/tmp/pytest-3/a0/w.bin'", "cannot read '/state/pytest-14/a1/w.bin'", True),
        ("compiling took 1.52s", "compiling took 12.1s", True),
        ("aten::conv2d falls back to CPU", "aten::conv3d falls back to CPU", False),
        ("int 16 is not supported", "int 64 is not supported", False),
        ("nn/conv falls back", "fft/conv falls back", False),
    ],
)
def test_only_what_differs_between_runs_is_ignored(one, other, same):
    assert (digest_of(one) == digest_of(other)) == same


@pytest.mark.parametrize("from_history", [True, False])
def test_new_is_what_the_base_branchs_latest_whole_run_lacks(runs, capsys, from_history):
    runs(passing(a=["mended", "old"], b=[]), extend=listed(), days_ago=3)
    runs(passing(a=["old"], b=[]), extend=listed("on import"), days_ago=2)
    baseline = None if from_history else runs.folder.path
    now = passing(a=["mended"], b=["old"], added=["old", "falls back", "mended"])
    run = runs(now, branch=None, baseline=baseline, extend=listed("on import", "also on import"))
    assert (run.verdict, new(run)) == ("passed", ["also on import", "falls back", "mended"])
    counts = [(group.first.message, group.count, group.new_in) for group in warning_groups(run)]
    assert counts[0] == ("mended", 2, ["unit/box"])
    assert counts[3:] == [("old", 2, []), ("on import", 1, [])]
    assert "New warnings from the tests\n  UserWarning: mended (2 times, in 2 tests)" in capsys.readouterr().out
    comment = as_markdown(run, runs.folder, commit=None, link=None, most_bytes=60_000)
    assert "`UserWarning: falls back`: 1 time, in 1 test" in comment


def test_a_part_of_the_base_branch_speaks_only_for_its_tests(runs):
    runs(passing(a=[]), extend=listed(scope=Scope(names=("a",))), days_ago=2)
    assert new(runs(passing(a=["of a"], b=["of b"]), branch=None, extend=listed())) == ["of a"]


@pytest.mark.parametrize("has_table", [True, False])
def test_nothing_is_new_against_a_run_that_recorded_no_warnings(runs, has_table):
    runs(passing(a=[]), extend=listed(), days_ago=3)
    runs(passing(a=[]), days_ago=2)
    if not has_table:
        database = sqlite3.connect(history_file())
        database.execute("DROP TABLE warnings")
        database.close()
    baseline = runs.folder.path
    for source in (None, baseline):
        run = runs(passing(a=["old"]), branch=None, baseline=source, extend=listed())
        assert (bool(run.comparison.baseline), new(run)) == (True, [])


def test_a_merge_without_a_history_keeps_the_marks_that_still_hold(runs):
    runs(passing(a=[]), extend=listed(), days_ago=2)
    shard = runs(passing(a=["stays", "goes"]), branch=None, extend=listed())
    history_file().unlink()
    assert new(runs(passing(a=["stays"]), branch=None, extend=listed(), inputs=[shard])) == ["stays"]
