"""Which of a cell's tests can run on several hosts, and how many devices each node then gets."""

from collections.abc import Sequence
from functools import cached_property

from accelci.causes import Cause, Why
from accelci.dispatch.targets import Target
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.plan.cells import Cell
from accelci.plan.nodes import closed_network, too_few_hosts
from accelci.suites.base import Test
from accelci.vendors import VENDORS


class NodeRules:
    """Holds a cell's tests against its runner's hosts, and against the suite's other settings."""

    def __init__(self, cell: Cell, targets: CellTargets, listed: Sequence[Test]) -> None:
        self._cell, self._targets, self._listed, self._vendor = cell, targets, listed, VENDORS[cell.runner.vendor]

    def widest(self, nodes: int) -> int:
        """What `devices: all` means: as many as each of so many hosts has."""
        widths = sorted((target.eligible.widest for target in self._targets.all), reverse=True)
        return widths[:nodes][-1]

    def width(self, asked: int) -> int:
        """The same on every node, so a host whose wiring wants more decides for all."""
        granted = (self._width_on(target, asked) for target in self._targets.all)
        return max(filter(None, granted), default=asked)

    def _width_on(self, target: Target, asked: int) -> int | None:
        """None where it cannot be a node."""
        width = asked and self._vendor.width_across_hosts([*target.eligible.devices.values()], asked)
        if width is None or (width := target.eligible.reach.topology.granted(width)) > target.eligible.widest:
            return None
        return width

    def why_too_large(self, nodes: int, width: int) -> Cause | None:
        """A host that is not in use now may be a fitting one."""
        cell, targets = self._cell, self._targets.all
        unknown = (len(cell.runner.hosts) or 1) - len(targets)
        fitting = sum(nodes if each.queued else 1 for each in targets if self._width_on(each, width) is not None)
        if fitting + unknown < nodes and not too_few_hosts(cell, nodes):
            return Why.TOO_FEW_FIT(nodes=nodes, width=width, runner=cell.info.runner, hosts=fitting)
        return too_few_hosts(cell, nodes)

    def why_refused(self, test: Test) -> str | None:
        if self._cell.suite.workers:
            return "a test on several hosts cannot share its leases. Give it a suite without `workers`"
        if test.group == "session" and test.alone:
            return "a test on several hosts cannot run in a plain session. Give it a suite with `session: spread`"
        if test.id in self._linked:
            return "a test on several hosts can have no fixture or dependency, since the next may get other hosts"
        return closed_network(self._cell)

    @cached_property
    def _linked(self) -> set[str]:
        links = ((test.id, (*test.after, *test.requires, *test.brings)) for test in self._listed)
        return {name for test, others in links if others for name in (test, *others)}
