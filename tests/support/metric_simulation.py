"""Runs with metrics on simulated cards, judged by accelci's rule and by two others on the same measurements."""

import math
import random
import statistics
from dataclasses import dataclass, field

from accelci.results.metrics.paired import LOOKS, weigh

TOLERANCE, NOISE = 0.03, 0.02
ASV_SAMPLES = 10  # on each side: two rounds of five


class Card:
    """Cards differ by up to 30%, and each drifts. One sample in twenty is 10% to 100% slower."""

    def __init__(self, chance):
        self._chance, self._level = chance, math.log(chance.uniform(1, 1.3))
        self._trend = chance.gauss(0, 0.001)

    def sample(self, cost):
        self._level += self._trend + self._chance.gauss(0, 0.002)
        outlier = self._chance.uniform(1.1, 2) if self._chance.random() < 0.05 else 1
        return cost * outlier * math.exp(self._level + self._chance.gauss(0, NOISE))

    def pair(self, loss):
        if self._chance.random() < 0.5:
            return self.sample(1), self.sample(1 + loss)
        change = self.sample(1 + loss)
        return self.sample(1), change


@dataclass
class Judged:
    """For each metric of one run."""

    verdicts: list = field(default_factory=list)
    pairs: list = field(default_factory=list)
    by_one_sample: list = field(default_factory=list)  # whether that rule finds it worse
    by_asv: list = field(default_factory=list)


def _by_asv(pairs):
    """A factor of 1.1 between the medians, and Mann-Whitney's p below 0.002."""
    from scipy.stats import mannwhitneyu

    base, change = zip(*pairs, strict=True)
    return statistics.median(change) > 1.1 * statistics.median(base) and mannwhitneyu(base, change).pvalue < 0.002


def simulate(seed, losses):
    """The typed-in baseline is the true figure of the middle card."""
    chance, judged = random.Random(seed), Judged()
    card = Card(chance)
    for loss in losses:
        own = Card(chance)
        own._level = card._level
        pairs = [own.pair(loss) for _ in range(ASV_SAMPLES)]
        judged.by_one_sample.append(pairs[0][1] > 1.15 * (1 + TOLERANCE))
        judged.by_asv.append(_by_asv(pairs))
        for look in LOOKS:
            pairs += (own.pair(loss) for _ in range(look - len(pairs)))
            verdict = weigh(pairs[:look], "lower", TOLERANCE, among=len(losses)).verdict
            if verdict != "undecided":
                break
        judged.verdicts.append(verdict)
        judged.pairs.append(look)
    return judged
