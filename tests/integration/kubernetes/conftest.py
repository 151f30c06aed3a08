import pytest

from rig.gateway import Gateway
from support.backends import on_cluster


@pytest.fixture
def ascend(project, cluster):
    """A project whose runner has the cluster's four cards. No pod may be left once accelci has exited."""
    on_cluster(project, cluster, vendor="ascend", resource=cluster.resource)
    before = set(cluster.leftovers())
    yield project
    assert set(cluster.leftovers()) <= before


@pytest.fixture
def gateway(ascend, cluster):
    """The project's way to the cluster leads through it."""
    with Gateway(cluster) as started:
        kubeconfig = ascend.write("../through-the-gateway.json", started.kubeconfig())
        ascend.env |= {"KUBECONFIG": str(kubeconfig), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        yield started
