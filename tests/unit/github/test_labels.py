"""Under Actions, `plan` takes the event and the labels from the job."""

import json

import pytest

from support.github import Reply, put_label

WORKFLOW = """
    suites:
      quick: {kind: pytest}
      wide: {kind: pytest, trigger: {events: [merge_group], labels: [wide]}}
"""
BOTH, QUICK = ["quick/cpu", "wide/cpu"], ["quick/cpu"]


@pytest.fixture
def planned(project, github, job, tmp_path):
    project.write("accelci.yaml", WORKFLOW)
    github.add_pull(7, "a" * 40)
    github.roles |= {"writer": "write", "keeper": "maintain", "sorter": "triage"}

    def outputs(*labels, by=None, event="pull_request", args=(), status=0, **env):
        """`by` has just put the last label on. A failure gives its message."""
        payload = {"action": "synchronize", "pull_request": {"number": 7, "labels": [{"name": n} for n in labels]}}
        payload |= {"action": "labeled", "label": {"name": labels[-1]}, "sender": {"login": by}} if by else {}
        (file := tmp_path / "outputs").write_text("")
        env = job(event, payload) | {"GITHUB_OUTPUT": str(file)} | env
        said = project.accelci("plan", "--github-matrix", *args, env=env).expect(status).output
        found = dict(line.split("=", 1) for line in file.read_text().splitlines())
        assert not (status and found)
        return said if status else found

    return outputs


def cells(outputs):
    [job] = json.loads(outputs["stage1"])["include"]
    assert (job["event"], job["event_labels"]) == (outputs["event"], json.loads(outputs["event_labels"]))
    return job["cells"]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (["writer"], BOTH),
        (["sorter", "keeper"], BOTH),
        (["keeper", "sorter"], QUICK),
        (["stranger"], QUICK),
    ],
)
def test_a_label_counts_if_its_last_author_may_write(planned, github, history, expected):
    for login in history:
        put_label(github, 7, "WIDE", "writer", "unlabeled")
        put_label(github, 7, "WIDE", login)
    put_label(github, 7, "docs", "writer")
    outputs = planned("docs", "Wide")
    assert (cells(outputs), outputs["event_labels"]) == (expected, '["Wide"]' if expected == BOTH else "[]")


def test_a_new_label_that_starts_nothing_is_ignored(planned, github):
    assert planned("wide", "docs", by="writer") == {"ignored": "true"}
    assert github.requests == []
    assert planned("wide", by="sorter") == {"ignored": "true"}
    assert cells(planned("wide", by="writer")) == BOTH


def test_github_is_asked_only_about_a_label_that_a_trigger_names(planned, github):
    assert cells(planned("docs", GITHUB_TOKEN="")) == QUICK
    assert cells(planned(event="merge_group", GITHUB_TOKEN="")) == BOTH
    assert cells(planned("wide", args=["--event=pull_request"], GITHUB_TOKEN="")) == QUICK
    assert cells(planned(args=["--event=pull_request", "--label=wide"], GITHUB_TOKEN="")) == BOTH
    assert cells(planned(event="a_new_one", args=["--event=a_new_one"])) == QUICK
    assert github.requests == []


def test_a_label_that_cannot_be_checked_is_an_error(planned, github):
    assert "GITHUB_TOKEN is not set" in planned("wide", status=2, GITHUB_TOKEN="")
    assert "does not say who put on the label 'wide'" in planned("wide", status=3)
    put_label(github, 7, "wide", "writer")
    for operation in ("issues/list-events", "repos/get-collaborator-permission-level"):
        for status in (403, 404):
            github.faults_of[operation].append(Reply(status, {"message": "no"}))
            assert f"the label 'wide', which starts a suite: GitHub answered {status}" in planned("wide", status=3)
