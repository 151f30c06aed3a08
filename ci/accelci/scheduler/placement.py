"""A host that can hold a shape: the devices that it gets there now, or those that it must wait for."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from accelci.scheduler.resources import chip_of
from accelci.scheduler.shapes import Reach, Shape
from accelci.scheduler.sharing import Gathering, HostState


@dataclass(frozen=True, slots=True)
class Place:
    shape: Shape
    host: HostState
    reach: Reach
    candidates: Sequence[str]  # the best first

    def lease(self) -> tuple[str, ...] | None:
        shape, host = self.shape, self.host
        if not host.can_lock(shape):
            return None
        if shape.width == 0:
            alike = sum(not other.devices and other.shape.job == shape.job for other in host.workers.values())
            return () if alike < host.cardless_workers else None
        free = [device for device in host.free(self.candidates) if chip_of(device) not in host.off_limits]
        return self.reach.choose(free, shape.width) if free else None

    def wait(self, now: float, *, starved: bool) -> bool:
        """Claims what other runs hold. A shape with no worker at all also gathers cards: returns whether it does."""
        shape, host = self.shape, self.host
        kept = host.kept_from(shape)
        wanted = self._attainable(kept | host.view.busy)
        if wanted is None or kept & shape.locks:
            return False  # only our own work or a stranger's can make room here, and gathering would idle cards
        has_nothing = starved and kept.isdisjoint(map(chip_of, self.candidates))
        can_lock, held = host.can_lock(shape), 0 if has_nothing else host.share_of(wanted.chips)
        host.claim(wanted if can_lock else Gathering(shape, frozenset(), 0), held, now)
        if not starved or not can_lock:
            return False
        if host.low_priority or not has_nothing:  # other runs may never make way
            wanted = self._attainable(kept.union(host.view.busy, map(chip_of, host.view.taken)), host.off_limits)
        return wanted is not None and host.gather(wanted)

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
