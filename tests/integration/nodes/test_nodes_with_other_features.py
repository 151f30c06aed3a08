"""Tests on several hosts with metrics, selection by use and bisection."""

import pytest

from support.bisecting import bisect, history
from support.nodes import SECONDS
from support.selection import open_pull_request

pytestmark = [pytest.mark.engine, pytest.mark.slow, pytest.mark.extended, pytest.mark.xdist_group("fabric")]


def test_any_node_may_give_a_metric_and_none_is_compared(pair):
    source = """
        import os, pytest
        pytestmark = pytest.mark.nodes(2)
        def test_far(record_property):
            if os.environ["ACCELCI_NODE_RANK"] == "1": record_property("cost", 7)
        def test_silent(): pass
    """
    pair.pytest_suite(source, metrics={"cost": {"better": "lower", "tests": "test_*"}})
    pair.commit()
    run = pair.accelci("run", "--against", "HEAD", timeout=SECONDS).expect(1)
    assert run.outcomes() == {"test_far": "passed", "test_silent": "error"}
    assert run.test("test_silent")["message"] == "it gave no metric cost"
    assert [metric["value"] for metric in run.test("test_far")["attempts"][0]["metrics"]] == [7]
    [compared] = run.results["comparison"]["metrics"]
    assert (compared["verdict"], compared["cause"]["kind"]) == ("undecided", "no_pairs_on_nodes")


def test_what_only_the_far_node_uses_selects_the_test(pair):
    pair.write("ops.py", "def receive():\n    return 1\n")
    source = """
        import os, ops, pytest
        @pytest.mark.nodes(2)
        def test_far(): assert os.environ["ACCELCI_NODE_RANK"] == "0" or ops.receive()
        @pytest.mark.nodes(2)
        def test_other(): pass
    """
    pair.pytest_suite(source, tests_for="auto")
    pair.commit()
    pair.accelci("run", timeout=SECONDS).expect(0)
    open_pull_request(pair, "ops.py", "return 1", "return 0")
    run = pair.accelci("run", "--changed-since", "main", timeout=SECONDS).expect(1)
    assert run.outcomes() == {"test_far": "failed"}


def test_a_search_blames_the_commit_and_not_the_host_that_fails_first(pair):
    pair.workflow({"check": {"kind": "command", "command": "sh check.sh", "nodes": 2}})
    commits = history(pair, ["true", "true ", "[ $ACCELCI_NODE_RANK = 0 ]", "[ $ACCELCI_NODE_RANK = 0 ] "])
    assert bisect(pair, "check", "--good", commits[0]).expect(0)["culprit"] == commits[2]


def test_a_failure_that_one_node_expects_is_the_whole_tests(pair):
    source = """
        import os, time, pytest
        FIRST = os.environ["ACCELCI_NODE_RANK"] == "0"
        @pytest.mark.xfail(strict=True)
        def test_checked_on_one_node():
            if FIRST: time.sleep(4); assert False
        @pytest.mark.xfail(strict=True)
        def test_mended(): pass
        @pytest.mark.xfail(raises=ValueError)
        def test_loses_its_peer(): raise ConnectionResetError("Connection reset" + " by peer") if FIRST else ValueError
    """
    pair.pytest_suite(source, nodes=2)
    run = pair.accelci("run", timeout=SECONDS).expect(1)
    assert run.outcomes() == {
        "test_checked_on_one_node": "skipped",
        "test_mended": "failed",
        "test_loses_its_peer": "skipped",
    }
