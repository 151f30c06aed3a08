"""`run --against`, with real processes. The tests report figures that they do not measure, so none is timed."""

import json
from functools import partial

import pytest

from support.backends import in_rig
from support.project import wait_until as wait_for

wait_until = partial(wait_for, seconds=600)
COST = {"cost": {"better": "lower", "tolerance": "3%", "pattern": r"cost (\S+)"}}


@pytest.fixture(autouse=True)
def patient(project):
    """One command starts dozens of workers."""
    project.accelci = partial(project.accelci, timeout=600)


def bench(project, before, now, script='echo "cost $(cat value)"', **keys):
    """Two commits, which differ in the file `value`."""
    project.workflow({"bench": {"kind": "command", "command": script, "metrics": COST, **keys}})
    project.write("value", str(before))
    base = project.commit()
    project.write("value", str(now))
    project.commit()
    return base


def verdicts(run):
    return {(each["test"].split("::")[-1], each["metric"]): each["verdict"] for each in compared(run)}


def compared(run):
    return run.results["comparison"]["metrics"]


def test_a_loss_is_red_in_every_report_and_no_later_run_that_did_not_compare_hides_it(project, tmp_path):
    log = tmp_path / "order"
    base = bench(project, 100, 107, f'echo "$(cat value) $ACCELCI_DEVICES" >> {log}; echo "cost $(cat value)"')
    run = project.accelci("run", "--against", "HEAD~", "--out", "reports/red").expect(1)
    [found] = compared(run)
    assert (found["cell"], found["test"], found["metric"]) == ("bench/box", "bench", "cost")
    assert (found["verdict"], found["change"], found["pairs"]) == ("worse", pytest.approx(0.07), 12)
    _, *samples = (line.split() for line in log.read_text().splitlines())
    assert len({card for _, card in samples}) == 1
    assert [sorted(value for value, _ in samples[n : n + 2]) for n in range(0, 26, 2)] == [["100", "107"]] * 13
    assert "worse    +7.0%   +7.0% to +7.0%  12" in run.output
    assert f"--test bench --against {base[:12]}" in run.output
    assert "cost is worse than in the base by more than 3%" in (run.folder / "junit.xml").read_text()
    comment = project.accelci("report", "reports/red", "--markdown").output
    assert "| `cost` | `bench` in `bench/box` | **worse** | +7.0% | +7.0% to +7.0% | 12 |" in comment
    assert project.git("status", "--porcelain") == ""
    assert not [*(tmp_path / "state").glob("checkouts/*/files")]

    refused = project.accelci("run", "--against", "HEAD", "--with", "reports/red").expect(2)
    assert f"compares metrics with another base, {base[:12]}" in refused.output
    project.accelci("run", "--out", "reports/plain").expect(0)
    merged = project.accelci("merge", "reports/red", "reports/plain", "--out", "reports/both").expect(1)
    assert verdicts(merged) == {("bench", "cost"): "worse"}


TESTS = """
import pathlib
values = eval(pathlib.Path("values").read_text())
def test_slower(record_property): record_property("cost", values[0])
def test_faster(record_property): record_property("cost", values[1])
def test_alike(record_property): record_property("cost", values[2])
def test_lost(record_property): values[3] and record_property("cost", 1)
def test_gained(record_property): values[3] or record_property("cost", 1)
def test_mended(record_property): record_property("cost", 1); assert not values[3]
def test_plain(): pass
"""


@pytest.mark.extended
def test_each_test_has_its_own_verdict_through_shards_merge_and_rerun(project):
    project.pytest_suite(TESTS, metrics={"cost": {"better": "lower", "tolerance": "3%"}})
    project.write("values", "100, 100, 100, True")
    project.commit()
    project.write("values", "110, 90, 101, False")
    project.write("test_new.py", "def test_new(record_property): record_property('cost', 1)")
    project.commit()
    for shard in (1, 2):
        project.accelci("run", "--against=HEAD~", f"--shard={shard}/2", "--out", f"reports/{shard}")
    merged = project.accelci("merge", "reports/1", "reports/2", "--out", "reports/all").expect(1)
    for run in (merged, project.accelci("rerun", "reports/all").expect(1)):
        found = {each["test"].split("::")[-1]: each for each in compared(run)}
        assert {test: (each["verdict"], (each.get("cause") or {}).get("kind")) for test, each in found.items()} == {
            "test_slower": ("worse", None),
            "test_faster": ("better", None),
            "test_alike": ("same", None),
            "test_lost": ("undecided", "metric_vanished"),
            "test_gained": ("undecided", "no_base_metric"),
            "test_mended": ("undecided", "base_test_fails"),
            "test_new": ("undecided", "no_base"),
        }
        assert found["test_alike"]["pairs"] == 8 < found["test_slower"]["pairs"]
        assert {name: test["outcome"] for name, test in run.tests().items() if test["outcome"] != "passed"} == {
            "metrics: test_it.py::test_slower": "failed",
            "metrics: test_it.py::test_lost": "error",
        }
    assert run.test("test_alike")["carried_from"]
    assert not run.tests()["test_it.py::test_slower"].get("carried_from")


def test_a_spent_budget_leaves_it_undecided_and_passed_and_a_new_test_has_no_base(project):
    source = "def test_old(record_property): record_property('cost', %d)\n"
    project.pytest_suite(source % 100, metrics={"cost": {"better": "lower"}}, metrics_budget="1ms")
    project.commit()
    project.write("test_it.py", source % 200 + source.replace("old", "new") % 1)
    run = project.accelci("run", "--against", "HEAD").expect(0)
    assert verdicts(run) == {("test_old", "cost"): "undecided", ("test_new", "cost"): "undecided"}
    assert "it would take about 11 more pairs" in run.output
    assert "it is new, so it has no base" in run.output
    assert "2 passed (2 metrics undecided)" in run.output


@pytest.mark.extended
def test_a_base_that_cannot_be_built_is_inconclusive_until_a_rerun_builds_it(project, tmp_path):
    build = f"test $(cat value) = 101 -o -e {tmp_path}/mended || {{ echo no compiler; exit 1; }}; cp value built"
    bench(project, 100, 101, 'echo "cost $(cat built)"', build=build)
    run = project.accelci("run", "--against", "HEAD~").expect(3)
    assert run.outcomes() == {"bench": "passed", "comparison": "not_run"}
    assert "the base cannot be measured, which is not the change's fault: build failed:" in run.output
    assert "(the base cannot be measured; 1 metric undecided)" in run.output
    assert "no compiler" in next(run.folder.glob("logs/*/build-of-the-base*")).read_text()
    (tmp_path / "mended").touch()
    [found] = compared(project.accelci("rerun").expect(0))
    assert (found["verdict"], found["change"], found["pairs"]) == ("same", pytest.approx(0.01), 8)


@pytest.mark.extended
def test_the_base_gets_the_artifacts_of_its_own_needs(project):
    make = {"kind": "command", "command": "cp value made", "artifacts": ["made"]}
    use = {"kind": "command", "command": 'echo "cost $(cat made)"', "needs": ["make"], "metrics": COST}
    project.workflow({"make": make, "use": use})
    project.write("value", "100")
    project.commit()
    project.write("value", "50")
    assert verdicts(project.accelci("run", "--against", "HEAD").expect(0)) == {("use", "cost"): "better"}


@pytest.mark.extended
def test_a_change_that_fails_only_in_a_pair_is_red(project, tmp_path):
    script = (
        f'echo >> {tmp_path}/$(cat value); test $(wc -l < {tmp_path}/101) -lt 4 -o $(cat value) = 100; echo "cost 1"'
    )
    bench(project, 100, 101, script)
    run = project.accelci("run", "--against", "HEAD~").expect(1)
    assert "it passed, but not when it ran again for a pair" in run.test("metrics: bench")["message"]


@pytest.mark.extended
def test_the_pairs_of_a_card_that_turns_sick_are_dropped(project, tmp_path):
    """The first card that measures makes the change look twice as slow, and then fails its probe."""
    script = f"""
        test $(cat value) = 101 || test -e {tmp_path}/first || echo $ACCELCI_DEVICES > {tmp_path}/first
        if grep -qx $ACCELCI_DEVICES {tmp_path}/first; then echo "cost $(($(cat value) % 100 * 100 + 100))"
        else echo "cost $(cat value)"; fi
    """
    project.runner["probe"] = f"! grep -qsx $ACCELCI_DEVICES {tmp_path}/first"
    bench(project, 100, 101, script.replace("grep -qx", "grep -qsx"))
    run = project.accelci("run", "--against", "HEAD~").expect(0)
    [found], [sick] = compared(run), run.results["quarantines"]
    assert (found["verdict"], found["values"]) == ("same", [[100, 101]] * 8)
    assert [sick["device"]] == [int((tmp_path / "first").read_text())] != found["devices"]


@pytest.mark.extended
def test_an_exclusive_suite_waits_for_running_tests_and_keeps_new_ones_off_the_host(project, tmp_path):
    log, go, hold = tmp_path / "log", tmp_path / "go", tmp_path / "hold"
    script = f'echo pair >> {log}; test $(cat value) = 101 || until test -e {hold}; do sleep 0.05; done; echo "cost 1"'
    other = {
        "kind": "command",
        "command": f"echo begins >> {log}; until test -e {go}; do sleep 0.05; done; echo ends >> {log}",
    }
    project.workflow({"other": other}, file="other.yaml")
    bench(project, 100, 101, script, exclusive=True)

    def said(folder, words):
        journal = project.root / "reports" / folder / "events.jsonl"
        wait_until(lambda: journal.exists() and words in journal.read_text())

    first = project.start("run", "other.yaml", "--out", "reports/first")
    wait_until(log.exists)
    measuring = project.start("run", "--against", "HEAD~", "--out", "reports/pairs")
    said("pairs", "pairs wait until other/box")
    go.touch()
    project.finish(first).expect(0)
    second = project.start("run", "other.yaml", "--out", "reports/second")
    said("second", "is kept quiet")
    hold.touch()
    project.finish(measuring, 600).expect(0)
    project.finish(second).expect(0)
    assert log.read_text().split() == ["begins", "pair", "ends", *["pair"] * 18, "begins", "ends"]


@pytest.mark.extended
@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_run_that_ends_among_its_pairs_is_not_green_and_leaves_nothing(project, tmp_path, end):
    script = f'test $(cat value) = 101 || {{ touch {tmp_path}/in; test -e {tmp_path}/go || sleep 100; }}; echo "cost 1"'
    bench(project, 100, 101, script)
    process = project.start("run", "--against", "HEAD~")
    wait_until((tmp_path / "in").exists)
    getattr(process, end)()
    assert project.finish(process).status in (143, -9)
    wait_until(lambda: not [*(tmp_path / "state").glob("checkouts/*/files"), *project.locks.glob("leases/*")])
    (tmp_path / "go").touch()
    assert verdicts(project.accelci("rerun").expect(0)) == {("bench", "cost"): "same"}


@pytest.mark.extended
@pytest.mark.engine
def test_a_fork_in_containers_cannot_loosen_its_tolerance_and_writes_no_history(project, rig, tmp_path):
    in_rig(project, rig)
    script = 'echo "cost $(cat built)"'
    base = bench(project, 100, 110, script, build="cp value built")
    loose = {"cost": COST["cost"] | {"tolerance": "50%"}}
    project.workflow({"bench": {"kind": "command", "command": script, "build": "cp value built", "metrics": loose}})
    project.commit()
    run = project.accelci("run", "--untrusted", "--base", base, "--against", base).expect(1)
    [found] = compared(run)
    assert (found["verdict"], found["tolerance"]) == ("worse", 0.03)
    assert found["model"] == run.results["cells"][0]["versions"][found["host"]]["model"]
    assert not (tmp_path / "state/history.db").exists()


@pytest.mark.extended
def test_auto_is_the_merge_base_of_a_pull_request_and_nothing_elsewhere(project, tmp_path):
    base = bench(project, 100, 101, metrics_budget="1ms")
    project.git("checkout", "-q", "-b", "other", base)
    project.write("value", "5")
    project.git("update-ref", "refs/remotes/origin/main", project.commit())
    project.git("checkout", "-q", "main")
    assert not compared(project.accelci("run", "--against", "auto").expect(0))
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 1}}))
    job = {"GITHUB_ACTIONS": "true", "GITHUB_BASE_REF": "main", "GITHUB_EVENT_NAME": "pull_request"}
    run = project.accelci("run", "--against", "auto", env=job | {"GITHUB_EVENT_PATH": f"{tmp_path}/event.json"})
    assert compared(run.expect(0))[0]["values"] == [[100, 101]]


def test_what_cannot_be_compared_is_refused(project):
    bench(project, 100, 101)
    assert "this repository has no commit 'nope'" in project.accelci("run", "--against", "nope").expect(2).output
    suite = {"kind": "command", "command": "true"}
    project.workflow({"bench": suite})
    assert "no suite declares any" in project.accelci("run", "--against", "HEAD").expect(2).output
    project.workflow({"bench": suite | {"metrics": COST}}, {"backend": "kubernetes", "image": "none"})
    assert "cannot take turns in a pod" in project.accelci("run", "--against", "HEAD").expect(2).output
