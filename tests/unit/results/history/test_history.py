import contextlib
import json
import sqlite3

import pytest

from accelci.results.history import database
from accelci.results.history.queries import expected_seconds, seconds_in
from support.runs import attempt


def test_expected_times_come_from_passes(runs):
    first = runs({"a": attempt("passed", seconds=4), "b": "failed", "c": "skipped"})
    assert seconds_in(first) == expected_seconds(first.info) == {"unit/box": {"a": 4}}
    runs({"a": attempt("passed", seconds=8)}, branch=None)
    runs({"a": attempt("passed", seconds=900)}, untrusted=True)
    assert expected_seconds(first.info) == {"unit/box": {"a": 6}}


def slowest(project):
    listed = json.loads(project.accelci("history", "--json").expect(0).output)["slowest"]
    return [(each["workflow"], each["test"], each["seconds"], each["timed_out"]) for each in listed]


def test_the_slowest_tests_have_the_time_of_their_latest_pass_or_timeout(runs, project):
    runs({"a": attempt("passed", seconds=2), "b": attempt("passed", seconds=4)})
    runs({"a": attempt("error", "timed out after 60 s", seconds=60), "b": attempt("failed", "no", seconds=1)})
    assert slowest(project) == [("ci", "a", 60, True), ("ci", "b", 4, False)]
    assert "(timed out)" in project.accelci("history").output
    runs({"a": attempt("passed", seconds=3)})
    assert slowest(project) == [("ci", "b", 4, False), ("ci", "a", 3, False)]


def test_a_test_that_first_ran_with_no_workflow_is_listed_once(runs, project):
    runs({"a": attempt("passed", seconds=3), "b": attempt("passed", seconds=1)}, workflow="pytest")
    runs({"a": attempt("passed", seconds=2)})
    assert slowest(project) == [("ci", "a", 2, False), ("pytest", "b", 1, False)]


def test_old_runs_are_pruned(runs, monkeypatch):
    runs({"old": "passed"}, days_ago=89)
    monkeypatch.setattr("accelci.results.history.database.KEPT_DAYS", 30)
    assert expected_seconds(runs({"young": "passed"}).info) == {"unit/box": {"young": 1.5}}
    with database.reading() as held:
        assert tuple(held.execute("SELECT count(*) FROM results").fetchone()) == (1,)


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
