"""Tests on several hosts: which hosts a gang takes, and how it waits for them.

A gang starts whole, and holds no lease while it waits, so there is no deadlock. It waits with a claim of one age on
each of its hosts, so the oldest gang is first on all of them, and none starves. While long work holds it up on one
host, its claims say so, and any run may fill the wait on the others.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from accelci.scheduler.resources import chip_of
from accelci.scheduler.shapes import TESTS, Claim, Reach, Shape
from accelci.scheduler.sharing import Gathering, HostState, Placement, Room

_LINK_FAULTS = 2  # after so many, two hosts share no gang. One may be a passing fault

Seat = tuple[HostState, tuple[str, ...]]  # one node's host and devices


@dataclass
class _Wait:
    """A shape's place in line, and the hosts on which it has its claims."""

    since: float
    hosts: frozenset[str] = frozenset()


class _Prospect(NamedTuple):
    """What a gang would wait for on one host."""

    wanted: Gathering
    lacking: int  # of its cards, those that are not free for it yet
    claims_before: int


class GangPlacer:
    """Owns the waits of a run's gangs, and what it knows of the links between their hosts."""

    def __init__(self) -> None:
        self._waits: dict[Shape, _Wait] = {}
        self._faults: dict[str, dict[str, Counter[str]]] = {}  # by cell and host, then by the other host

    def count_link_fault(self, cell: str, hosts: tuple[str, str], *, lasting: bool) -> None:
        """The two are the same where one host can meet no other."""
        for one, other in {hosts, hosts[::-1]}:
            self._faults.setdefault(cell, {}).setdefault(one, Counter())[other] += _LINK_FAULTS if lasting else 1

    def forget_link_faults(self, cell: str, hosts: Sequence[str]) -> None:
        for host in self._faults.get(cell, {}).keys() & hosts:
            for other in hosts:
                del self._faults[cell][host][other]

    def end_wait(self, shape: Shape) -> None:
        """A gang has all of its leases. The next one goes to the end of the line."""
        self._waits.pop(shape, None)

    def in_turn(self, shapes: Sequence[Shape]) -> list[Shape]:
        """By rank, but of the gangs the one that has waited longest goes first, as among runs."""
        since = {shape: wait.since for shape, wait in self._waits.items()}
        return sorted(shapes, key=lambda shape: (shape.job == TESTS, shape.nodes == 1, since.get(shape, math.inf)))

    def places(self, shape: Shape, hosts: Iterable[tuple[HostState, Reach]]) -> list[Placement]:
        """The hosts that can hold a node, or none if they make no gang. Collective libraries need whole cards."""
        places = []
        for host, reach in hosts:
            if reach.only_steps or not host.view.withheld.isdisjoint(shape.locks):
                continue
            usable = [device for device in reach.devices if device not in host.view.withheld]
            usable.sort(key=lambda device: (host.name, device) in shape.avoid)
            place = Placement(shape, host, replace(reach, singles=None), usable)
            if place.reach.choose(usable, shape.width) is not None:
                places.append(_as_one_lease(place) if reach.is_cluster else place)
        return places if self._choose(shape, places) else []

    def seats(self, shape: Shape, places: Sequence[Placement]) -> list[Seat] | None:
        """Where a gang can start now, in the order of its hosts' names."""
        free = {place: devices for place in places if (devices := place.lease()) is not None}
        # The fullest hosts first, which leaves whole ones for wide tests.
        ordered = sorted(free, key=lambda place: (self._doubt(place), len(place.host.free(place.candidates))))
        return _seats(shape, self._choose(shape, ordered), free)

    def seats_to_fill(self, shape: Shape, places: Sequence[Placement], now: float) -> tuple[list[Seat], Room] | None:
        """Also on cards that are kept for a lease which cannot start yet, with the time that a test may take there."""
        free, rooms = {}, {}
        for place in places:
            if (devices := place.lease()) is not None:
                free[place], rooms[place] = devices, math.inf
            elif found := place.lease_to_fill(now):
                free[place], rooms[place] = found[0], found[1].seconds
        chosen = self._choose(shape, sorted(free, key=lambda place: (self._doubt(place), -rooms[place])))
        seats = _seats(shape, chosen, free)
        return (seats, Room(min(map(rooms.__getitem__, chosen)), guessed=True)) if seats else None

    def wait(self, shape: Shape, places: Sequence[Placement], now: float) -> None:
        """Claims and gathers the cards of one gang, on the hosts that are likely to have them first."""
        wait = self._waits.setdefault(shape, _Wait(now))
        prospects = {place: prospect for place in places if (prospect := _prospect(place, wait.since))}
        wanted = {place: prospect.wanted for place, prospect in prospects.items()}

        def delay(place: Placement) -> tuple[object, ...]:
            """It stays with a host until another is ready, or it would never see the end of any work."""
            prospect, is_new = prospects[place], place.host.name not in wait.hosts
            return prospect.lacking > 0, is_new, self._doubt(place), prospect.claims_before, prospect.lacking

        chosen = self._choose(shape, sorted(wanted, key=delay))
        wait.hosts = frozenset(place.host.name for place in chosen)
        held_up = max((place.host.expected_wait(wanted[place], wait.since, now) for place in chosen), default=0.0)
        held_up = 2 ** math.floor(math.log2(held_up)) if held_up >= 1 else 0.0  # so that a claim seldom changes
        for place in chosen:
            host, gathering = place.host, replace(wanted[place], held_up=held_up)
            host.claims[shape] = Claim(
                run=host.run,
                since=wait.since,
                held=0,
                count=gathering.count,
                candidates=gathering.chips,
                locks=shape.locks,
                low_priority=host.low_priority,
                nodes=shape.nodes,
                held_up=held_up,
            )
            host.gather(gathering, now)

    def _doubt(self, place: Placement) -> tuple[int, bool]:
        """Hosts whose links have failed come last, and before them those on which the test has."""
        name, shape = place.host.name, place.shape
        faults = self._faults.get(shape.cell, {}).get(name, Counter()).total()
        return faults, any(host == name for host, _ in shape.avoid)

    def _choose(self, shape: Shape, places: Sequence[Placement]) -> list[Placement]:
        """The earliest that reach each other, or none. A cluster holds all nodes by itself."""
        faults = self._faults.get(shape.cell, {})
        for start, first in enumerate(places):
            chosen: list[Placement] = []
            for place in places[start:]:
                known = faults.get(place.host.name)
                if not known or all(known[each.host.name] < _LINK_FAULTS for each in (place, *chosen)):
                    chosen.append(place)
                if len(chosen) == (1 if first.reach.is_cluster else shape.nodes):
                    return chosen
            if not faults:
                break
        return []


def _as_one_lease(place: Placement) -> Placement:
    """A cluster's devices only count how much to ask for at once, so a gang takes its nodes' sum, or else all."""
    shape, count = place.shape, len(place.candidates)
    width = shape.width and min(shape.nodes, count // shape.width) * shape.width
    return Placement(
        replace(shape, width=width), place.host, Reach(place.candidates, is_cluster=True), place.candidates
    )


def _seats(shape: Shape, chosen: Sequence[Placement], free: Mapping[Placement, tuple[str, ...]]) -> list[Seat] | None:
    if chosen and chosen[0].reach.is_cluster:
        devices, width = free[chosen[0]] * shape.nodes, shape.width
        return [(chosen[0].host, devices[node * width : (node + 1) * width]) for node in range(shape.nodes)]
    return [(place.host, free[place]) for place in sorted(chosen, key=lambda place: place.host.name)] or None


def _prospect(place: Placement, since: float) -> _Prospect | None:
    """None where no wait would free the cards, or another of our waits has them.

    It does not depend on what the run owes there now, since that in turn depends on where the gang waits.
    """
    host, shape = place.host, place.shape
    if host.view.drained or not shape.locks.isdisjoint(lock for each in host.claims for lock in each.locks):
        return None
    beyond = {*host.view.busy, *(chip for other in host.gatherings for chip in other.chips)}
    beyond.update(map(chip_of, host.view.taken) if host.low_priority else ())  # other runs may never make way
    candidates = [device for device in place.candidates if device not in beyond]
    before = [claim for claim in host.view.claims if claim.turn < (host.low_priority, 0, since, host.run)]
    owed, leaving = host.owed(before), host.held - host.staying_chips
    free = host.free(device for device in candidates if device not in owed)
    soon = [*free, *(device for device in candidates if device in leaving and device not in owed)]
    chips = lease = place.reach.choose(soon, shape.width)
    if lease is None:
        lease = place.reach.choose([*dict.fromkeys([*soon, *candidates])], shape.width)
        chips = lease if place.reach.topology.rule else tuple(candidates)
    if lease is None or chips is None:
        return None
    lacking = len({*lease, *shape.locks}.difference(free, host.free(shape.locks - owed)))
    return _Prospect(Gathering(shape, frozenset(chips), len(lease)), lacking, len(before))
