"""Under `workflow_run`, a fork's artifact always claims a pass. Only GitHub and the base branch are believed."""

import pytest

from accelci.model import Selection
from support.github import Reply, token_with
from support.in_process import InProcessProject
from support.runs import RunBuilder

WORKFLOW = """
    name: ci
    runners:
      hosted: {labels: [ubuntu-latest]}
      npu: {labels: [self-hosted, cards], shards: 2}
    suites:
      lint: {kind: command, command: "true", runners: [hosted]}
      unit: {kind: pytest, runners: [npu], when: ["src/**"]}
      wide: {kind: pytest, runners: [npu], trigger: {labels: [wide]}}
"""
OVERALL, LINT = "accelci/ci", "accelci/ci/lint/hosted"
CARDS = ["self-hosted", "cards"]
PERMISSIONS = {"actions": "read", "contents": "read", "pull-requests": "write", "statuses": "write"}


class Fork:
    """#7, whose jobs have all succeeded."""

    def __init__(self, project, github, job, changes="src/a.py"):
        self._project, self._github, self._job = project, github, job
        project.write("accelci.yaml", WORKFLOW)
        project.commit()
        project.git("switch", "-qc", "topic")
        project.write(changes, "name: fork")
        self.head = project.commit()
        github.add_folder(project.root)
        github.add_role("keeper", "write")
        github.add_pull(7, self.head, fork="fork/r", clone_url=str(project.root))
        github.add_review("keeper", self.head, body=f"/accelci approve {self.head}")
        self.run = github.add_run(self.head, "fork/r", {"hosted": "success", "gate": "success"}, conclusion="success")
        github.add_artifact(self.run, "accelci-run-1", b"")
        for name in ("npu 1/2", "npu 2/2"):
            github.add_job(self.run, name, "success", CARDS)
        self.attempt = 1
        self.hardware = github.jobs[self.run][-1]

    def publish(self, cells=("lint/hosted", "unit/npu"), *, lost=False, **info):
        """Returns the overall status' state and words, if there is one."""
        builder = RunBuilder(*cells, commit=self.head, **info)
        for name in cells:
            builder.tests({"t": "passed"}, name)
        scratch = self._project.root.parent / f"publisher-{next(self._github.ids)}"
        scratch.mkdir()
        what = "--missing=ci" if lost else builder.end().save(scratch / "run").path
        env = self._job("workflow_run", {"workflow_run": {"id": self.run, "run_attempt": self.attempt}}) | {
            "GITHUB_TOKEN": token_with(PERMISSIONS)
        }
        InProcessProject(scratch).accelci("publish", what, env=env).expect(0)
        status = self._github.statuses.get(("o/r", self.head), {}).get(OVERALL)
        return status and f"{status['state']} {status['description']}"


@pytest.fixture
def fork(project, github, job):
    return Fork(project, github, job)


def test_all_is_confirmed_also_where_only_one_job_ran_again(fork, github):
    fork.hardware["conclusion"] = "failure"
    github.add_attempt(fork.run, run_attempt=2)
    github.add_job(fork.run, "npu 2/2", "success", CARDS)
    assert fork.publish() is None  # the publisher of the first attempt comes late
    fork.attempt = 2
    assert fork.publish() == "success Passed: 2 passed"
    assert set(github.states(fork.head).values()) == {"success"}


def test_only_a_writers_approval_of_that_commit_counts(fork, github):
    github.reviews[0]["body"] = f"/accelci approve {'a' * 40}"
    github.add_review("stranger", fork.head, body=f"/accelci approve {fork.head}")
    assert fork.publish() == f"error Inconclusive: no maintainer has approved {fork.head[:12]}"
    assert github.states(fork.head) == {OVERALL: "error"}
    assert ": inconclusive\n" in github.comments[0]["body"]


@pytest.mark.parametrize(
    "change",
    [
        {"conclusion": "skipped"},
        {"conclusion": "failure"},
        {"name": "npu-b 2/2"},
        {"labels": ["self-hosted"]},
        {"runner_group_name": "GitHub Actions"},
    ],
)
def test_each_hardware_job_must_have_succeeded_on_its_runner(fork, github, change):
    fork.hardware.update(change)
    assert "error Inconclusive: GitHub shows no successful job" in fork.publish()
    assert github.states(fork.head) == {OVERALL: "error", LINT: "success"}


def test_the_run_must_have_each_owed_cell_and_the_bases_name(fork, github):
    assert "lacks a cell" in fork.publish(["lint/hosted"], selection=Selection(cells=("lint/hosted",)))
    assert "of another workflow" in fork.publish(workflow="release")
    assert github.states(fork.head) == {OVERALL: "error"}
    github.add_label(7, "wide", "stranger")
    assert fork.publish(selection=Selection(event="schedule")).startswith("success")
    github.add_label(7, "wide", "keeper")
    assert "lacks a cell" in fork.publish()


def test_a_change_that_the_hardware_cells_ignore_owes_none(project, github, job):
    fork = Fork(project, github, job, changes="README.md")
    del github.jobs[fork.run][2:]
    assert fork.publish(["lint/hosted"]).startswith("success")
    github.jobs[fork.run][1]["conclusion"] = "failure"
    assert "gate has not succeeded" in fork.publish(["lint/hosted"])


def test_a_fork_with_workflows_of_its_own_gets_no_pass(project, github, job):
    assert "changes .github/" in Fork(project, github, job, changes=".github/workflows/accelci.yml").publish()


def test_what_cannot_be_checked_is_no_pass(fork, github):
    github.faults_of["actions/list-jobs-for-workflow-run"].append(Reply(404))
    assert fork.publish() == "error Inconclusive: the run of this fork could not be checked"


def test_nothing_is_posted_for_a_run_that_says_nothing_of_the_pull_request(fork, github):
    github.add_attempt(fork.run, conclusion="action_required")
    fork.publish(lost=True)
    github.add_attempt(fork.run, conclusion="success")
    github.artifacts[fork.run].clear()  # as after an unrelated label
    fork.publish(lost=True)
    own = github.add_run(fork.head)  # a maintainer has pushed the commit to a branch
    github.add_artifact(own, "accelci-run-1", b"")
    fork.publish()
    del github.runs[own]
    github.add_pull(7, "a" * 40, fork="fork/r")
    fork.publish()
    assert github.writes() == []
