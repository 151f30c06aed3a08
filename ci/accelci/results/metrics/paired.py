"""What pairs of measurements prove. Pure: no I/O, no clock and no chance.

The method is Wilcoxon's signed-rank test on the pairs' log ratios, with the Hodges-Lehmann estimate and interval. Which
side goes first is decided by a coin, so the noise of a log ratio is symmetric, and the test is exact for any noise.
The data is looked at only after fixed numbers of pairs, and each look spends an equal share of the risk.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

from accelci.model import Better, MetricVerdict

LOOKS = (8, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100)
ALARM_RISK = 0.01  # that any metric of a run is wrongly `worse`
# That a metric beyond its tolerance is called `same`. It is not shared out: to miss a loss, a run must get that one
# metric wrong, however many others it has.
MISS_RISK = 0.05
_FARTHEST = math.log(1e6)  # stands for a change from or to zero, or across it
_ROUNDING = 1e-12

Pair = tuple[float, float]  # the base's value, and the change's


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Changes are shares of the base's value: 0.07 is 7% more."""

    verdict: MetricVerdict
    change: float
    low: float | None  # the interval that holds with 90% over all looks; None with too few pairs
    high: float | None
    more_pairs: int | None  # if undecided: about how many more would decide it, where the pairs so far can tell


def log_ratio(base: float, value: float) -> float:
    """Positive where the value is greater."""
    if base == value:
        return 0.0
    if base == 0 or value == 0 or (base < 0) != (value < 0):
        return math.copysign(_FARTHEST, value - base)
    ratio = (math.log(abs(value)) - math.log(abs(base))) * math.copysign(1, base)
    return max(-_FARTHEST, min(_FARTHEST, ratio))


def weigh(pairs: Sequence[Pair], better: Better, tolerance: float, *, among: int, last: bool = False) -> Finding:
    """Call it only after as many pairs as one of `LOOKS`, and once with `last` if no more will come.

    `among` is the number of metrics that share the risk of a false alarm.
    """
    ratios, count = [log_ratio(*pair) for pair in pairs], len(pairs)
    means = sorted((one + other) / 2 for one, other in combinations_with_replacement(ratios, 2))
    looks_left = len(LOOKS) - bisect.bisect_left(LOOKS, count)
    share = (looks_left if last else 1) / len(LOOKS)
    least = math.log1p(-tolerance) - _ROUNDING if tolerance < 1 else -math.inf
    most = math.log1p(tolerance) + _ROUNDING
    low, high = _interval(means, count, MISS_RISK * share)
    surely_above, surely_below = _interval(means, count, ALARM_RISK / among * share)
    verdict: MetricVerdict = "undecided"
    if surely_above > most or surely_below < least:
        verdict = "worse" if (surely_above > most) == (better == "lower") else "better"
    elif math.isfinite(low) and least <= low and high <= most:
        verdict = "same"
    middle = statistics.median(means)
    risk = (MISS_RISK if least <= middle <= most else ALARM_RISK / among) / len(LOOKS)
    gap = min(abs(middle - least), abs(middle - most))
    return Finding(
        verdict=verdict,
        change=math.expm1(middle),
        low=math.expm1(low) if math.isfinite(low) else None,
        high=math.expm1(high) if math.isfinite(high) else None,
        more_pairs=max(1, _pairs_needed(ratios, gap, risk) - count) if verdict == "undecided" else None,
    )


def _interval(means: Sequence[float], count: int, risk: float) -> tuple[float, float]:
    """`risk` is that of each end."""
    place = _critical_sum(count, risk)
    return (means[place], means[-1 - place]) if place >= 0 else (-math.inf, math.inf)


@cache
def _critical_sum(count: int, risk: float) -> int:
    """The greatest sum of ranks that chance reaches, or stays below, with no more than this risk. -1 if none does."""
    from scipy.stats import wilcoxon  # it takes a second to import

    def chance(total: int) -> float:
        signed = []
        for rank in range(count, 0, -1):
            signed.append(rank if rank <= total else -rank)
            total -= max(0, signed[-1])
        return float(wilcoxon(signed, alternative="less", method="exact").pvalue)

    return bisect.bisect_right(range(count * (count + 1) // 4), risk, key=chance) - 1


def _pairs_needed(ratios: Sequence[float], gap: float, risk: float) -> int:
    """In all, if the estimate stays this far from the tolerance. Even without noise, ranks need a few."""
    middle = statistics.median(ratios)
    noise = 1.5 * statistics.median(abs(ratio - middle) for ratio in ratios)
    by_noise = (statistics.NormalDist().inv_cdf(risk) * noise / max(gap, 1e-6)) ** 2
    needed = math.ceil(max(by_noise, -math.log2(risk)))
    return next((look for look in LOOKS if look >= needed), needed)
