import contextlib
import tempfile

import pytest

from support.backends import BackendUnderTest, on_cluster, over_ssh
from support.project import wait_until


@pytest.fixture(scope="session")
def fabric(ssh_client, tmp_path_factory):
    from rig.fabric import Fabric

    with Fabric.start(["node-a", "node-b", "node-c"], ssh_client, tmp_path_factory.getbasetemp()) as started:
        yield started


@pytest.fixture
def pair(project, ssh_client, fabric):
    """A project whose runner has the first two hosts. Nothing may be left on any host."""
    with tempfile.TemporaryDirectory() as project.env["TMPDIR"]:
        over_ssh(project, ssh_client, *fabric.hosts[:2])
        project.runner |= {"network": "host", "interface": "fabric0"}
        backend = BackendUnderTest("ssh", project, remotes=fabric.hosts)
        yield project
        for host in fabric.hosts:
            host.rig.reset_tools()
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not backend.leftovers(), seconds=30)
        assert backend.leftovers() == []


@pytest.fixture
def pods(project, cluster):
    """A project whose runner has the cluster's four cards. Nothing may be left there."""
    on_cluster(project, cluster, vendor="ascend", resource=cluster.resource)
    before = set(cluster.leftovers())
    yield project
    wait_until(lambda: set(cluster.leftovers()) <= before)
