"""Whether a failure belongs to one card, or to one host."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from accelci.culprits.belief import Tally, total

_PRIOR = 0.1  # that any one place is the cause
SURE = 0.99


class Place(NamedTuple):
    """Where a trial ran. As a suspect, one with no devices is the whole host."""

    host: str
    devices: tuple[int, ...] = ()

    def meets(self, other: "Place") -> bool:
        return self.host == other.host and (not self.devices or not {*self.devices}.isdisjoint(other.devices))


class Suspect(NamedTuple):
    """The one place that has had all the failures."""

    place: Place
    there: Tally
    elsewhere: Tally
    probability: float


def _log_evidence(tally: Tally) -> float:
    """Of these trials at one rate, which may be any."""
    return math.lgamma(tally.failed + 1) + math.lgamma(tally.passed + 1) - math.lgamma(sum(tally) + 2)


def suspect_among(tallies: Mapping[Place, Tally]) -> Suspect | None:
    """The trials are all of one candidate."""
    failing = [place for place, tally in tallies.items() if tally.failed]
    if len({place.host for place in failing}) != 1:
        return None
    place = Place(failing[0].host, tuple(sorted(set.intersection(*({*each.devices} for each in failing)))))
    there = total(tally for other, tally in tallies.items() if place.meets(other))
    elsewhere = total(tally for other, tally in tallies.items() if not place.meets(other))
    if not elsewhere.passed:
        return None
    against = math.exp(_log_evidence(there.plus(elsewhere)) - _log_evidence(there)) * len(tallies) / _PRIOR
    return Suspect(place, there, elsewhere, 1 / (1 + against))
