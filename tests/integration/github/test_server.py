"""The stand-in itself: it must refuse what GitHub would."""

import json
import os
import subprocess
import sys

import pytest
import requests

from accelci.errors import PublishError
from rig.needs import require
from support.github import description
from support.project import REPOSITORY
from support.runs import COMMIT

NOTE = {"path": "a.py", "start_line": 1, "end_line": 1, "annotation_level": "failure", "message": "m"}


def check(summary="s", annotations=(), **keys):
    output = {"title": "t", "summary": summary, "annotations": list(annotations)}
    return {"name": "c", "head_sha": COMMIT, "output": output, **keys}


@pytest.fixture
def described():
    require(description.FILE.exists(), description.ABSENT)


def refused(client, github, body, words):
    with pytest.raises(PublishError, match=f"422.*{words}"):
        client.write("POST", "/repos/o/r/check-runs", body, permission="checks: write")
    assert github.violations.pop()


def test_requests_are_held_to_the_description(described, client, github):
    refused(client, github, check(conclusion="green"), "is not one of")
    refused(client, github, check(started_at="today"), "date-time")
    refused(client, github, check(annotations=[NOTE | {"line": 1}]), "unknown key line")
    refused(client, github, {"name": "c"}, "head_sha")


def test_replies_are_held_to_the_description(described, client, github):
    github.add_pull(7, COMMIT)
    github.pulls[7]["head"] |= {"sha": 5, "commit": COMMIT}
    client.get("/repos/o/r/pulls/7", permission="pull-requests: read")
    assert "unknown key commit" in github.violations.pop()
    assert "$.head.sha" in github.violations.pop()


def test_the_limits_that_the_description_misses_are_kept(client, github):
    refused(client, github, check(summary="测" * 22_000), "summary is too long")
    refused(client, github, check(annotations=[NOTE | {"start_line": 0}]), "lines start at 1")
    refused(client, github, check(status="completed"), "conclusion")


def test_it_runs_alone_and_tells_what_it_received(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command, env = [sys.executable, "-m", "support.github", "serve"], {"PYTHONPATH": str(REPOSITORY / "tests")}
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE) as server:
        try:
            origin = json.loads(server.stdout.readline())["GITHUB_API_URL"].removesuffix("/api/v3")
            requests.post(f"{origin}/_add/comment", json={"number": 7, "login": "ada", "body": "hello"}, timeout=30)
            assert requests.get(f"{origin}/_state", timeout=30).json()["comments"][0]["body"] == "hello"
        finally:
            server.terminate()
