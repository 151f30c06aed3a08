"""One host as the scheduler sees it, and the rules by which runs share it.

Every run applies the same rules to the claims that all can read, so there is no arbiter. A worker never waits while it
holds a lease, so there is no deadlock; the oldest claim of a run that has nothing is always served, so none starves.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from accelci.dispatch.shapes import Claim, HostView, Shape, Worker

# A worker keeps its lease against other runs for this long, so that taking turns is not all start-up.
_TURN_SECONDS = 2.0
_TURN_START_UPS = 5


@dataclass(kw_only=True)
class HostState:
    name: str
    cardless_workers: int  # how many may run at once
    view: HostView = field(default_factory=HostView)
    workers: dict[int, Worker] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)
    claims: dict[Shape, Claim] = field(default_factory=dict)  # our own
    gathering: list[tuple[Shape, frozenset[str]]] = field(default_factory=list)

    def free(self, resources: Iterable[str]) -> list[str]:
        taken, withheld = self.view.taken, self.view.withheld
        return [name for name in resources if name not in self.held and name not in taken and name not in withheld]

    def owes(self, claim: Claim) -> bool:
        """Whether another run's claim goes before our own work."""
        if claim.held == 0:
            return not any(
                ours.held == 0 and (ours.since, ours.run) < (claim.since, claim.run) and ours.competes_with(claim)
                for ours in self.claims.values()
            )
        ours_after = len(self.held & claim.candidates) + len(self.free(claim.candidates)) - claim.count
        return claim.count > 0 and ours_after >= claim.held + claim.count

    def owed(self) -> set[str]:
        """The free resources that we must leave to other runs."""
        owed: set[str] = set()
        for claim in filter(self.owes, self.view.claims):
            owed.update(self.free(sorted(claim.candidates - owed))[: claim.count], claim.locks)
        return owed

    def should_retire(self, worker: Worker, now: float) -> bool:
        for shape, candidates in self.gathering:
            if shape.rank > worker.shape.rank and self._stands_in_the_way(worker, candidates, shape.width):
                return True
        if now - worker.started < max(_TURN_SECONDS, _TURN_START_UPS * (worker.start_up or 0.0)):
            return False
        return any(
            self.owes(claim)
            and (claim.locks & worker.shape.locks or self._stands_in_the_way(worker, claim.candidates, claim.count))
            for claim in self.view.claims
        )

    def _stands_in_the_way(self, worker: Worker, candidates: frozenset[str], count: int) -> bool:
        if candidates.isdisjoint(worker.devices):
            return False
        coming = sum(len(candidates.intersection(other.devices)) for other in self.workers.values() if other.retiring)
        return len(self.free(candidates)) + coming < count

    def kept_from(self, shape: Shape) -> set[str]:
        """What our own workers will not give up for this shape."""
        staying = [worker for worker in self.workers.values() if not worker.retiring]
        kept = {name for worker in staying if worker.shape.rank >= shape.rank for name in worker.devices}
        return kept.union(*(worker.shape.locks for worker in staying))
