"""The search on simulated commits. `make bench` has the whole simulation."""

import random
from collections import defaultdict

import pytest

from accelci.culprits.belief import Belief, Tally
from accelci.culprits.cards import SURE, Place, suspect_among
from accelci.culprits.order import find_polluters, places_in
from support.noisy_history import NoisyHistory


@pytest.mark.parametrize("culprit", [1, 2, 41, 77, 120])
def test_a_steady_failure_among_120_commits_takes_at_most_5_rounds(culprit):
    history = NoisyHistory(0, culprit, unbuildable={80})
    found = history.search()
    assert (found.ending, found.bad) == ("found", culprit)
    assert history.rounds <= 5


@pytest.mark.parametrize("culprit", range(1, 8))
def test_a_culprit_at_an_end_takes_no_more_trials_than_another(culprit):
    history = NoisyHistory(0, culprit, commits=7, slots=1)
    assert history.search().bad == culprit
    assert history.trials <= 15


def test_commits_that_cannot_be_built_leave_a_range():
    found = NoisyHistory(0, 51, unbuildable={49, 50, 51, 52}).search()
    assert (found.ending, found.good, found.bad) == ("range", 48, 53)


@pytest.mark.parametrize("slots", [1, 8])
@pytest.mark.parametrize("rates", [(0.3, 1), (0, 0.7)])
def test_a_flaky_test_does_not_mislead_it(rates, slots):
    for seed in range(12 if slots > 1 else 3):
        culprit = random.Random(seed).randint(1, 120)
        found = NoisyHistory(seed, culprit, rates=rates, slots=slots).search()
        assert (found.ending, found.bad) == ("found", culprit)


def test_it_names_no_culprit_where_there_is_none():
    endings = {NoisyHistory(seed, None, rates=(0.3, 0.3)).search().ending for seed in range(12)}
    assert "no_change" in endings
    assert endings <= {"no_change", "undecided"}


@pytest.mark.parametrize(("rate", "ending"), [(0, "never_fails"), (1, "always_fails")])
def test_ends_that_are_alike_are_told_even_against_the_history(rate, ending):
    history = NoisyHistory(0, None, rates=(rate, rate))
    assert (history.search(Tally(0, 20)).ending, history.rounds) == (ending, 0)


def test_a_history_of_flakiness_makes_one_failure_count_for_less():
    seen = [Tally(0, 1), Tally(), Tally(1, 0)]
    assert Belief(seen, Tally(6, 14)).no_culprit > 2 * Belief(seen, Tally(0, 20)).no_culprit


def test_a_spent_budget_leaves_the_likely_range():
    found = NoisyHistory(0, 77, budget=12).search()
    assert found.ending == "undecided"
    assert 0 < found.good < 77 <= found.bad < 120


class Sequences:
    at_once = 4

    def __init__(self, fails):
        self._fails, self._tallies = fails, defaultdict(Tally)

    def tally(self, candidate):
        return self._tallies[candidate]

    def run(self, batch, suspects):
        for candidate, count in batch.items():
            failed = count * self._fails(places_in(candidate, 50))
            self._tallies[candidate] = self._tallies[candidate].plus(Tally(failed, count - failed))
        return True


@pytest.mark.parametrize("needed", [(0,), (17,), (49,), (3, 40), (20, 21), (0, 25, 49)])
def test_it_finds_all_the_polluters_that_are_needed(needed):
    found = find_polluters(50, Sequences(lambda places: {*needed} <= {*places}))
    assert (found.places, found.enough) == (needed, True)


def test_a_test_that_cleans_up_hides_only_the_polluters_before_it():
    def fails(places):
        return max({5, 30, 20}.intersection(places), default=20) != 20

    assert find_polluters(50, Sequences(fails)).places == (30,)


def test_a_test_that_fails_alone_has_no_polluter():
    found = find_polluters(50, Sequences(lambda places: True))
    assert (found.places, found.enough, found.last.ending) == ((), False, "always_fails")


def test_a_card_is_blamed_only_after_enough_trials_and_only_for_all_the_failures():
    others = {Place("a", (card,)): Tally(0, 2) for card in range(7)}
    assert suspect_among(others | {Place("a", (7,)): Tally(1, 0)}).probability < SURE
    assert suspect_among(others | {Place("a", (7,)): Tally(5, 0)}).probability > SURE
    assert suspect_among(others | {Place("a", (7,)): Tally(5, 0), Place("a", (8,)): Tally(1, 1)}) is None
    assert suspect_among(others | {Place("b", (card,)): Tally(3, 0) for card in (0, 1)}).place == Place("b")
