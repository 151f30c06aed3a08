import pytest

from support.backends import on_cluster


@pytest.fixture
def ascend(project, cluster):
    """A project whose runner has the cluster's four cards. No pod may be left once accelci has exited."""
    on_cluster(project, cluster, vendor="ascend", resource=cluster.resource)
    before = set(cluster.leftovers())
    yield project
    assert set(cluster.leftovers()) <= before
