"""The Job that owns a run's pods. As a program, this module deletes one: NAME NAMESPACE KUBECONFIG CONTEXT."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from accelci.backends.kubernetes.api import Api, Object, Refused, Unreachable, patiently
from accelci.errors import MachineError

_LIFE_SECONDS = 120  # longer than several unanswered requests, or a restart of the API server
_RENEW_SECONDS = 5.0


class Guard(Protocol):
    """Runs `python -m MODULE ARGS` after accelci has ended, unless it is dismissed."""

    def dismiss(self) -> None: ...


StartGuard = Callable[..., Guard]  # takes MODULE and ARGS


class OwnerJob:
    """The owner of a run's pods: a Job that starts nothing, and expires unless it is renewed.

    The cluster's own controllers then delete it, and with it the pods. So none outlives a run, however that ended.
    A guard deletes it sooner where only accelci's process has died.
    """

    def __init__(self, api: Api, template: Object, start_guard: StartGuard) -> None:
        """`template` is a pod's. It is never used, but the cluster's policies look at it."""
        self._api, self._template, self._start_guard = api, template, start_guard
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._guards: dict[str, Guard] = {}  # by name, for each Job that may exist
        self._making: tuple[str, float] | None = None  # the name of one that was asked for, and when
        self._owner: Object | None = None
        self._expires = 0.0

    def reference(self, name: str) -> Object:
        """For a pod's `ownerReferences`. Makes a Job of this name, unless there is one."""
        with self._lock:
            if self._closed.is_set():
                raise MachineError("the run has ended")
            if self._owner is None or time.monotonic() > self._expires:
                if not self._making or time.monotonic() > self._making[1] + _LIFE_SECONDS:
                    self._making = name, time.monotonic()
                self._owner, self._making = self._make(*self._making), None
            return self._owner

    def _make(self, name: str, began: float) -> Object:
        api, kind = self._api, {"apiVersion": "batch/v1", "kind": "Job"}
        if name not in self._guards:
            self._guards[name] = self._start_guard(
                __name__, name, api.namespace, api.login.files, api.login.context or ""
            )
        spec = {"parallelism": 0, "activeDeadlineSeconds": _LIFE_SECONDS, "ttlSecondsAfterFinished": 0}
        metadata = {"name": name, "labels": self._template["metadata"]["labels"]}
        try:
            api.call("POST", "jobs", kind | {"metadata": metadata, "spec": spec | {"template": self._template}})
        except Refused as refusal:
            if not refusal.already_exists:  # else an earlier try has made it
                raise
        uid = self._extend(name, began)["metadata"]["uid"]  # a role that forbids this must show now, not as lost pods
        threading.Thread(target=self._renew, args=[name, began], daemon=True).start()
        return kind | {"name": name, "uid": uid}

    def _extend(self, name: str, began: float) -> Object:
        now = time.monotonic()
        job = self._api.call(
            "PATCH", f"jobs/{name}", {"spec": {"activeDeadlineSeconds": int(now - began) + _LIFE_SECONDS}}
        )
        if not job.get("status", {}).get("conditions"):  # or it expired while we were cut off
            self._expires = now + _LIFE_SECONDS
        return job

    def _renew(self, name: str, began: float) -> None:
        pause = _RENEW_SECONDS
        while not self._closed.wait(pause):
            try:
                self._extend(name, began)
                pause = _RENEW_SECONDS
            except Unreachable as trouble:
                pause = trouble.retry_after
            except MachineError as error:  # credentials that are refused may yet be renewed
                if isinstance(error, Refused) and error.status == 404:
                    break
        with self._lock:
            if self._owner and self._owner["name"] == name:
                self._owner = None

    def close(self) -> None:
        """Where the cluster does not answer, the guard tries again after accelci has exited."""
        self._closed.set()
        with self._lock, contextlib.suppress(MachineError):
            for name, guard in self._guards.items():
                _delete(self._api, name)
                guard.dismiss()


def _delete(api: Api, name: str) -> None:
    with contextlib.suppress(Refused):  # as when it is gone
        api.call("DELETE", f"jobs/{name}", propagationPolicy="Background")


if __name__ == "__main__":
    with contextlib.suppress(MachineError):
        patiently(partial(_delete, Api(*sys.argv[2:]), sys.argv[1]))
