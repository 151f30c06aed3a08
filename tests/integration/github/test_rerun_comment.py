import pytest

from accelci.github.context import Event
from accelci.github.rerun_request import answer_comment
from support.github import LOST, Reply
from support.runs import COMMIT

JOBS = {"ascend / approval": "skipped", "ascend / run": "failure", "ascend-a3 / run": "failure", "mlu / run": "success"}


def payload(body, login="ada", **keys):
    comment = {"id": 9, "body": body, "user": {"login": login}, "created_at": "2026-02-01T00:00:00Z"}
    return {"action": "created", "issue": {"number": 7, "pull_request": {}}, "comment": comment, **keys}


@pytest.fixture
def run(github):
    github.add_pull(7, COMMIT, fork="fork/r")
    github.add_role("ada", "maintain")
    github.add_role("tom", "triage")
    github.add_run(COMMIT, "fork/r")
    latest = github.add_run(COMMIT, "fork/r", JOBS, name="CI", path="ci.yml")
    github.add_artifact(latest, "accelci-run-1", b"")
    github.add_run(COMMIT, "fork/r", name="accelci lint", path="accelci-lint.yml")
    github.add_run(COMMIT, "stranger/r")
    cells = {"unit/ascend": "failure", "unit/mlu": "success"}
    github.statuses["o/r", COMMIT] = {name: {"context": f"accelci/ci/{name}", "state": cells[name]} for name in cells}
    return latest


@pytest.fixture
def comment(job, client):
    return lambda event: answer_comment(Event(job("issue_comment", event), "o/r"), "o/r", lambda: client, print)


def test_a_maintainer_reruns_the_failed_jobs(project, github, job, run):
    project.accelci("rerun", "--from-comment", env=job("issue_comment", payload("/accelci rerun\r\nThanks"))).expect(0)
    assert github.reruns == [[run, "failed jobs"]]
    assert github.reactions == [[9, "rocket"]]


@pytest.mark.parametrize(("head", "actor", "waits"), [("fork/r", "ada", True), ("o/r", "dependabot[bot]", False)])
def test_it_waits_for_a_run_that_cannot_publish(project, github, job, run, head, actor, waits):
    github.add_pull(7, COMMIT, fork=head)
    github.runs[run].update(head_repository={"full_name": head}, actor={"login": actor})
    github.add_ending(run, "success")
    outputs = project.write("outputs", "")
    env = job("issue_comment", payload("/accelci rerun")) | {"GITHUB_OUTPUT": str(outputs)}
    project.accelci("rerun", "--from-comment", env=env).expect(0)
    assert outputs.read_text() == (f"run={run}\nattempt=2\n" if waits else "")
    assert github.runs[run]["status"] == ("completed" if waits else "queued")


def test_a_forks_successful_run_is_published_again_and_an_idle_run_is_passed_over(github, comment, run):
    github.runs[run]["conclusion"] = "success"
    github.add_run(COMMIT, "fork/r", conclusion="success")  # an unrelated label's
    assert (comment(payload("/accelci rerun")), github.reruns) == ((run, 1), [])


@pytest.mark.parametrize("statuses", [None, Reply(403)])
def test_a_cell_reruns_only_its_job_and_only_once(github, comment, run, statuses):
    github.faults_of["repos/get-combined-status-for-ref"].append(statuses)
    github.faults_of["actions/re-run-job-for-workflow-run"].append(LOST)
    comment(payload("/accelci rerun `unit/ascend`"))
    assert github.reruns == [[run, "ascend / run"]]


def test_nobody_else_and_nothing_else_starts_a_rerun(github, comment, run):
    for body in ("> /accelci rerun", "please /accelci rerun", "/accelci reruns", "Hello\n/accelci rerun"):
        comment(payload(body))
    comment(payload("/accelci rerun", action="edited"))
    comment(payload("/accelci rerun", issue={"number": 7}))
    assert github.requests == []
    for login in ("tom", "mallory"):
        comment(payload("/accelci rerun", login))
    assert (github.reruns, github.comments, github.reactions) == ([], [], [[9, "-1"]] * 2)


@pytest.mark.parametrize(
    ("cell", "state", "words"),
    [
        ("", {"status": "in_progress", "conclusion": None}, "has not finished"),
        ("unit/ascend", {"conclusion": "success"}, "no job of the latest run failed"),
        ("", {"conclusion": "action_required"}, "approval"),
        ("", {"created_at": "2026-02-01T00:00:01Z"}, "a new run has started"),
        ("unit/mlu", {}, "`unit/mlu` did not fail"),
        ("@all/x", {}, "no cell `@all/x`. These did not pass: `unit/ascend`"),
    ],
)
def test_a_request_that_cannot_be_met_is_answered(github, comment, run, cell, state, words):
    github.runs[run].update(state)
    github.faults_of["issues/create-comment"].append(LOST)
    comment(payload(f"/accelci rerun {cell}"))
    [answer] = github.comments
    assert words in answer["body"]
    assert github.reruns == []
