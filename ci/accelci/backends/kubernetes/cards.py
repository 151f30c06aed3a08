"""The cards that a cluster's nodes offer, and those that a device plugin has given to a pod."""

import contextlib
import json
import re
from dataclasses import dataclass

from accelci.backends.kubernetes.api import Api, Object
from accelci.backends.kubernetes.manifest import merged
from accelci.protocol.client import AgentClient

_ARCHITECTURE = "kubernetes.io/arch"
# The nodes of whole cards, and the variable that instructs the vendor's container runtime.
_SIGNS = {
    "ascend": (r"davinci([0-9]{1,2})", "ASCEND_VISIBLE_DEVICES"),
    "mlu": (r"cambricon_dev([0-9]+)", "CAMBRICON_VISIBLE_DEVICES"),
    "nvidia": (None, "NVIDIA_VISIBLE_DEVICES"),  # a node's number is not nvidia-smi's index
}
_LIST_NODES = "cd /dev; echo *"


@dataclass(frozen=True)
class Node:
    name: str
    cards: int  # or cores, where there is no resource
    architecture: str | None


def nodes_for(api: Api, pod: Object, resource: str | None) -> list[Node]:
    """Those that have any, the largest first. One that is down or cordoned counts, as a sick card does on a host."""
    selector = ",".join(f"{label}={value}" for label, value in pod["spec"].get("nodeSelector", {}).items())
    found = api.call("GET", "/api/v1/nodes", labelSelector=selector, resourceVersion="0")["items"]
    nodes = [
        Node(node["metadata"]["name"], _count(node, resource), node["metadata"].get("labels", {}).get(_ARCHITECTURE))
        for node in found
    ]
    return sorted((node for node in nodes if node.cards), key=lambda node: (-node.cards, node.name))


def near(pod: Object, nodes: list[Node]) -> Object:
    """What a pod without cards builds must run on the nodes with cards. Those also have the image and its runtime."""
    if not nodes:
        return pod
    labels = [node.name[:63].rstrip(".-") for node in nodes]  # a label holds no more
    named = {"key": "kubernetes.io/hostname", "operator": "In", "values": labels}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [named]}}]
    spec = {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
        "nodeSelector": {_ARCHITECTURE: nodes[0].architecture} if nodes[0].architecture else {},
    }
    return merged(pod, {"spec": spec})


def _count(node: Object, resource: str | None) -> int:
    amount = str(node["status"].get("capacity", {}).get(resource or "cpu", ""))
    # HAMi advertises each chip once for every slice that it could hold, and lists the chips themselves here.
    chips = node["metadata"].get("annotations", {}).get(f"hami.io/node-register-{(resource or '').rpartition('/')[2]}")
    with contextlib.suppress(ValueError, TypeError):
        return len(json.loads(chips))
    return int(amount) if amount.isdigit() else int(bool(amount))


def card_ids(agent: AgentClient, vendor: str, count: int) -> list[int]:
    """Physical ids. None at all, unless they are as many as were granted."""
    node, variable = _SIGNS.get(vendor, (None, ""))
    found: set[int] = set()
    if node:
        agent.spawn(["/bin/sh", "-c", _LIST_NODES], cwd="/", env={})
        names = agent.await_exit()[0].output.decode(errors="replace").split()
        found = {int(match[1]) for name in names if (match := re.fullmatch(node, name))}
    if len(found) != count and re.fullmatch(r"[0-9]{1,6}(,[0-9]{1,6})*", agent.environ.get(variable, "")):
        found = set(map(int, agent.environ[variable].split(",")))
    return sorted(found) if len(found) == count else []
