"""Tests with `nodes` on SSH hosts, each with its own engine, that meet on a second network."""

import json
import os
import pty
import select
import shutil

import pytest

from support.doctor import findings
from support.nodes import (
    ALL_REDUCE,
    EXCHANGE,
    SECONDS,
    case_logs,
    needs_frameworks,
    nodes_of,
    wait_until,
    with_frameworks,
)
from support.project import REPOSITORY

pytestmark = [pytest.mark.engine, pytest.mark.slow, pytest.mark.xdist_group("fabric")]
BOTH_PASSED = [("node-a", "passed"), ("node-b", "passed")]


def command(script, **keys):
    return {"job": {"kind": "command", "command": script, "nodes": 2, **keys}}


def test_each_node_gets_the_variables_and_the_build(pair, fabric):
    pair.workflow(command("cat built; env", devices=2, build="echo BUILT=yes >built"))
    run = pair.accelci("run", timeout=SECONDS).expect(0)
    [attempt] = run.test("job")["attempts"]
    assert nodes_of(attempt) == BOTH_PASSED
    assert [len(node["devices"]) for node in attempt["nodes"]] == [2, 2]
    seen = [dict(line.partition("=")[::2] for line in log.splitlines()) for log in case_logs(run, "job").values()]
    assert len(seen) == 2
    for rank, env in enumerate(seen):
        expected = {
            "BUILT": "yes",
            "ACCELCI_NODES": ",".join(fabric.addresses[:2]),
            "ACCELCI_NODE_RANK": str(rank),
            "ACCELCI_NODE_COUNT": "2",
            "MASTER_ADDR": fabric.addresses[0],
            "MASTER_PORT": seen[0]["MASTER_PORT"],
            "GLOO_SOCKET_IFNAME": "fabric0",
            "HCCL_IF_IP": fabric.addresses[rank],
            "HCCL_SOCKET_IFNAME": "=fabric0",
        }
        assert {name: env.get(name) for name in expected} == expected
    assert "2 on 2 hosts" in pair.accelci("plan", "--tests").expect(0).output
    assert "on node-a [0,1] + node-b [0,1]" in pair.accelci("logs", "job").output


@pytest.mark.extended
def test_marked_tests_have_one_outcome_and_are_retried_and_rerun_whole(pair):
    pair.write("wire.py", EXCHANGE)
    source = """
        import os, time, pytest
        from wire import exchange
        RANK = os.environ.get("ACCELCI_NODE_RANK")
        def test_alone(): assert RANK is None
        @pytest.mark.nodes(2)
        def test_meets(): assert {RANK, exchange(RANK)} == {"0", "1"}
        @pytest.mark.nodes(2)
        def test_far_side():
            if RANK == "0": time.sleep(600)
            assert "wrong" == "right"
        @pytest.mark.nodes(2)
        def test_half_skipped():
            if RANK == "1": pytest.skip("no reason")
        @pytest.mark.nodes(3)
        def test_too_many(): pass
    """
    pair.pytest_suite(source, retries=1)
    run = pair.accelci("run", timeout=SECONDS).expect(1)
    assert run.outcomes() == {
        "test_alone": "passed",
        "test_meets": "passed",
        "test_far_side": "failed",
        "test_half_skipped": "error",
        "test_too_many": "skipped",
    }
    far_side = run.test("test_far_side")
    assert far_side["message"].startswith("node 1 (node-b) failed first: ")
    assert [*map(nodes_of, far_side["attempts"])] == [[("node-a", "not_run"), ("node-b", "failed")]] * 2
    assert "Add to its `hosts`" in run.test("test_too_many")["message"]
    pair.write(
        "test_it.py", source.replace("600", "0").replace("wrong", "right").replace('pytest.skip("no reason")', "0")
    )
    again = pair.accelci("rerun", timeout=SECONDS).expect(0)
    assert nodes_of(again.test("test_far_side")["attempts"][-1]) == BOTH_PASSED


@pytest.mark.extended
def test_a_ctest_entry_takes_its_nodes_from_a_label(pair):
    pair.write("wire.py", EXCHANGE)
    entries = """
        add_test(meets python3 -c "import wire; assert wire.exchange('hello') == 'hello'")
        add_test(far sh -c "test $ACCELCI_NODE_RANK = 0 && sleep 600")
        add_test(alone true)
        set_tests_properties(meets far PROPERTIES LABELS nodes=2)
    """
    pair.write("CTestTestfile.cmake", entries)
    pair.workflow({"native": {"kind": "ctest"}})
    run = pair.accelci("run", timeout=SECONDS).expect(1)
    assert run.outcomes() == {"meets": "passed", "far": "failed", "alone": "passed"}
    assert nodes_of(run.test("meets")["attempts"][0]) == BOTH_PASSED
    assert nodes_of(run.test("far")["attempts"][0]) == [("node-a", "not_run"), ("node-b", "failed")]


def torchrun(project, *args, **keys):
    project.write("reduce.py", ALL_REDUCE)
    suite = {"kind": "torchrun", "command": "reduce.py", "args": [*args], "nodes": 2, "devices": 2, **keys}
    project.workflow({"job": suite}, with_frameworks() | {"vendor": "cpu", "devices": 2})
    return project.accelci("run", timeout=SECONDS)


@pytest.mark.extended
@needs_frameworks
def test_torchrun_adds_up_across_hosts(pair, fabric):
    logs = case_logs(torchrun(pair).expect(0), "job")
    for rank in range(4):
        assert f"rank {rank} at {fabric.addresses[rank // 2]} has 1111" in logs[f"node {rank // 2}: rank {rank}"]


@pytest.mark.extended
@needs_frameworks
def test_the_rank_that_failed_is_named_and_not_those_that_lost_it(pair):
    message = torchrun(pair, "raise").expect(1).test("job")["message"]
    assert message.startswith("node 1 (node-b): rank 3 failed first"), message
    assert "a bad shard" in message


@pytest.mark.extended
@needs_frameworks
def test_a_hang_shows_every_rank_with_the_odd_one_first(pair):
    [attempt] = torchrun(pair, "hang", timeout="90s").expect(1).test("job")["attempts"]
    assert attempt["message"].startswith(
        "timed out after 90 s: rank 3 on node 1 (node-b) is in `load_shard`; ranks 0, 1"
    )
    assert attempt["details"].startswith("node 1 (node-b), rank 3, pid ")
    assert all(f"node 0 (node-a), rank {rank}, pid" in attempt["details"] for rank in (0, 1))


@pytest.mark.extended
@needs_frameworks
def test_the_shipped_broadcast_is_checked_on_the_far_side(pair):
    suite = shutil.copytree(REPOSITORY / "testsuites/broadcast_update", pair.root / "broadcast")
    pair.workflow({"broadcast": "broadcast/two_hosts.yaml"}, with_frameworks() | {"vendor": "cpu", "devices": 2})
    run = pair.accelci("run", timeout=SECONDS).expect(0)
    assert [nodes_of(test["attempts"][0]) for test in run.tests().values()] == [BOTH_PASSED] * 3

    copy = "        weight.copy_(tensor)\n"
    dropped = f"        import os\n        if os.environ['ACCELCI_NODE_RANK'] == '0':\n    {copy}"
    (suite / "weights.py").write_text((suite / "weights.py").read_text().replace(copy, dropped))
    name = "test_weights_reach_the_other_host[first]"
    broken = pair.accelci("run", "--test", f"*::{name.replace('[', '?')}", timeout=SECONDS).expect(1)
    assert nodes_of(broken.test(name)["attempts"][0]) == [("node-a", "passed"), ("node-b", "failed")]


def launcher_in_the_manual(word):
    blocks = (REPOSITORY / "docs/multi-node.md").read_text().split("```")[1::2]
    return next(block.removeprefix("sh\n") for block in blocks if word in block)


@pytest.mark.extended
@needs_frameworks
def test_deepspeeds_launcher_works_as_the_manual_says(pair):
    pair.write("train.py", ALL_REDUCE.replace('"".join(sys.argv[1:])', '""'))
    script = 'deepspeed() { python3 -m deepspeed.launcher.runner "$@"; }\n' + launcher_in_the_manual("deepspeed")
    pair.workflow(command(script, env={"DS_ACCELERATOR": "cpu"}), with_frameworks() | {"vendor": "cpu", "devices": 1})
    logs = case_logs(pair.accelci("run", timeout=SECONDS).expect(0), "job")
    assert "rank 1 at 10.235.0.2 has 11\n" in logs["node 1 (node-b)"]


@pytest.mark.extended
@needs_frameworks
def test_paddles_launcher_works_as_the_manual_says(pair):
    program = """
        import paddle, paddle.distributed as dist
        dist.init_parallel_env()
        tensor = paddle.to_tensor([10.0 ** dist.get_rank()])
        dist.all_reduce(tensor)
        print(f"rank {dist.get_rank()} has {tensor.item():g}")
    """
    pair.write("train.py", program)
    env = {"PADDLE_DISTRI_BACKEND": "gloo", "LD_LIBRARY_PATH": "/frameworks/torch/lib"}  # the image has no libgomp
    suites = command(launcher_in_the_manual("paddle"), env=env, timeout="300s")
    pair.workflow(suites, with_frameworks() | {"vendor": "cpu", "devices": 1})
    logs = case_logs(pair.accelci("run", timeout=SECONDS).expect(0), "job")
    assert "rank 1 has 11\n" in logs["node 1 (node-b)"]


@pytest.mark.extended
def test_a_shells_command_runs_on_every_node(pair):
    pair.workflow(command("true"))
    said = pair.accelci("shell", "-c", "echo $ACCELCI_NODE_ADDRESS").expect(0).output
    assert {"[node 0] 10.235.0.1", "[node 1] 10.235.0.2"} <= set(said.splitlines())
    pair.accelci("shell", "-c", "[ $ACCELCI_NODE_RANK = 0 ] && sleep 600; exit 7").expect(7)


@pytest.mark.extended
def test_a_terminal_goes_from_one_nodes_shell_to_the_next(pair, fabric):
    pair.workflow(command("true"))
    ours, theirs = pty.openpty()
    process, shown = pair.start("shell", stdin=theirs, stdout=theirs), bytearray()

    def shows(text):
        shown.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
        return text in shown

    wait_until(lambda: shows(b"accelci node 0"))
    [run] = json.loads(pair.accelci("status", "--json", "--host", fabric.hosts[1].address).output)["runs"]
    assert run["nodes"] == [{"rank": 1, "count": 2}]
    assert "(node 0 of 2)" in pair.accelci("status", "--host", fabric.hosts[0].address).output
    os.write(ours, b"\x1d")
    wait_until(lambda: shows(b"accelci node 1"))
    os.write(ours, b"exit 4$ACCELCI_NODE_RANK\n")
    assert process.wait(60) == 41
    os.close(ours)
    os.close(theirs)


@pytest.mark.extended
def test_doctor_tries_the_network(pair, fabric):
    pair.workflow(command("true"), {"vendor": "cpu", "devices": 1})
    [found] = findings(pair.accelci("doctor", timeout=SECONDS), check="network")
    assert (found.state, found.text) == ("ok", "2 nodes reach each other on fabric0")
    with fabric.cut_off(fabric.hosts[1]):
        found = findings(pair.accelci("doctor", timeout=SECONDS).expect(3), check="network")
    assert found
    assert all(each.state == "problem" and "cannot reach node-" in each.text for each in found)
