"""Where a metric has moved in its history. Pure: no I/O, no clock and no chance.

The series is split where two levels fit it best, and the split stays if the Mann-Whitney test confirms it. Each part is
then searched again.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from accelci.results.metrics.paired import log_ratio

_RISK = 0.005  # of a step in a series that has none, shared by all the places where one could be
_SHORTEST = 4  # runs on each side
_AS_LIKELY = 7.35  # a place whose fit is within this of the best is in the step's 95% range (Siegmund, 1988)


@dataclass(frozen=True, kw_only=True)
class Step:
    """Places are indexes into the series."""

    at: int  # most likely, the first with the new level
    after: int  # the last that surely has the old level
    until: int  # the first that surely has the new one
    change: float  # a share of the old level


def find_steps(values: Sequence[float], cards: Sequence[Hashable], tolerance: float) -> list[Step]:
    """Those beyond the tolerance, oldest first. Each value is held only against those of the same cards."""
    logs = [log_ratio(values[0], value) for value in values]
    if not logs or math.expm1(max(logs) - min(logs)) <= tolerance:
        return []
    splits = [*_splits(logs, cards, 0, len(logs))]
    edges = [0, *(at for at, _, _ in splits), len(logs)]
    steps = []
    for (at, after, until), start, end in zip(splits, edges, edges[2:], strict=False):
        if abs(change := math.expm1(_shift(logs, cards, start, at, end))) > tolerance:
            steps.append(Step(at=at, after=after, until=until, change=change))
    if splits and not steps:  # each is small, as in a slow drift, but they may add up
        total = sum(_shift(logs, cards, *edges[n : n + 3]) for n in range(len(splits)))
        if abs(change := math.expm1(total)) > tolerance:
            steps.append(Step(at=splits[len(splits) // 2][0], after=splits[0][1], until=splits[-1][2], change=change))
    return steps


def _by_card(logs: Sequence[float], cards: Sequence[Hashable], start: int, end: int) -> dict[Hashable, list[float]]:
    found = defaultdict(list)
    for place in range(start, end):
        found[cards[place]].append(logs[place])
    return found


def _shift(logs: Sequence[float], cards: Sequence[Hashable], start: int, at: int, end: int) -> float:
    before, after = _by_card(logs, cards, start, at), _by_card(logs, cards, at, end)
    shifts = [new - old for card, olds in before.items() for old in olds for new in after.get(card, ())]
    return statistics.median(shifts or [0.0])


def _splits(logs: Sequence[float], cards: Sequence[Hashable], start: int, end: int) -> Iterator[tuple[int, int, int]]:
    count = end - start
    if not (places := range(_SHORTEST, count - _SHORTEST + 1)):
        return
    from scipy.stats import mannwhitneyu, rankdata  # it takes a second to import

    usual = {card: statistics.median(own) for card, own in _by_card(logs, cards, start, end).items()}
    centred = [logs[place] - usual[cards[place]] for place in range(start, end)]
    ranks = [float(rank) - (count + 1) / 2 for rank in rankdata(centred)]
    sums = [0.0, *accumulate(ranks)]
    explained = {place: sums[place] ** 2 * count / (place * (count - place)) for place in places}
    best = max(places, key=explained.__getitem__)
    if not explained[best] or mannwhitneyu(centred[:best], centred[best:]).pvalue > _RISK / len(places):
        return
    noise = (sum(rank**2 for rank in ranks) - explained[best]) / (count - 2)
    likely = [place for place in places if explained[best] - explained[place] <= _AS_LIKELY * noise]
    yield from _splits(logs, cards, start, start + best)
    yield start + best, start + likely[0] - 1, start + likely[-1]
    yield from _splits(logs, cards, start + best, end)
