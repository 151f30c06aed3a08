"""How many cards one run may spoil. A fault is taken for the machine's, until there are too many to believe that."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable

from accelci.plan.cells import Cell

SECOND_CARD = "a second card turned sick under it"
_MOST_LEASES = 3  # on one host. Two can be the chips of one board


class Spoilage:
    def __init__(self) -> None:
        self._first_known: dict[tuple[str, Hashable], float] = {}
        self._leases: Counter[tuple[str, str]] = Counter()  # by host and vendor
        self._stopped_cells: dict[str, str] = {}
        self._stopped_suites: dict[tuple[str, str, str], str] = {}  # by host, vendor and suite

    def charge(self, cell: Cell, work: Hashable, began: float) -> bool:
        """Whether this is its second card. What began before the first was known may have met the same fault."""
        return self._first_known.setdefault((cell.name, work), time.time()) < began

    def charge_step(self, cell: Cell, step: str, work: Hashable, began: float) -> bool:
        """A cell cannot go on without its step."""
        if second := self.charge(cell, work, began):
            self._stopped_cells[cell.name] = f"it was stopped, since a second card turned sick under its {step}"
        return second

    def count_lease(self, cell: Cell, host: str, fault: str) -> None:
        """Nobody is blamed, since it may yet be the hardware. The suite's other cells there would do the same."""
        cards = host, cell.runner.vendor
        self._leases[cards] += 1
        if (count := self._leases[cards]) >= _MOST_LEASES:
            why = f"it was stopped, since cards turned sick under {count} of this run's leases. The last: {fault}"
            self._stopped_suites.setdefault((*cards, cell.info.suite), why)

    def why_stop(self, cell: Cell, hosts: Iterable[str]) -> str | None:
        suites = (self._stopped_suites.get((host, cell.runner.vendor, cell.info.suite)) for host in hosts)
        return self._stopped_cells.get(cell.name) or next(filter(None, suites), None)
