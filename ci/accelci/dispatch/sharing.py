"""One host as the scheduler sees it, and the rules by which runs share it.

Every run applies the same rules to the claims that all can read, so there is no arbiter. A worker never waits while it
holds a lease, so there is no deadlock; the oldest claim of a run that has nothing is always served, so none starves.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from accelci.dispatch.resources import chip_of, fits_beside
from accelci.dispatch.shapes import Claim, HostView, Shape, Worker

# A worker keeps its lease against other runs for this long, so that taking turns is not all start-up.
_TURN_SECONDS = 2.0
_TURN_START_UPS = 5


@dataclass(frozen=True)
class Gathering:
    """Chips that are kept free, and vacated, for a lease that has no place yet."""

    shape: Shape
    chips: frozenset[str]
    count: int


@dataclass(kw_only=True)
class HostState:
    name: str
    cardless_workers: int  # how many may run at once
    low_priority: bool
    view: HostView = field(default_factory=HostView)
    workers: dict[int, Worker] = field(default_factory=dict)
    claims: dict[Shape, Claim] = field(default_factory=dict)  # our own
    gathering: list[Gathering] = field(default_factory=list)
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

    def owes(self, claim: Claim) -> bool:
        """Whether another run's claim goes before our own work."""
        if claim.low_priority != self.low_priority:
            return self.low_priority
        if claim.held == 0:
            return not any(
                ours.held == 0 and (ours.since, ours.run) < (claim.since, claim.run) and ours.competes_with(claim)
                for ours in self.claims.values()
            )
        ours_after = len(self.held & claim.candidates) + len(self.free(claim.candidates)) - claim.count
        return claim.count > 0 and ours_after >= claim.held + claim.count

    def owed(self) -> set[str]:
        """The chips and locks that we must leave to other runs."""
        owed: set[str] = set()
        for claim in filter(self.owes, self.view.claims):
            free = self.free(sorted(claim.candidates - owed))
            # Until enough are free, a new slice on any of the others would only keep the claim waiting.
            owed.update(free[: claim.count] if len(free) >= claim.count else claim.candidates, claim.locks)
        return owed

    def should_retire(self, worker: Worker, now: float) -> bool:
        if not self.view.withheld.isdisjoint(worker.chips):
            return True
        for wanted in self.gathering:
            if wanted.shape.rank > worker.shape.rank and self._stands_in_the_way(worker, wanted.chips, wanted.count):
                return True
        had_its_turn = now - worker.started >= max(_TURN_SECONDS, _TURN_START_UPS * (worker.start_up or 0.0))
        return any(
            (had_its_turn or self.low_priority > claim.low_priority)
            and self.owes(claim)
            and (claim.locks & worker.shape.locks or self._stands_in_the_way(worker, claim.candidates, claim.count))
            for claim in self.view.claims
        )

    def _stands_in_the_way(self, worker: Worker, chips: frozenset[str], count: int) -> bool:
        if chips.isdisjoint(worker.chips):
            return False
        staying = {chip for other in self.workers.values() if not other.retiring for chip in other.chips}
        return len(self.free(chips)) + len(chips & (self.held - staying)) < count

    def kept_from(self, shape: Shape) -> set[str]:
        """The chips and locks that our own workers will not give up for this shape."""
        staying = [worker for worker in self.workers.values() if not worker.retiring]
        kept = {chip for worker in staying if worker.shape.rank >= shape.rank for chip in worker.chips}
        return kept.union(*(worker.shape.locks for worker in staying))
