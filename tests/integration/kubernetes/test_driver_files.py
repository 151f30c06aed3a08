"""The Ascend runtime mounts the driver only with a card, and yet a set-up, a build and a controller need it."""

from pathlib import Path

import pytest

from rig.ascend_driver import AscendDriver
from support.backends import ON_CLUSTER
from support.project import REPOSITORY

pytestmark = ON_CLUSTER

IMPORT = "python3 -c 'import torch_npu'"
NO_CARD = "test ! -e /dev/davinci4"
VERSION = "grep Version= /usr/local/Ascend/driver/version.info"
TEST = "import torch\ndef test_it(): torch.ones(1, device='npu')"
RUNTIME_CLASS = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "ascend"}}


@pytest.fixture
def on_driver(ascend, cluster):
    """A claim stands for an image with CANN and torch_npu, since Pod Security allows no `mounts`."""
    with AscendDriver.loaded(cluster) as driver, cluster.holding(RUNTIME_CLASS | {"handler": "ascend"}):
        keys, claim = driver.image_keys(), ascend.root.parent.name.replace("_", "-")
        places = [mount.split(":") for mount in keys["mounts"]]
        mounts = [{"name": "image", "subPath": Path(source).name, "mountPath": target} for source, target, _ in places]
        # As a device plugin would. A pod that asks for no card has accelci's own value.
        worker = {"name": "worker", "volumeMounts": mounts, "env": [{"name": "ASCEND_VISIBLE_DEVICES", "value": "4"}]}
        volume = {"name": "image", "persistentVolumeClaim": {"claimName": claim}}
        pod = {"spec": {"containers": [worker], "volumes": [volume]}}
        ascend.runner |= {"runtime": "ascend", "width": 1, "env": keys["env"], "pod": pod}
        ascend.write("conftest.py", "import torch_npu")
        with cluster.claim_on(claim, Path(places[0][0]).parent):
            yield ascend


@pytest.mark.extended
def test_pods_without_a_card_have_the_drivers_files(on_driver):
    script = [IMPORT, VERSION, NO_CARD, "! touch /usr/local/Ascend/driver/new"]
    on_driver.pytest_suite(TEST, setup=script, build=script)
    run = on_driver.accelci("run").expect(0)
    assert run.outcomes() == {"test_it": "passed"}
    assert "plain session" not in " ".join(run.output.split())


@pytest.mark.extended
def test_they_get_them_where_the_nodes_with_cards_are_tainted_and_a_build_on_a_card_does(on_driver, cluster):
    suite = {"kind": "command", "command": "true", "devices": 0, "setup": [IMPORT, NO_CARD]}
    taint = f"{cluster.resource}=present:NoSchedule"
    on_driver.workflow({"job": suite}, {"busy_timeout": 20})
    cluster.kubectl("taint", "node", cluster.node, taint)
    try:
        on_driver.accelci("run").expect(0)
    finally:
        cluster.kubectl("taint", "node", cluster.node, f"{taint}-")
    on_driver.workflow({"job": suite | {"build": [IMPORT, VERSION], "build_devices": 1}})
    on_driver.accelci("run").expect(0)


@pytest.mark.extended
@pytest.mark.parametrize(("level", "keys"), [("baseline", {}), ("restricted", {"user": "1500:4242"})])
def test_where_the_nodes_folder_is_forbidden_they_get_a_copy(on_driver, cluster, level, keys):
    on_driver.pytest_suite(TEST, keys, setup=[IMPORT, NO_CARD], build=[IMPORT, NO_CARD])
    with cluster.enforcing(level):
        run = on_driver.accelci("run").expect(0)
    assert run.outcomes() == {"test_it": "passed"}
    assert "plain session" not in " ".join(run.output.split())


@pytest.mark.extended
def test_where_no_node_is_known_they_get_a_copy_too(on_driver, cluster):
    script = [IMPORT, VERSION, NO_CARD, "touch /usr/local/Ascend/driver/in-a-copy"]
    on_driver.workflow({"job": {"kind": "command", "command": " && ".join(script), "devices": 0}})
    cluster.kubectl("delete", "clusterrolebinding", "accelci-nodes")
    try:
        on_driver.accelci("run").expect(0)
    finally:
        cluster.kubectl("apply", "--validate=false", "--filename", REPOSITORY / "runners/kubernetes/role.yaml")
