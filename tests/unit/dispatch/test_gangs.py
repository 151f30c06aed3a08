"""The real loop with tests on several hosts."""

import random
from dataclasses import replace

import pytest

from accelci.config.settings import Runner
from accelci.dispatch import messages as m
from accelci.dispatch.cell.node_results import NodeReport, combine_nodes
from accelci.model import Attempt, Metric
from support.fake_executor import FakeHost, cell
from support.fake_gangs import FakeGangs

PASS = ("pass", "pass")


def fleet(names, tests, seed=0, **suite):
    runner = Runner.model_construct(vendor="nvidia", hosts=tuple(names))
    return FakeGangs(tests, [replace(cell(**suite), runner=runner)], {name: FakeHost() for name in names}, seed=seed)


def on_hosts(names, attempts, **suite):
    return fleet(names, {"t": attempts}, nodes=2, **suite)


def attempts_of(run):
    assert run.cards_held == set()
    return [(each.outcome, "".join(node.host for node in each.nodes)) for each in run.results()["t"].attempts]


@pytest.mark.parametrize(
    ("does", "outcome", "nodes", "message"),
    [
        (PASS, "passed", ["passed", "passed"], "pass"),
        (("skip", "skip"), "skipped", ["skipped", "skipped"], "skip"),
        (("pass", "skip"), "error", ["passed", "skipped"], "node 1 (b) skipped it, but node 0 (a) did not: skip"),
        (("pass", "fail"), "failed", ["passed", "failed"], "node 1 (b) failed first: fail"),
        (("lose peer", "fail"), "failed", ["failed", "failed"], "node 1 (b) failed first: fail"),
        (("lose peer", "skip"), "error", ["not_run", "skipped"], "node 1 (b) skipped it, but node 0 (a) did not: skip"),
        (("lose peer", "xfail"), "skipped", ["not_run", "skipped"], "xfail"),
        (("xpass", "xfail"), "skipped", ["not_run", "skipped"], "xfail"),
        (("fail", "xfail"), "failed", ["failed", "skipped"], "node 0 (a) failed first: fail"),
        (("xpass", "skip"), "failed", ["failed", "skipped"], "node 0 (a) failed first: xpass"),
        (("xpass", "hang"), "error", ["failed", "error"], "timed out after 30 s"),
        (("hang", "fail"), "failed", ["not_run", "failed"], "node 1 (b) failed first: fail"),
        (("pass", "hang"), "error", ["passed", "error"], "timed out after 30 s: node 0 (a) had passed"),
    ],
)
def test_the_nodes_have_one_outcome(does, outcome, nodes, message):
    [attempt] = on_hosts("ab", [does]).run().results()["t"].attempts
    assert (attempt.outcome, [node.outcome for node in attempt.nodes], attempt.message) == (outcome, nodes, message)


@pytest.mark.parametrize(("last", "value"), [("passed", 6), ("failed", 2)])
def test_a_metric_is_the_median_of_all_nodes_unless_one_has_missed_its_limit(last, value):
    def node(rank, outcome, value):
        attempt = Attempt(outcome=outcome, metrics=(Metric(name="speed", value=value, declared=("speed",)),))
        return NodeReport(rank=rank, host="abc"[rank], devices=(), result=m.TestFinished(None, "t", attempt))

    nodes = [node(0, "passed", 9), node(1, "passed", 6), node(2, last, 2)]
    assert [each.value for each in combine_nodes(nodes, hung_first=None, link=None).attempt.metrics] == [value]


def test_a_failure_ends_the_other_nodes_within_seconds():
    [attempt] = on_hosts("ab", [("hang", "fail")]).run().results()["t"].attempts
    assert attempt.seconds < 4


def test_a_retry_runs_on_all_nodes_and_avoids_the_host_that_failed():
    run = on_hosts("abc", [("pass", "fail"), PASS], retries=1).run()
    (_, first), (_, second) = attempts_of(run)
    assert (run.outcomes(), set(second)) == ({"t": "flaky"}, set("abc") - {first[1]})


@pytest.mark.parametrize("fault", ["lose host", "lose worker", "sicken card"])
def test_a_fault_of_the_machine_is_not_blamed_on_the_node_that_lost_its_peer(fault):
    run = on_hosts("abc", [("lose peer", fault), PASS]).run()
    assert (run.outcomes(), [outcome for outcome, _ in attempts_of(run)]) == ({"t": "passed"}, ["not_run", "passed"])


def test_hosts_that_cannot_meet_start_no_test():
    run = on_hosts("abc", [PASS])
    run.cut = {"b"}
    assert attempts_of(run.run()) == [("passed", "ac")]
    run = on_hosts("ab", [PASS])
    run.cut = {"b"}
    assert (attempts_of(run.run()), run.result.verdict) == ([], "inconclusive")
    assert "cannot reach" in run.results()["t"].message


def test_a_refusal_on_one_host_gives_back_the_lease_on_the_other():
    run, held = on_hosts("ab", [PASS], kind="command", command="true", name="t"), []
    run.hosts["b"].queue_seconds = (2, 0)
    run.after(1, lambda: run.hosts["b"].taken.update({"nvidia:0", "nvidia:1"}))
    run.after(20, lambda: held.extend(run.cards_held))
    run.after(21, lambda: (run.hosts["b"].taken.clear(), run.survey("b")))
    assert (run.run().result.verdict, held) == ("passed", [])
    assert [each.target.host for each in run.sent(m.AcquireLease)][:4] == ["a", "b", "a", "b"]


@pytest.mark.parametrize("seed", range(25))
def test_whatever_happens_it_ends_frees_all_cards_and_passes_only_what_passed_everywhere(seed):
    rng = random.Random(seed)
    acts = ["pass"] * 8 + ["fail", "lose peer", "skip", "hang", "lose worker", "lose host", "sicken card"]
    nodes = rng.choice([2, 3])
    tests = {f"t{n}": [rng.choices(acts, k=nodes) for _ in range(3)] for n in range(3)}
    run = fleet("abcd", tests, seed, nodes=nodes, retries=1)
    if rng.random() < 0.3:
        run.cancel_after(rng.uniform(0, 8))
    run.after(rng.uniform(0, 20), lambda: run.cut.add("a"))
    assert run.run().cards_held == set()
    assert run.result.verdict == "cancelled" or any(test.attempts for test in run.results().values())
    for name, test in run.results().items():
        if test.outcome in ("passed", "flaky"):
            assert ["pass"] * nodes in tests[name]
            assert [node.outcome for node in test.attempts[-1].nodes] == ["passed"] * nodes
