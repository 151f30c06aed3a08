import json

import pytest

from accelci.errors import UsageError
from accelci.github.context import find_target, report_link

HEAD, OF_JOB, TESTED = "a" * 40, "b" * 40, "c" * 40


@pytest.fixture
def job(tmp_path):
    def environment(event, payload):
        path = tmp_path / "event.json"
        path.write_text(payload if isinstance(payload, str) else json.dumps(payload))
        return {
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_SHA": OF_JOB,
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(path),
        }

    return environment


@pytest.mark.parametrize(
    ("event", "payload", "tested", "commit"),
    [
        ("pull_request", {"pull_request": {"head": {"sha": HEAD}}}, OF_JOB, HEAD),
        ("pull_request_target", {"pull_request": {"head": {"sha": HEAD}}}, TESTED, HEAD),
        ("merge_group", {"merge_group": {"head_sha": HEAD}}, TESTED, HEAD),
        ("workflow_run", {"workflow_run": {"head_sha": HEAD}}, TESTED, HEAD),
        ("push", {}, TESTED, OF_JOB),
        ("workflow_dispatch", {}, TESTED, TESTED),
        ("issue_comment", {}, TESTED, TESTED),
        ("schedule", {}, None, OF_JOB),
    ],
)
def test_each_event_has_its_commit(job, event, payload, tested, commit):
    assert find_target(job(event, payload), repository=None, commit=None, tested=tested).commit == commit


def test_flags_need_no_event(job):
    assert find_target(job("pull_request", "cut"), repository="x/y", commit=HEAD.upper(), tested=None).commit == HEAD


def test_another_repository_does_not_take_the_events_commit(job):
    assert find_target(job("push", {}), repository="x/y", commit=None, tested=TESTED).commit == TESTED


@pytest.mark.parametrize(
    ("event", "payload", "words"),
    [
        ("pull_request", "{", "not JSON"),
        ("pull_request", [], "no pull_request.head.sha"),
        ("issue_comment", {}, "--sha"),
    ],
)
def test_an_unknown_commit_is_never_guessed(job, event, payload, words):
    with pytest.raises(UsageError, match=words):
        find_target(job(event, payload), repository=None, commit=None, tested=None)


@pytest.mark.parametrize(
    ("repository", "commit", "words"),
    [(None, HEAD, "--repo"), ("o/..", HEAD, "OWNER/NAME"), ("o/r/x", HEAD, "OWNER/NAME"), ("o/r", "", "full id")],
)
def test_bad_targets_are_refused(repository, commit, words):
    with pytest.raises(UsageError, match=words):
        find_target({}, repository=repository, commit=commit, tested=TESTED)


def test_the_link_is_the_actions_run_unless_one_is_given():
    job = {"GITHUB_SERVER_URL": "https://git.example", "GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": "7"}
    assert report_link(job, None) == "https://git.example/o/r/actions/runs/7"
    assert report_link({}, None) is None
    with pytest.raises(UsageError, match="--report-url"):
        report_link(job, "reports/index.html")
