"""A drained host, in the real loop."""

import random

import pytest

from accelci import events
from support.fake_executor import FakeExecutor, FakeHost, cell

TESTS = {f"t{n}": ["pass"] for n in range(8)}


def starts(run):
    hosts = {event.worker: event.host for event in run.events if isinstance(event, events.WorkerStarted)}
    return [(each.at - 1000, hosts[each.worker]) for each in run.events if isinstance(each, events.AttemptStarted)]


@pytest.mark.parametrize("seed", range(40))
def test_no_test_starts_on_a_drained_host_and_none_is_lost(seed):
    rng = random.Random(seed)
    hosts = {name: FakeHost(cards=rng.choice([2, 4])) for name in "ab"[: rng.randint(1, 2)]}
    widths = {test: rng.choice([1, 1, 2, hosts["a"].cards]) for test in TESTS}
    run = FakeExecutor(TESTS, [cell(build=rng.choice([None, "make"]))], hosts, widths=widths, seed=seed)
    began = rng.choice([0, rng.uniform(0, 8)])
    run.after(began, lambda: run.drain("a"))
    run.after(100, lambda: run.drain("a", False))
    assert run.run().outcomes() == dict.fromkeys(TESTS, "passed")
    assert (len(starts(run)), run.result.verdict, run.cards_held) == (len(TESTS), "passed", set())
    assert not [at for at, host in starts(run) if host == "a" and began + 0.2 < at < 100]
    assert run.seconds < 100 or "b" not in hosts or hosts["b"].cards < hosts["a"].cards


def test_a_run_that_waits_for_a_drained_host_can_be_cancelled_and_ends_if_the_host_is_lost():
    cancelled, lost = (FakeExecutor(TESTS, hosts={"a": FakeHost(drained=True)}) for _ in range(2))
    cancelled.cancel_after(5)
    lost.after(5, lambda: lost.lose_host("a"))
    assert [run.run().result.verdict for run in (cancelled, lost)] == ["cancelled", "inconclusive"]
    assert "a was lost" in lost.results()["unit"].message
