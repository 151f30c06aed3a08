"""Why a cell has no entry for a test that another cell or an earlier run has."""

from accelci.model import FAILURES, CellResult, TestResult
from accelci.results.combine import COLLECTION_OF
from accelci.results.skips import SkippedEntries


class Absences:
    """Owns those of a cell's entries that can stand for many tests: skips, and the steps that have failed."""

    def __init__(self, cell: CellResult) -> None:
        steps = [test for test in cell.tests if test.step and test.outcome in FAILURES and not test.implied]
        skips = (test for test in cell.tests if test.outcome == "skipped")
        self._entries = {test.id.removeprefix(COLLECTION_OF): test for test in (*skips, *steps)}
        self._prefixes = SkippedEntries((name, test.message) for name, test in self._entries.items())
        general = (step for step in steps if not step.id.startswith(COLLECTION_OF))
        self._for_all = None if cell.listed else next(general, None)  # such as its build

    def __bool__(self) -> bool:
        return bool(self._entries)

    def cause_of(self, test: str) -> TestResult | None:
        return self._entries.get(self._prefixes.entry_for(test)) or self._for_all
