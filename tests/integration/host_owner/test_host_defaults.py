"""What a host's own set-up does to accelci: its cleaning of /var/tmp, its umask, TMOUT and its Docker context."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from accelci.errors import UsageError
from accelci.hosts.base import LocalHost
from accelci.hosts.devices import Quarantines
from accelci.hosts.locks import LockFolder
from accelci.hosts.registry import default_host
from rig import openeuler
from rig.needs import require
from support.backends import in_rig

OUTWAITS_TMOUT = """
import fcntl, pathlib, time
from accelci.agent.presets import removed_afterwards
from accelci.backends import folder_cache

folders = [folder_cache.take_cache(str(n), "a cache").parent for n in range(200)]
(scratch := pathlib.Path("scratch")).touch()
with removed_afterwards([str(scratch)]):
    time.sleep(1.5)
    assert scratch.exists(), "a running test has lost its files"
assert not any(folder_cache.lock(each, fcntl.LOCK_EX | fcntl.LOCK_NB) for each in folders), "a cache is unlocked"
"""


def clean_as_systemd_does(folder):
    """With its line for /var/tmp (tmpfiles.d/tmp.conf), but after 1 ms in place of 30 days."""
    require(shutil.which("systemd-tmpfiles"), "needs systemd-tmpfiles")
    (bystander := folder / "bystander").touch()
    time.sleep(0.05)
    subprocess.run(["systemd-tmpfiles", "--clean", "-"], input=f"q {folder} - - - 1ms", text=True, check=True)
    assert not bystander.exists()


def test_a_quarantine_and_a_drain_outlast_the_cleaning_of_old_files(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELCI_LOCKS", str(tmp_path / "accelci"))
    folder, quarantines = LockFolder(LocalHost()), Quarantines(LocalHost())
    quarantines.impose("ascend:1", "it smokes", "hand")
    quarantines.impose("ascend:2", "it is hot", "tool")
    folder.drain({})
    clean_as_systemd_does(tmp_path)
    assert [record.tag for record in folder.survey()] == ["drain", "ascend:1", "ascend:2"]


@pytest.mark.parametrize("gone", ["leases", "claims", "quarantine"])
def test_each_folder_is_made_again_for_every_user_whatever_the_umask(tmp_path, monkeypatch, gone):
    monkeypatch.setenv("ACCELCI_LOCKS", str(locks := tmp_path / "above/accelci"))
    folder, umask = LockFolder(LocalHost()), os.umask(0o077)
    try:
        folder.survey()
        (locks / gone).rmdir()
        folder.put(gone, "name", {})
    finally:
        os.umask(umask)
    modes = [path.stat().st_mode & 0o777 for path in (locks.parent, locks / gone, locks / gone / "name")]
    assert modes == [0o700, 0o777, 0o644]


@pytest.mark.root
def test_tmout_neither_unlocks_a_cache_nor_removes_a_running_tests_files(tmp_path):
    require(os.geteuid() == 0, "needs root")
    env = os.environ | {"TMOUT": openeuler.TMOUT, "ACCELCI_STATE": str(tmp_path)}
    command = [*openeuler.with_bash_as_sh(), sys.executable, "-c", OUTWAITS_TMOUT]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """The real command, which is also the judge of which engine is meant. It reaches none."""
    require(shutil.which("docker"), "needs docker")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    return lambda *args: subprocess.run(["docker", *args], capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("chosen", ["default", "rootless", "remote"])
@pytest.mark.parametrize(
    "variables",
    [{}, {"DOCKER_CONTEXT": "default"}, {"DOCKER_CONTEXT": "rootless"}, {"DOCKER_HOST": "unix:///named.sock"}],
)
def test_the_engine_is_the_one_that_docker_would_use(docker, monkeypatch, chosen, variables):
    docker("context", "create", "rootless", "--docker", "host=unix:///run/user/1000/docker.sock")
    docker("context", "create", "remote", "--docker", "host=ssh://ci@npu-01.invalid")
    docker("context", "use", chosen)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert default_host().address == docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")


def test_a_context_that_is_gone_is_named_and_stops_only_what_needs_an_engine(docker, project, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    with pytest.raises(UsageError, match="the Docker context 'gone' is not in"):
        default_host()
    project.workflow({"job": {"kind": "command", "command": "true"}})
    project.accelci("run", env={"DOCKER_CONTEXT": "gone", "DOCKER_HOST": ""}).expect(0)


@pytest.mark.engine
def test_a_run_follows_the_context(docker, project, rig):
    in_rig(project, rig)
    docker("context", "create", "rootless", "--docker", f"host={project.env.pop('DOCKER_HOST')}")
    docker("context", "use", "rootless")
    project.workflow({"job": {"kind": "command", "command": "true"}})
    project.accelci("run", env={"DOCKER_CONFIG": os.environ["DOCKER_CONFIG"]}).expect(0)
