"""The job-started hook, below a stand-in for the runner's worker."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from support.actions.api import serving
from support.github import TOKEN, Reply
from support.project import REPOSITORY

BASE, HEAD, OLDER, MERGE = (digit * 40 for digit in "abcd")
APPROVAL = f"/accelci approve {HEAD}"


@pytest.fixture
def github():
    with serving() as served:
        served.add_commit(MERGE, [BASE, HEAD])
        served.add_role("keeper", "maintain")
        yield served
        assert served.violations == []


@pytest.fixture
def job(github, tmp_path):
    def environment(head_repository="stranger/r", **env):
        repository = head_repository and {"full_name": head_repository}
        event = tmp_path / "event.json"
        event.write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": HEAD, "repo": repository}}}))
        return github.env | {
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_SHA": MERGE,
            "GITHUB_WORKFLOW_REF": "o/r/.github/workflows/accelci.yml@refs/pull/7/merge",
            **env,
        }

    return environment


def answer(env):
    done = subprocess.run([sys.executable, "-IS", REPOSITORY / "runners/hooks/admit.py"], env=env, capture_output=True)
    said = done.stdout.decode()
    assert (done.returncode, done.stderr) == (0 if said.startswith("Admitted") else 1, b"")
    return said


def test_the_repositorys_own_jobs_need_no_approval(github, job):
    assert "Admitted" in answer(job("o/r"))
    assert "Admitted" in answer(job(GITHUB_EVENT_NAME="push"))
    assert github.requests == []
    for event in ("pull_request_target", "pull_request_review", "workflow_run", "issue_comment"):
        assert f"the event {event}" in answer(job("o/r", GITHUB_EVENT_NAME=event))
    assert "no maintainer" in answer(job(None))  # the fork has been deleted


def test_a_force_push_needs_a_new_review_and_the_refusal_gives_its_text(github, job):
    github.add_review("keeper", HEAD, body=f"/accelci approve {OLDER}")  # GitHub has moved it to the new head
    for _ in range(120):
        github.add_review("stranger", HEAD, body=APPROVAL)
    refusal = answer(job())
    assert "no maintainer has approved" in refusal
    github.add_review("keeper", HEAD, "COMMENTED", refusal.rpartition(": ")[2])
    assert "keeper has approved" in answer(job())


def test_an_approved_fork_may_not_move_a_submodule(github, job):
    github.add_review("keeper", HEAD, body=APPROVAL)
    github.edits[BASE] = github.edits[MERGE] = {".gitmodules": "1" * 40}
    assert "keeper has approved" in answer(job())
    moved = {"path": "ops\n##[error]", "type": "commit", "sha": "2" * 40}
    github.faults_of["git/get-tree"] += [None, None, None, Reply(200, {"tree": [moved], "truncated": False})]
    [said] = answer(job()).splitlines()
    assert 'or a submodule: "ops' in said
    assert "##[" not in said


def test_an_approval_covers_only_the_base_branchs_workflow(github, job):
    github.add_review("keeper", HEAD, body=APPROVAL)
    assert "only through" in answer(job(GITHUB_WORKFLOW_REF="o/r/.github/workflows/other.yml@refs/pull/7/merge"))
    github.add_commit("e" * 40, [BASE, OLDER])
    assert "not for a merge of" in answer(job(GITHUB_SHA="e" * 40))
    assert "no file `token`" in answer(job(GITHUB_TOKEN=""))
    github.faults.append(Reply(502, {"message": "Bad Gateway"}))
    assert "could not be checked" in answer(job())
    for name in (".github", ".gitmodules"):
        github.edits[MERGE] = {name: "1" * 40}
        assert f'or a submodule: "{name}"' in answer(job(RUNNER_ENVIRONMENT="github-hosted"))


def test_a_refusal_ends_the_worker_before_its_always_steps(github, job, tmp_path):
    hooks = shutil.copytree(REPOSITORY / "runners/hooks", tmp_path / "hooks")
    (hooks / "token").write_text(f"{TOKEN}\n")
    worker = shutil.copy(shutil.which("sh"), tmp_path / "Runner.Worker")
    command = [worker, "-c", f"bash -e {hooks}/job-started.sh; echo the next step ran"]
    env = job(GITHUB_TOKEN="", PATH="/usr/local/bin:/usr/bin:/bin")

    refused = subprocess.run(command, env=env, capture_output=True, text=True)
    assert refused.returncode == -signal.SIGKILL
    assert "no maintainer" in refused.stdout
    assert "the next step ran" not in refused.stdout

    github.add_review("keeper", HEAD, body=APPROVAL)
    assert subprocess.run(command, env=env, capture_output=True, text=True).stdout.endswith("the next step ran\n")
