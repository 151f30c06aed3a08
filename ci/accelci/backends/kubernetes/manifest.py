"""From a runner's keys to a pod."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from accelci.backends.kubernetes.api import Object
from accelci.backends.kubernetes.patch import merged, typed
from accelci.config.settings import Runner
from accelci.errors import UsageError

CONTAINER = "worker"
OURS, KEPT = Path("/accelci"), Path("/accelci-kept")

_SHM_BYTES = 1024**3
_TO_START_PYTHON = ("PATH", "LD_LIBRARY_PATH")  # the other variables go through the agent, since anyone may read a pod
_PULL_POLICIES = {"missing": "IfNotPresent", "always": "Always", "never": "Never"}
# The agent is not the pod's own process, or the node would log its whole stream.
_IDLE = """\
import os, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
while True: signal.pause()
"""


def _with_volume(pod: Object, name: str, source: Object, target: object, **mount: object) -> Object:
    mounts = [{"name": name, "mountPath": str(target), **mount}]
    spec = {"volumes": [{"name": name, **source}], "containers": [{"name": CONTAINER, "volumeMounts": mounts}]}
    return merged(pod, {"spec": spec})


def runners_pod(name: str, runner: Runner, run_tag: str) -> Object:
    """What all of its pods have in common. Raises UsageError."""
    user = dict(zip(("runAsUser", "runAsGroup"), map(int, runner.user.split(":") if runner.user else ()), strict=False))
    container = {
        "name": CONTAINER,
        "image": runner.image,
        "imagePullPolicy": _PULL_POLICIES[runner.pull],
        "command": [runner.python, "-I", "-S", "-c", _IDLE],
        "workingDir": "/",
        "env": _variables({key: value for key, value in runner.env.items() if key in _TO_START_PYTHON}),
        "securityContext": user,
    }
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 2,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "runtimeClassName": runner.runtime,
        "schedulerName": runner.scheduler,
        "nodeSelector": runner.node_selector,
        "tolerations": typed(runner.tolerations, "List[V1Toleration]", f"runner '{name}': tolerations"),
        "imagePullSecrets": [{"name": secret} for secret in runner.pull_secrets],
    }
    labels = {"app.kubernetes.io/managed-by": "accelci", "accelci/run": run_tag}
    pod: Object = {"metadata": {"labels": labels}, "spec": {k: v for k, v in spec.items() if v not in (None, [], {})}}
    memory = {"emptyDir": {"medium": "Memory", "sizeLimit": str(runner.shm_size or _SHM_BYTES)}}
    pod = _with_volume(pod, "accelci-shm", memory, "/dev/shm")
    for n, mount in enumerate(runner.mounts):
        source = {"hostPath": {"path": os.path.normpath(mount.source)}}
        pod = _with_volume(pod, f"accelci-mount-{n}", source, mount.target, readOnly=mount.read_only)
    pod = merged(pod, typed(runner.pod, "V1PodTemplateSpec", f"runner '{name}': pod"))
    if not all(each.get("image") for each in pod["spec"]["containers"]):
        raise UsageError(f"runner '{name}': a container in `pod` has no image. The tests' own is named {CONTAINER}.")
    return pod


def suites_pod(pod: Object, tops: Sequence[Path], cache_volume: str | None, cache_key: str) -> Object:
    """The source gets volumes, so that any user can write there, and nothing of the image shows through."""
    for n, folder in enumerate([OURS, *tops]):
        pod = _with_volume(pod, f"accelci-files-{n}", {"emptyDir": {}}, folder)
    if cache_volume:
        claim = {"persistentVolumeClaim": {"claimName": cache_volume}}
        pod = _with_volume(pod, "accelci-kept", claim, KEPT, subPath=cache_key)
    return pod


def workers_pod(pod: Object, tag: str, limits: Mapping[str, str], env: Mapping[str, str]) -> Object:
    container = {"name": CONTAINER, "resources": {"limits": dict(limits)}, "env": _variables(env)}
    own = {"metadata": {"name": f"accelci-{tag}"}, "spec": {"containers": [container]}}
    return merged(pod, {"apiVersion": "v1", "kind": "Pod"} | own)


def _variables(env: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in env.items()]
