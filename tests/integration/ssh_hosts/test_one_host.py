"""What reaching a host over SSH adds: logging in, the source's way there, and its lock folder."""

import json
import os
import random
import subprocess

import pytest

from accelci.hosts import lease_processes
from rig.ssh import USER_ID
from support.backends import wait_for_start
from support.owner import wait_for_runs
from support.project import wait_until

pytestmark = [pytest.mark.engine, pytest.mark.xdist_group("ssh")]


def test_hosts_that_cannot_be_used_are_passed_over_and_may_be_the_wider_ones(remote, ssh_client):
    project, [host] = remote.project, remote.remotes
    ssh_client.add("stranger", host.ip)  # its key is not known
    down = ["ssh://stranger", f"{host.address}:2222"]
    suites = {
        "one": {"kind": "command", "command": "true"},
        "six": {"kind": "command", "command": "true", "devices": 6},
    }
    project.workflow(suites, {"hosts": [*down, host.address]})
    run = project.accelci("run").expect(3)
    assert run.outcomes() == {"one": "passed", "six": "not_run"}
    said = " ".join(run.output.split())
    assert "stranger cannot be reached: Host key verification failed" in said
    assert "npu-a:2222 cannot be reached" in said

    listed = project.accelci("devices").expect(3)
    assert listed.output.count("npu-a ") == len(host.rig.ascend_ids)
    assert "stranger cannot be reached" in listed.output

    project.workflow(suites, {"hosts": down})
    run = project.accelci("run").expect(3)
    assert [(test["outcome"], test["reason"]) for test in run.tests().values()] == [("not_run", "machine")] * 2


@pytest.mark.extended
@pytest.mark.slow
def test_only_what_changed_travels_and_no_write_of_a_test_is_kept(remote):
    project, [host] = remote.project, remote.remotes
    project.write("large", random.Random(0).randbytes(4_000_000))
    project.write("gone", "soon")
    project.write("a folder/名字\n", "first")
    project.write("tool", "#!/bin/sh\n").chmod(0o755)
    (project.root / "link").symlink_to("tool")
    os.link(project.root / "tool", project.root / "twin")
    project.commit()
    look = "./link && ./twin && cksum large && cat 'a folder'/* && stat -c ' %Y' tool && ls && git log --format=%s"
    command = f"{look} && echo spoiled >large && touch extra && ! ls /accelci/store"
    suites = {"look": {"kind": "command", "command": command, "setup": "date +%N >/opt/made"}}
    project.workflow(suites, {"user": "tester"})

    def run_and_measure():
        before = host.bytes_received()
        run = project.accelci("run").expect(0)
        return run, host.bytes_received() - before

    expected = subprocess.check_output(["cksum", "large"], cwd=project.root, text=True)
    changed = int((project.root / "tool").stat().st_mtime)
    run, sent = run_and_measure()
    assert run.log("look").startswith(f"{expected}first {changed}\n")
    assert "\ngone\n" in run.log("look")
    assert "making the environment" in run.output
    assert 8_000_000 < sent < 10_000_000  # git has it too

    project.write("a folder/名字\n", "later")
    (project.root / "gone").unlink()
    run, sent = run_and_measure()
    assert run.log("look").startswith(f"{expected}later {changed}\n")
    assert {"gone", "extra"}.isdisjoint(run.log("look").split())
    assert "making the environment" not in run.output
    assert sent < 2_000_000
    project.accelci("clean", "--older-than", "0").expect(0)


def test_docker_host_may_name_one_behind_a_jump_host_and_a_shell_there_loses_no_output(remote, ssh_client):
    project, [host] = remote.project, remote.remotes
    ssh_client.add("inner", "127.0.0.1", host.key, jump=host.name)
    del project.runner["hosts"]
    project.workflow({"job": {"kind": "command", "command": "true"}})
    process = project.start("shell", "-c", "cat; seq 300000", env={"DOCKER_HOST": "ssh://inner"}, stdin=subprocess.PIPE)
    output, _ = process.communicate("typed\n", timeout=120)
    assert process.returncode == 0, output
    assert "job/box on inner" in output
    assert output.endswith("typed\n" + "".join(f"{n}\n" for n in range(1, 300001)))
    assert not project.locks.exists()


@pytest.mark.extended
@pytest.mark.slow
def test_more_leases_than_sshd_has_sessions_for_two_runners_of_one_host(remote):
    project, [host] = remote.project, remote.remotes
    wait = "touch here-$ACCELCI_LEASE; until [ $(ls here-* | wc -l) = 12 ]; do sleep 0.3; done"
    runner = project.runner | {"vendor": "cpu", "devices": 12}
    runners = {"one": runner, "two": runner | {"hosts": [f"ssh://ci@{host.name}"]}}
    suites = {f"s{n}": {"kind": "command", "command": wait, "timeout": 90} for n in range(6)}
    project.write("accelci.yaml", json.dumps({"name": "ci", "runners": runners, "suites": suites}))
    run = project.accelci("run").expect(0)
    attempts = [test["attempts"][0] for cell in run.results["cells"] for test in cell["tests"]]
    assert sorted((each["host"], *each["devices"]) for each in attempts) == [("npu-a", n) for n in range(12)]


def test_what_a_run_on_the_host_left_is_ended_before_its_card_is_used(remote):
    project, [host] = remote.project, remote.remotes
    project.workflow({"job": {"kind": "command", "command": "true"}}, {"devices": [4]})
    subprocess.run(["mkdir", "-p", host.locks / "leases"], user=USER_ID, cwd="/", check=True)
    tag = "0123456789ab-1"
    scratch = host.home / f"accelci-{tag}"

    def start(script, lease):
        who = {"user": USER_ID, "group": host.rig.node_group, "start_new_session": True}
        return subprocess.Popen(["/bin/sh", "-c", script], env={"ACCELCI_LEASE": lease}, cwd="/", **who)

    # It ignores SIGTERM, as does its child, which has no tag.
    stray = start(f"trap '' TERM; env -i sh -c 'echo $$ >{scratch}; exec sleep 90' & exec sleep 90", tag)
    bystander = start("exec sleep 90", f"{tag}0")
    note = lease_processes.note_on(stray.pid)
    note["session"][1] = USER_ID
    (host.locks / "leases" / tag).write_text(f"ascend:4\n{json.dumps(note)}\n")
    try:
        child = wait_until(lambda: scratch.exists() and scratch.read_text().strip())
        process = project.start("run")
        wait_for_start(project, "job")
        assert (stray.poll(), bystander.poll()) == (-9, None)
        assert subprocess.run(["readlink", f"/proc/{child}/exe"], capture_output=True).stdout == b""
        assert not scratch.exists()
        project.finish(process).expect(0)
    finally:
        for each in (stray, bystander):
            each.kill()
            each.wait()


@pytest.mark.extended
def test_its_owner_drains_it_and_cancels_a_run_from_another_machine(remote):
    project, [host] = remote.project, remote.remotes
    there = "--host", host.address
    project.workflow({"job": {"kind": "command", "command": "sleep 100"}})
    project.accelci("drain", "--wait", *there).expect(0)
    try:
        process = project.start("run")
        wait_for_runs(project, ["waiting"], *there)
    finally:
        project.accelci("drain", "--lift", *there).expect(0)
    [run] = wait_for_runs(project, ["running"], *there)
    project.accelci("cancel", run["id"], *there).expect(0)
    project.finish(process).expect(143)
    shell = [
        "shell",
        "--vendor",
        "ascend",
        "--ids",
        host.rig.ascend_ids[-1],
        "--image",
        host.rig.image,
        "-c",
        "echo on $ACCELCI_DEVICES",
    ]
    assert f"on {host.rig.ascend_ids[-1]}" in project.accelci(*shell, *there).expect(0).output
