"""Runs and a history that the earlier release has just written open whole in this one."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from support.backends import wait_for_start
from support.project import holds

pytestmark = pytest.mark.slow

TESTS = """
    import os, time, pytest
    MENDED = "MENDED" in os.environ
    def test_passes(): print("你好")
    def test_fails(): assert MENDED, "结果错误"
    def test_flaky(): assert os.path.exists("../tried") or open("../tried", "w").close()
    def test_crashes(): MENDED or os.abort()
    def test_skips(): pytest.skip("no bf16")
    @pytest.mark.devices(8)
    def test_too_wide(): pass
    def test_hangs(): time.sleep(600 * ("HANG" in os.environ))
"""
SUITES = {
    "unit": {"kind": "pytest", "retries": 1},
    "wheel": {"kind": "command", "command": "echo built > ops.whl", "artifacts": ["ops.whl"]},
    "broken": {"kind": "command", "command": "true", "build": 'test -n "$MENDED"'},
    "after": {"kind": "command", "command": "true", "needs": ["unit"]},
}
UNIT = {
    "test_passes": "passed",
    "test_fails": "failed",
    "test_flaky": "flaky",
    "test_crashes": "error",
    "test_skips": "skipped",
    "test_too_wide": "skipped",
    "test_hangs": "passed",
}
MENDED = UNIT | {"test_fails": "passed", "test_crashes": "passed"}


@pytest.fixture(autouse=True)
def source(new):
    new.write("test_it.py", TESTS)
    new.workflow(SUITES)
    new.git("init", "-q", "-b", "main")
    new.write(".gitignore", "reports/\n__pycache__/\n.pytest_cache/\nops.whl\n")
    new.commit()


def junit_cases(folder):
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return [(case.get("classname"), case.get("name"), sorted(part.tag for part in case)) for case in cases]


def test_report_rebuilds_all_that_a_run_held(old, new):
    then = old.accelci("run").expect(1)
    assert then.outcomes("unit/box") == UNIT
    for without in ("results.json", "events.jsonl"):
        ignored = shutil.ignore_patterns(without, "junit.xml", "index.html")
        copy = shutil.copytree(then.folder, new.root.parent / f"without-{without}", ignore=ignored)
        new.accelci("report", copy).expect(0)
        assert holds(json.loads((copy / "results.json").read_text()), then.results)
        assert junit_cases(copy) == junit_cases(then.folder)
        assert (copy / "index.html").exists()


def test_rerun_runs_what_failed_and_carries_the_rest(old, new):
    then = old.accelci("run").expect(1)
    now = new.accelci("rerun", env={"MENDED": "1"}).expect(0)
    assert now.outcomes() == MENDED | dict.fromkeys(["wheel", "broken", "after"], "passed")
    ran = {name for name, test in now.tests().items() if not test["carried_from"] and test["attempts"]}
    # That release did not record whether a skip could have been another test's doing.
    assert ran == {*(f"test_it.py::test_{name}" for name in ("fails", "crashes", "skips")), "broken", "after"}
    assert now.test("test_passes")["carried_from"] == then.results["info"]["id"]
    assert not now.results["info"]["mixed"]
    assert now.log("test_passes") == "你好\n"
    assert [path.read_text() for path in now.folder.glob("artifacts/*/ops.whl")] == ["built\n"]


@pytest.mark.extended
def test_a_killed_run_is_reported_and_completed(old, new):
    process = old.start("run", "--suite", "unit", "test_passes", "test_hangs", env={"HANG": "1"})
    wait_for_start(old, "test_hangs")
    process.kill()
    process.wait()
    now = new.accelci("report").expect(0)
    assert (now.results["verdict"], now.outcomes()["test_hangs"]) == ("cancelled", "not_run")
    assert new.accelci("rerun").expect(0).outcomes() == {"test_passes": "passed", "test_hangs": "passed"}


@pytest.mark.extended
def test_shards_of_both_releases_merge_into_one_run(old, new):
    shards = [
        release.accelci("run", "--suite", "unit", "--shard", f"{index}/2", "--out", f"../shard-{index}")
        for index, release in enumerate([old, new], 1)
    ]
    assert all(0 < len(shard.outcomes()) < len(UNIT) for shard in shards)
    merged = new.accelci("merge", *(shard.folder for shard in shards), "--out", "../merged").expect(1)
    assert merged.outcomes("unit/box") == UNIT
    assert not merged.results["info"]["mixed"]
    assert merged.log("test_passes") == "你好\n"


@pytest.mark.extended
def test_merge_gives_what_the_earlier_release_gives(old, new):
    old.accelci("run", "--out", "../whole").expect(1)
    old.accelci("run", "test_fails", "--out", "../named", env={"MENDED": "1"}).expect(0)
    then = old.accelci("merge", "../whole", "../named", "--out", "../then").expect(1)
    assert then.outcomes("unit/box") == UNIT | {"test_fails": "passed"}
    for out, inputs in (("../now", ["../whole", "../named"]), ("../again", ["../then"])):
        now = new.accelci("merge", *inputs, "--out", out).expect(1)
        assert now.outcomes() == then.outcomes()
        assert holds(now.test("test_crashes")["attempts"], then.test("test_crashes")["attempts"])


def test_the_history_labels_a_new_run_and_stays_open_to_both(old, new):
    old.accelci("run", "--suite", "unit").expect(1)
    first = new.git("rev-parse", "--short=7", "HEAD")
    assert new.accelci("history", "test_flaky").expect(0).output.count(first) == 1
    new.git("switch", "-qc", "topic")
    new.write("test_it.py", TESTS.replace('print("你好")', "assert False"))
    second = new.commit()[:7]
    now = new.accelci("run", "--suite", "unit", "test_passes", "test_fails").expect(1)
    labels = {each["test"]: each["kind"] for each in now.results["comparison"]["labels"]}
    assert labels == {"test_it.py::test_passes": "new", "test_it.py::test_fails": "already_failing"}
    for release in (old, new):
        shown = release.accelci("history", "test_passes").expect(0).output
        assert (shown.count(first), shown.count(second)) == (1, 1)


@pytest.mark.extended
def test_warnings_are_new_only_against_a_release_that_records_them(old, new):
    def new_warnings(text):
        new.write("test_it.py", f"import warnings\ndef test_it(): warnings.warn({text!r})")
        new.commit()
        return [each["message"] for each in run(new).results["comparison"]["new_warnings"]]

    def run(release):
        return release.accelci("run", "--suite", "unit").expect(0)

    assert new_warnings("a") == []
    assert new_warnings("b") == ["b"]
    assert "history is left" not in run(old).output
    assert new_warnings("c") == []
