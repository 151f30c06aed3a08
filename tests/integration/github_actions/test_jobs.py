"""What jobs of Actions are made of: `plan --github-matrix`, `--hosted-only` and `run --with`."""

import json
import shutil
import subprocess
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelci.errors import UsageError
from accelci.plan.shards import as_step_outputs, jobs_of
from support.project import REPOSITORY
from support.workflows import names, plan, refusal

WORKFLOW = """
    runners:
      hosted: {labels: [ubuntu-latest]}
      npu: {}
    suites:
      build:
        kind: command
        command: test ! -e ../broken && echo built >> $ACCELCI_STATE/../builds && mkdir build && echo wheel > build/it
        artifacts: [build/*]
      unit: {kind: command, command: grep wheel build/it, needs: [build]}
      summary: {kind: command, command: "true", needs: [unit]}
    matrix:
      include: [{suite: build, runner: hosted}, {suite: unit, runner: npu}, {suite: summary, runner: hosted}]
"""


def committed(project):
    project.commit()
    project.write(".gitignore", "reports/\nbuild/\n")
    project.write("accelci.yaml", WORKFLOW)
    project.commit()


@pytest.mark.slow
def test_needs_and_artifacts_cross_from_job_to_job(project, tmp_path):
    committed(project)
    outputs, runs = tmp_path / "outputs", tmp_path / "runs"
    project.accelci("plan", "--github-matrix", env={"GITHUB_OUTPUT": str(outputs)}).expect(0)
    stages = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
    assert list(stages) == ["stage1", "stage2", "stage3"]
    for matrix in stages.values():
        [job] = json.loads(matrix)["include"]
        earlier = ["--with", runs] if job["stage"] > 1 else []
        cells = [f"--cell={cell}" for cell in job["cells"]]
        project.accelci("run", "--runner", job["runner"], *cells, *earlier, "--out", runs / job["name"]).expect(0)
        shutil.rmtree(project.root / "build", ignore_errors=True)
    assert (tmp_path / "builds").read_text() == "built\n"
    merged = project.accelci("merge", runs, "--out", tmp_path / "merged").expect(0)
    assert merged.outcomes() == {"build": "passed", "unit": "passed", "summary": "passed"}
    assert not merged.results["info"]["mixed"]

    shutil.rmtree(runs / "hosted/artifacts")
    assert "lost its artifacts" in project.accelci("run", "--runner=npu", "--with", runs / "hosted").expect(2).output
    project.commit()
    assert "is of another commit" in project.accelci("run", "--suite=unit", "--with", runs).expect(2).output
    assert "holds no run" in project.accelci("run", "--with", "nowhere").expect(2).output


def test_the_newest_attempt_decides_whatever_the_clocks_say(project, tmp_path):
    committed(project)
    job = {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "5"}
    # The clock says that attempt 9 came last.
    (tmp_path / "broken").touch()
    project.accelci("run", "--suite=build", "--out", tmp_path / "runs/a", env=job | {"GITHUB_RUN_ATTEMPT": "10"})
    (tmp_path / "broken").unlink()
    older = project.accelci("run", "--suite=build", "--out", tmp_path / "runs/z", env=job | {"GITHUB_RUN_ATTEMPT": "9"})
    gate = project.accelci("merge", tmp_path / "runs", "--out", tmp_path / "gate").expect(1)
    assert gate.results["info"]["started"] == older.expect(0).results["info"]["started"]  # or the comment would stay
    held_up = project.accelci("run", "--suite=unit", "--with", tmp_path / "runs").expect(1)
    assert (held_up.test("unit")["outcome"], held_up.test("unit")["reason"]) == ("not_run", "needs")
    assert held_up.test("build")["carried_from"]


def test_a_job_resumes_only_the_attempt_just_before(project, tmp_path):
    def prepare(attempt):
        outputs = tmp_path / f"outputs-{attempt}"
        env = {"INPUT_COMMAND": "run", "INPUT_INSTALL": "missing", "INPUT_NAME": "npu", "INPUT_PUBLISH": "false"}
        env |= {"INPUT_PULL": "", "RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(outputs)}
        env |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": "5", "GITHUB_RUN_ATTEMPT": str(attempt)}
        subprocess.run(["bash", REPOSITORY / ".github/action/prepare.sh"], env=project.env | env, check=True)
        said = dict(line.partition("=")[::2] for line in outputs.read_text().splitlines())
        project.write(f"{said['out']}/results.json", "{}")
        return said

    first, third, fourth = map(prepare, (1, 3, 4))  # another host had the second
    assert [each.get("previous") for each in (first, third, fourth)] == [None, None, third["out"]]


def test_the_action_installs_only_pinned_versions():
    pinned = {
        canonicalize_name(line.partition("==")[0]) for line in (REPOSITORY / "constraints.txt").read_text().split()
    }
    needed = ["accelci"]
    for name in needed:  # grows as it goes
        wanted = (each for each in map(Requirement, requires(name) or ()) if not each.marker or each.marker.evaluate())
        needed += {canonicalize_name(each.name) for each in wanted}.difference(needed)
    assert {*needed[1:], "hatchling"} <= pinned


def test_no_name_becomes_a_workflow_command(project):
    suites = {"s": {"kind": "command", "command": "true", "when": ["tests/**"]}}
    project.workflow(suites, {"labels": ["##[error]label"]})
    project.commit()
    project.write("tests/##[error]planted.txt", "")
    table = project.accelci("plan", "--changed-since=main").expect(0).output
    matrix = project.accelci("plan", "--github-matrix").expect(0).output
    assert json.loads(matrix)["include"][0]["labels"] == ["##[error]label"]
    project.workflow(suites, {"##[error]k": 1})
    error = project.accelci("plan").expect(2).output
    assert "## [error]planted" in table
    assert "## [error]k" in error
    assert "##[" not in table + matrix + error


def test_hosted_only_leaves_out_what_would_queue(project):
    loaded = plan(project, WORKFLOW, hosted_only=True)
    assert names(loaded.selected) == ["build/hosted"]
    assert [cell.info.why for cell in loaded.cells if cell.info.lacks_runner] == [
        "the repository has no self-hosted runner",
        "it needs unit, which needs a self-hosted runner",
    ]
    assert "leaves no cell" in refusal(project, WORKFLOW.replace("ubuntu-latest", "self-hosted"), hosted_only=True)


def test_a_change_to_cells_that_have_no_runner_is_not_said_to_affect_none(project):
    runners = {"hosted": {"labels": ["ubuntu-latest"], "when": ["lint/**"]}, "npu": {}}
    project.workflow({"s": {"kind": "command", "command": "false"}}, runners=runners)
    project.commit()
    project.write("kernel.py", "")
    project.accelci("run", "--hosted-only", "--changed-since=main").expect(0)
    gate = project.accelci("merge", "reports/latest", "--out", "gate").expect(0)
    assert "nothing to run: the repository has no self-hosted runner" in gate.output
    planned = [(cell["unaffected"], cell["lacks_runner"]) for cell in gate.results["info"]["cells"]]
    assert planned == [(True, False), (False, True)]


def test_a_runners_shards_are_jobs_of_one_stage(project):
    shards = WORKFLOW.replace("npu: {}", "npu: {shards: 2}")
    jobs = [(job.name, job.stage, job.shard) for job in jobs_of(plan(project, shards))]
    assert jobs == [("hosted", 1, None), ("npu 1/2", 2, "1/2"), ("npu 2/2", 2, "2/2"), ("hosted (2)", 3, None)]
    for workflow, cause in [
        ("{runners: {a: {shards: 257}}, suites: {s: {kind: pytest}}}", "'a' has more `shards` than the 256"),
        ("{runners: {a: {shards: 200}, b: {shards: 57}}, suites: {s: {kind: pytest}}}", "257 jobs would start"),
    ]:
        with pytest.raises(UsageError, match=cause):
            as_step_outputs(plan(project, workflow))


def test_more_stages_than_a_workflow_has_are_refused(project, tmp_path):
    suites = {f"s{n}": {"kind": "command", "command": "true", "needs": [f"s{n - 1}"] if n else []} for n in range(5)}
    cells = [{"suite": f"s{n}", "runner": "ab"[n % 2]} for n in range(5)]
    project.workflow(suites, runners={"a": {}, "b": {}}, matrix={"include": cells})
    refused = project.accelci("plan", "--github-matrix", env={"GITHUB_OUTPUT": str(tmp_path / "outputs")}).expect(2)
    assert "s4/a comes after 4 jobs" in refused.output
