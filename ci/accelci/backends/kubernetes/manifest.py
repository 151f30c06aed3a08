"""From a runner's keys to a pod, with the runner's own `pod` merged over it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kubernetes import client

from accelci.backends.kubernetes.api import Object
from accelci.config.settings import Runner
from accelci.errors import UsageError
from accelci.names import did_you_mean

CONTAINER = "worker"
HOSTNAME = "kubernetes.io/hostname"  # a node's label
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


def typed(written: Any, kind: str, where: str) -> Any:
    """Every scalar of a workflow is text, so the client's models must say which are numbers and truth values."""
    if container := re.fullmatch(r"List\[(.*)\]|Dict\[str, (.*)\]", kind):
        if container[1] and isinstance(written, list | tuple):
            return [typed(item, container[1], f"{where}[{n}]") for n, item in enumerate(written)]
        if container[2] and isinstance(written, dict):
            return {key: typed(value, container[2], f"{where}.{key}") for key, value in written.items()}
        raise UsageError(f"{where} must be a {'list' if container[1] else 'mapping'}.")
    if model := getattr(client, kind, None):
        if not isinstance(written, dict):
            raise UsageError(f"{where} must be a mapping.")
        fields = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
        if unknown := [key for key in written if key not in fields]:
            raise UsageError(f"unknown key {unknown[0]!r} in {where}. {did_you_mean(unknown[0], fields)}")
        return {key: typed(value, fields[key], f"{where}.{key}") for key, value in written.items()}
    return _scalar(written, kind, where)


def _scalar(written: Any, kind: str, where: str) -> Any:
    if not isinstance(written, str):
        raise UsageError(f"{where} must be a single value.")
    if kind in ("int", "object") and re.fullmatch(r"-?[0-9]{1,19}", written):
        return int(written, 8 if re.fullmatch("0[0-7]+", written) else 10)  # a file's mode, as kubectl reads it
    if kind == "bool" and written.lower() in ("true", "false"):
        return written.lower() == "true"
    if kind in ("int", "bool"):
        raise UsageError(f"{where} must be {'a whole number' if kind == 'int' else 'true or false'}, not {written!r}.")
    return written


def merged(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, as do the entries of a list that have one name. Other entries are added."""
    return ours | {key: _merged_value(ours.get(key), value) for key, value in theirs.items()}


def _merged_value(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return merged(ours, theirs)
    if not isinstance(ours, list) or not isinstance(theirs, list):
        return theirs
    entries = {_identity(entry): entry for entry in ours}
    for entry in theirs:
        entries[_identity(entry)] = _merged_value(entries.get(_identity(entry)), entry)
    return list(entries.values())


def _identity(entry: Any) -> str:
    name = isinstance(entry, dict) and (entry.get("mountPath") or entry.get("name"))  # a volume can be mounted twice
    return str(name or entry)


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


def mounts_at(pod: Object, folder: str) -> bool:
    """Whether the tests' container has a volume there, above it or below it."""
    [ours] = (container for container in pod["spec"]["containers"] if container["name"] == CONTAINER)
    places = (Path(mount.get("mountPath", "")) for mount in ours["volumeMounts"])
    return any(place.is_relative_to(folder) or Path(folder).is_relative_to(place) for place in places)


def with_driver(pod: Object, folder: str) -> Object:
    return _with_volume(pod, "accelci-driver", {"hostPath": {"path": folder}}, folder, readOnly=True)


def with_room_for_driver(pod: Object, folder: str) -> Object:
    """For a copy. Any user can write there, and no environment keeps it."""
    return _with_volume(pod, "accelci-driver", {"emptyDir": {}}, folder)


def only_on(pod: Object, hostnames: Sequence[str], resource: str) -> Object:
    """Keeps a pod that asks for no card to these nodes. It tolerates their taint, as one that asks for a card does."""
    key, named = "requiredDuringSchedulingIgnoredDuringExecution", {"key": HOSTNAME, "operator": "In"}
    affinity = pod["spec"].get("affinity", {})
    of_nodes, ours = affinity.get("nodeAffinity", {}), {"matchExpressions": [named | {"values": list(hostnames)}]}
    # A node needs to meet only one of the terms, so each of the runner's gets ours.
    terms = [merged(term, ours) for term in of_nodes.get(key, {}).get("nodeSelectorTerms") or [{}]]
    spec = pod["spec"] | {"affinity": affinity | {"nodeAffinity": of_nodes | {key: {"nodeSelectorTerms": terms}}}}
    toleration = {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
    return pod | {"spec": merged(spec, {"tolerations": [toleration]})}


def workers_pod(pod: Object, tag: str, limits: Mapping[str, str], env: Mapping[str, str]) -> Object:
    container = {"name": CONTAINER, "resources": {"limits": dict(limits)}, "env": _variables(env)}
    own = {"metadata": {"name": f"accelci-{tag}"}, "spec": {"containers": [container]}}
    return merged(pod, {"apiVersion": "v1", "kind": "Pod"} | own)


def split_kueue_labels(pod: Object) -> tuple[Object, dict[str, str]]:
    """The pod without them, and those labels."""
    labels = pod["metadata"]["labels"]
    theirs = {name: value for name, value in labels.items() if name.startswith("kueue.x-k8s.io/")}
    others = {name: value for name, value in labels.items() if name not in theirs}
    return pod | {"metadata": pod["metadata"] | {"labels": others}}, theirs


def restricted(pod: Object) -> Object:
    """With what Pod Security's `restricted` level demands, unless the runner has set it. That costs tests `sudo`."""
    of_pod = {"securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}}
    of_each = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}
    spec = merged(of_pod, pod["spec"])
    for key in spec.keys() & {"containers", "initContainers"}:
        spec[key] = [merged(of_each, container) for container in spec[key]]
    return pod | {"spec": spec}


def _variables(env: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in env.items()]
