"""A runner's pods, from their creation until they are gone. They are polled, so there is no watch that could break."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from kubernetes.utils.quantity import parse_quantity

from accelci.backends.base import Wait
from accelci.backends.kubernetes.api import CUT_OFF_SECONDS, Api, Object, Refused, Unreachable, patiently
from accelci.backends.kubernetes.locks import ClusterLocks
from accelci.backends.kubernetes.manifest import CONTAINER, restricted, split_kueue_labels
from accelci.backends.kubernetes.owner import OwnerJob, StartGuard
from accelci.errors import MachineError, Unplaceable

OUT_OF_MEMORY = "was killed by the out-of-memory killer"

QUIET_SECONDS = 5.0  # the cards of a pod that has just ended take a moment to come free
_ENDING_SECONDS = 15.0
_PERMANENT = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_NOT_PULLED = ("ErrImagePull", "ImagePullBackOff")  # another try, or another node, may do better
_QUOTA = re.compile(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)")


def container_of(pod: Object) -> Object:
    statuses: list[Object] = pod.get("status", {}).get("containerStatuses") or []
    return next((status for status in statuses if status["name"] == CONTAINER), {"state": {}})


def fate_of(pod: Object | None) -> str | None:
    """Why it is over, if it is."""
    if pod is None:
        return "was deleted"
    status, ended = pod["status"], container_of(pod)["state"].get("terminated")
    conditions = [c for c in status.get("conditions", ()) if (c["type"], c["status"]) == ("DisruptionTarget", "True")]
    if conditions or status.get("reason"):
        return f"was ended by the cluster ({_words([*conditions, status][0])})"
    if pod["metadata"].get("deletionTimestamp"):
        return "was deleted"
    if ended and ended.get("reason") == "OOMKilled":
        return OUT_OF_MEMORY
    if ended:
        return f"ended with status {ended['exitCode']} ({_words(ended)})"
    return "failed before its tests' container started" if status.get("phase") == "Failed" else None


def _words(state: Object) -> str:
    return ": ".join(filter(None, [state.get("reason"), state.get("message")])).rstrip(". ")


def _never_fits(refusal: str) -> bool:
    """Whether the pod alone is over the quota."""
    found = _QUOTA.search(refusal)
    asked, limits = (dict(re.findall(r"([^,=]+)=([^,]+)", part)) for part in (found.groups() if found else ("", "")))
    with contextlib.suppress(ValueError):
        return any(parse_quantity(asked[name]) > parse_quantity(limits[name]) for name in asked.keys() & limits.keys())
    return False


def _remedy_for(words: str) -> str:
    """For what Pod Security refuses, in the cluster's own words."""
    if "PodSecurity" in words and ("hostPath" in words or "restricted volume types" in words):
        return " This namespace allows no `mounts`. Mount a claim through the runner's `pod`: see docs/kubernetes.md."
    if "runAsNonRoot" in words or "runAsUser=0" in words:
        return " Set the runner's `user` to a number other than 0, such as 1000."
    return ""


def refusal_of(refusal: Refused) -> Unplaceable:
    return Unplaceable(f"{refusal}{_remedy_for(refusal.why)}")


class Pods:
    """Owns the pods of one runner in a run, and holds their number to `max_pods`."""

    def __init__(self, api: Api, template: Object, most: int, patience: float, start_guard: StartGuard) -> None:
        self.api = api
        template = split_kueue_labels(template)[0]  # Kueue would hold back the Jobs that start nothing
        self.owner = OwnerJob(api, template, start_guard)
        self.locks = ClusterLocks(api, template)
        self._room = threading.BoundedSemaphore(most)
        self._gathering_room = threading.Lock()  # or two gangs could each wait with half of it
        self.patience = patience
        self._restricted = False  # whether the namespace has asked for Pod Security's `restricted` level
        self.working: set[str] = set()
        self._ending: list[threading.Thread] = []

    def would_admit(self, manifest: Object, pause: Callable[[float], None]) -> bool:
        """By a dry run, which meets Pod Security and every webhook. A quota comes last, and is only a wait."""
        try:
            patiently(partial(self.api.call, "POST", "pods", manifest, dryRun="All"), pause)
        except Refused as refusal:
            return refusal.status == 409 or "exceeded quota" in refusal.why
        return True

    def start(self, manifest: Object, locks: Collection[str], wait: Wait) -> Object:
        """Returns it once it runs, and it must then be given to `end`. The locks come first, so no card idles."""
        began = time.monotonic()
        while not self._room.acquire(timeout=0.2):
            wait.pause(0)
            if wait.for_controller and time.monotonic() - began > (wait.for_node or self.patience):
                raise Unplaceable("the runner's max_pods leaves no room for it")  # those pods may wait for this one
        name = manifest["metadata"]["name"]
        try:
            self.locks.wait_for(locks, name, partial(self.owner.reference, name), wait)
            pod = self._await(manifest, wait)
            self.locks.tie_to(pod)
        except BaseException:
            self.end(name)
            raise
        if not wait.for_controller:
            self.working.add(name)
        return pod

    def take_room(self, count: int, wait: Wait) -> None:
        """For a gang, which gives it back through `end_with`."""
        while not self._gathering_room.acquire(timeout=0.2):
            wait.pause(0)
        with contextlib.ExitStack() as on_exit, contextlib.ExitStack() as unless_whole:
            on_exit.callback(self._gathering_room.release)
            since = time.monotonic()
            for _ in range(count):
                while not self._room.acquire(timeout=0.2):
                    wait.pause(0)
                    since = time.monotonic() if self.working else since
                    if time.monotonic() - since > self.patience:  # controllers have the rest, and wait for this gang
                        raise Unplaceable(f"the runner's max_pods leaves no room for {count} pods at once")
                unless_whole.callback(self._room.release)
            unless_whole.pop_all()

    def take_locks(self, pod: Object, locks: Collection[str]) -> bool:
        name = pod["metadata"]["name"]
        owner = partial(self.owner.reference, name)
        taken = all(self.locks.take(lock, name, owner) for lock in sorted(locks))
        self.locks.tie_to(pod)
        return taken

    def _await(self, manifest: Object, wait: Wait) -> Object:
        name, created, placed = manifest["metadata"]["name"], False, False
        began = since = answered = time.monotonic()
        while True:
            wait.pause(0)
            waited = time.monotonic() - began
            try:
                why = None if created else self.create(manifest)
                if created := not why:
                    pod = self.api.find(f"pods/{name}")
                    if fate := fate_of(pod):
                        raise MachineError(failed_start(manifest, fate))
                    assert pod
                    if "running" in container_of(pod)["state"]:
                        return pod
                    placed = "nodeName" in pod["spec"]
                    why = self.why_pending(pod, thoroughly=waited > min(QUIET_SECONDS, self.patience))
                answered = time.monotonic()
                if why and waited > QUIET_SECONDS:
                    wait.tell(why)
            except Unreachable as trouble:
                if time.monotonic() - answered > CUT_OFF_SECONDS:
                    raise
                why = str(trouble)
                wait.pause(trouble.retry_after)
            if self.working and not wait.for_controller:
                since = time.monotonic()  # it may be waiting for what our own pods hold
            patience = self.patience if placed else min(self.patience, wait.for_node or self.patience)
            if time.monotonic() - since > patience:
                limit = "the runner's busy_timeout of " * (patience == self.patience)
                raise Unplaceable(f"no pod started within {limit}{patience:g} s: {why}")
            wait.pause(min(0.2 + waited / 20, 3))

    def admissible(self, manifest: Object) -> Object:
        """As far as `create` has found out what the namespace demands."""
        return restricted(manifest) if self._restricted else manifest

    def create(self, manifest: Object, **query: str) -> str | None:
        """Returns why it must wait."""
        was_restricted = self._restricted
        try:
            owners = [self.owner.reference(manifest["metadata"]["name"])]
            pod = restricted(manifest) if was_restricted else manifest
            self.api.call("POST", "pods", pod | {"metadata": pod["metadata"] | {"ownerReferences": owners}}, **query)
        except Refused as refusal:
            if 'violates PodSecurity "restricted' in refusal.why and not was_restricted:
                self._restricted = True
                return self.create(manifest, **query)
            if "exceeded quota" in refusal.why:
                why = f"the namespace {self.api.namespace} has {refusal.why.partition('forbidden: ')[2]}"
                if _never_fits(refusal.why):
                    raise Unplaceable(f"no such pod is allowed: {why}") from None
                return why
            if refusal.status != 409:
                raise refusal_of(refusal) from None
            if not refusal.already_exists:  # else it was made, and only the answer was lost
                return refusal.why
        return None

    def why_pending(self, pod: Object, *, thoroughly: bool) -> str:
        waiting = container_of(pod)["state"].get("waiting", {})
        if waiting.get("reason") in (*_PERMANENT, *_NOT_PULLED):
            image = pod["spec"]["containers"][0]["image"]
            what = f"the image {image} cannot be pulled" if "Image" in waiting["reason"] else "the pod cannot start"
            words = f"{what}: {_words(waiting)}.{_remedy_for(_words(waiting))}".removesuffix(".")
            raise (Unplaceable if waiting["reason"] in _PERMANENT else MachineError)(words)
        for condition in pod["status"].get("conditions", ()):
            if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
                return _words(condition).partition(" preemption:")[0]
        if not pod["spec"].get("nodeName"):
            return f"{pod['spec']['schedulerName']} has not placed it"
        said = thoroughly and self.last_event(f"involvedObject.uid={pod['metadata']['uid']}")
        return said or f"it is starting on {pod['spec']['nodeName']}"

    def last_event(self, about: str) -> str | None:
        with contextlib.suppress(Refused):
            if events := self.api.call("GET", "events", fieldSelector=about)["items"]:
                return _words(max(reversed(events), key=lambda event: event.get("lastTimestamp") or ""))
        return None

    def end(self, name: str) -> None:
        """Returns at once. Only the cluster gives its cards away again, when its processes are gone."""
        self.end_with(name, partial(self._delete, name), 1)

    def end_with(self, name: str, delete: Callable[[], None], count: int) -> None:
        """After `delete`, frees the locks of that name, and the room of so many pods."""

        def end() -> None:
            delete()
            self.locks.give_back(name)
            self._room.release(count)

        self.working.discard(name)
        ending = threading.Thread(target=end, daemon=True)
        ending.start()
        self._ending.append(ending)

    def _delete(self, name: str) -> None:
        deadline = time.monotonic() + _ENDING_SECONDS
        with contextlib.suppress(MachineError):  # as when it is gone. Otherwise it goes with its owner
            while time.monotonic() < deadline:
                try:
                    self.api.call("DELETE", f"pods/{name}")
                    time.sleep(0.25)
                except Unreachable as trouble:
                    time.sleep(min(trouble.retry_after, _ENDING_SECONDS))

    def close(self) -> None:
        self.owner.close()
        for ending in self._ending:
            ending.join()


def failed_start(manifest: Object, fate: str) -> str:
    container = manifest["spec"]["containers"][0]
    if f'exec: "{container["command"][0]}"' in fate:
        hint = "Set the runner's `python` to an interpreter of version 3.8 or newer."
        return f"the image {container['image']} has no {container['command'][0]}. {hint}"
    return f"a pod {fate} as it started"
