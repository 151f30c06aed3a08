"""How likely each candidate is to be the first bad one, and which to try next.

The candidates are in a line, from the good end to the bad one. The test fails at one rate before the culprit, and at
a higher one from there on. With no culprit, it fails at one rate everywhere. No rate is known beforehand.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

_NO_CULPRIT = 0.4  # the share of such breakages in Henderson et al., "Flake Aware Culprit Finding"
# Failure rates, each with its weight before any trial. 30% of noise weighs more than it is common, since a rate
# that is taken to be rare has more wrong answers than the confidence says.
_BEFORE = {0.001: 45, 0.03: 7, 0.1: 10, 0.2: 8, 0.3: 26, 0.45: 4}
_AFTER = {0.999: 52, 0.97: 6, 0.9: 8, 0.8: 7, 0.7: 17, 0.5: 5, 0.3: 3, 0.12: 2}
_AFTER_FLAKY = {0.999: 40, 0.97: 5, 0.9: 10, 0.8: 15, 0.7: 22, 0.5: 6, 0.3: 2}  # a flaky test may well stay so
_EVERYWHERE = {0.001: 20, 0.03: 6, 0.97: 3, 0.999: 20} | {tenth / 10: 8 if tenth < 6 else 3 for tenth in range(1, 10)}
_TRUST_IN_HISTORY = 0.8  # the machines may have changed since
_DOUBT_FOR_ENDS = 0.3
_TRIALS_FOR_ONE_AT_AN_END = 16
_LEADING = 0.75


class Tally(NamedTuple):
    """The trials of one candidate that are evidence."""

    failed: int = 0
    passed: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.failed + other.failed, self.passed + other.passed)

    def log_likelihood(self, rate: float) -> float:
        return self.failed * math.log(rate) + self.passed * math.log1p(-rate)


def total(tallies: Iterable[Tally | None]) -> Tally:
    known = [tally for tally in tallies if tally]
    return Tally(sum(tally.failed for tally in known), sum(tally.passed for tally in known))


def _log_sum(logs: Iterable[float]) -> float:
    top = max(logs := list(logs))
    return top + math.log(sum(math.exp(each - top) for each in logs))


def _log_prior(weights: Mapping[float, int], history: Tally) -> dict[float, float]:
    learnt = {rate: math.log(weight) + history.log_likelihood(rate) for rate, weight in weights.items()}
    whole, plain = _log_sum(learnt.values()), (1 - _TRUST_IN_HISTORY) / sum(weights.values())
    return {
        rate: math.log(_TRUST_IN_HISTORY * math.exp(learnt[rate] - whole) + plain * weight)
        for rate, weight in weights.items()
    }


@cache
def _priors(history: Tally) -> tuple[dict[tuple[float, float], float], dict[float, float]]:
    """Of the pairs of rates around a culprit, and of the one rate without any."""
    pairs = {
        (before, after): prior + math.log(_AFTER_FLAKY[after] if before >= 0.1 else weight)
        for before, prior in _log_prior(_BEFORE, history).items()
        for after, weight in _AFTER.items()
        if after >= 2 * before
    }
    whole = _log_sum(pairs.values())
    return {pair: prior - whole for pair, prior in pairs.items()}, _log_prior(_EVERYWHERE, history)


class Gap(NamedTuple):
    """The suspects between two neighbours that can be tested: those after `good`, up to `bad`."""

    good: int
    bad: int
    probability: float


class Belief:
    """Owns the probability of each gap in the line, and that of no culprit at all."""

    def __init__(self, tallies: Sequence[Tally | None], history: Tally) -> None:
        """None is for a candidate that cannot be tested, which no end may be. `history` is of good candidates."""
        self._tallies = {at: tally for at, tally in enumerate(tallies) if tally is not None}
        self._last, self._all = len(tallies) - 1, total(tallies)
        pairs, everywhere = _priors(history)

        @cache
        def with_culprit(before: Tally) -> float:
            after = Tally(self._all.failed - before.failed, self._all.passed - before.passed)
            each = (prior + before.log_likelihood(a) + after.log_likelihood(b) for (a, b), prior in pairs.items())
            return _log_sum(each) + math.log((1 - _NO_CULPRIT) / self._last)

        neighbours = list(pairwise(self._tallies))
        befores = accumulate((self._tallies[good] for good, _ in neighbours), Tally.plus)
        logs = [
            with_culprit(sums) + math.log(bad - good) for sums, (good, bad) in zip(befores, neighbours, strict=True)
        ]
        without = math.log(_NO_CULPRIT) + _log_sum(p + self._all.log_likelihood(rate) for rate, p in everywhere.items())
        some = _log_sum(logs)
        whole = _log_sum([some, without])
        self.no_culprit = math.exp(without - whole)
        self.gaps = [Gap(*ends, math.exp(log - whole)) for ends, log in zip(neighbours, logs, strict=True)]
        self.likeliest = max(self.gaps, key=lambda gap: gap.probability)
        self._shares = [math.exp(log - some) for log in logs]  # given that there is a culprit

    def span(self, share: float) -> Gap:
        """The middle of the line that holds this share of the culprit's probability."""
        sums = list(accumulate(self._shares))
        first, last = (min(bisect.bisect(sums, (1 + side * share) / 2), len(sums) - 1) for side in (-1, 1))
        gaps = self.gaps[first : last + 1]
        return Gap(gaps[0].good, gaps[-1].bad, sum(gap.probability for gap in gaps))

    @property
    def ends_in_doubt(self) -> bool:
        return self.no_culprit > _DOUBT_FOR_ENDS

    def next_trials(self, count: int) -> Counter[int]:
        """How often to try which candidate."""
        if self.ends_in_doubt:
            return self._at_ends(count)
        # Only the ends show the two rates apart from the culprit's place. A wrong guess at those misleads for long.
        least = sum(self._all) // _TRIALS_FOR_ONE_AT_AN_END
        ends = Counter([end for end in (self._last, 0) if sum(self._tallies[end]) < least][:count])
        choose = self._to_confirm if self.likeliest.probability > _LEADING else self._to_narrow
        return ends + choose(count - len(ends))

    def _to_narrow(self, count: int) -> Counter[int]:
        """They cut the probability into equal parts."""
        sums, chosen = list(accumulate(self._shares)), Counter[int]()
        for cut in (part / (count + 1) for part in range(1, count + 1)):
            at = bisect.bisect(sums, cut)
            chosen[self.gaps[at].bad if sums[at] - cut < self._shares[at] / 2 else self.gaps[at].good] += 1
        return chosen

    def _at_ends(self, count: int) -> Counter[int]:
        if not self._all.failed or not self._all.passed:  # only one end can still surprise
            return Counter({0 if self._all.failed else self._last: count})
        chosen = Counter[int]()
        for _ in range(count):
            chosen[min((0, self._last), key=lambda end: sum(self._tallies[end]) + chosen[end])] += 1
        return chosen

    def _to_confirm(self, count: int) -> Counter[int]:
        """A pass before the gap speaks against all earlier suspects, and a failure after it against all later ones."""
        gap = self.likeliest
        earlier = sum(other.probability for other in self.gaps if other.bad <= gap.good)
        later = sum(other.probability for other in self.gaps if other.good >= gap.bad)
        # That there is no culprit is refuted best on the side with fewer trials.
        before = sum(total(tally for at, tally in self._tallies.items() if at <= gap.good)) / sum(self._all)
        doubts = {gap.good: earlier + 2 * (1 - before) * self.no_culprit, gap.bad: later + 2 * before * self.no_culprit}
        chosen = Counter[int]()
        for _ in range(count):
            # Each trial is taken to halve the doubt on its side.
            chosen[max(doubts, key=lambda at: (doubts[at] / 2 ** chosen[at], -sum(self._tallies[at])))] += 1
        return chosen
