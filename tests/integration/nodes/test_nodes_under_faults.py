"""What becomes of a test on two SSH hosts when a node, a link, a card or accelci fails. Nothing may be left."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from support.backends import card_containers, processes_marked
from support.nodes import SECONDS, events_so_far, nodes_of, wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow, pytest.mark.extended, pytest.mark.xdist_group("fabric")]

_GATE = "/usr/local/dcmi/closed"
WAITS = "while [ -e /of-the-host/closed ]; do sleep 0.1; done"


@contextlib.contextmanager
def closed(*hosts):
    """Until then, the test waits on these hosts."""
    for host in hosts:
        subprocess.run([*host.rig.prefix, "touch", _GATE], check=True)
    try:
        yield
    finally:
        for host in hosts:
            subprocess.run([*host.rig.prefix, "rm", _GATE], check=True)


def start(project, hosts, *args, script=WAITS, **keys):
    runner = {"hosts": [host.address for host in hosts], "mounts": ["/usr/local/dcmi:/of-the-host"]}
    project.workflow({"job": {"kind": "command", "command": script, "nodes": 2, **keys}}, runner)
    return project.start("run", *args)


def running(project):
    """The pid of the test on each node, once both have one."""

    def pids():
        found = [processes_marked(f"ACCELCI_NODE_RANK={rank}") for rank in (0, 1)]
        ours = processes_marked(f"{project.root.parent}/")
        found = [[pid for pid, line in each.items() if pid in ours and "of-the-host" in line] for each in found]
        return all(found) and [min(each) for each in found]

    return wait_until(pids)


def test_a_killed_process_is_the_tests_error_and_ends_the_other_node(pair, fabric):
    with closed(*fabric.hosts):
        process = start(pair, fabric.hosts[:2])
        os.kill(running(pair)[1], signal.SIGKILL)
        [attempt] = pair.finish(process, SECONDS).expect(1).test("job")["attempts"]
    assert attempt["message"].startswith("node 1 (node-b) failed first: the command was killed by SIGKILL")
    assert nodes_of(attempt) == [("node-a", "not_run"), ("node-b", "error")]


def test_a_killed_container_is_the_machines_and_costs_no_retry(pair, fabric):
    with closed(*fabric.hosts):
        process = start(pair, fabric.hosts[:2])
        running(pair)
        [container] = card_containers(fabric.hosts[1].rig)
        container.kill()
        wait_until(lambda: events_so_far(pair, "attempt_finished"))
    test = pair.finish(process, SECONDS).expect(0).test("job")
    assert (test["outcome"], [attempt["outcome"] for attempt in test["attempts"]]) == ("passed", ["not_run", "passed"])
    assert test["attempts"][0]["message"].startswith("node 1 (node-b): ")


def test_a_lost_host_moves_the_test(pair, fabric):
    victim = fabric.hosts[1]
    with closed(victim):
        process = start(pair, fabric.hosts)
        wait_until(lambda: events_so_far(pair, "attempt_started"))
        with victim.cut_off(), fabric.cut_off(victim):
            first, *_, last = pair.finish(process, SECONDS).expect(0).test("job")["attempts"]
            wait_until(lambda: not victim.rig.client.containers.list(ignore_removed=True))
    assert (first["outcome"], nodes_of(last)) == ("not_run", [("node-a", "passed"), ("node-c", "passed")])
    victim.end_sessions()
    pair.accelci("clean").expect(0)  # the records there wait for the next visitor


def test_a_cut_link_moves_the_test(pair, fabric):
    with contextlib.ExitStack() as until_the_end:
        with closed(*fabric.hosts):
            process = start(pair, fabric.hosts)
            running(pair)
            until_the_end.enter_context(fabric.cut_off(fabric.hosts[1]))
            wait_until(lambda: events_so_far(pair, "attempt_finished"))
        first, last = pair.finish(process, SECONDS).expect(0).test("job")["attempts"]
    assert (first["outcome"], "cannot reach" in first["message"]) == ("not_run", True)
    assert nodes_of(last) == [("node-a", "passed"), ("node-c", "passed")]


def test_a_cut_link_with_no_other_host_leaves_the_test_not_run(pair, fabric):
    with closed(*fabric.hosts):
        process = start(pair, fabric.hosts[:2])
        running(pair)
        with fabric.cut_off(fabric.hosts[1]):
            test = pair.finish(process, SECONDS).expect(3).test("job")
    assert (test["outcome"], test["reason"]) == ("not_run", "machine")
    assert "cannot reach" in test["message"]


def test_a_wrong_interface_is_named_before_the_test_starts(pair, fabric):
    pair.runner["interface"] = "eth7"
    test = pair.finish(start(pair, fabric.hosts[:2])).expect(3).test("job")
    assert test["attempts"] == []
    assert (
        "no interface eth7 with an IPv4 address. Set the runner's `interface` to one of its own: fabric0"
        in test["message"]
    )


def test_a_sick_card_on_one_node_is_the_machines(pair, fabric):
    far = fabric.hosts[1]
    with closed(*fabric.hosts):
        process = start(pair, fabric.hosts[:2], script=f'{WAITS}; [ "$ACCELCI_NODE_RANK/$ACCELCI_DEVICES" != 1/0 ]')
        running(pair)
        far.rig.tools.ascend(far.rig.ascend_ids, health={0: "Critical"})
    first, last = pair.finish(process, SECONDS).expect(0).test("job")["attempts"]
    assert (first["outcome"], first["host"], last["outcome"]) == ("not_run", "node-b", "passed")
    assert last["nodes"][1]["devices"] != [0]
    pair.accelci("quarantine", 0, "--host", far.address, "--lift").expect(0)


def test_nothing_outlives_a_killed_accelci(pair, fabric):
    with closed(*fabric.hosts):
        process = start(pair, fabric.hosts[:2])
        running(pair)
        process.kill()
        wait_until(lambda: not any(host.leftovers() for host in fabric.hosts))


def test_runs_that_want_the_same_hosts_take_turns(pair, fabric):
    """They name the hosts in opposite orders, and each needs all cards of both."""

    def state_on(host):
        runs = json.loads(pair.accelci("status", "--json", "--host", host.address).output)["runs"]
        return [(len(run["cards"]), [wait["nodes"] for wait in run["waits_for"]]) for run in runs]

    with closed(*fabric.hosts):
        first = start(pair, fabric.hosts[:2], "--out", "reports/first", devices="all")
        running(pair)
        second = start(pair, fabric.hosts[1::-1], "--out", "reports/second", devices="all")
        wait_until(lambda: all(state_on(host) == [(5, []), (0, [2])] for host in fabric.hosts[:2]))
    [one], [other] = (pair.finish(process, SECONDS).expect(0).test("job")["attempts"] for process in (first, second))
    assert one["started"] + one["seconds"] < other["started"]


def test_a_marked_test_waits_for_a_drained_host(pair, fabric):
    far = fabric.hosts[1].address
    pair.pytest_suite("import pytest\ndef test_alone(): pass\n@pytest.mark.nodes(2)\ndef test_both(): pass")
    pair.accelci("drain", "--host", far).expect(0)
    try:
        process = pair.start("run")
        wait_until(lambda: events_so_far(pair, "attempt_finished"))
        assert fabric.hosts[1].rig.containers() == []
    finally:
        pair.accelci("drain", "--host", far, "--lift").expect(0)
    assert pair.finish(process, SECONDS).expect(0).outcomes() == {"test_alone": "passed", "test_both": "passed"}
