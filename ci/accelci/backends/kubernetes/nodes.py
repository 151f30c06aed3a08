"""What the nodes that a runner may use have to offer."""

import contextlib
import json
from dataclasses import dataclass

from accelci.backends.kubernetes.api import Api, Object
from accelci.backends.kubernetes.patch import merged

_ARCHITECTURE = "kubernetes.io/arch"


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
