"""The pytest plugin that offers the rig."""

import pytest

from rig.needs import require
from rig.tools import FakeTools


@pytest.fixture(scope="session")
def session_rig():
    from rig.host import Rig, lacking  # the Docker SDK is slow to import

    reason = lacking()
    require(reason is None, reason)
    with Rig.start() as started:
        yield started


@pytest.fixture
def rig(session_rig):
    session_rig.reset()
    return session_rig


@pytest.fixture
def fake_tools(tmp_path_factory):
    """Put `fake_tools.path` on the PATH. It holds no tool until `ascend` or `mlu` is called."""
    return FakeTools(tmp_path_factory.mktemp("tools"))


@pytest.fixture(scope="session")
def ssh_client(tmp_path_factory):
    from rig.host import lacking
    from rig.ssh import Client, lacking_ssh

    reason = lacking() or lacking_ssh()
    require(reason is None, reason)
    return Client(tmp_path_factory.mktemp("ssh"))


@pytest.fixture(scope="session")
def ssh_host(ssh_client, tmp_path_factory):
    """It cannot see any test's folder."""
    from rig.ssh import SshHost

    with SshHost.start("npu-a", ssh_client, tmp_path_factory.getbasetemp()) as started:
        yield started


@pytest.fixture(scope="session")
def hardened_host(ssh_client, tmp_path_factory):
    """As `ssh_host`, with the settings of `rig.openeuler`."""
    from rig.ssh import SshHost

    with SshHost.start("euler", ssh_client, tmp_path_factory.getbasetemp(), hardened=True) as started:
        yield started


@pytest.fixture(scope="session")
def cluster():
    """Give its tests the marks `support.backends.ON_CLUSTER`."""
    from rig.cluster import Cluster, lacking

    reason = lacking()
    require(reason is None, reason)
    with Cluster.start() as started:
        yield started
