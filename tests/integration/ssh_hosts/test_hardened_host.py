"""A host with openEuler's settings, and an sshd that is slow, crowded or gone."""

import contextlib
import subprocess
import threading

import pytest

from accelci.errors import MachineError
from accelci.hosts.base import HostLost
from accelci.hosts.devices import Quarantines
from accelci.hosts.locks import LockFolder
from rig import openeuler
from support.project import wait_until

pytestmark = [pytest.mark.engine, pytest.mark.xdist_group("ssh")]


@contextlib.contextmanager
def appended(file, text):
    before = file.read_text()
    file.write_text(before + text)
    try:
        yield
    finally:
        file.write_text(before)


def test_the_profile_is_in_force(hardened_host, ssh_client):
    ssh = [ssh_client.folder / "ssh", hardened_host.name]
    done = subprocess.run([*ssh, "sh -c 'echo; echo ${BASH:+bash} $TMOUT $(umask)'"], capture_output=True, text=True)
    assert done.stdout.endswith("\nbash 1 0077\n")
    assert openeuler.BANNER in done.stderr
    forwarded = subprocess.run([*ssh, "-W", "127.0.0.1:22"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "administratively prohibited" in forwarded.stderr
    rig = hardened_host.rig
    assert rig.client.containers.run(rig.image, ["sh", "-c", "umask"], network_mode="none", remove=True) == b"0027\n"


@pytest.mark.extended
@pytest.mark.slow
def test_a_whole_run_passes_there_and_from_such_a_machine(hardened):
    project = hardened.project
    project.prefix = openeuler.with_bash_as_sh(project.prefix)
    project.pytest_suite(
        """
        import os, pathlib, time, pytest
        @pytest.mark.parametrize("n", range(3))
        def test_narrow(n):
            time.sleep(2.5)
            assert os.access("/opt/from-setup", os.R_OK) and os.path.exists("built")
        @pytest.mark.devices(2)
        def test_wide():
            pathlib.Path("made.bin").write_bytes(bytes(range(256)) * 20000)
        """,
        {"user": "tester"},
        setup="touch /opt/from-setup",
        build="touch built",
        artifacts=["made.bin"],
    )
    run = project.accelci("run", env={"TMOUT": openeuler.TMOUT}).expect(0)
    assert [[each["outcome"] for each in test["attempts"]] for test in run.tests().values()] == [["passed"]] * 4
    assert "warning" not in run.output
    [made] = run.folder.glob("artifacts/*/made.bin")
    assert made.read_bytes() == bytes(range(256)) * 20000


def test_without_forwarding_a_shell_loses_no_output_after_its_input_has_ended(hardened):
    project = hardened.project
    project.workflow({"job": {"kind": "command", "command": "true"}})
    process = project.start("shell", "-c", "cat; seq 300000", stdin=subprocess.PIPE)
    output, _ = process.communicate("typed\n", timeout=120)
    assert output.endswith("typed\n" + "".join(f"{n}\n" for n in range(1, 300001)))


def test_an_engine_that_no_route_reaches_is_named_with_dockers_own_words(hardened_host, log_in):
    with pytest.raises(MachineError, match=r"unix:///absent on euler cannot be reached.*/absent"):
        log_in(hardened_host.address).route_to("unix:///absent")


def test_the_engine_of_its_docker_context_is_used(hardened_host, log_in):
    host = log_in(hardened_host.address)
    choose = 'docker context create rootless --docker "host=$DOCKER_HOST" && docker context use rootless'
    settings = f"export DOCKER_CONFIG={hardened_host.home}/rootless\n"
    with appended(hardened_host.home / ".bashrc", settings):
        assert host.shell(choose, []).wait() == 0
    with appended(hardened_host.home / ".bashrc", f"{settings}unset DOCKER_HOST\n"):
        assert host.engine_address() == hardened_host.rig.docker_host


def test_a_runs_finding_changes_a_quarantine_with_only_the_listed_tools(hardened_host, log_in):
    quarantines = Quarantines(log_in(hardened_host.address))
    try:
        for reason in ("hot", "hotter"):
            quarantines.impose("ascend:9", reason, "tool")
        assert quarantines.all()["ascend:9"].reason == "hotter"
    finally:
        quarantines.lift("ascend:9")


def test_a_banner_is_never_the_reason(hardened_host, log_in):
    with pytest.raises(HostLost, match=r"euler cannot be reached: stranger@\S+ Permission denied"):
        log_in("ssh://stranger@euler").check()
    host = log_in(hardened_host.address)
    waiting = host.shell("cat", [])
    hardened_host.end_sessions()
    waiting.wait()
    wait_until(lambda: host._lost)
    with pytest.raises(HostLost, match="euler was lost") as lost:
        host.check()
    assert openeuler.BANNER[:-1] not in str(lost.value)


def test_what_ssh_said_before_the_login_is_not_the_reason_either(hardened_host, ssh_client, log_in):
    host, known = log_in(hardened_host.address), ssh_client.known_hosts.read_text()
    ssh_client.known_hosts.write_text("")
    try:
        with appended(ssh_client.config, "Host euler\n  StrictHostKeyChecking accept-new\n"):
            host.check()
    finally:
        ssh_client.known_hosts.write_text(known)
    hardened_host.end_sessions()
    wait_until(lambda: host._lost)
    with pytest.raises(HostLost, match="euler was lost") as lost:
        host.check()
    assert "Permanently added" not in str(lost.value)


def test_a_dropped_login_is_tried_again_and_costs_no_lease(hardened_host, log_in, monkeypatch):
    host = log_in(hardened_host.address)
    folder = LockFolder(host)

    def hold(n):
        return folder.hold("leases", f"0123456789ab-{n}", [f"cpu:{n}"], {})

    with contextlib.ExitStack() as crowd:
        crowd.enter_context(hardened_host.crowded())
        threading.Timer(0.5, crowd.close).start()
        holds = [hold(n) for n in range(8)]
    with hardened_host.crowded(), monkeypatch.context() as impatient:
        impatient.setattr("accelci.hosts.ssh._LOGIN_DELAYS", (0, 0.1))
        with pytest.raises(MachineError, match="euler takes no further login"):
            hold(8)
        assert [record.alive for record in folder.survey()] == [True] * 8
    for each in [*holds, hold(8)]:
        each.release()
    assert folder.survey() == []


def hanging(program):
    return f"{program}() {{ /bin/sleep 60; }}; export -f {program}"


@pytest.mark.variants
@pytest.mark.parametrize(
    ("hangs", "ask", "said"),
    [
        ("/bin/sleep 60", lambda host: host.check(), "its login shell did not start `sh` in 2 s"),
        (hanging("stat"), lambda host: host.owning_groups(["/"]), "a command on euler gave no answer in 2 s"),
        (hanging("flock"), lambda host: LockFolder(host).drain({}), "lock folder of euler gave no answer in 2 s"),
        (hanging("flock"), lambda host: LockFolder(host).hold("claims", "a", [], {}), "folder of euler gave no answer"),
    ],
)
def test_a_host_that_answers_ssh_and_nothing_else_is_not_waited_for(
    hardened_host, log_in, monkeypatch, hangs, ask, said
):
    host = log_in(hardened_host.address)
    host.check()
    for limit in ("ssh.LOGIN_SECONDS", "base.ANSWER_SECONDS", "locks.ANSWER_SECONDS"):
        monkeypatch.setattr(f"accelci.hosts.{limit}", 2)
    with appended(hardened_host.home / ".bashrc", f"{hangs}\n"), pytest.raises(MachineError, match=said):
        ask(host)
    hardened_host.end_sessions()
