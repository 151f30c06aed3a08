"""One host as the scheduler sees it, and the rules by which runs share it.

Every run applies the same rules to the claims that all can read, so there is no arbiter. A worker never waits while it
holds a lease, so there is no deadlock; the oldest claim of a run that has nothing is always served, so none starves.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.scheduler.resources import chip_of, fits_beside, vendor_of
from accelci.scheduler.shapes import ARTIFACTS, TESTS, Claim, HostView, Reach, Shape, Unit, Worker

# A worker keeps its lease against other runs for this long, so that taking turns is not all start-up.
_TURN_SECONDS = 2.0
_TURN_START_UPS = 5
_LONG_SECONDS = 2.0  # work that has lasted so long is expected to last about as long again
_LONG_START_UPS = 4
_LATER_WORK_SHARE = 0.2  # so a wait lasts at most six times as long as the longest test
_FILLED_SHARE = 0.5  # of a wait that one unit may take, since either estimate can be wrong


class Room(NamedTuple):
    """How long a unit may take, so that it delays no lease that goes before it."""

    seconds: float
    guessed: bool = False  # the wait has no known end, so a unit needs no known length either

    def fits(self, unit: Unit, typical: float) -> bool:
        """`typical` is how long units of its shape have taken in this run."""
        return unit.seconds < self.seconds and (unit.timed or (self.guessed and typical < _FILLED_SHARE * self.seconds))


@dataclass(frozen=True)
class Gathering:
    """Chips that are kept free, and vacated, for a lease that has no place yet."""

    shape: Shape
    chips: frozenset[str]
    count: int
    held_up: float = 0.0  # as in `Claim`


class _Wish(NamedTuple):
    """Our gathering, or another run's claim."""

    chips: frozenset[str]
    needed: int
    since: float
    held_up: float = 0.0

    @classmethod
    def of(cls, claim: Claim) -> "_Wish":
        return cls(claim.candidates, claim.count, claim.since, claim.held_up)


@dataclass(kw_only=True, eq=False)
class HostState:
    """Owns the run's workers, claims and gatherings on one host, beside its view of what others hold there."""

    name: str
    run: str
    cardless_workers: int  # how many may run at once
    low_priority: bool
    view: HostView = field(default_factory=HostView)
    workers: dict[int, Worker] = field(default_factory=dict)
    claims: dict[Shape, Claim] = field(default_factory=dict)  # our own
    in_line: dict[Shape, Claim] = field(default_factory=dict)  # they keep their place between decisions
    gatherings: list[Gathering] = field(default_factory=list)
    prewarmed: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)  # the cell and the devices of each
    start_up: float = 0.0  # of our latest worker that has had one
    gathering_since: dict[Shape, float] = field(default_factory=dict)
    off_limits: set[str] = field(default_factory=set)  # during one decision
    held: set[str] = field(default_factory=set)  # the chips that our workers are on
    _unfree: set[str] = field(default_factory=set)
    _sliced: dict[str, list[str]] = field(default_factory=dict)

    def refresh(self) -> None:
        """After the view or the workers have changed."""
        view = self.view
        leased = view.taken.union(*(worker.resources for worker in self.workers.values()))
        self.held = {chip for worker in self.workers.values() for chip in worker.chips}
        self._unfree = {*leased, *view.busy, *view.withheld}
        self._sliced = {}
        for name in leased:
            if "/" in name:
                self._sliced.setdefault(chip_of(name), []).append(name)

    def free(self, resources: Iterable[str]) -> list[str]:
        unfree, sliced = self._unfree, self._sliced
        return [
            name
            for name in resources
            if name not in unfree
            and name not in sliced
            and ("/" not in name or (chip_of(name) not in unfree and fits_beside(name, sliced.get(chip_of(name), ()))))
        ]

    def can_lock(self, shape: Shape) -> bool:
        return not shape.locks or len(self.free(shape.locks - self.off_limits)) == len(shape.locks)

    def claim(self, wanted: Gathering, held: int, now: float) -> None:
        shape = wanted.shape
        if not self.view.claims and (wanted.chips | shape.locks).isdisjoint(map(chip_of, self.view.taken)):
            return
        claim = Claim(
            run=self.run,
            since=0.0 if held else self.in_line[shape].since if shape in self.in_line else now,
            held=held,
            count=wanted.count,
            candidates=wanted.chips,
            locks=shape.locks,
            low_priority=self.low_priority,
        )
        if not any(claim.competes_with(ours) for ours in self.claims.values()):
            self.claims[shape] = claim
            if held == 0:
                self.in_line[shape] = claim

    def may_claim_wider(self, wanted: Gathering, held: int) -> bool:
        """It displaces the claim for narrower tests. So others must be able to meet it, or our share be nearly even."""
        runs = 1 + max(1, len({claim.run for claim in self.view.claims}))
        can_be_met = held + wanted.count <= len(wanted.chips - self.held) - wanted.count
        return held > 0 and (can_be_met or held + 1 >= len(wanted.chips) // runs)

    def forget_met_claims(self) -> None:
        """A lease that is not granted yet may still be refused."""
        self.gathering_since = {wanted.shape: self.gathering_since[wanted.shape] for wanted in self.gatherings}
        if self.in_line and all(worker.granted for worker in self.workers.values()):
            self.in_line = {shape: claim for shape, claim in self.in_line.items() if shape in self.claims}

    def spend_turn(self, worker: Worker) -> None:
        """Also that of another shape whose cards it took, or one old claim would win them again and again."""
        taken = frozenset() if worker.only_fills else worker.chips
        kept = ((shape, claim) for shape, claim in self.in_line.items() if claim.candidates.isdisjoint(taken))
        self.in_line = {shape: claim for shape, claim in kept if shape != worker.shape}

    def gather(self, wanted: Gathering, now: float) -> bool:
        """Returns False where some of the chips are being gathered already."""
        if any(wanted.chips & other.chips for other in self.gatherings):
            return False
        self.gatherings.append(wanted)
        self.gathering_since.setdefault(wanted.shape, now)
        self.off_limits |= wanted.chips | wanted.shape.locks
        return True

    def share_of(self, chips: Iterable[str]) -> int:
        """How many chips of their vendor we hold."""
        vendors = set(map(vendor_of, chips))
        return sum(vendor_of(chip) in vendors for chip in self.held)

    @property
    def has_wide_claim(self) -> bool:
        """Whether all runs make way for a lease of several cards. They must then know how long each test has run."""
        return any(
            each.is_urgent and each.count * each.nodes > 1 for each in (*self.view.claims, *self.claims.values())
        )

    def owes(self, claim: Claim) -> bool:
        """Whether another run's claim goes before our own work."""
        if claim.low_priority > self.low_priority:
            return False
        if any(ours.turn < claim.turn and ours.competes_with(claim) for ours in self.claims.values()):
            return False
        if claim.is_urgent:
            return True
        free = len(self.free(claim.candidates))
        if free + len(self.held & claim.candidates) < claim.count:
            return False
        if claim.held == 0 or claim.low_priority < self.low_priority:
            return True
        return claim.count > 0 and self.share_of(claim.candidates) + free - claim.count >= claim.held + claim.count

    def owed(self, claims: Iterable[Claim] | None = None) -> set[str]:
        """The chips and locks that we must leave to other runs."""
        owed: set[str] = set()
        for claim in filter(self.owes, self.view.claims) if claims is None else claims:
            free = self.free(sorted(claim.candidates - owed))
            # Until enough are free, a new slice on any of the others would only keep the claim waiting.
            owed.update(free[: claim.count] if len(free) >= claim.count else claim.candidates, claim.locks)
        return owed

    def room_for(self, worker: Worker, now: float) -> Room:
        """For its next unit."""
        if not self.view.withheld.isdisjoint(worker.chips):
            return Room(0.0)
        wishes = self._gathered(above=worker.shape)
        turn = 0.0 if worker.only_fills else max(_TURN_SECONDS, _TURN_START_UPS * (worker.start_up or 0.0))
        for claim in self.view.claims:
            outranked = self.low_priority > claim.low_priority
            if (now - worker.started >= turn or outranked) and self.owes(claim):
                in_the_way = self._stands_in_the_way(worker, claim.candidates, claim.count)
                if claim.locks & worker.shape.locks or (outranked and in_the_way):
                    return Room(0.0)
                wishes.append(_Wish.of(claim))
        wishes = [wish for wish in wishes if self._stands_in_the_way(worker, wish.chips, wish.needed)]
        rooms = (
            Room(known * _FILLED_SHARE)
            if (known := self._time_to_free(wish.chips, wish.needed, now))
            else Room(self._held_up(wish, now), guessed=True)
            for wish in wishes
        )
        return min(rooms, default=Room(math.inf))

    def room_by_chip(self, shape: Shape, now: float) -> dict[str, float]:
        """For a new worker, on the chips that are kept free for other leases."""
        claims = [*filter(self.owes, self.view.claims)]
        wishes = [*self._gathered(above=shape), *map(_Wish.of, claims)]
        waits = {wish: self._held_up(wish, now) for wish in wishes}
        waits_for_nothing = (
            claim for claim in claims if self.low_priority > claim.low_priority or not waits[_Wish.of(claim)]
        )
        rooms = dict.fromkeys(self.owed(waits_for_nothing), 0.0)
        for wish in (wish for wish in wishes if waits[wish] or wish in self._gathered(above=shape)):
            rooms |= {chip: min(waits[wish], rooms.get(chip, math.inf)) for chip in wish.chips}
        return rooms

    def _gathered(self, above: Shape) -> list[_Wish]:
        wanted = (each for each in self.gatherings if each.shape.rank > above.rank)
        return [_Wish(each.chips, each.count, self.gathering_since[each.shape], each.held_up) for each in wanted]

    def expected_wait(self, wanted: Gathering, since: float, now: float) -> float:
        """The seconds that may be filled until those chips are free."""
        known = self._time_to_free(wanted.chips, wanted.count, now) if wanted.count else 0.0
        return known * _FILLED_SHARE or self._held_up(_Wish(wanted.chips, wanted.count, since), now)

    def _held_up(self, wish: _Wish, now: float) -> float:
        """For how long the work has lasted that the lease must wait for in any case; 0 unless that is long.

        Work that began after the wish counts only once it is a good part of the whole wait, so what fills a wait cannot
        prolong it for ever.
        """

        def counts(began: float) -> bool:
            return now - began > _LATER_WORK_SHARE * (now - wish.since)

        lasted = {chip: now - max(at, wish.since) for chip, at in self.view.busy_since.items() if counts(at)}
        for worker in (worker for worker in self.workers.values() if counts(worker.ordered)):
            known_end = worker.due - now if worker.due > now else math.inf
            lasted |= dict.fromkeys(worker.chips, min(now - worker.ordered, known_end))
        longest = sorted(lasted.get(chip, 0.0) for chip in wish.chips)[: wish.needed]
        start_up = max([self.start_up, *(worker.start_up or 0.0 for worker in self.workers.values())])
        is_long = longest and longest[-1] >= max(_LONG_SECONDS, _LONG_START_UPS * start_up)
        return max(longest[-1] if is_long else 0.0, wish.held_up)

    def _time_to_free(self, chips: frozenset[str], count: int, now: float) -> float:
        """At the least. A chip whose work has no known end may be free at any moment."""
        waits = dict.fromkeys(chips, 0.0)
        for worker in self.workers.values():
            for chip in worker.chips & chips:
                waits[chip] = max(waits[chip], worker.due - now)
        return max(sorted(waits.values())[:count])

    def _stands_in_the_way(self, worker: Worker, chips: frozenset[str], count: int) -> bool:
        if chips.isdisjoint(worker.chips):
            return False
        return len(self.free(chips)) + len(chips & (self.held - self.staying_chips)) < count

    @property
    def staying_chips(self) -> set[str]:
        return {chip for worker in self.workers.values() if not worker.retiring for chip in worker.chips}

    def kept_from(self, shape: Shape) -> set[str]:
        """The chips and locks that our own workers will not give up for this shape."""
        staying = [worker for worker in self.workers.values() if not worker.retiring]
        kept = {chip for worker in staying if worker.shape.rank >= shape.rank for chip in worker.chips}
        return kept.union(*(worker.shape.locks for worker in staying))


@dataclass(frozen=True, slots=True, eq=False)
class Placement:
    """A host that can hold a shape, with the devices there that it may have."""

    shape: Shape
    host: HostState
    reach: Reach
    candidates: Sequence[str]  # the best first

    def lease(self) -> tuple[str, ...] | None:
        shape, host = self.shape, self.host
        if not host.can_lock(shape) or (host.view.drained and shape.job != ARTIFACTS):
            return None
        if shape.width == 0:
            alike = sum(not other.devices and other.shape.job == shape.job for other in host.workers.values())
            return () if alike < host.cardless_workers else None
        free = [device for device in host.free(self.candidates) if chip_of(device) not in host.off_limits]
        return self._choose(free) if free else None

    def _choose(self, free: Sequence[str]) -> tuple[str, ...] | None:
        """By preference the devices for which a process has been prewarmed."""
        if not (chosen := self.reach.choose(free, self.shape.width)):
            return None
        return next((devices for devices in self._prewarmed(len(chosen)) if set(free).issuperset(devices)), chosen)

    def _prewarmed(self, count: int) -> list[tuple[str, ...]]:
        return [devices for cell, devices in self.host.prewarmed if cell == self.shape.cell and len(devices) == count]

    def further_leases(self, without: Iterable[str] = ()) -> Iterator[tuple[str, ...]]:
        """Where the shape has neither a worker nor a prewarmed process.

        Every run splits the devices in the same way, so that one lease's cards tend to fit the next.
        """
        host, shape, left = self.host, self.shape, self.candidates
        workers = [each.devices for each in host.workers.values() if each.shape == shape and not each.retiring]
        while devices := self.reach.choose(left, shape.width):
            is_new = devices not in workers and devices not in self._prewarmed(len(devices))
            if is_new and {*without, *host.view.busy}.isdisjoint(devices):
                yield devices
            left = [device for device in left if device not in devices]

    def lease_to_fill(self, now: float) -> tuple[tuple[str, ...], Room] | None:
        """On chips that are kept for a lease which cannot start yet."""
        shape, host = self.shape, self.host
        if not shape.width or shape.locks or not host.off_limits or host.view.drained:
            return None
        if len(free := host.free(self.candidates)) < shape.width:
            return None
        rooms = host.room_by_chip(shape, now)
        devices = self._choose([each for each in free if rooms.get(chip_of(each))])
        return (devices, Room(min(rooms[chip_of(device)] for device in devices), guessed=True)) if devices else None

    def wait(self, now: float, *, starved: bool, narrowest: bool) -> bool:
        """Claims what other runs hold. A shape with no worker at all also gathers cards: returns whether it does.

        Gathering cards leaves some idle. So other runs make way for a test only if its run can do nothing narrower.
        """
        shape, host = self.shape, self.host
        kept = host.kept_from(shape)
        wanted = self._attainable(kept | host.view.busy)
        if wanted is None or kept & shape.locks or host.view.drained:
            return False  # no other run can make room here, and gathering would leave cards idle
        at_work = kept if shape.job != TESTS else host.staying_chips
        has_nothing = starved and narrowest and at_work.isdisjoint(map(chip_of, self.candidates))
        can_lock, held = host.can_lock(shape), 0 if has_nothing else host.share_of(wanted.chips)
        if narrowest or host.may_claim_wider(wanted, held):
            host.claim(wanted if can_lock else Gathering(shape, frozenset(), 0), held, now)
        if not starved or not can_lock:
            return False
        if host.low_priority or not has_nothing:  # other runs may never make way
            wanted = self._attainable(kept.union(host.view.busy, map(chip_of, host.view.taken)), host.off_limits)
        return wanted is not None and host.gather(wanted, now)

    def _attainable(self, beyond: set[str], owed: Container[str] = ()) -> Gathering | None:
        candidates = [name for name in self.candidates if chip_of(name) not in owed]
        width, free = self.shape.width, self.host.free(candidates)
        nearest_first = [*free, *(name for name in candidates if name not in free and chip_of(name) not in beyond)]
        lease = self.reach.choose(nearest_first, width)
        if lease is None:
            return None
        # Where the wiring matters, any free cards will not do.
        chips = lease if width != 1 and self.reach.topology.rule else candidates if lease else ()
        return Gathering(self.shape, frozenset(map(chip_of, chips)), len(lease))
