"""Which cells of a large run are under way. The work for each message grows with their number, so it is bounded."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from accelci.dispatch.cell.runner import CellRunner

MOST_FOR_A_HOST = 64


class ActiveCells:
    """Owns the cells that have not finished, and lets each begin when its hosts have room. A small run has no limit."""

    def __init__(self, cells: Iterable[CellRunner], hosts_of: Mapping[str, Sequence[str]]) -> None:
        self.cells: list[CellRunner] = []
        self._waiting = list(cells)
        self._hosts_of = {name: tuple(hosts) for name, hosts in hosts_of.items()}
        if len(self._waiting) <= MOST_FOR_A_HOST:
            self.admit_all()
        self._admit()

    def admit_all(self) -> None:
        """Also when the run stops, since each cell must then say that it did not run."""
        self.cells, self._waiting = self.cells + self._waiting, []

    def drop_finished(self) -> list[CellRunner]:
        """Returns them. Others take their places."""
        if finished := [cell for cell in self.cells if cell.finished]:
            self.cells = [cell for cell in self.cells if not cell.finished]
            self._admit()
        return finished

    def _admit(self) -> None:
        """No cell begins while it would wait for one that has not begun: it could keep that one out for ever."""
        unfinished = {cell.cell.info.suite for cell in (*self.cells, *self._waiting)}
        only_last_left = all(cell.goes_last for cell in self._waiting)
        counts = Counter(self._hosts_of[cell.cell.name] for cell in self.cells)
        waiting, self._waiting = self._waiting, []
        for cell in waiting:
            hosts = self._hosts_of[cell.cell.name]
            has_room = counts[hosts] < MOST_FOR_A_HOST * max(len(hosts), 1)
            if has_room and unfinished.isdisjoint(cell.cell.suite.needs) and (only_last_left or not cell.goes_last):
                counts[hosts] += 1
                self.cells.append(cell)
            else:
                self._waiting.append(cell)
