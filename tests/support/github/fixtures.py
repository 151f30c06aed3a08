import json

import pytest

from accelci.github.client import Client, Token
from support.github import GitHub


@pytest.fixture
def github(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = GitHub()
    yield server
    server.close()
    assert server.violations == [], server.violations


@pytest.fixture
def client(github):
    """One that never waits."""
    return Client(github.env, Token(github.env), print, sleep=lambda seconds: None)


@pytest.fixture
def job(github, tmp_path):
    """Makes the environment of an Actions job."""

    def environment(event, payload, sha="b" * 40):
        path = tmp_path / "event.json"
        path.write_text(payload if isinstance(payload, str) else json.dumps(payload))
        return github.env | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_SERVER_URL": "https://git.example",
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_RUN_ID": "5",
            "GITHUB_SHA": sha,
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(path),
        }

    return environment
