import time
from types import SimpleNamespace

import pytest

from accelci.errors import PublishError, UsageError
from accelci.github.client import Client, Token, connect
from support.github import DROP, HANG, TOKEN, GitHub, Reply
from support.runs import COMMIT


@pytest.fixture
def waits():
    return []


@pytest.fixture
def post(github, waits):
    def posting(times=1, timeout=30):
        client = Client(github.env, Token(github.env), lambda line: None, sleep=waits.append, timeout=timeout)
        for _ in range(times):
            body = {"state": "success", "context": "c", "description": "d"}
            client.write("POST", f"/repos/o/r/statuses/{COMMIT}", body, permission="statuses: write")

    return posting


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([Reply(502, b"<html>"), DROP, Reply(500)], [1, 2, 4]),
        ([Reply(429, headers={"Retry-After": 7})], [7]),
        ([Reply(403, headers={"Retry-After": 9})], [9]),
        ([Reply(403, {"message": "You have exceeded a secondary rate limit"})] * 2, [60, 120]),
    ],
)
def test_a_passing_fault_is_waited_out(github, post, waits, faults, expected):
    github.faults += faults
    post()
    assert waits == expected
    assert list(github.statuses) == [("o/r", COMMIT)]


def test_a_silent_server_is_given_up_on(github, post):
    github.faults += [HANG] * 4
    with pytest.raises(PublishError, match=r"did not answer in 0\.1s\. Gave up after 4 attempts"):
        post(timeout=0.1)


def test_a_server_that_is_gone_is_named(github, post):
    github.close()
    with pytest.raises(PublishError, match=r"cannot reach http://127\.0\.0\.1.*Connection refused"):
        post()


def test_the_hourly_limit_is_awaited_only_if_it_ends_soon(github, post, waits):
    for seconds in (100, 3000):
        github.faults.append(
            Reply(403, headers={"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + seconds})
        )
    with pytest.raises(PublishError, match=r"rate limit.*Try again in"):
        post()
    assert waits == [pytest.approx(100, abs=30)]


def test_many_writes_are_paced(post, waits, monkeypatch):
    monkeypatch.setattr("accelci.github.client.time", SimpleNamespace(monotonic=lambda: sum(waits)))
    post(times=23)
    assert waits == [1, 1, 1]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(401, {"message": f"Bad credentials {TOKEN}"}), "Bad credentials ***"),
        (Reply(403, {"message": "Resource not accessible"}), "permission `statuses: write`"),
        (Reply(403, headers={"X-Accepted-GitHub-Permissions": "checks=write"}), "permission `checks: write`"),
        (Reply(404, []), "Check the repository's name"),
        (Reply(422, {"message": "Validation Failed", "errors": [{"message": "too many"}]}), "Failed; too many"),
        (Reply(200, b"<html>Sign in"), "Check GITHUB_API_URL"),
    ],
)
def test_a_refusal_is_explained_and_not_repeated(github, post, reply, words):
    github.faults.append(reply)
    with pytest.raises(PublishError) as error:
        post()
    assert words in str(error.value)
    assert len(github.requests) == 1


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_renamed_repository_gets_the_post(github, post, status):
    github.faults.append(Reply(status, headers={"Location": f"{github.url}/repos/o/new/statuses/{COMMIT}"}))
    post()
    assert list(github.statuses) == [("o/new", COMMIT)]


def test_a_redirect_to_another_host_is_not_followed(github, post):
    other = GitHub()
    github.faults.append(Reply(307, headers={"Location": other.url}))
    with pytest.raises(PublishError, match="not sent to another host"):
        post()
    other.close()
    assert other.requests == []


def test_a_redirect_loop_ends(github, post):
    github.faults += [Reply(307, headers={"Location": "/again"})] * 50
    with pytest.raises(PublishError, match="in a loop"):
        post()


def test_a_next_page_on_another_host_is_not_asked_for(github):
    github.faults.append(Reply(200, [1], {"Link": f'<{github.storage}/more>; rel="next"'}))
    with pytest.raises(PublishError, match="not sent to another host"):
        list(connect(github.env, "o/r", print).pages("/repos/o/r/pulls", permission="pull-requests: read"))
    assert len(github.requests) == 1


def test_netrc_does_not_replace_the_token(github, post, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    post()
    assert github.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GITHUB_TOKEN", ""),
        ("GITHUB_TOKEN", "secret\nmore"),
        ("ACCELCI_APP_KEY", "secret"),
        ("GITHUB_API_URL", "127.0.0.1/api/v3"),
        ("GITHUB_API_URL", "http://me:secret@127.0.0.1"),
    ],
)
def test_bad_settings_are_named_and_not_shown(github, name, value):
    with pytest.raises(UsageError, match=name) as error:
        connect(github.env | {name: value}, "o/r", print)
    assert "secret" not in str(error.value)
