import contextlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.backends import BackendUnderTest, over_ssh
from support.project import wait_until


def _place(project, client, hosts):
    """Nothing may be left on any side. The scratch folder is short enough for ssh's sockets to go in it."""
    with tempfile.TemporaryDirectory() as project.env["TMPDIR"]:
        over_ssh(project, client, *hosts)
        backend = BackendUnderTest("ssh", project, remotes=hosts)
        yield backend
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not backend.leftovers(), seconds=20)
        assert backend.leftovers() == []


@pytest.fixture
def remote(project, ssh_client, ssh_host):
    """A project whose runner has one host, with five cards."""
    yield from _place(project, ssh_client, (ssh_host,))


@pytest.fixture(scope="module")
def small_hosts(ssh_client, tmp_path_factory):
    from rig.ssh import SshHost

    with contextlib.ExitStack() as cleanup, ThreadPoolExecutor() as pool:

        def start(name, ids):
            host = cleanup.enter_context(SshHost.start(name, ssh_client, tmp_path_factory.getbasetemp()))
            host.rig.tools.ascend(ids)
            return host

        yield tuple(pool.map(start, ["npu-b", "npu-c"], [[0, 1], [2]]))


@pytest.fixture
def fleet(project, ssh_client, ssh_host, small_hosts):
    """Three hosts, with three cards, two and one."""
    ssh_host.rig.tools.ascend([0, 1, 2])
    try:
        yield from _place(project, ssh_client, (ssh_host, *small_hosts))
    finally:
        ssh_host.rig.reset_tools()


@pytest.fixture
def two_hosts(project, ssh_client, small_hosts):
    """With two cards and one."""
    yield from _place(project, ssh_client, small_hosts)


@pytest.fixture
def hardened(project, ssh_client, hardened_host):
    """A project whose runner has one host, with openEuler's settings."""
    yield from _place(project, ssh_client, (hardened_host,))


@pytest.fixture
def log_in(ssh_client, monkeypatch):
    """Makes accelci's own object for a host, in this process."""
    from accelci.hosts.ssh import SshHost

    monkeypatch.setenv("PATH", f"{ssh_client.folder}:{os.environ['PATH']}")
    made = []
    yield lambda address: made.append(SshHost(address)) or made[-1]
    for host in made:
        host._lose("the test is over")
