"""Named locks that hold across all runs in a namespace."""

import contextlib
import time
from collections.abc import Callable, Collection

from accelci.backends.base import Wait, digest_of
from accelci.backends.kubernetes.api import Api, Object, Refused
from accelci.errors import MachineError, Unplaceable

_QUIET_SECONDS = 5.0


class ClusterLocks:
    """Owns the locks of one runner's pods. Each is a Job that starts nothing, since a name can exist only once.

    It belongs to the run until its pod runs, and then to that pod. So the cluster removes it when the pod is gone.
    """

    def __init__(self, api: Api, template: Object) -> None:
        self._api, self._template = api, template
        self._untied: dict[str, list[Object]] = {}  # by pod: the metadata of the Jobs that do not belong to it yet

    def take(self, lock: str, pod: str, owner: Object) -> bool:
        """False where another pod has it."""
        metadata = {
            "name": f"accelci-lock-{digest_of(lock)}",
            "labels": self._template["metadata"]["labels"],
            "annotations": {"accelci/lock": lock, "accelci/pod": pod},
            "ownerReferences": [owner],
        }
        job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": 0, "template": self._template}}
        try:
            made = self._api.call("POST", "jobs", job | {"metadata": metadata})
        except Refused as refusal:
            if refusal.status != 409:
                raise Unplaceable(f"the lock {lock} cannot be taken: {refusal}") from None
            return False
        self._untied.setdefault(pod, []).append(made["metadata"])
        return True

    def wait_for(self, locks: Collection[str], pod: str, owner: Callable[[], Object], wait: Wait) -> None:
        """All runs take them in one order, so they cannot deadlock."""
        began = time.monotonic()
        for lock in sorted(locks):
            while not self.take(lock, pod, owner()):
                if time.monotonic() - began > _QUIET_SECONDS:
                    wait.tell(f"another pod has the lock {lock}")
                wait.pause(0.5)

    def tie_to(self, pod: Object) -> None:
        name = pod["metadata"]["name"]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
        while untied := self._untied.get(name):
            # With its uid, this fails where the lock was lost meanwhile, and another run has made it again.
            metadata = {"uid": untied[-1]["uid"], "ownerReferences": [owner]}
            self._api.call("PATCH", f"jobs/{untied[-1]['name']}", {"metadata": metadata})
            untied.pop()

    def give_back(self, pod: str) -> None:
        """Those of a pod that never ran."""
        for job in self._untied.pop(pod, ()):
            options = {"preconditions": {"uid": job["uid"]}, "propagationPolicy": "Background"}
            with contextlib.suppress(MachineError):  # it goes with the run
                self._api.call("DELETE", f"jobs/{job['name']}", options)
