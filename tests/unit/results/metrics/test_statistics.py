"""The paired test and the search for steps. `make bench` has the whole simulation."""

import itertools
import random
import statistics

import pytest

from accelci.results.metrics.paired import ALARM_RISK, LOOKS, weigh
from accelci.results.metrics.steps import find_steps
from support.metric_simulation import simulate

pytestmark = pytest.mark.slow  # SciPy's import


@pytest.mark.parametrize(
    ("pair", "better", "tolerance", "verdict"),
    [
        ((100, 107), "lower", 0.03, "worse"),
        ((100, 107), "higher", 0.03, "better"),
        ((100, 96.9), "higher", 0.03, "worse"),
        ((100, 97), "higher", 0.03, "same"),
        ((100, 103), "lower", 0.03, "same"),
        ((0.9, 0.9), "higher", 0, "same"),
        ((0, 0), "lower", 0.03, "same"),
        ((0, 1e-9), "lower", 0.03, "worse"),
        ((-100, -110), "higher", 0.03, "worse"),
        ((1, -1), "higher", 0.03, "worse"),
        ((1e-300, 1e300), "lower", 2, "worse"),
    ],
)
def test_a_value_with_no_noise(pair, better, tolerance, verdict):
    assert weigh([pair] * 12, better, tolerance, among=1).verdict == verdict


def test_too_few_pairs_decide_nothing_and_say_how_many_more_would():
    for value, more in ((100, 5), (200, 9)):
        found = weigh([(100, value)] * 3, "lower", 0.03, among=1, last=True)
        assert (found.verdict, found.low, found.more_pairs) == ("undecided", None, more)


def test_more_metrics_need_more_proof_of_a_loss_and_the_last_look_spends_what_is_left():
    assert weigh([(100, 200)] * 12, "lower", 0.03, among=200).verdict == "undecided"
    assert weigh([(100, 200)] * 8, "lower", 0.03, among=1).verdict == "undecided"
    assert weigh([(100, 200)] * 8, "lower", 0.03, among=1, last=True).verdict == "worse"


def test_of_all_the_ways_that_the_coin_can_fall_only_the_allowed_share_is_an_alarm():
    sizes = [1 + n * n / 100 for n in range(1, 13)]
    falls = itertools.product(*([(1, size), (size, 1)] for size in sizes))
    alarms = sum(weigh(pairs, "lower", 0, among=1).verdict == "worse" for pairs in falls)
    assert alarms == int(2**12 * ALARM_RISK / len(LOOKS)) == 3


def test_simulated_runs_name_a_loss_and_nothing_else():
    runs = [simulate(seed, [0.07, *[0] * 9]) for seed in range(20)]
    assert [run.verdicts.count("worse") for run in runs] == [run.verdicts[0] == "worse" for run in runs] == [1] * 20
    assert statistics.median(pairs for run in runs for pairs in run.pairs[1:]) <= 25


def history(seed, level, count=60):
    """On four cards that differ by 30%."""
    chance = random.Random(seed)
    cards = [chance.randrange(4) for _ in range(count)]
    return [level(n) * (1 + card / 10) * chance.gauss(1, 0.01) for n, card in enumerate(cards)], cards


def test_a_step_is_found_with_its_range_although_cards_differ_by_more():
    for seed in range(10):
        [step] = find_steps(*history(seed, lambda n: 107 if n >= 25 else 100), 0.03)
        assert step.after < 25 <= step.until < step.after + 12
        assert step.change == pytest.approx(0.07, abs=0.015)


def test_a_drift_that_no_run_shows_is_found():
    for seed in range(10):
        steps = find_steps(*history(seed, lambda n: 100 + n / 6), 0.03)
        assert steps
        assert all(step.change > 0.03 for step in steps)


def test_noise_a_small_step_an_outlier_and_another_card_are_no_steps():
    assert not any(find_steps(*history(seed, lambda n: 100), 0.0) for seed in range(20))
    assert not find_steps(*history(0, lambda n: 102 if n > 30 else 100), 0.03)
    assert not find_steps(*history(0, lambda n: 300 if n == 30 else 100), 0.03)
    assert not find_steps([100] * 20 + [130] * 20, [0] * 20 + [1] * 20, 0.03)
