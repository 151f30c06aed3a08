"""How many cards one run may make sick. A fault counts as the machine's, until there are too many to believe that."""

from collections import Counter
from collections.abc import Hashable, Iterable

from accelci.causes import Cause, Why
from accelci.plan.cells import Cell

SECOND_CARD = "a second card turned sick under it"
_MOST_LEASES = 3  # on one host. Two can be the chips of one board


class FaultBudget:
    """Owns the count of card faults in a run: by test, by step and by host. Says when a cell must stop."""

    def __init__(self) -> None:
        self._first_known: dict[tuple[str, Hashable], float] = {}  # by cell and work
        self._leases: Counter[tuple[str, str]] = Counter()  # by host and vendor
        self._stopped_cells: dict[str, Cause] = {}
        self._stopped_suites: dict[tuple[str, str, str], Cause] = {}  # by host, vendor and suite

    def count_fault(self, cell: Cell, work: Hashable, began: float, now: float) -> bool:
        """Returns whether it is the second under this work. Work that began earlier may have met the first again."""
        return self._first_known.setdefault((cell.name, work), now) < began

    def stop_for_step(self, cell: Cell, step: str) -> None:
        """A cell cannot go on without its step."""
        self._stopped_cells[cell.name] = Why.STEP_SICKENS_CARDS(step=step)

    def count_lease(self, cell: Cell, host: str, fault: Cause) -> None:
        """No test is blamed, since it may still be the hardware. The suite's other cells there would do the same."""
        cards = host, cell.runner.vendor
        self._leases[cards] += 1
        if (count := self._leases[cards]) >= _MOST_LEASES:
            self._stopped_suites.setdefault((*cards, cell.info.suite), Why.RUN_SICKENS_CARDS(fault, count=count))

    def why_stop(self, cell: Cell, hosts: Iterable[str]) -> Cause | None:
        suites = (self._stopped_suites.get((host, cell.runner.vendor, cell.info.suite)) for host in hosts)
        return self._stopped_cells.get(cell.name) or next(filter(None, suites), None)
