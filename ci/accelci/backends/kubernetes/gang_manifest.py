"""From one worker's pod to the objects of a gang: an Indexed Job, its headless Service, and Volcano's PodGroup."""

from accelci.backends.kubernetes.api import Object
from accelci.backends.kubernetes.manifest import CONTAINER, HOSTNAME, merged, split_kueue_labels
from accelci.protocol.client import LEASE_VARIABLE

GANG_LABEL, INDEX = "accelci/gang", "batch.kubernetes.io/job-completion-index"
_VOLCANO, _VOLCANO_API, _VOLCANO_QUEUE = "volcano", "scheduling.volcano.sh/v1beta1", "scheduling.volcano.sh/queue-name"


def node_pod(pod: Object, *, apart: bool) -> Object:
    """The gang takes the name of `pod`. With `apart`, no two of its pods may share a machine."""
    name = pod["metadata"]["name"]
    others = {"labelSelector": {"matchLabels": {GANG_LABEL: name}}, "topologyKey": HOSTNAME}
    rule: Object = {"requiredDuringSchedulingIgnoredDuringExecution": [others]}
    if not apart:
        rule = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": others}]}
    own_tag = {"name": LEASE_VARIABLE, "value": "", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    spec = {
        "subdomain": name,
        "affinity": {"podAntiAffinity": rule},
        "containers": [{"name": CONTAINER, "env": [own_tag]}],
    }
    if pod["spec"].get("hostNetwork") and "dnsPolicy" not in pod["spec"]:
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    metadata = {"labels": {GANG_LABEL: name}}
    if _is_for_volcano(pod):
        metadata["annotations"] = {"scheduling.k8s.io/group-name": name}
    return merged(pod, {"metadata": metadata, "spec": spec})


def _is_for_volcano(pod: Object) -> bool:
    return bool(pod["spec"].get("schedulerName") == _VOLCANO)


def job_of(pod: Object, count: int, owner: Object) -> Object:
    """Kueue admits a Job as a whole, so its labels move there from the pod."""
    pod, for_kueue = split_kueue_labels(pod)
    metadata = {key: value for key, value in pod["metadata"].items() if key != "name"}
    spec = {
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": count,
        "backoffLimitPerIndex": 0,  # a lost pod is not replaced, and the others stay until their logs are in
        "suspend": bool(for_kueue),
        "template": {"metadata": metadata, "spec": pod["spec"]},
    }
    own = merged(_metadata(pod, owner), {"labels": for_kueue})
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": own, "spec": spec}


def companions_of(pod: Object, count: int, job: Object, namespace: str) -> dict[str, Object]:
    """By their path in the API. They belong to the Job, so they go with it."""
    name = job["metadata"]["name"]
    metadata = _metadata(pod, {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]})
    headless = {"clusterIP": "None", "selector": {GANG_LABEL: name}, "publishNotReadyAddresses": True}
    objects = {"services": {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": headless}}
    if _is_for_volcano(pod):
        named = {
            "queue": pod["metadata"]["annotations"].get(_VOLCANO_QUEUE),
            "priorityClassName": pod["spec"].get("priorityClassName"),
        }
        spec = {"minMember": count} | {key: value for key, value in named.items() if value}
        group = {"apiVersion": _VOLCANO_API, "kind": "PodGroup", "metadata": metadata, "spec": spec}
        objects[f"/apis/{_VOLCANO_API}/namespaces/{namespace}/podgroups"] = group
    return objects


def _metadata(pod: Object, owner: Object) -> Object:
    return {"name": pod["metadata"]["name"], "labels": pod["metadata"]["labels"], "ownerReferences": [owner]}
