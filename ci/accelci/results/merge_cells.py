"""Which results stand where several runs hold one cell."""

from collections.abc import Sequence
from dataclasses import dataclass

from accelci.model import CellResult, Run, TestResult
from accelci.results.folder import RunFolder

OTHER_TESTS = "other tests"  # stands for those that no input was asked to run


@dataclass(frozen=True)
class Holding:
    """One run's results for a cell."""

    folder: RunFolder
    run: Run
    cell: CellResult

    @property
    def whole(self) -> bool:
        """Whether it accounts for every test of the cell."""
        if not self.run.info.selection.tests:
            return self.cell.listed
        # An earlier merge has marked the cells that its selection narrows.
        return self.cell.listed and not _marked(self.cell) and any(map(_marked, self.run.cells))

    @property
    def complete(self) -> bool:
        return self.whole and all(test.outcome != "not_run" for test in self.cell.tests)


def _marked(cell: CellResult) -> bool:
    return any(test.step and test.id == OTHER_TESTS for test in cell.tests[-1:])


def standing(holdings: Sequence[Holding]) -> list[list[TestResult]]:
    """For each holding, oldest first, those of its results that go into the merged cell."""
    # A complete run settles what went wrong around the tests before it, and what earlier runs left undone.
    settled = max((at for at, holding in enumerate(holdings) if holding.complete), default=0)
    winners: dict[str, tuple[int, TestResult]] = {}

    def offer(at: int, test: TestResult) -> None:
        rival = winners.get(test.id)
        if rival is None or test.outcome != "not_run" or rival[1].outcome == "not_run":
            winners[test.id] = at, test

    for at, holding in enumerate(holdings):
        for test in holding.cell.tests:
            undone = test.outcome == "not_run"
            if not (test.step and undone) and (at >= settled or not (test.step or undone)):
                offer(at, test)
    # A step that never ended, such as the workers' exit, matters as long as a result of its run is used.
    used = {at for at, test in winners.values() if test.outcome != "not_run"}
    for at, holding in enumerate(holdings[settled:], settled):
        others_cover = any(other.whole for other in holdings if other is not holding)
        for test in holding.cell.tests:
            unfinished = test.step and test.outcome == "not_run" and test.id != OTHER_TESTS
            if unfinished and (at in used or not others_cover):
                offer(at, test)
    kept: list[list[TestResult]] = [[] for _ in holdings]
    for at, test in winners.values():
        kept[at].append(test)
    return kept
