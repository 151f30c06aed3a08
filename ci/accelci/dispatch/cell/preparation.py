"""A cell's first phase: a target on each of its hosts that is fit for it."""

import logging
from collections.abc import Sequence

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.steps import CellStopped, Phase, StepRunner
from accelci.dispatch.jobs import ReadVersions
from accelci.dispatch.state import RunState
from accelci.dispatch.targets import Target
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.plan.cells import Cell
from accelci.suites.base import Kind
from accelci.vendors.requirements import requirements_of, unmet_by_versions

_log = logging.getLogger(__name__)


class HostPreparation:
    """Owns the hosts of a cell until each has a target, or a reason why it has none."""

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets, steps: StepRunner) -> None:
        self._run, self._cell, self._kind, self._targets, self._steps = run, cell, kind, targets, steps
        self.under_way = 0  # hosts that have not answered
        self._unprepared: list[Cause] = []
        self._drained: set[str] = set()

    def prepare(self, hosts: Sequence[str]) -> Phase[None]:
        run, targets = self._run, self._targets
        while hosts:
            self.under_way = len(hosts)
            for host in hosts:
                run.send(messages.PrepareCell(self._cell, host))
            yield lambda: not self.under_way
            yield lambda: self._steps.failures or self._lifted() or not self._is_worth_waiting()
            hosts = [] if self._steps.failures else self._lifted()
            self._drained.difference_update(hosts)
        for host in sorted(self._drained & targets.lost):
            self._note(host, Why.HOST_LOST(host=host))
        yield from self._check_versions()
        if not targets.by_host and not self._steps.failures:
            raise CellStopped("machine", Why.SEVERAL(*self._unprepared) if self._unprepared else Why.NO_HOST_PREPARED())
        for cause in self._unprepared:
            run.notify("warning", Why.IN_CELL(cause, cell=self._cell.name))

    def _lifted(self) -> list[str]:
        return sorted(host for host in self._drained - self._targets.lost if not self._targets.is_drained(host))

    def _is_worth_waiting(self) -> bool:
        """For a drained host, where some test may fit no other."""
        runner, others = self._cell.runner, self._targets.widest if self._targets.by_host else -1
        named = len(runner.devices) if isinstance(runner.devices, tuple) else runner.devices
        drains = (self._run.surveys[host].cards_at_drain for host in self._drained - self._targets.lost)
        return any((named or cards.get(runner.vendor, others + 1)) > others for cards in drains)

    def _check_versions(self) -> Phase[None]:
        targets, required = self._targets, requirements_of(self._cell.runner, self._cell.suite)
        if targets.by_host and any(each.toolkit or each.cann or each.neuware for each in required):
            yield from self._steps.run(ReadVersions(), targets.by_host)
            for host, state in [*targets.by_host.items()]:
                assert state.toolkit
                versions = state.toolkit.versions
                if lack := next(filter(None, (unmet_by_versions(each, versions) for each in required)), None):
                    self._unprepared.append(Why.HOST_UNFIT(host=host, lack=lack))
                    targets.remove(host)

    def on_answer(self, message: messages.CellPrepared) -> None:
        self.under_way -= 1
        self._note(message.host, message.result)

    def _note(self, host: str, result: Target | Cause | events.StepFailed | None) -> None:
        if isinstance(result, Target) and host in self._targets.lost:
            result = Why.HOST_LOST(host=host)
        if isinstance(result, Target):
            self._targets.add(result)
            self._kind.suite = result.cell.suite  # with the paths of its workspace
        elif isinstance(result, events.StepFailed):
            self._steps.fail(result.step, result.attempt)
        elif result and result.kind is Why.HOST_DRAINED:
            self._drained.add(host)
        elif result:
            _log.debug("%s cannot use %s: %s", self._cell.name, host, result)
            self._targets.last_fault = result
            self._targets.host_down |= result.kind is not Why.HOST_UNFIT
            self._unprepared.append(result)
