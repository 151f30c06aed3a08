"""The pods of a test on several hosts. The cluster places them, and they are handed out only once all of them run."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Collection
from functools import partial

from accelci.backends.base import Wait
from accelci.backends.kubernetes.api import Object, Refused, patiently
from accelci.backends.kubernetes.gang_manifest import GANG_LABEL, INDEX, companions_of, job_of, node_pod
from accelci.backends.kubernetes.manifest import merged
from accelci.backends.kubernetes.pods import QUIET_SECONDS, Pods, container_of, failed_start, fate_of, refusal_of
from accelci.errors import MachineError, Unplaceable
from accelci.protocol.client import Stopped

_PARTLY_PLACED_SECONDS = 20.0  # then it gives its cards back, and asks again
_PAUSE_SECONDS = (2.0, 15.0)  # before that. By chance, so that two gangs do not keep taking half each
_ENDING_SECONDS = 15.0


class PodGang:
    """Owns one gang's Job, its locks and its share of `max_pods`, until the last pod that it handed out has ended."""

    def __init__(self, pods: Pods, manifest: Object, count: int, *, apart: bool) -> None:
        """`manifest` is that of one worker. With `apart`, no two pods may share a machine."""
        self._pods, self._api, self._manifest, self._count, self._apart = pods, pods.api, manifest, count, apart
        self._name: str = manifest["metadata"]["name"]
        self._job: str | None = None  # the name of the one that may exist
        self._running: list[Object] = []  # by rank
        self._in_use: set[str] = set()
        self._lock = threading.Lock()
        self._waiting_since = time.monotonic()

    def start(self, locks: Collection[str], wait: Wait) -> None:
        """Returns once all pods run. One of them must then be taken."""
        pods = self._pods
        pods.take_room(self._count, wait)
        try:
            pods.locks.wait_for(locks, self._name, partial(pods.owner.reference, self._name), wait)
            self._waiting_since = time.monotonic()
            for number in itertools.count():
                if self._place(f"{self._name}-{number}", wait):
                    break
                self._delete_job()
                wait.pause(min(random.uniform(*_PAUSE_SECONDS), pods.patience / 4))
        except BaseException:
            self._close()
            raise
        pods.working.add(self._name)

    def take(self, rank: int) -> Object:
        """It must be given to `end`. Raises Stopped where the gang has ended meanwhile."""
        with self._lock:
            if not self._running:
                raise Stopped
            self._in_use.add(self._running[rank]["metadata"]["name"])
            return self._running[rank]

    def end(self, pod: str) -> None:
        with self._lock:
            self._in_use.discard(pod)
            if self._running and not self._in_use:
                self._running = []
                self._close()

    def _place(self, name: str, wait: Wait) -> bool:
        """One try. False where only some pods found a machine, so that they must make way."""
        pod = node_pod(merged(self._manifest, {"metadata": {"name": name}}), apart=self._apart)
        self._create(pod, wait)
        began, partly_since = time.monotonic(), None
        while True:
            found = patiently(self._list, wait.pause)
            if fate := next(filter(None, map(fate_of, found)), None):
                raise MachineError(failed_start(pod, fate))
            pending = [each for each in found if "running" not in container_of(each)["state"]]
            if len(found) == self._count and not pending:
                self._running = sorted(found, key=lambda each: int(each["metadata"]["annotations"][INDEX]))
                return True
            now, placed = time.monotonic(), sum("nodeName" in each["spec"] for each in found)
            why = patiently(partial(self._why_waiting, found, pending, now - began > QUIET_SECONDS), wait.pause)
            self._keep_waiting(why, wait, tell=now - began > QUIET_SECONDS)
            partly_since = (partly_since or now) if 0 < placed < self._count else None
            if partly_since and now - partly_since > min(_PARTLY_PLACED_SECONDS, self._pods.patience / 4):
                wait.tell(f"only {placed} of its {self._count} pods found room, so it gave their cards back for now")
                return False
            wait.pause(min(0.2 + (now - began) / 20, 3))

    def _keep_waiting(self, why: str, wait: Wait, *, tell: bool) -> None:
        if self._pods.working:  # it may be waiting for what our own pods hold
            self._waiting_since = time.monotonic()
        if time.monotonic() - self._waiting_since > self._pods.patience:
            limit = f"the runner's busy_timeout of {self._pods.patience:g} s"
            raise Unplaceable(f"its {self._count} pods did not start together within {limit}: {why}")
        if tell:
            wait.tell(why)

    def _create(self, pod: Object, wait: Wait) -> None:
        """A Job hides why its pods are refused, so a dry run of one comes first."""
        pods = self._pods
        trial = merged(pod, {"metadata": {"name": self._name}})  # the run's owner may take this name, but not the Job's
        while why := patiently(partial(pods.create, trial, dryRun="All"), wait.pause):
            self._keep_waiting(why, wait, tell=True)
            wait.pause(1)
        owner = patiently(partial(pods.owner.reference, self._name), wait.pause)
        self._job = pod["metadata"]["name"]
        try:
            self._post("jobs", job_of(pods.admissible(pod), self._count, owner), wait)
            job = patiently(partial(self._api.call, "PATCH", f"jobs/{self._job}", {}), wait.pause)  # there is no `get`
            for path, companion in companions_of(pod, self._count, job, self._api.namespace).items():
                self._post(path, companion, wait)
            patiently(self._list, wait.pause)
        except Refused as refusal:
            raise refusal_of(refusal) from None

    def _post(self, path: str, body: Object, wait: Wait) -> None:
        try:
            patiently(partial(self._api.call, "POST", path, body), wait.pause)
        except Refused as refusal:
            if not refusal.already_exists:  # else it was made, and only the answer was lost
                raise

    def _list(self) -> list[Object]:
        found: list[Object] = self._api.call("GET", "pods", labelSelector=f"{GANG_LABEL}={self._job}")["items"]
        return found

    def _why_waiting(self, found: list[Object], pending: list[Object], thoroughly: bool) -> str:
        unplaced_first = sorted(pending, key=lambda pod: "nodeName" in pod["spec"])
        reasons = [self._pods.why_pending(pod, thoroughly=thoroughly) for pod in unplaced_first]
        if len(found) == self._count:
            return reasons[0]
        said = self._pods.last_event(f"involvedObject.name={self._job}") if thoroughly else None
        return f"its Job has {len(found)} of {self._count} pods" + (f" ({said})" if said else "")

    def _delete_job(self) -> None:
        """Returns when its pods are gone. Otherwise they go with the run's owner."""
        deadline = time.monotonic() + _ENDING_SECONDS
        with contextlib.suppress(MachineError):
            if self._job:
                patiently(partial(self._api.call, "DELETE", f"jobs/{self._job}", propagationPolicy="Background"))
            while self._job and self._list() and time.monotonic() < deadline:
                time.sleep(0.25)
        self._job = None

    def _close(self) -> None:
        self._pods.end_with(self._name, self._delete_job, self._count)
