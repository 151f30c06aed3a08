"""`tests_for: auto` and `shadow` through the commands."""

import json

import pytest

from support.selection import edit, open_pull_request, small_project

BREAK_B = ("ops.py", "return 2", "return 0")
REWORD_A = ("ops.py", "return 1", "return 0 + 1")
SINCE = ("--changed-since", "main")
ALL = {"test_a", "test_b", "test_c"}


def test_a_pull_request_runs_and_explains_only_what_it_can_break(project):
    small_project(project, retries=1)
    project.accelci("run").expect(0)
    open_pull_request(project, *BREAK_B)
    plan = project.accelci("plan", "--tests", *SINCE).expect(0).output
    assert "test_b  in: it runs b in ops.py" in plan
    assert "test_a  out: the change touches nothing that it used" in plan

    run = project.accelci("run", *SINCE).expect(1)
    assert run.outcomes() == {"test_b": "failed"}
    assert len(run.test("test_b")["attempts"]) == 2
    assert (run.results["cells"][0]["coverage"], run.results["comparison"]["changes"]) == ("change", [])
    assert "unit/box: left out 2 of 3 tests, and saved about" in run.output
    assert "`unit/box`: left out 2 of 3 tests, and saved about" in project.accelci("report", "--markdown").output
    assert "test_a" not in (run.folder / "junit.xml").read_text()

    # On a machine with no record, it still owes only what was chosen.
    again = project.accelci("rerun", env={"ACCELCI_STATE": str(project.root.parent / "other")}).expect(1)
    assert again.outcomes() == {"test_b": "failed"}
    assert "left out 2 of 3 tests" in again.output


def test_a_miss_is_scored_and_the_cell_runs_whole_until_it_is_recorded_anew(project):
    small_project(project)
    # No record can show that one test leaves a state that another depends on.
    project.write("test_z.py", "import gc\ndef test_z(): assert gc.isenabled()")
    project.workflow({"unit": {"kind": "pytest", "tests_for": "auto"}}, {"devices": 1})
    project.commit()
    project.accelci("run").expect(0)
    open_pull_request(project, "ops.py", "return 1", "import gc; gc.disable(); return 1")
    assert project.accelci("run", *SINCE).expect(0).outcomes() == {"test_a": "passed"}

    queued = project.accelci("run", *SINCE, "--event", "merge_group").expect(1)
    assert "It would have missed 1 failure: test_z.py::test_z. Score: 1 of 1 failure missed" in queued.output
    [score] = json.loads(project.accelci("history", "--json").output)["selection"]
    assert [score[key] for key in ("selected_runs", "whole_runs", "failures", "missed")] == [1, 1, 1, 1]
    assert "failures missed" in project.accelci("history").output

    open_pull_request(project, *REWORD_A)
    whole = project.accelci("run", *SINCE).expect(0)
    assert "ran whole: selection has missed a failure" in whole.output
    assert [*whole.outcomes()] == ["test_a", "test_b", "test_c", "test_z"]
    started = {name: test["attempts"][0]["started"] for name, test in whole.tests().items()}
    assert min(started, key=started.get) == "test_z.py::test_z"  # it has failed lately

    project.git("checkout", "-q", "main")
    project.accelci("run").expect(0)
    project.git("checkout", "-q", "pr")
    assert project.accelci("run", *SINCE).expect(0).outcomes().keys() == {"test_a", "test_z"}


def test_a_suite_with_metrics_is_not_recorded_and_runs_whole(project):
    small_project(project, metrics={"cost": {"max": 1}})
    edit(project, "test_it.py", "test_c(): pass", "test_c(record_property): record_property('cost', 1)")
    project.commit()
    assert not (project.accelci("run").expect(0).folder / "usage").exists()
    open_pull_request(project, *REWORD_A)
    run = project.accelci("run", *SINCE).expect(0)
    assert run.outcomes().keys() == ALL
    assert "ran whole: it has `metrics`" in run.output


@pytest.mark.extended
def test_shadow_runs_all_and_says_what_auto_would_leave_out(project):
    small_project(project, tests_for="shadow")
    project.accelci("run").expect(0)
    open_pull_request(project, *BREAK_B)
    run = project.accelci("run", *SINCE).expect(1)
    assert (run.outcomes().keys(), run.results["cells"][0]["coverage"]) == (ALL, "all")
    assert "`auto` would have left out 2 of 3 tests" in run.output
    assert "Score: 0 of 1 failure missed in 1 whole run" in run.output


@pytest.mark.extended
def test_the_base_branch_runs_all_and_its_later_changes_count(project):
    small_project(project)
    project.accelci("run").expect(0)
    edit(project, *REWORD_A)
    project.commit()
    open_pull_request(project, *BREAK_B)
    assert project.accelci("run", *SINCE).expect(1).outcomes().keys() == {"test_a", "test_b"}
    project.git("checkout", "-q", "main")
    assert project.accelci("run", "--changed-since", "HEAD~").expect(0).outcomes().keys() == ALL


@pytest.mark.extended
def test_merged_shards_carry_the_record_to_another_host_and_shards_with_and_without_it_fit_together(project, tmp_path):
    def on_new_host(command, name, *args):
        out, state = tmp_path / name, {"ACCELCI_STATE": str(tmp_path / f"state-{name}")}
        return project.accelci(command, *args, "--out", out, env=state).expect(0)

    small_project(project)
    shards = [on_new_host("run", f"base{n}", "--shard", f"{n}/2").folder for n in (1, 2)]
    baseline = on_new_host("merge", "base", *shards).folder
    open_pull_request(project, *REWORD_A)
    assert on_new_host("run", "one", *SINCE, "--baseline", baseline).outcomes() == {"test_a": "passed"}

    for knowing in (1, 2):
        parts = [
            on_new_host(
                "run", f"pr{knowing}{n}", *SINCE, "--shard", f"{n}/2", *["--baseline", baseline] * (n == knowing)
            )
            for n in (1, 2)
        ]
        merged = on_new_host("merge", f"pr{knowing}", *(part.folder for part in parts))
        assert merged.outcomes()["test_a"] == "passed"

    for file in baseline.glob("usage/*/*"):
        file.write_bytes(file.read_bytes()[:-9])
    damaged = on_new_host("run", "damaged", *SINCE, "--baseline", baseline)
    assert damaged.outcomes().keys() == ALL
    assert "its record is damaged" in damaged.output


@pytest.mark.extended
def test_a_changed_workflow_or_package_runs_the_cell_whole(project, tmp_path):
    small_project(project, env={"PYTHONPATH": str(site := tmp_path / "site")})
    (site / "torch_npu-2.1.dist-info").mkdir(parents=True)
    project.accelci("run").expect(0)
    open_pull_request(project, "accelci.yaml", "name: ci", "name: ci # ours")
    assert "accelci.yaml changed" in project.accelci("plan", "--tests", *SINCE).output
    open_pull_request(project, *REWORD_A)
    (site / "torch_npu-2.1.dist-info").rename(site / "torch_npu-2.2.dist-info")
    run = project.accelci("run", *SINCE).expect(0)
    assert run.outcomes().keys() == ALL
    assert "differs from the record's in the package torch_npu" in run.output


@pytest.mark.extended
def test_a_module_beside_the_source_runs_the_cell_whole(project):
    project.write("packages/common.py", "def f():\n    return 1\n")
    project.write("packages/app/test_it.py", "import common\ndef test_f(): assert common.f()\ndef test_idle(): pass")
    places = {"source": "packages/app", "root": "packages/app", "env": {"PYTHONPATH": ".."}}
    project.workflow({"unit": {"kind": "pytest", "tests_for": "auto", **places}})
    project.commit()
    project.accelci("run").expect(0)
    open_pull_request(project, "packages/common.py", "1", "0")
    assert "It runs whole: packages/common.py changed" in project.accelci("plan", "--tests", *SINCE).output


@pytest.mark.extended
def test_a_fork_reads_the_record_and_never_writes_one(project):
    small_project(project, tests_for=["auto", {"*.cc": []}])
    fork, hosted = ("--untrusted", "--base", "main"), {"RUNNER_ENVIRONMENT": "github-hosted"}
    assert not (project.accelci("run", *fork, env=hosted).expect(0).folder / "usage").exists()
    project.accelci("run").expect(0)
    open_pull_request(project, *BREAK_B)
    assert project.accelci("run", *SINCE, *fork, env=hosted).expect(1).outcomes() == {"test_b": "failed"}
    edit(project, "accelci.yaml", "'*.cc'", "'*.py'")
    project.commit()
    assert project.accelci("run", *SINCE, *fork, env=hosted).expect(1).outcomes().keys() == ALL
