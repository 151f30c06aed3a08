import json
import shutil

import pytest

from accelci.github.statuses import StatusContexts, statuses_of
from accelci.results.folder import RunFolder

TESTS = """
    import os, pytest
    @pytest.mark.parametrize("n", range(4))
    def test_plain(n):
        assert str(n) != os.environ.get("BROKEN")
    if os.environ.get("EXTRA"):
        def test_extra(): pass
"""


def shard(project, which, out, *more, env=None):
    return project.accelci("run", "--shard", which, "--out", out, *more, env=env)


def merge(project, out, *inputs):
    return project.accelci("merge", *inputs, "--out", out)


def gap(done):
    return done.expect(3).test("other shards")["message"]


@pytest.mark.slow
@pytest.mark.extended
def test_only_shards_that_add_up_are_green(project):
    project.pytest_suite(TESTS)
    project.commit()
    one, two = shard(project, "1/2", "one").expect(0), shard(project, "2/2", "two").expect(0)
    assert len(one.tests()) == len(two.tests()) == 2
    alone = RunFolder(one.folder).load()
    assert statuses_of(alone) == StatusContexts(alone.info).pending() == []

    assert gap(merge(project, "half", "one")) == "no input lists the tests of shard 2/2"
    whole = merge(project, "whole", "half", "two").expect(0)
    assert whole.outcomes() == {f"test_plain[{n}]": "passed" for n in range(4)}
    posted = statuses_of(RunFolder(whole.folder).load())
    assert {each.context: each.state for each in posted} == {"accelci/ci": "success", "accelci/ci/unit/box": "success"}

    shard(project, "2/2", "longer", env={"EXTRA": "1"}).expect(0)
    assert "their listings differ" in gap(merge(project, "plans", "one", "longer"))
    project.commit()
    shard(project, "2/2", "later").expect(0)
    for out, *inputs in (("commits", "one", "later"), ("commits-again", "commits")):
        assert "different sources" in merge(project, out, *inputs).expect(3).test("other source")["message"]


def test_a_cell_that_each_shard_runs_whole_keeps_its_failure_until_that_shard_passes(project):
    build = {"kind": "command", "command": 'test -z "$BROKEN"'}
    project.workflow({"build": build, "use": {"kind": "command", "command": "true", "needs": ["build"]}})
    shard(project, "1/2", "one", env={"BROKEN": "1"}).expect(1)
    shard(project, "2/2", "two").expect(0)
    assert merge(project, "both", "one", "two").expect(1).test("build")["outcome"] == "failed"
    shard(project, "1/2", "again").expect(0)
    merge(project, "all", "one", "two", "again").expect(0)


@pytest.mark.slow
@pytest.mark.extended
def test_durations_balance_by_card_seconds_and_a_rerun_stays_its_shard(project):
    project.pytest_suite(TESTS)
    record = project.accelci("run", "--out", "../record").expect(0)
    for test in record.results["cells"][0]["tests"]:
        test["attempts"][0]["seconds"], test["width"] = 10, 8 if test["id"].endswith("[3]") else 1
    (record.folder / "results.json").write_text(json.dumps(record.results))
    (record.folder / "events.jsonl").unlink()

    runs = [shard(project, f"{n}/2", f"s{n}", "--durations", "../record", env={"BROKEN": "1"}) for n in (1, 2)]
    green, red = sorted(runs, key=lambda run: run.status)
    assert green.expect(0).outcomes() == {"test_plain[3]": "passed"}
    assert [(each.context, each.state) for each in statuses_of(RunFolder(red.expect(1).folder).load())] == [
        ("accelci/ci/unit/box", "failure")
    ]
    shutil.rmtree(record.folder)
    again = project.accelci("rerun", red.folder, "--out", "again").expect(0)
    assert again.outcomes() == {f"test_plain[{n}]": "passed" for n in range(3)}
    assert [name for name, test in again.tests().items() if not test["carried_from"]] == ["test_it.py::test_plain[1]"]
    assert len(merge(project, "whole", "s1", "s2", "again").expect(0).tests()) == 4

    shard(project, f"{runs.index(red) + 1}/2", "by-count").expect(0)
    assert "different splits" in gap(merge(project, "splits", green.folder, "by-count"))


@pytest.mark.slow
@pytest.mark.extended
def test_a_needed_cell_runs_whole_and_an_empty_shard_passes(project):
    project.write("test_it.py", TESTS)
    project.workflow({"unit": {"kind": "pytest"}, "last": {"kind": "command", "command": "true", "needs": ["unit"]}})
    runs = [shard(project, f"{n}/2", f"s{n}").expect(0) for n in (1, 2)]
    assert [len(run.tests("unit/box")) for run in runs] == [4, 4]
    empty, full = sorted(runs, key=lambda run: len(run.tests("last/box")))
    assert (empty.outcomes("last/box"), full.outcomes("last/box")) == ({}, {"last": "passed"})
    assert "no input lists the tests of shard" in gap(merge(project, "only-empty", empty.folder))

    # A shard that never got as far as its listing is made good by a later job.
    blocked = shard(project, "1/2", "blocked", env={"BROKEN": "0"}).expect(1)
    assert blocked.test("last", "last/box")["reason"] == "needs"
    project.accelci("rerun", "blocked", "--out", "unblocked").expect(0)
    merge(project, "whole", "blocked", "unblocked", "s2").expect(0)

    shard(project, "1/2", "part", "--suite", "unit").expect(0)
    after = project.accelci("run", "--suite", "last", "--with", "part", "--out", "after").expect(0)
    assert len(after.tests("unit/box")) == 4


def test_whether_all_tests_skipped_is_for_the_merge_to_say(project):
    project.pytest_suite(TESTS.replace("assert str(n)", "pytest.skip() #"))
    for n in (1, 2):
        assert "nothing ran" not in (shard(project, f"{n}/2", f"s{n}").expect(0).folder / "junit.xml").read_text()
    assert set(merge(project, "whole", "s1", "s2").expect(3).outcomes().values()) == {"skipped"}


def test_a_cell_without_tests_is_inconclusive_in_a_shard_too(project):
    project.pytest_suite("")
    shard(project, "1/2", "none").expect(3)
    assert "needs --shard" in project.accelci("run", "--durations", "none").expect(2).output
    assert "--durations: gone holds no run" in shard(project, "1/2", "x", "--durations", "gone").expect(2).output
    assert not (project.root / "x").exists()
