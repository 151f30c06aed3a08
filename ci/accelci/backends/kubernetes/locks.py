"""Named locks that hold across all runs in a namespace."""

import contextlib
import itertools
import time
from collections.abc import Callable, Collection
from functools import partial

from accelci.backends.base import Wait, digest_of
from accelci.backends.kubernetes.api import Api, Object, Refused, patiently
from accelci.errors import MachineError, Unplaceable

_QUIET_SECONDS = 5.0


class ClusterLocks:
    """Owns the locks of one runner's pods. Each is a Job that starts nothing, since a name can exist only once.

    It belongs to the run until its pod runs, and then to that pod. So the cluster removes it when the pod is gone.
    """

    def __init__(self, api: Api, template: Object) -> None:
        self._api, self._template = api, template
        self._untied: dict[str, list[Object]] = {}  # by pod: the metadata of the Jobs that do not belong to it yet

    def take(
        self, lock: str, pod: str, owner: Callable[[], Object], pause: Callable[[float], None] = time.sleep
    ) -> bool:
        """False where another pod has it."""
        metadata = {
            "name": f"accelci-lock-{digest_of(lock)}",
            "labels": self._template["metadata"]["labels"],
            "annotations": {"accelci/lock": lock, "accelci/pod": pod},
            "ownerReferences": [patiently(owner, pause)],
        }
        job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": 0, "template": self._template}}
        tries = itertools.count()

        def make() -> Object:
            is_repeat = next(tries)
            try:
                return self._api.call("POST", "jobs", job | {"metadata": metadata})
            except Refused as refusal:
                if not is_repeat or not refusal.already_exists:
                    raise
            return self._api.call("PATCH", f"jobs/{metadata['name']}", {})  # it may be ours. The role has no `get`

        try:
            made = patiently(make, pause)["metadata"]
        except Refused as refusal:
            if refusal.status != 409 and not (refusal.status == 404 and "jobs" in refusal.why):
                raise Unplaceable(f"the lock {lock} cannot be taken: {refusal}") from None
            return False
        if is_ours := made.get("annotations", {}).get("accelci/pod") == pod:
            self._untied.setdefault(pod, []).append(made)
        return bool(is_ours)

    def wait_for(self, locks: Collection[str], pod: str, owner: Callable[[], Object], wait: Wait) -> None:
        """All runs take them in one order, so they cannot deadlock."""
        began = time.monotonic()
        for lock in sorted(locks):
            while not self.take(lock, pod, owner, wait.pause):
                if time.monotonic() - began > _QUIET_SECONDS:
                    wait.tell(f"another pod has the lock {lock}")
                wait.pause(0.5)

    def tie_to(self, pod: Object) -> None:
        name = pod["metadata"]["name"]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
        while untied := self._untied.get(name):
            # With its uid, this fails where the lock was lost meanwhile, and another run has made it again.
            metadata = {"uid": untied[-1]["uid"], "ownerReferences": [owner]}
            patiently(partial(self._api.call, "PATCH", f"jobs/{untied[-1]['name']}", {"metadata": metadata}))
            untied.pop()

    def give_back(self, pod: str) -> None:
        """Those of a gang, or of a pod that never ran."""
        for job in self._untied.pop(pod, ()):
            options = {"preconditions": {"uid": job["uid"]}, "propagationPolicy": "Background"}
            with contextlib.suppress(MachineError):  # it goes with the run
                patiently(partial(self._api.call, "DELETE", f"jobs/{job['name']}", options))
