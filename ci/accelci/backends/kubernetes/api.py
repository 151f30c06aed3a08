"""A cluster's API server, through the official client. Objects go in and out as plain JSON."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from functools import partial
from typing import Any, TypeVar

import urllib3
import websocket
from kubernetes.client.exceptions import ApiException
from kubernetes.stream import ws_client

from accelci.agent.wire import SILENCE_SECONDS
from accelci.backends.kubernetes.login import Login, log_in
from accelci.backends.threads import in_daemon_thread
from accelci.errors import MachineError

Object = dict[str, Any]
_T = TypeVar("_T")

CUT_OFF_SECONDS = 30.0  # for so long a request is repeated
_TIMEOUTS = (5.0, 15.0)  # to connect, and for each part of an answer
_REQUEST_SECONDS = 30.0  # for all of one, with the name's lookup and a credential plugin
_LOGIN_SECONDS = 120.0  # a plugin may wait for its user
_AGAIN_SECONDS = 0.5


class Refused(MachineError):
    """The cluster has answered, and said no."""

    def __init__(self, doing: str, status: int, why: str) -> None:
        hint = " Does accelci have the role of docs/kubernetes.md?" if " cannot " in why and status == 403 else ""
        super().__init__(f"the cluster refuses to {doing}: {why.rstrip('.')}.{hint}")
        self.status, self.why = status, why
        self.already_exists = status == 409 and "already exists" in why


class Unreachable(MachineError):
    """It may well answer the next time."""

    def __init__(self, words: str, retry_after: float = _AGAIN_SECONDS) -> None:
        super().__init__(words)
        self.retry_after = retry_after


def patiently(request: Callable[[], _T], pause: Callable[[float], None] = time.sleep) -> _T:
    """Repeats it while the cluster does not answer. One whose answer was lost may still have taken effect."""
    deadline = time.monotonic() + CUT_OFF_SECONDS
    while True:
        try:
            return request()
        except Unreachable as trouble:
            if time.monotonic() + trouble.retry_after > deadline:
                raise
            pause(trouble.retry_after)


def _within(seconds: float, work: Callable[[], _T]) -> _T:
    """Raises futures.TimeoutError. The client puts no limit on a credential plugin, or on an answer that trickles."""
    return in_daemon_thread(work).result(seconds)


def _message_in(body: bytes | None, status: int) -> str:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        return str(json.loads(body or b"")["message"])
    return f"status {status}"


class Api:
    """Used from any thread. Paths are relative to the namespace, unless they start with a slash."""

    def __init__(self, namespace: str | None, files: str | None = None, context: str | None = None) -> None:
        try:
            self.login = _within(_LOGIN_SECONDS, partial(log_in, files, context))
        except futures.TimeoutError:
            raise MachineError(f"the kubeconfig's credential plugin gave no answer in {_LOGIN_SECONDS:g} s") from None
        self.namespace = namespace or self.login.namespace
        self._authorizing = threading.Lock()
        websocket.setdefaulttimeout(SILENCE_SECONDS)

    def _request(self, login: Login, method: str, path: str, query: list[tuple[str, str]], body: Object | None) -> Any:
        group = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        if not self._authorizing.acquire(timeout=_REQUEST_SECONDS):  # so a plugin that hangs is started only once
            raise futures.TimeoutError
        try:
            _, url, headers, serialized, _ = login.client.param_serialize(
                method,
                path if path.startswith("/") else f"/{group}/namespaces/{self.namespace}/{path}",
                query_params=query,
                header_params={"Content-Type": kind},
                body=body,
                auth_settings=["BearerToken"],
            )
        finally:
            self._authorizing.release()
        return url, {name: value.strip() for name, value in headers.items()}, serialized  # a tokenFile ends its line

    def _unreachable(self, why: object, headers: Mapping[str, str] | None = None) -> Unreachable:
        words = f"the cluster at {self.login.client.configuration.host} does not answer: {why}"
        asked = (headers or {}).get("retry-after", "")
        return Unreachable(words, max(_AGAIN_SECONDS, min(float(asked), CUT_OFF_SECONDS) if asked.isdecimal() else 0))

    def _send(self, request: Callable[[Login], _T]) -> _T:
        """A token or a certificate may have been renewed in its file, which the client reads only once."""

        def with_current_credentials() -> _T:
            login = self.login
            try:
                return request(login)
            except Refused as refusal:
                if refusal.status != 401:
                    raise
            self.login = log_in(login.files, login.context)
            return request(self.login)

        try:
            return _within(_REQUEST_SECONDS, with_current_credentials)
        except futures.TimeoutError as error:
            raise self._unreachable(str(error) or f"a request has taken over {_REQUEST_SECONDS:g} s") from None
        except (urllib3.exceptions.HTTPError, websocket.WebSocketException, ApiException, OSError) as error:
            raise self._unreachable(getattr(error, "reason", error)) from None

    def call(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        """Raises Refused or Unreachable."""

        def request(login: Login) -> Object:
            url, headers, serialized = self._request(login, method, path, [*query.items()], body)
            reply = login.client.call_api(method, url, headers, serialized, _request_timeout=_TIMEOUTS)
            data = reply.read()
            with contextlib.suppress(ValueError, TypeError):
                if reply.status < 300 and (answer := dict(json.loads(data))):
                    return answer
            why = _message_in(data, reply.status)
            if reply.status == 429 or not 400 <= reply.status < 500:
                raise self._unreachable(why, reply.headers)
            doing = f"{'create' if method == 'POST' else method.lower()} {path.split('/api/v1/')[-1]}"
            raise Refused(doing, reply.status, why)

        return self._send(request)

    def find(self, path: str) -> Object | None:
        try:
            return self.call("GET", path)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    def execute(self, pod: str, container: str, argv: list[str]) -> websocket.WebSocket:
        query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
        query += [("command", word) for word in argv]

        def request(login: Login) -> websocket.WebSocket:
            url, headers, _ = self._request(login, "GET", f"pods/{pod}/exec", query, None)
            try:
                socket: websocket.WebSocket = ws_client.create_websocket(
                    login.client.configuration, ws_client.get_websocket_url(url), headers
                )
            except websocket.WebSocketBadStatusException as error:
                why = _message_in(error.resp_body, error.status_code)
                if error.status_code == 429:
                    raise self._unreachable(why, error.resp_headers) from None
                raise Refused(f"start the agent in {pod}", error.status_code, why) from None
            return socket

        return self._send(request)
