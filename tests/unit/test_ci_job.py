"""What each CI service's variables say, and which branch a run there speaks for."""

import json

import pytest

from accelci.ci_job import CIJob, ci_job
from accelci.model import RunInfo
from accelci.results.history.lineage import lineage_of

GITLAB = {"GITLAB_CI": "true", "CI_COMMIT_SHA": "c1"}
JENKINS = {"JENKINS_URL": "https://jenkins.invalid/", "GIT_COMMIT": "c1"}
GITCODE = {"ATOMGIT_SHA": "c1", "ATOMGIT_REF": "main", "GITHUB_ACTIONS": "true"}


@pytest.mark.parametrize(
    ("env", "branch"),
    [
        ({}, "local"),
        ({"JENKINS_URL": "https://jenkins.invalid/", "BRANCH_NAME": "main"}, "local"),
        (GITLAB | {"CI_COMMIT_BRANCH": "main", "CI_MERGE_REQUEST_IID": ""}, "main"),
        (GITLAB | {"CI_COMMIT_BRANCH": "main", "CI_COMMIT_SHA": "c2"}, None),
        (GITLAB | {"CI_COMMIT_BRANCH": "main", "CI_EXTERNAL_PULL_REQUEST_IID": "3"}, None),
        (GITLAB | {"CI_COMMIT_TAG": "main"}, None),
        (JENKINS | {"BRANCH_NAME": "origin/x"}, "origin/x"),
        (JENKINS | {"GIT_BRANCH": "origin/release/2"}, "release/2"),
        (JENKINS | {"GIT_BRANCH": "refs/tags/v1"}, None),
        (JENKINS | {"BRANCH_NAME": "main", "TAG_NAME": "main"}, None),
        (JENKINS | {"BRANCH_NAME": "main", "CHANGE_ID": "12/3"}, None),
        (JENKINS | {"GIT_BRANCH": "main", "ghprbPullId": "3"}, None),
        (JENKINS | {"GIT_BRANCH": "origin/main", "gitlabTargetBranch": "main"}, "main"),
        (JENKINS | {"GIT_BRANCH": "origin/main", "gitlabMergeRequestIid": "3"}, None),
        (JENKINS, "local"),
        (GITCODE | {"ATOMGIT_EVENT_NAME": "Manual"}, "main"),
        (GITCODE | {"ATOMGIT_EVENT_NAME": "push", "ATOMGIT_REF": "refs/heads/main"}, "main"),
        (GITCODE | {"ATOMGIT_EVENT_NAME": "Push", "ATOMGIT_REF_TYPE": "tag"}, None),
        (GITCODE | {"ATOMGIT_EVENT_NAME": "MR"}, None),
        (GITCODE | {"ATOMGIT_EVENT_NAME": "Note"}, None),
    ],
)
def test_only_a_branchs_own_commit_speaks_for_it(project, env, branch):
    info = RunInfo(id="r", workflow="ci", workflow_file="a.yaml", started=0, commit="c1", branch="local")
    assert lineage_of(info, env).branch == branch


def test_a_killed_requests_run_speaks_for_no_branch_elsewhere(project):
    info = RunInfo(id="r", workflow="ci", workflow_file="a.yaml", started=0, commit="c1", branch="main", pull_request=3)
    assert lineage_of(info, GITLAB | {"CI_COMMIT_BRANCH": "main"}).branch is None


@pytest.mark.parametrize("payload", ["[]", "{", '{"pull_request": {"number": {}, "head": 3}, "repository": null}'])
def test_an_odd_event_says_nothing(project, payload):
    assert ci_job({"GITHUB_EVENT_PATH": str(project.write("event.json", payload))}) == ci_job({})


def test_a_publishing_job_links_to_the_run_that_tested(project):
    event = project.write("event.json", json.dumps({"workflow_run": {"id": 5}}))
    env = {"SERVER_URL": "https://g.invalid", "REPOSITORY": "o/r", "RUN_ID": "6", "EVENT_PATH": str(event)}
    assert (
        ci_job({f"GITHUB_{name}": value for name, value in env.items()}).link == "https://g.invalid/o/r/actions/runs/5"
    )


def test_the_commit_is_only_that_of_the_jobs_own_folder(tmp_path):
    job = CIJob(folder=str(tmp_path / "checkout"), commit="c1")
    assert (job.commit_in(tmp_path / "checkout/sub"), job.commit_in(tmp_path)) == ("c1", None)
