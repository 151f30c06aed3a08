from dataclasses import replace

import pytest

from accelci.errors import UsageError
from accelci.github.context import Event, report_link, repository_of
from accelci.github.statuses import TargetFinder
from accelci.results.folder import results_json
from support.runs import RunBuilder

HEAD, OF_JOB, OTHER, MERGE = "a" * 40, "b" * 40, "c" * 40, "d" * 40
PULL = {"pull_request": {"number": 7, "head": {"sha": HEAD}}}
COMMENT = {"issue": {"number": 7, "pull_request": {}}}


@pytest.fixture
def find(github, client):
    github.add_pull(7, HEAD, fork="fork/r")
    github.add_commit(MERGE, [OF_JOB, HEAD])
    github.add_commit(OF_JOB, [OTHER])

    def finding(environ, tested, repo=None, sha=None, pr=None):
        repository = repository_of(environ, repo)
        finder = TargetFinder(
            event=Event(environ, repository), repository=repository, tested=tested, api=lambda: client
        )
        target = finder.target(sha, pr)
        return target.commit, target.pull

    return finding


@pytest.mark.parametrize(
    ("event", "payload", "tested", "expected"),
    [
        ("pull_request", PULL, OF_JOB, (HEAD, 7)),
        ("pull_request_target", PULL, MERGE, (HEAD, 7)),
        ("merge_group", {"merge_group": {"head_sha": HEAD}}, HEAD, (HEAD, None)),
        ("pull_request", PULL, MERGE, (HEAD, 7)),  # a newer test merge
        ("push", {}, OF_JOB, (OF_JOB, None)),
        ("workflow_dispatch", {}, OTHER, (OTHER, None)),
        ("issue_comment", COMMENT, MERGE, (HEAD, 7)),
        ("issue_comment", COMMENT, None, (HEAD, 7)),
        ("issue_comment", COMMENT, OTHER, (OTHER, 7)),  # the head has moved on
        ("schedule", {}, None, (OF_JOB, None)),
    ],
)
def test_each_event_has_its_commit(find, job, event, payload, tested, expected):
    assert find(job(event, payload), tested) == expected


def test_flags_need_no_event_and_another_repository_takes_nothing_from_it(find, job, github):
    assert find(job("pull_request", "cut"), None, repo="o/r", sha=HEAD.upper()) == (HEAD, None)
    assert find(job("pull_request", PULL), OTHER, repo="x/y") == (OTHER, None)
    assert github.requests == []
    assert find({}, MERGE, repo="o/r", pr=7) == (HEAD, 7)


@pytest.mark.parametrize(
    ("event", "payload", "tested", "words"),
    [
        ("pull_request", "{", None, "not JSON"),
        ("pull_request", [], None, "no pull_request.head.sha"),
        ("issue_comment", {}, None, "--sha"),
        ("issue_comment", COMMENT, OF_JOB, "nor a merge of it"),
        ("pull_request_target", PULL, OF_JOB, "nor a merge of it"),
        ("pull_request", PULL, OTHER, "nor a merge of it"),
        ("pull_request_review", PULL, OTHER, "nor a merge of it"),
        ("push", {}, OTHER, "this push event is of"),
        ("merge_group", {"merge_group": {"head_sha": HEAD}}, MERGE, "this merge_group event is of"),
    ],
)
def test_a_commit_is_never_guessed_and_the_base_never_passes_for_the_head(find, job, event, payload, tested, words):
    with pytest.raises(UsageError, match=words):
        find(job(event, payload), tested)


def test_sha_names_only_the_commit_that_ran_or_the_head_of_its_test_merge(find):
    assert find({}, MERGE, repo="o/r", sha=HEAD) == (HEAD, None)
    with pytest.raises(UsageError, match="neither the commit that --sha names"):
        find({}, OTHER, repo="o/r", sha=HEAD)


def test_under_workflow_run_only_the_api_is_believed(find, job, github):
    github.add_pull(8, HEAD, fork="fork/other")
    event = job("workflow_run", {"workflow_run": {"id": github.add_run(HEAD, "fork/r"), "head_sha": OTHER}})
    assert find(event, MERGE) == find(event, HEAD) == find(event, None) == (HEAD, 7)
    for tested, flags in [(OF_JOB, {}), (OTHER, {}), ("../../x", {}), (HEAD, {"pr": 8}), (HEAD, {"sha": OTHER})]:
        with pytest.raises(UsageError):
            find(event, tested, **flags)
    github.add_pull(7, OTHER, fork="fork/r")
    assert find(event, MERGE) == (HEAD, None)


def test_another_workflows_run_is_published_as_data(project, job, github):
    github.add_pull(7, HEAD)
    github.add_commit(MERGE, [OF_JOB, HEAD])
    tested_in = github.add_run(HEAD)
    event = job("workflow_run", {"workflow_run": {"id": tested_in}})
    folder = RunBuilder(commit=MERGE).tests({"t": "passed"}).end().save(project.root / "run")
    project.accelci("publish", "run", env=event).expect(0)
    assert github.states(HEAD) == {"accelci/ci": "success", "accelci/ci/unit/box": "success"}
    assert f"(https://git.example/o/r/actions/runs/{tested_in})" in github.comments[0]["body"]

    folder.journal.symlink_to(folder.journal.rename(project.root / "elsewhere"))
    assert "is a link" in project.accelci("publish", "run", env=event).expect(2).output
    folder.journal.unlink()
    folder.results.write_bytes(b"".join(results_json(replace(RunBuilder(commit=HEAD).end().run(), cells=()))))
    assert "is damaged" in project.accelci("publish", "run", env=event).expect(2).output
    RunBuilder(*(f"s{n}/box" for n in range(1001)), commit=HEAD).end().save(project.root / "wide")
    assert "more than 1,000 cells" in project.accelci("publish", "wide", env=event).expect(2).output


@pytest.mark.parametrize(
    ("repository", "commit", "words"),
    [(None, HEAD, "--repo"), ("o/..", HEAD, "OWNER/NAME"), ("o/r/x", HEAD, "OWNER/NAME"), ("o/r", "", "full id")],
)
def test_bad_targets_are_refused(find, repository, commit, words):
    with pytest.raises(UsageError, match=words):
        find({}, OTHER, repo=repository, sha=commit)


def test_the_link_is_the_actions_run_unless_one_is_given(job):
    assert report_link(job("push", {}), None) == "https://git.example/o/r/actions/runs/5"
    assert report_link({}, None) is None
    with pytest.raises(UsageError, match="--report-url"):
        report_link({}, "reports/index.html")
