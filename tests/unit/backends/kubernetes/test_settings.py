"""What can be told without a cluster."""

import pytest
import yaml

from accelci.app.workspace import Workspace
from accelci.backends.kubernetes.backend import Node, nodes_for
from accelci.backends.kubernetes.manifest import mounts_at, only_on, runners_pod
from accelci.config.settings import Runner
from accelci.errors import UsageError
from support.project import REPOSITORY

CARDS = {"backend": "kubernetes", "image": "i", "vendor": "ascend", "resource": "huawei.com/Ascend910B2"}


def runner_of(project, runner):
    project.runner = {}
    file = project.workflow({"unit": {"kind": "pytest"}}, runner)
    return Workspace(file).plan().cells[0].runner


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"image": None}, "needs an 'image'"),
        ({"resource": None}, "need the cards' 'resource'"),
        ({"vendor": "cpu"}, "'resource' is for cards"),
        ({"backend": "docker"}, "'resource' is for pods"),
        ({"devices": [0]}, "the cluster chooses the 'devices'"),
        ({"probe": "true"}, "the cluster looks after the cards"),
        ({"privileged": True}, "under 'pod'"),
        ({"user": "ci"}, "UID or UID:GID"),
        ({"namespace": "../nodes"}, "not a namespace's name"),
        ({"pod": ["spec"]}, "must be a mapping"),
        ({"pod": {"spec": {"hostNetwrk": True}}}, "Did you mean 'hostNetwork'?"),
        ({"pod": {"spec": {"hostNetwork": "maybe"}}}, "pod.spec.hostNetwork must be true or false"),
        ({"pod": {"spec": {"volumes": {"name": "a"}}}}, "pod.spec.volumes must be a list"),
        ({"pod": {"spec": {"containers": [{"name": "main"}]}}}, "is named worker"),
        ({"tolerations": [{"tolerationSeconds": "long"}]}, "tolerationSeconds must be a whole number"),
    ],
)
def test_a_wrong_key_is_named(project, keys, words):
    with pytest.raises(UsageError) as refusal:
        runners_pod("box", runner_of(project, CARDS | keys), "tag")
    assert words in str(refusal.value)


def test_the_patch_is_typed_and_merges_by_name(project):
    worker = {"name": "worker", "env": [{"name": "N", "value": 1}], "securityContext": {"runAsUser": 7}}
    volumes = [{"name": "accelci-shm", "emptyDir": {"sizeLimit": "2Gi"}}, {"name": "data", "emptyDir": {}}]
    patch = {"metadata": {"labels": {"team": 3}}, "spec": {"hostIPC": True, "containers": [worker], "volumes": volumes}}
    pod = runners_pod("box", runner_of(project, CARDS | {"pod": patch, "user": "5:6", "env": {"PATH": "/x"}}), "tag")
    [container] = pod["spec"]["containers"]
    assert (pod["spec"]["hostIPC"], pod["metadata"]["labels"]["team"], container["image"]) == (True, "3", "i")
    assert container["env"] == [{"name": "PATH", "value": "/x"}, {"name": "N", "value": "1"}]
    assert container["securityContext"] == {"runAsUser": 7, "runAsGroup": 6}
    assert [volume["emptyDir"] for volume in pod["spec"]["volumes"]] == [{"medium": "Memory", "sizeLimit": "2Gi"}, {}]


@pytest.mark.parametrize(("place", "covers"), [("/a", True), ("/a/b", True), ("/a/b/lib", True), ("/a/bc", False)])
def test_a_runners_own_mount_of_the_driver_is_found(project, place, covers):
    assert mounts_at(runners_pod("box", runner_of(project, CARDS | {"mounts": [f"/x:{place}"]}), ""), "/a/b") == covers


def test_keeping_a_pod_to_the_nodes_with_cards_never_widens_the_runners_affinity():
    key = "requiredDuringSchedulingIgnoredDuringExecution"
    zones = [{"key": "zone", "operator": "In", "values": [zone]} for zone in "ab"]
    theirs = {key: {"nodeSelectorTerms": [{"matchExpressions": [zone]} for zone in zones]}}
    pod = only_on({"spec": {"affinity": {"nodeAffinity": theirs}}}, ["n"], "npu")
    ours = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["n"]}
    terms = pod["spec"]["affinity"]["nodeAffinity"][key]["nodeSelectorTerms"]
    assert terms == [{"matchExpressions": [zone, ours]} for zone in zones]


def test_the_shipped_runner_names_hamis_scheduler_and_runtime(project):
    written = yaml.safe_load((REPOSITORY / "runners/kubernetes/hami-ascend.yaml").read_text())
    spec = runners_pod("box", runner_of(project, written), "tag")["spec"]
    assert (spec["schedulerName"], spec["runtimeClassName"]) == ("hami-scheduler", "ascend")
    assert spec["automountServiceAccountToken"] is False


def test_a_hami_node_counts_its_chips_and_not_its_slices():
    def node(name, count, **annotations):
        return {"metadata": {"name": name, "annotations": annotations}, "status": {"capacity": count}}

    class Listing:
        def call(self, *_, **__):
            chips = {"hami.io/node-register-Ascend910B2": '[{"id": "a"}, {"id": "b"}]'}
            nodes = [node("hami", {CARDS["resource"]: "16"}, **chips), node("plain", {CARDS["resource"]: "4"})]
            return {"items": [*nodes, node("control", {"cpu": "8"})]}

    assert nodes_for(Listing(), {"spec": {}}, Runner(resource=CARDS["resource"])) == [
        Node("plain", 4, None, "plain"),
        Node("hami", 2, None, "hami"),
    ]
