import contextlib
import json
import sqlite3

import pytest

from accelci.model import Lineage, RunInfo
from accelci.results.history import database, expected_seconds, seconds_in
from accelci.results.history.lineage import lineage_of
from support.runs import attempt


def words(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_the_command_shows_the_history_and_rebuilds_it_from_runs_added_at_once(runs, project):
    assert "No run of o/r is recorded" in project.accelci("history").expect(0).output
    bad_card = attempt("failed", "boom", devices=(7,))
    runs({"t.py::shaky": [bad_card, "passed"], "t.py::slow": attempt("passed", seconds=60)})
    runs({"t.py::shaky": bad_card, "t.py::slow": attempt("passed", seconds=120)})
    runs({"t.py::shaky": "passed"}, commit="c2")
    runs({"t.py::shaky": bad_card}, untrusted=True)
    shown = project.accelci("history").expect(0).output
    assert {
        "o/r: 3 runs",
        "2 of 3 ci unit/box t.py::shaky",
        "1m 30s ci unit/box t.py::slow",
        "npu-01 [7] 2 of 2 (100%) 0",
        "npu-01 [4] 0 of 4 (0%) 0",
    } <= set(words(shown))
    record = project.accelci("history", "shaky").expect(0).output
    assert [line.split()[2] for line in record.splitlines()[-3:]] == ["passed", "failed", "flaky"]
    assert "no test that matches 'nope'" in project.accelci("history", "nope").expect(2).output

    database.history_file().unlink()
    adders = [project.start("history", "--add", "reports") for _ in range(3)]
    assert all("it is untrusted" in project.finish(adder).expect(0).output for adder in adders)
    assert project.accelci("history").output == shown
    assert "nowhere holds no run" in project.accelci("history", "--add", "nowhere").expect(2).output


def test_expected_times_come_from_passes(runs):
    first = runs({"a": attempt("passed", seconds=4), "b": "failed", "c": "skipped"})
    assert seconds_in(first) == expected_seconds(first.info) == {"unit/box": {"a": 4}}
    runs({"a": attempt("passed", seconds=8)}, branch=None)
    runs({"a": attempt("passed", seconds=900)}, untrusted=True)
    assert expected_seconds(first.info) == {"unit/box": {"a": 6}}


def test_old_runs_are_pruned(runs, monkeypatch):
    runs({"old": "passed"}, days_ago=89)
    monkeypatch.setattr("accelci.results.history.recording.KEPT_DAYS", 30)
    assert expected_seconds(runs({"young": "passed"}).info) == {"unit/box": {"young": 1.5}}
    with database.reading() as held:
        assert held.execute("SELECT count(*) FROM results").fetchone() == (1,)


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        ("BEGIN EXCLUSIVE", "database is locked"),
        ("PRAGMA user_version = 2", "is in format 2"),
        ("PRAGMA application_id = 5", "another program's database"),
        (None, "is damaged"),
    ],
)
def test_a_history_that_cannot_be_used_fails_no_run_and_is_left_alone(runs, harm, said, capfd, monkeypatch):
    runs({"t": "passed"})
    path = database.history_file()
    monkeypatch.setattr(database, "_PATIENCE_SECONDS", 0.1)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        if harm:
            other.execute(harm)
        else:
            path.write_bytes(path.read_bytes()[:5000])
        before = path.read_bytes()
        run = runs({"t": "passed"})
        assert (runs.status, expected_seconds(run.info)) == (0, {})
    assert said in capfd.readouterr().out
    assert path.read_bytes() == before


def test_damage_inside_a_value_does_not_reach_the_run(runs, capfd):
    runs({"t": "passed"})
    path = database.history_file()
    path.write_bytes(path.read_bytes().replace(b"passed", b"pa??ed"))
    assert runs({"t": "failed"}).comparison.baseline is None
    assert "is damaged" in capfd.readouterr().out


def test_a_pull_request_is_never_taken_for_the_base_branch(project):
    commit = project.commit()
    info = RunInfo(
        id="r", workflow="ci", workflow_file="a.yaml", folder=str(project.root), started=0, commit=commit, branch="main"
    )
    assert lineage_of(info, {}) == Lineage(project=str(project.root), base_branch="main", branch="main")
    on_main = {"GITHUB_REF": "refs/heads/main", "GITHUB_SHA": commit}
    for event in ("pull_request", "pull_request_target", "issue_comment", "workflow_run", "merge_group"):
        assert lineage_of(info, on_main | {"GITHUB_EVENT_NAME": event}).branch is None
    push = on_main | {"GITHUB_EVENT_NAME": "push"}
    assert lineage_of(info, push).branch == "main"
    assert lineage_of(info, push | {"GITHUB_SHA": "another"}).branch is None
    assert lineage_of(info, push | {"GITHUB_REF": "refs/tags/main"}).branch is None
    assert lineage_of(info, {"GITHUB_BASE_REF": "v2"}) == Lineage(project=str(project.root), base_branch="v2")
    payload = project.write("event.json", json.dumps({"repository": {"default_branch": "develop"}}))
    assert lineage_of(info, {"GITHUB_EVENT_PATH": str(payload)}).base_branch == "develop"
    for remote in ("git@example.invalid:O/R.git", "https://user:token@example.invalid/o/r/"):
        project.git("config", "remote.origin.url", remote)
        assert lineage_of(info, {}).project == "o/r"
