"""The owner of a run's pods: a Job that starts nothing, and expires unless it is renewed.

The cluster's own controllers then delete it, and with it the pods. So none outlives a run, however that ended.
"""

import contextlib
import threading
import time

from accelci.backends.kubernetes.api import Api, Object, Refused, Unreachable
from accelci.errors import MachineError

_LIFE_SECONDS, _RENEW_SECONDS = 20, 3  # an agent bears silence no longer


class Anchor:
    def __init__(self, api: Api, template: Object) -> None:
        """`template` is a pod's. It is never used, but the cluster's policies look at it."""
        self._api, self._template = api, template
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._owner: Object | None = None

    def reference(self, name: str) -> Object:
        """For a pod's `ownerReferences`. Makes a Job of this name, unless there is a live one."""
        with self._lock:
            if self._closed.is_set():
                raise MachineError("the run has ended")
            if self._owner is None:
                spec = {"parallelism": 0, "activeDeadlineSeconds": _LIFE_SECONDS, "ttlSecondsAfterFinished": 0}
                metadata = {"name": name, "labels": self._template["metadata"]["labels"]}
                kind, began = {"apiVersion": "batch/v1", "kind": "Job"}, time.monotonic()
                job = kind | {"metadata": metadata, "spec": spec | {"template": self._template}}
                uid = self._api.call("POST", "jobs", job)["metadata"]["uid"]
                self._extend(name, began)  # a role that forbids this must show now, and not as lost pods
                self._owner = kind | {"name": name, "uid": uid}
                threading.Thread(target=self._renew, args=[name, began], daemon=True).start()
            return self._owner

    def _extend(self, name: str, began: float) -> Object:
        patch = {"spec": {"activeDeadlineSeconds": round(time.monotonic() - began) + _LIFE_SECONDS}}
        return self._api.call("PATCH", f"jobs/{name}", patch)

    def _renew(self, name: str, began: float) -> None:
        with contextlib.suppress(Refused):
            while not self._closed.wait(_RENEW_SECONDS):
                with contextlib.suppress(Unreachable):
                    if self._extend(name, began).get("status", {}).get("conditions"):
                        break  # it expired while we were cut off
            else:
                return
        with self._lock:
            self._owner = None

    def close(self) -> None:
        with self._lock, contextlib.suppress(MachineError):
            self._closed.set()
            if self._owner:
                self._api.call("DELETE", f"jobs/{self._owner['name']}", propagationPolicy="Background")
