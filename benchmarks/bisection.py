"""The search for a culprit on simulated commits, beside plain bisection on the same trials."""

import random
import statistics
from collections.abc import Iterator
from functools import partial

from benchmarks.measure import Figure, Harness
from support.noisy_history import NoisyHistory

COMMITS, SEARCHES = 120, 500
RATES = ((0.1, 1.0), (0.3, 1.0), (0.0, 0.9), (0.0, 0.7))  # of failure, before the culprit and from it on


def bisection(harness: Harness, seed: int) -> Iterator[Figure]:
    yield from _steady(random.Random(seed))
    for rates in RATES:
        yield from _flaky(seed, rates)
    yield from _flaky(seed, (0.3, 1.0), slots=1)
    yield from _flaky(seed, (0.3, 0.7), searches=200)
    for rate in (0.1, 0.3):
        yield from _no_culprit(seed, rate)


def _no_culprit(seed: int, rate: float) -> Iterator[Figure]:
    histories = [partial(NoisyHistory, f"{seed} {number}", None, rates=(rate, rate)) for number in range(SEARCHES)]
    row = f"No culprit, {rate:.0%} fail: % that name one"
    yield Figure(row, 100 * statistics.mean(new().search().ending == "found" for new in histories), 1)
    yield Figure(f"{row}, plain", 100 * statistics.mean(new().plain_bisection() is not None for new in histories))


def _steady(rng: random.Random) -> Iterator[Figure]:
    """Each commit as the culprit, with the unbuildable one at it, near it, and anywhere."""
    ours, plain = [], []
    for culprit in range(1, COMMITS + 1):
        for broken in {*range(culprit - 2, culprit + 2), *rng.sample(range(COMMITS), 4)} & {*range(1, COMMITS)}:
            history, same = (NoisyHistory(0, culprit, unbuildable={broken}) for _ in range(2))
            found = history.search()
            if found.ending not in ("found", "range") or not found.good < culprit <= found.bad:
                raise SystemExit(f"the search missed the steady culprit {culprit}: {found}")
            same.plain_bisection()
            ours.append(history.rounds)
            plain.append(same.rounds)
    yield Figure("Steady failure: most rounds", max(ours), 5, f"median {statistics.median(ours)} of {len(ours)}")
    yield Figure("Steady failure: most rounds, plain", max(plain), None, f"median {statistics.median(plain)}")


def _flaky(seed: int, rates: tuple[float, float], slots: int = 8, searches: int = SEARCHES) -> Iterator[Figure]:
    """A test that is flaky on both sides of the culprit has no bar."""
    rng, has_bars = random.Random(f"{seed} {rates} {slots}"), rates in RATES
    answers, plain, trials = [], [], []
    for _ in range(searches):
        dice, culprit = rng.random(), rng.randint(1, COMMITS)
        history, same = (NoisyHistory(dice, culprit, rates=rates, slots=slots) for _ in range(2))
        if (found := history.search()).ending != "undecided":
            answers.append(found.ending == "found" and found.bad == culprit)
        trials.append(history.trials)
        plain.append(same.plain_bisection() == culprit)
    row = f"{rates[0]:.0%} fail before, {rates[1]:.0%} after, {slots} slot(s)"
    yield Figure(f"{row}: % with no answer", 100 - 100 * len(answers) / searches, 5 if has_bars else None)
    yield Figure(f"{row}: % of answers wrong", 100 - 100 * statistics.mean(answers), 1 if has_bars else None)
    yield Figure(f"{row}: median trials", statistics.median(trials))
    yield Figure(f"{row}: % that plain bisection misses", 100 - 100 * statistics.mean(plain))
