import socket

import pytest

from support.chat import Chat


@pytest.fixture
def chat(project, monkeypatch):
    """No other host can be reached, not even through a proxy."""
    resolve, others = socket.getaddrinfo, []

    def only_loopback(host, *rest, **keys):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror("a test may reach only its own server")
        return resolve(host, *rest, **keys)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr("urllib3.Retry.sleep", lambda *_: None)
    project.env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    with Chat() as server:
        yield server
    assert not others
