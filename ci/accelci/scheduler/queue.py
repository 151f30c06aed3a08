"""The waiting units of one shape."""

from collections import deque

from accelci.scheduler.shapes import Unit


class UnitQueue:
    """A worker is told its next unit in advance, since pytest must know which fixtures to keep.

    That is only a promise: when nothing else waits, an idle worker takes it.
    """

    def __init__(self) -> None:
        self._units: deque[Unit] = deque()
        self._promised: dict[int, Unit] = {}
        self.seconds = 0.0  # expected, of all that wait

    def __len__(self) -> int:
        return len(self._units) + len(self._promised)

    def add(self, unit: Unit, *, at_front: bool = False) -> None:
        self.seconds += unit.seconds
        if at_front:
            self._units.appendleft(unit)
        else:
            self._units.append(unit)

    def take(self, worker: int) -> Unit:
        if worker in self._promised:
            unit = self._promised.pop(worker)
        else:
            unit = self._units.popleft() if self._units else self._promised.pop(next(iter(self._promised)))
        self.seconds -= unit.seconds
        return unit

    def promise(self, worker: int) -> Unit | None:
        if self._units and worker not in self._promised:
            self._promised[worker] = self._units.popleft()
        return self._promised.get(worker) or next(iter(self._promised.values()), None)

    def promise_within(self, worker: int, seconds: float) -> bool:
        """Promises, in place of any other, the first unit that is known to take less. Returns whether there is one."""
        self.forget(worker)
        for unit in self._units:
            if unit.timed and unit.seconds < seconds:
                self._units.remove(unit)
                self._promised[worker] = unit
                return True
        for other, unit in self._promised.items():
            if unit.timed and unit.seconds < seconds:
                self._promised[worker] = self._promised.pop(other)
                return True
        return False

    def forget(self, worker: int) -> None:
        if worker in self._promised:
            self._units.appendleft(self._promised.pop(worker))

    def drain(self) -> list[Unit]:
        units = [*self._promised.values(), *self._units]
        self._units.clear()
        self._promised.clear()
        self.seconds = 0.0
        return units
