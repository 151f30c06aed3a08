"""The search for the tests that make a later one fail.

It looks for the shortest end of the sequence after which the victim fails. That end begins with a polluter, even where
other tests clean up. The polluter is then kept, and the rest is searched again, until the kept ones are enough.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from accelci.culprits.search import Finding, Trials, search


def candidate_for(kept: Sequence[int], start: int) -> str:
    """It names the tests at these places, and then all from `start` on. Equal sequences have one name."""
    while kept and kept[-1] == start - 1:
        kept, start = kept[:-1], start - 1
    return " ".join(map(str, [*kept, start]))


def places_in(candidate: str, count: int) -> list[int]:
    *kept, start = map(int, candidate.split())
    return [*kept, *range(start, count)]


@dataclass(frozen=True)
class Polluters:
    """The places of the tests that were found to be needed, and how the last search ended."""

    places: tuple[int, ...]
    enough: bool  # the victim fails after just these
    confidence: float
    last: Finding


def find_polluters(count: int, trials: Trials) -> Polluters:
    """Among the `count` tests that ran before the victim."""
    kept: list[int] = []
    confidence = 1.0
    while True:
        first = kept[-1] + 1 if kept else 0
        found = search([candidate_for(kept, start) for start in range(count, first - 1, -1)], trials)
        confidence *= found.confidence
        if found.ending == "found":
            kept.append(count - found.bad)
        if found.ending != "found" or kept[-1] == count - 1:
            enough = bool(kept) and found.ending in ("found", "always_fails", "no_change")
            return Polluters(tuple(kept), enough, confidence, found)
