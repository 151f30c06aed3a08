"""`logs`, `runs`, `compare` and `report --markdown`, which change nothing."""

import json

import pytest

from accelci.results.folder import RunFolder
from support.runs import RunBuilder, attempt

OLD, NEW = "20260101-000000-aaaaaa", "20260102-000000-bbbbbb"


@pytest.fixture
def two_runs(project):
    reports = project.root / "reports"
    old = {"test_a": "passed", "test_b": "failed", "test_gone": "passed"}
    RunBuilder(id=OLD).tests(old).end().save(reports / OLD)
    log = RunFolder(reports / NEW).write_log("unit/box", "a", b"".join(b"line %d\n" % n for n in range(100)))
    new = {"test_a": attempt("failed", "wrong", details="E  assert 1 == 2", log=log), "test_b": "passed"}
    RunBuilder(id=NEW).tests(new).end().save(reports / NEW)
    (reports / "latest").symlink_to(NEW)
    return project


def stored(project):
    return {path: path.read_bytes() for path in (project.root / "reports").rglob("*") if path.is_file()}


def test_looking_changes_nothing(two_runs):
    before = stored(two_runs)
    text = two_runs.accelci("compare").expect(0).output
    assert text == two_runs.accelci("compare", OLD, NEW).expect(0).output
    assert all(
        words in text for words in ("New failures\n  unit/box  test_a", "Fixed\n  unit/box  test_b", "test_gone")
    )
    changes = json.loads(two_runs.accelci("compare", NEW, OLD, "--json").expect(0).output)["changes"]
    assert [(change["test"], change["kind"]) for change in changes] == [("test_a", "fixed"), ("test_gone", "added")]
    runs = json.loads(two_runs.accelci("runs", "--json").expect(0).output)
    assert [(run["id"], run["verdict"]) for run in runs] == [(NEW, "failed"), (OLD, "failed")]
    assert "`test_a`" in two_runs.accelci("report", "--markdown", "--baseline", OLD).expect(0).output
    assert "Fixed\n  unit/box  test_b" in two_runs.accelci("report", "--baseline", OLD).expect(0).output
    printed = two_runs.accelci("logs", "test_a").expect(0).output
    assert all(words in printed for words in ("line 0\n", "line 99\n", "assert 1 == 2"))
    assert "Did you mean 'test_gone'?" in two_runs.accelci("logs", "test_gon", OLD).expect(2).output
    assert stored(two_runs) == before


def test_a_live_run_is_no_input(two_runs):
    with RunFolder(two_runs.root / "reports" / NEW).in_use():
        for command in ("publish --repo o/r --dry-run", "merge reports --out merged", "rerun"):
            assert "is still running" in two_runs.accelci(*command.split()).expect(2).output


def test_a_failure_shows_the_end_of_what_the_test_printed(two_runs):
    summary = two_runs.accelci("report").expect(0).output
    assert "  | E  assert 1 == 2\n  it printed last:\n  | line 92\n" in summary


def test_messages_help(project):
    project.workflow({"unit": {"kind": "pytest"}}, {"vendor": "npu", "devices": [0]})
    assert "Did you mean 'ascend'?" in project.accelci("plan").expect(2).output
    assert not [line for line in project.accelci("--help").expect(0).output.splitlines() if line.endswith("...")][1:]


def test_a_comparison_names_what_has_become_flaky(two_runs):
    RunBuilder().tests({"test_a": [attempt("failed", "wrong"), attempt("passed")]}).end().save(two_runs.root / "third")
    assert "Flaky: passed on a retry\n  unit/box  test_a" in two_runs.accelci("compare", OLD, "third").expect(0).output
