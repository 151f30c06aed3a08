"""The Docker SDK's client, with a bound on every wait.

A request may rightly take minutes, so its own time says little. While one is late, a ping shows if the engine lives.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import docker
import requests

from accelci.backends.threads import in_daemon_thread

_T = TypeVar("_T")

REQUEST_SECONDS = 600  # copying a large source tree is one request
SILENCE_SECONDS = 30  # with no answer to a ping
_LATE_SECONDS = 1.0

_pings: dict[str, float] = {}  # by the engine's address: when the ping went out that it has not answered yet


class NoAnswer(requests.Timeout):
    """The engine is frozen, or the request is stuck in it. It may still be carried out later."""


class WatchedClient(docker.APIClient):
    """Owns the connections to one engine. All clients of an engine share what is known of its silence."""

    podman: str | None = None  # its version, if that is the engine

    def __init__(self, base_url: str, *, silence: float, **settings: Any) -> None:
        """Asks the engine for its version, and waits for that only through `silence` seconds."""
        self._address, self._limits = base_url, threading.local()
        with self.limited(silence):
            super().__init__(base_url, timeout=REQUEST_SECONDS, max_pool_size=64, **settings)

    @contextlib.contextmanager
    def limited(self, silence: float, seconds: float = REQUEST_SECONDS) -> Iterator[None]:
        """For this thread's requests: how long the engine may be silent, and how long each may take."""
        before = getattr(self._limits, "now", None)
        self._limits.now = silence, seconds
        try:
            yield
        finally:
            self._limits.now = before

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        send = super().send
        response = self.watch(lambda: send(request, **options))
        self.podman = response.headers.get("Libpod-Api-Version", self.podman)
        return response

    def watch(self, call: Callable[[], _T], pause: Callable[[float], None] = lambda seconds: None) -> _T:
        """Also for reading an answer's body. `pause` may raise, to end the wait."""
        silence, seconds = getattr(self._limits, "now", None) or (SILENCE_SECONDS, REQUEST_SECONDS)
        answer, deadline = in_daemon_thread(call), time.monotonic() + seconds
        while not futures.wait([answer], _LATE_SECONDS).done:
            pause(0)
            self.check_alive(silence)
            if time.monotonic() > deadline:
                raise NoAnswer(f"a request has had no answer for {seconds:g} s")
        return answer.result()

    def check_alive(self, silence: float = SILENCE_SECONDS) -> None:
        """Waits for nothing. Raises NoAnswer once a ping has waited that long."""
        now = time.monotonic()
        if (sent := _pings.setdefault(self._address, now)) is now:
            in_daemon_thread(self._ping)
        elif now - sent > silence:
            raise NoAnswer(f"it has not answered for {now - sent:.0f} s")

    def _ping(self) -> None:
        try:
            request = requests.Request("GET", f"{self.base_url}/_ping").prepare()
            super().send(request, timeout=REQUEST_SECONDS)
        finally:
            del _pings[self._address]
