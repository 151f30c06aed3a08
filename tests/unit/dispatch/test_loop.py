"""The real loop, driven by the fake executor."""

import logging
import random
from collections import Counter

import pytest

from accelci import events
from accelci.causes import Why
from accelci.config.settings import NameList
from accelci.dispatch import jobs
from accelci.dispatch import messages as m
from accelci.model import Selection
from support.fake_executor import FakeExecutor, FakeHost, cell

PASS = ["pass"]


def passing(count):
    return {f"t{n}": PASS for n in range(count)}


def kinds_in(cause):
    return {kind for kind in Why if any(cause.find(kind))}


def warned(run):
    return {kind for cause in run.warnings for kind in kinds_in(cause)}


def attempts_of(run, test):
    return [attempt.outcome for attempt in run.results()[test].attempts]


def test_every_card_is_used_and_released():
    run = FakeExecutor(passing(8), hosts={"a": FakeHost(cards=4)}).run()
    assert run.result.verdict == "passed"
    assert {attempt.devices for test in run.results().values() for attempt in test.attempts} == {(0,), (1,), (2,), (3,)}
    assert run.cards_held == set()
    assert isinstance(run.events[-1], events.RunFinished)


def test_the_same_messages_give_the_same_events():
    tests = passing(5) | {"flaky": ["fail", "pass"], "lost": ["lose worker", "pass"]}
    first, second = (FakeExecutor(tests, [cell(retries=1)], seed=3).run() for _ in range(2))
    assert first.events == second.events


# Retries.


@pytest.mark.parametrize(
    ("script", "retries", "outcome", "attempts"),
    [
        (["fail"], 0, "failed", 1),
        (["fail"], 2, "failed", 3),
        (["fail", "pass"], 2, "flaky", 2),
        (["fail", "fail", "pass"], 1, "failed", 2),
    ],
)
def test_a_failure_is_retried_as_often_as_the_suite_says(script, retries, outcome, attempts):
    run = FakeExecutor({"t": script}, [cell(retries=retries)]).run()
    assert (run.outcomes(), len(attempts_of(run, "t"))) == ({"t": outcome}, attempts)


def test_a_retry_takes_another_card():
    run = FakeExecutor({"t": ["fail"]}, [cell(retries=2)], {"a": FakeHost(cards=3)}).run()
    assert len({attempt.devices for attempt in run.results()["t"].attempts}) == 3


def test_retries_end_once_many_tests_have_failed():
    tests = {f"t{n}": ["fail"] for n in range(6)}
    run = FakeExecutor(tests, [cell(retries=1, retry_cap=2)], {"a": FakeHost(cards=1)}).run()
    assert sorted(run.attempts.values()) == [1, 1, 1, 1, 2, 2]
    assert Why.RETRY_CAP in warned(run)


def test_a_repeated_test_is_not_retried():
    run = FakeExecutor({"t": ["fail"]}, [cell(retries=5)], select=Selection(repeat=3)).run()
    assert attempts_of(run, "t") == ["failed"] * 3


def test_max_failures_stops_the_run():
    run = FakeExecutor({"bad": ["fail"], **passing(3)}, hosts={"a": FakeHost(cards=1)}, max_failures=1).run()
    assert Counter(run.outcomes().values()) == {"failed": 1, "not_run": 3}
    assert run.results()["t0"].cause == Why.RUN_MAX_FAILURES(count=1)


# Crashes.


def test_a_lost_worker_costs_no_retry():
    run = FakeExecutor({"t": ["lose worker", "fail", "pass"]}, [cell(retries=1)]).run()
    assert attempts_of(run, "t") == ["not_run", "failed", "passed"]


def test_a_test_that_loses_two_workers_is_an_error():
    run = FakeExecutor({"t": ["lose worker"], "other": PASS}, [cell(retries=3)]).run()
    assert run.outcomes() == {"t": "error", "other": "passed"}
    assert "lost under it twice" in run.results()["t"].message


def test_workers_that_give_no_result_are_not_started_for_ever():
    run = FakeExecutor({"t": ["vanish"]}).run()
    assert run.results()["t"].cause == Why.WORKERS_FAIL_EARLY(width=1)
    assert (run.result.verdict, run.attempts["unit", "t"]) == ("inconclusive", 3)


def test_nor_is_a_fixtures_set_up_that_gives_none():
    run = FakeExecutor({"set-up": ["vanish"], "t": PASS})
    run.requires = {"t": ("set-up",)}
    assert run.run().outcomes() == {"set-up": "not_run", "t": "not_run"}


def test_a_host_on_which_workers_fail_to_start_gets_three_tries_with_pauses():
    run = FakeExecutor(passing(2), hosts={"a": FakeHost(broken_starts=99)}).run()
    assert [request.delay for request in run.sent(m.AcquireLease)] == [0, 1, 4]
    assert run.result.verdict == "inconclusive"
    [result] = run.results().values()
    assert "the container does not start" in result.message


def test_one_worker_loads_the_toolkit_and_another_takes_over_if_it_dies():
    hosts = {"a": FakeHost(cards=4, broken_starts=1)}
    run = FakeExecutor({"unit": PASS}, [cell(kind="command")], hosts, select=Selection(repeat=4)).run()
    assert [command.toolkit is None for command in run.sent(m.UseToolkit)][:2] == [True, True]
    assert sum(isinstance(event, events.VersionsRecorded) for event in run.events) == 1
    assert attempts_of(run, "unit") == ["passed"] * 4


def test_cards_of_a_process_that_cannot_be_killed_are_not_used_again():
    run = FakeExecutor({"leaky": ["leak"], **passing(6)}).run()
    leaky = run.results()["leaky"].attempts[0]
    later = [
        attempt for test in run.results().values() for attempt in test.attempts if attempt.started > leaky.started + 1
    ]
    assert later
    assert leaky.devices not in {attempt.devices for attempt in later}
    assert Why.UNKILLABLE in warned(run)


# Sick cards.


def test_a_sick_card_is_not_blamed_on_the_test():
    run = FakeExecutor({"t": ["sicken card", "pass"]}).run()
    first, second = run.results()["t"].attempts
    assert (run.result.verdict, first.outcome, second.outcome) == ("passed", "not_run", "passed")
    assert first.devices != second.devices
    assert Why.CARD_NOT_USED not in warned(run)  # the quarantine has its own report


def test_a_test_that_sickens_a_second_card_is_an_error():
    run = FakeExecutor({"t": ["sicken card"]}, [cell(retries=3)], {"a": FakeHost(cards=4)}).run()
    assert attempts_of(run, "t") == ["not_run", "error"]
    assert len(run.hosts["a"].sick) == 2


def test_a_run_stops_after_three_sick_cards_on_a_host():
    tests = {f"t{n}": ["sicken card", "pass"] for n in range(8)}
    run = FakeExecutor(tests, [cell(locks=("one-at-a-time",))], {"a": FakeHost(cards=8)}).run()
    assert (run.result.verdict, len(run.hosts["a"].sick)) == ("inconclusive", 3)
    assert kinds_in(run.results()["t7"].cause) == {Why.RUN_SICKENS_CARDS, Why.CARD_TURNED_SICK}


def test_a_test_that_needs_a_sick_card_is_not_run_and_not_skipped():
    hosts = {"a": FakeHost(sick={"nvidia:1"})}
    run = FakeExecutor({"wide": PASS, "narrow": PASS}, hosts=hosts, widths={"wide": 2}).run()
    assert run.outcomes() == {"wide": "not_run", "narrow": "passed"}
    assert kinds_in(run.results()["wide"].cause) == {Why.NEEDS_DEVICES, Why.CARD_WITHHELD}


def test_a_test_moves_away_from_a_stranger_twice():
    run = FakeExecutor({"moves": ["meet stranger"] * 2 + ["pass"], "stays": ["meet stranger"]}).run()
    assert run.outcomes() == {"moves": "passed", "stays": "error"}
    assert len(run.results()["stays"].attempts) == 3


# Hosts.


@pytest.mark.parametrize(("listed_from", "verdict"), [(2, "passed"), (8, "inconclusive")])
def test_a_host_that_is_down_may_have_had_more_tests(listed_from, verdict):
    run = FakeExecutor(passing(2), hosts={"a": FakeHost(), "b": FakeHost()})
    run.lose_host("b")
    run.listed_from["t1"] = listed_from
    assert run.run().result.verdict == verdict


def test_the_tests_of_a_lost_host_move_to_another_with_their_retries():
    tests = {"t": ["lose host", "fail", "pass"], **passing(6)}
    run = FakeExecutor(tests, [cell(retries=1)], {"a": FakeHost(), "b": FakeHost()}).run()
    assert run.outcomes() == {"t": "flaky", **dict.fromkeys(passing(6), "passed")}
    assert Why.HOST_LOST in warned(run)
    assert {command.fault.kind for command in run.sent(m.StopLease)} == {Why.HOST_LOST}


def test_losing_the_only_host_is_inconclusive():
    run = FakeExecutor({"t": ["lose host"], **passing(4)}, hosts={"a": FakeHost(cards=1)}).run()
    assert (run.result.verdict, set(run.outcomes().values())) == ("inconclusive", {"not_run"})
    assert Why.HOST_LOST in kinds_in(run.results()["t3"].cause)


def test_a_refused_lease_waits_for_the_other_run_and_posts_a_claim():
    run = FakeExecutor(passing(1), hosts={"a": (host := FakeHost())})
    run.after(0.11, lambda: host.taken.update({"nvidia:0", "nvidia:1"}))
    run.after(0, lambda: setattr(host, "queue_seconds", (0.2, 0)))
    run.after(60, lambda: (host.taken.clear(), run.survey("a")))
    run.run()
    assert run.result.verdict == "passed"
    assert 60 < run.seconds < 65
    assert [bool(command.claims) for command in run.sent(m.PostClaims)] == [True, False]


def test_a_cluster_that_cannot_place_a_wide_pod_lists_on_a_narrower_one():
    hosts = {"a": FakeHost(cards=8, queued=True, unplaceable_from=3)}
    run = FakeExecutor({"wide": PASS, "narrow": PASS}, hosts=hosts, widths={"wide": 4}).run()
    assert [len(request.devices) for request in run.sent(m.AcquireLease) if request.patience] == [8, 4, 2]
    assert run.outcomes() == {"wide": "not_run", "narrow": "passed"}


def test_a_cluster_that_places_no_pod_is_not_taken_for_bad_cards():
    [result] = FakeExecutor(passing(1), hosts={"a": FakeHost(queued=True, unplaceable_from=1)}).run().results().values()
    assert (result.outcome, result.message) == ("not_run", "no node is free")


def test_a_running_worker_takes_the_test_of_a_pod_that_still_waits():
    run = FakeExecutor(passing(2), hosts={"a": FakeHost(queued=True, queue_seconds=(0, 0, 500))}).run()
    assert run.result.verdict == "passed"
    assert run.seconds < 10


# Stops.


def test_a_cancel_stops_the_workers_and_keeps_the_results_so_far():
    run = FakeExecutor({"quick": PASS, "slow": ["hang"]})
    run.cancel_after(10)
    run.run()
    assert (run.result.verdict, run.outcomes()) == ("cancelled", {"quick": "passed", "slow": "not_run"})
    assert run.results()["slow"].cause == Why.CANCELLED(signal="SIGINT")
    assert (run.cards_held, round(run.seconds) <= 11) == (set(), True)


def test_a_cancel_does_not_wait_for_a_worker_that_will_not_stop():
    run = FakeExecutor({"stuck": ["ignore stop"]})
    run.cancel_after(10)
    run.run()
    assert 14.5 < run.seconds < 17.5  # Actions kills after 7.5 s
    assert (run.outcomes(), run.result.signal) == ({"stuck": "not_run"}, 2)
    assert {command.lease for command in run.sent(m.ReleaseLease)} == {c.lease for c in run.sent(m.AcquireLease)}


def test_the_timeout_of_a_run_asks_for_stacks():
    run = FakeExecutor({"t": ["hang"]}, timeout=30).run()
    assert run.results()["t"].cause == Why.RUN_TIMEOUT(seconds=30)
    assert [command.want_stacks for command in run.sent(m.StopLease)] == [True]


# Cells and leases.


def test_a_cell_does_not_run_after_one_that_it_needs_has_failed():
    run = FakeExecutor({"t": ["fail"]}, [cell("first"), cell("second", needs=("first",))]).run()
    [result] = run.results("second").values()
    assert (result.reason, result.cause) == ("needs", Why.NEEDED_CELL_FAILED(cell="first"))


def test_cells_share_one_build_and_its_failure():
    run = FakeExecutor(passing(1), [cell("one", build="make"), cell("two", build="make")])
    run.failing_builds = {"one", "two"}
    run.run()
    assert sum(isinstance(command.job, jobs.Build) for command in run.sent(m.StartWorker)) == 1
    assert run.outcomes("one") == run.outcomes("two") == {"build": "error"}


def test_a_lease_outlives_the_worker_that_lists_the_tests():
    run = FakeExecutor({"t": PASS}, widths={"t": 2}).run()
    assert len(run.sent(m.AcquireLease)) == 1
    assert [event.job for event in run.events if isinstance(event, events.WorkerStarted)] == ["collection", "tests"]


def test_prewarmed_workers_on_slots_are_handed_over_or_dismissed():
    run = FakeExecutor(passing(2), [cell(vendor="cpu")], {"a": FakeHost(cards=4)}).run()
    assert any(isinstance(command.job, jobs.WarmUp) for command in run.sent(m.StartWorker))
    assert {bool(command.job) for command in run.sent(m.HandOver)} == {True, False}
    assert (run.result.verdict, run.cards_held) == ("passed", set())


def test_the_log_gives_the_reason_for_each_decision(caplog):
    caplog.set_level(logging.DEBUG, "accelci.dispatch")
    FakeExecutor({"t": ["lose worker", "fail"]}, [cell(retries=1)]).run()
    for line in (
        "unit: worker 3 on a has exited, since the worker vanished",
        "unit: worker 4 on a asks for a lease of nvidia:1, for its tests",
        "unit: t runs again, and keeps its retries, since cut short",
        "unit: t gets retry 1 of 1, since its outcome was failed",
        "unit: t gets no retry, since it has had 1 of 1 retries",
    ):
        assert line in caplog.messages


# Anything, in any order.

_MISHAPS = ["fail", "vanish", "lose worker", "lose host", "sicken card", "leak"]


def random_run(seed):
    rng = random.Random(seed)
    scripts = [["pass"]] * 12 + [[mishap, "pass"] for mishap in _MISHAPS] + [[mishap] for mishap in _MISHAPS[:3]]
    tests = {f"t{n}": rng.choice(scripts) for n in range(rng.randint(1, 10))}
    vendor = rng.choice(["nvidia", "cpu"])
    cells = [cell(f"c{n}", vendor, retries=rng.randint(0, 2)) for n in range(rng.randint(1, 2))]
    hosts = {
        name: FakeHost(cards=rng.randint(2, 4), broken_starts=rng.choice([0, 0, 0, 1, 9]), queued=rng.random() < 0.2)
        for name in "ab"[: rng.randint(1, 2)]
    }
    run = FakeExecutor(tests, cells, hosts, widths={test: rng.choice([1, 1, 2]) for test in tests}, seed=seed)
    if rng.random() < 0.2:
        run.cancel_after(rng.uniform(0, 6))
    if rng.random() < 0.2:
        run.after(rng.uniform(0, 6), lambda: run.lose_host("a"))
    return run.run(), cells


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_whatever_goes_wrong_each_test_has_one_true_outcome_and_no_card_stays_held(first_seed):
    for seed in range(first_seed, first_seed + 50):
        run, cells = random_run(seed)
        assert run.cards_held == set(), seed
        started, ended = (
            sorted(event.worker for event in run.events if isinstance(event, kind))
            for kind in (events.WorkerStarted, events.WorkerEnded)
        )
        assert started == ended, seed
        settled = Counter(
            (event.cell, test)
            for event in run.events
            if isinstance(event, events.PassedOver) or (isinstance(event, events.AttemptFinished) and event.final)
            for test in getattr(event, "tests", None) or [getattr(event, "test", None)]
        )
        assert set(settled.values()) <= {1}, seed
        for each, result in zip(cells, run.result.cells, strict=True):
            assert not result.listed or all((each.name, test) in settled for test in run.tests), seed
            for test in (test for test in result.tests if test.id in run.tests):
                script = run.tests[test.id]
                assert sum(attempt.outcome == "failed" for attempt in test.attempts) <= each.suite.retries + 1, seed
                assert test.outcome not in ("failed", "error") or script != PASS, seed
                assert test.outcome not in ("passed", "flaky") or script[-1] == "pass", seed
                assert test.outcome != "not_run" or (test.cause and result.verdict != "passed"), seed


def test_muted_failures_spend_nothing_of_the_retry_cap():
    tests = {"known1": ["fail"], "known2": ["fail"], "flaky": ["fail", "pass"]}
    mute = (NameList(patterns=("known*",), origin="mute"),)
    run = FakeExecutor(tests, [cell(retries=1, retry_cap=1, mute=mute)], {"a": FakeHost(cards=1)}).run()
    assert (run.outcomes()["flaky"], run.result.verdict) == ("flaky", "passed")


def test_the_first_failed_repeat_counts_for_fail_fast():
    hosts = {"a": FakeHost(cards=1)}
    run = FakeExecutor({"t": ["fail"]}, hosts=hosts, select=Selection(repeat=6), max_failures=1).run()
    assert (run.outcomes(), run.attempts["unit", "t"]) == ({"t": "failed"}, 1)
