"""An SSH host that restarts during a run."""

import subprocess

import pytest

from support.backends import journal, wait_for_start
from support.project import wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow, pytest.mark.xdist_group("ssh")]

TESTS = """
    import os, time, pytest
    @pytest.mark.parametrize("n", range(3))
    def test_it(n):
        assert open("built").read() == "once\\n" and os.path.exists("/opt/from-setup")
        while n == 1 and os.path.exists("/of-the-host/closed"): time.sleep(0.1)
"""


@pytest.fixture
def under_way(remote):
    """A run whose first test has passed, and whose second waits until the returned function is called."""
    project, [host] = remote.project, remote.remotes
    gate = "/usr/local/dcmi/closed"
    subprocess.run([*host.rig.prefix, "touch", gate], check=True)
    runner = {"devices": [4], "mounts": ["/usr/local/dcmi:/of-the-host"]}
    project.pytest_suite(TESTS, runner, setup="touch /opt/from-setup", build="echo once >>built")
    process = project.start("run")
    wait_for_start(project, "test_it[1]")
    return process, lambda: subprocess.run([*host.rig.prefix, "rm", gate], check=True)


def has_said(project, words):
    return any(words in event.get("text", "") for event in journal(project.root / "reports/latest"))


def attempts(run):
    return [[each["outcome"] for each in test["attempts"]] for test in run.tests().values()]


@pytest.mark.extended
def test_a_host_whose_engine_starts_after_its_sshd_rejoins_with_a_new_copy_and_build(remote, under_way):
    project, [host], (process, open_gate) = remote.project, remote.remotes, under_way
    host.end_sessions()
    host.rig.stop_engine()
    open_gate()
    wait_until(lambda: has_said(project, "waits for npu-a to come back") and host.sessions())
    assert not has_said(project, "npu-a is back")
    host.rig.start_engine()
    run = project.finish(process).expect(0)
    assert attempts(run) == [["passed"], ["not_run", "passed"], ["passed"]]
    assert "npu-a is back" in run.output


@pytest.mark.extended
def test_a_drained_host_restarts_and_rejoins_once_the_drain_is_lifted(remote, under_way):
    project, [host], (process, open_gate) = remote.project, remote.remotes, under_way
    there = "--host", host.address
    project.accelci("drain", *there).expect(0)
    try:
        wait_until(lambda: has_said(project, "grants no lease"))
        open_gate()
        project.accelci("drain", "--wait", *there).expect(0)
        host.end_sessions()
        wait_until(lambda: has_said(project, "npu-a is back"))
    finally:
        project.accelci("drain", "--lift", *there).expect(0)
    assert attempts(project.finish(process).expect(0)) == [["passed"]] * 3


@pytest.mark.extended
def test_a_host_whose_link_comes_back_rejoins_although_its_old_leases_were_alive(remote, under_way):
    project, [host], (process, open_gate) = remote.project, remote.remotes, under_way
    with host.cut_off():
        wait_until(lambda: has_said(project, "npu-a was lost"))
        open_gate()
    assert attempts(project.finish(process).expect(0)) == [["passed"], ["not_run", "passed"], ["passed"]]
    host.end_sessions()


@pytest.mark.extended
def test_the_run_ends_if_it_stays_away(remote, under_way):
    project, [host], (process, open_gate) = remote.project, remote.remotes, under_way
    with host.cut_off():
        run = project.finish(process).expect(3)
    assert [*run.outcomes().values()][:3] == ["passed", "not_run", "not_run"]
    open_gate()
    host.end_sessions()
    project.accelci("clean").expect(0)
