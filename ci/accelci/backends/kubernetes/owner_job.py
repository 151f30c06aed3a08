"""The owner of a run's pods: a Job that starts nothing, and expires unless it is renewed.

The cluster's own controllers then delete it, and with it the pods. So none outlives a run, however that ended.
"""

import contextlib
import threading
import time

from accelci.backends.kubernetes.api import Api, Object, Refused, Unreachable
from accelci.errors import MachineError

_LIFE_SECONDS, _RENEW_SECONDS = 20, 3  # an agent bears silence no longer


class OwnerJob:
    def __init__(self, api: Api, template: Object) -> None:
        """`template` is a pod's. It is never used, but the cluster's policies look at it."""
        self._api, self._template = api, template
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._owner: Object | None = None
        self._expires = 0.0

    def reference(self, name: str) -> Object:
        """For a pod's `ownerReferences`. Makes a Job of this name, unless there is a live one."""
        with self._lock:
            if self._closed.is_set():
                raise MachineError("the run has ended")
            if self._owner is None or time.monotonic() > self._expires:
                spec = {"parallelism": 0, "activeDeadlineSeconds": _LIFE_SECONDS, "ttlSecondsAfterFinished": 0}
                metadata = {"name": name, "labels": self._template["metadata"]["labels"]}
                kind, began = {"apiVersion": "batch/v1", "kind": "Job"}, time.monotonic()
                job = kind | {"metadata": metadata, "spec": spec | {"template": self._template}}
                uid = self._api.call("POST", "jobs", job)["metadata"]["uid"]
                self._extend(name, began)  # a role that forbids this must show now, and not as lost pods
                self._owner = kind | {"name": name, "uid": uid}
                threading.Thread(target=self._renew, args=[name, began], daemon=True).start()
            return self._owner

    def _extend(self, name: str, began: float) -> None:
        now = time.monotonic()
        job = self._api.call(
            "PATCH", f"jobs/{name}", {"spec": {"activeDeadlineSeconds": int(now - began) + _LIFE_SECONDS}}
        )
        if not job.get("status", {}).get("conditions"):  # or it expired while we were cut off
            self._expires = now + _LIFE_SECONDS

    def _renew(self, name: str, began: float) -> None:
        with contextlib.suppress(Refused):  # it is gone
            while not self._closed.wait(_RENEW_SECONDS):
                with contextlib.suppress(Unreachable):
                    self._extend(name, began)
        with self._lock:
            if self._owner and self._owner["name"] == name and not self._closed.is_set():
                self._owner = None

    def close(self) -> None:
        with self._lock, contextlib.suppress(MachineError):
            self._closed.set()
            if self._owner:
                self._api.call("DELETE", f"jobs/{self._owner['name']}", propagationPolicy="Background")
