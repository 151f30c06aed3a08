"""Cambricon under HAMi. The stock scheduler stands in for HAMi's, so the node must offer the count too."""

import json

import pytest

from support.backends import ON_CLUSTER, on_cluster
from support.project import wait_until

pytestmark = ON_CLUSTER

VMLU, VMEMORY, VCORE = (f"cambricon.com/{name}" for name in ("vmlu", "mlu.smlu.vmemory", "mlu.smlu.vcore"))


@pytest.fixture
def two_mlus(cluster):
    def advertise(amounts):
        patch = json.dumps({"status": {"capacity": amounts, "allocatable": amounts}})
        cluster.kubectl("patch", "node", cluster.node, "--subresource=status", "--type=merge", f"--patch={patch}")

    amounts = {VMLU: "20", VCORE: "200", VMEMORY: "182"}
    advertise(amounts)
    yield
    advertise(dict.fromkeys(amounts))


@pytest.mark.extended
def test_a_pod_asks_for_one_whole_mlu_and_a_wider_test_is_too_wide(project, cluster, two_mlus):
    on_cluster(project, cluster, vendor="mlu", resource=VMLU)
    job = {"kind": "command", "command": "sleep 1"}
    project.workflow({"all": job | {"devices": "all"}, "two": job | {"devices": 2}})
    assert f"which has 2 on {cluster.node}" in project.accelci("devices").expect(0).output
    run = project.start("run")

    def limits():
        found = (pod["spec"]["containers"][0]["resources"].get("limits", {}) for pod in cluster.pods())
        return next((each for each in found if VMLU in each), None)

    assert wait_until(limits) == {VMLU: "1", VCORE: "100", VMEMORY: "91"}
    done = project.finish(run)
    assert done.outcomes() == {"all": "passed", "two": "skipped"}
