"""A cluster's API server, through the official client. Objects go in and out as plain JSON."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import urllib3
import websocket
import yaml
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException
from kubernetes.stream import ws_client

from accelci.agent.wire import SILENCE_SECONDS
from accelci.errors import MachineError

Object = dict[str, Any]

_TIMEOUTS = (5.0, 15.0)  # to connect, and for an answer
_OWN_NAMESPACE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")


class Refused(MachineError):
    """The cluster has answered, and said no."""

    def __init__(self, doing: str, status: int, why: str) -> None:
        hint = " Does accelci have the role of docs/kubernetes.md?" if " cannot " in why and status == 403 else ""
        super().__init__(f"the cluster refuses to {doing}: {why.rstrip('.')}.{hint}")
        self.status, self.why = status, why


class Unreachable(MachineError):
    """It may well answer the next time."""


def _log_in(configuration: Configuration) -> str:
    """As kubectl does. Returns the namespace that goes with the credentials."""
    files = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    try:
        if any(map(os.path.exists, files.split(os.pathsep))):
            kube_config.load_kube_config(files, client_configuration=configuration, persist_config=False)
            return str(kube_config.list_kube_config_contexts(files)[1]["context"].get("namespace") or "default")
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            incluster_config.load_incluster_config(configuration)
            return _OWN_NAMESPACE.read_text().strip()
    except (ConfigException, OSError, yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError) as error:
        # A parser's message quotes the file, which holds credentials.
        why = error if isinstance(error, ConfigException | OSError) else "it is not a kubeconfig"
        raise MachineError(f"cannot log in to the cluster with {files} or a service account: {why}") from None
    raise MachineError(f"there is no kubeconfig at {files}, and this is not a pod. Set KUBECONFIG.")


class Api:
    """Used from any thread. Paths are relative to the namespace, unless they start with a slash."""

    def __init__(self, namespace: str | None) -> None:
        self._configuration = Configuration(retries=0)
        self._configuration.connection_pool_maxsize = 64
        default = _log_in(self._configuration)
        self.namespace = namespace or default
        self._client = ApiClient(self._configuration)
        websocket.setdefaulttimeout(SILENCE_SECONDS)

    def _request(self, method: str, path: str, query: list[tuple[str, str]], body: Object | None = None) -> Any:
        group = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
        return self._client.param_serialize(
            method,
            path if path.startswith("/") else f"/{group}/namespaces/{self.namespace}/{path}",
            query_params=query,
            header_params={"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )

    def _unreachable(self, why: object) -> Unreachable:
        return Unreachable(f"the cluster at {self._configuration.host} does not answer: {why}")

    def call(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        """Raises Refused or Unreachable."""
        try:
            _, url, headers, body, _ = self._request(method, path, [*query.items()], body)
            reply = self._client.call_api(method, url, headers, body, _request_timeout=_TIMEOUTS)
            data = reply.read()
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            raise self._unreachable(getattr(error, "reason", error)) from None
        answer: Object = {}
        with contextlib.suppress(ValueError, TypeError):
            answer = dict(json.loads(data))
        if reply.status < 300 and answer:
            return answer
        why = str(answer.get("message") or f"status {reply.status}")
        if reply.status == 429 or not 400 <= reply.status < 500:
            raise self._unreachable(why)
        raise Refused(
            f"{'create' if method == 'POST' else method.lower()} {path.split('/api/v1/')[-1]}", reply.status, why
        )

    def find(self, path: str) -> Object | None:
        try:
            return self.call("GET", path)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    def execute(self, pod: str, container: str, argv: list[str]) -> websocket.WebSocket:
        query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
        _, url, headers, *_ = self._request("GET", f"pods/{pod}/exec", query + [("command", word) for word in argv])
        try:
            socket: websocket.WebSocket = ws_client.create_websocket(
                self._configuration, ws_client.get_websocket_url(url), headers
            )
        except websocket.WebSocketBadStatusException as error:
            why = (error.resp_body or b"").decode(errors="replace")
            with contextlib.suppress(ValueError, TypeError, KeyError):
                why = json.loads(why)["message"]
            raise Refused(f"start the agent in {pod}", error.status_code, why) from None
        except (websocket.WebSocketException, OSError) as error:
            raise self._unreachable(error) from None
        return socket
