"""Puts a cell's listing and its hosts' versions before its selector, and announces the choice."""

from collections.abc import Callable, Collection

from accelci import events
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.plan.cells import Cell
from accelci.suites.base import Kind, Listing


class ChoiceByUse:
    """Owns what selection by use has decided in one cell. Without `tests_for: auto` or `shadow`, that is nothing."""

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets, listing: Listing) -> None:
        self._run, self._cell, self._kind, self._targets, self._listing = run, cell, kind, targets, listing
        self.left_out: set[str] = set()
        self.ranks: dict[str, int] = {}  # the lower, the likelier a test is to fail. Those without one go last

    def narrow(self, tests: set[str], find_skipped: Callable[[], Collection[str]]) -> set[str]:
        if not (selector := self._run.options.selectors.get(self._cell.name)):
            return tests
        listing, hosts = self._listing, self._targets.by_host.values()
        versions = [target.versions for target in self._targets.all] + [
            at.toolkit.versions for at in hosts if at.toolkit
        ]
        choice, reasons = selector.choose(
            [test for test in listing.tests if test.id in tests],
            listing.tests,
            [*listing.installed.items(), *(pair for each in versions for pair in each.items())],
            listing.libraries,
            skipped=find_skipped(),
            enabled={
                test.id for test in listing.tests if self._kind.suite.disable and self._kind.enabled_by_change(test)
            },
        )
        said = {test: reason.text for test, reason in reasons.items()} if self._run.options.lists_only else {}
        self._run.emit(events.TestsChosen(cell=self._cell.name, choice=choice, reasons=said))
        if selector.orders:
            self.ranks = {test: reason.rank for test, reason in reasons.items()}
        if choice.applied and not choice.why_whole:
            self.left_out = tests - reasons.keys()
        return tests - self.left_out
