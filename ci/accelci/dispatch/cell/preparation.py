"""A cell's first phase: a target on each of its hosts that is fit for it."""

import logging
from collections.abc import Collection, Sequence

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


def lack_of_versions(
    cell: Cell, hosts: Collection[str], targets: CellTargets, steps: StepRunner
) -> Phase[dict[str, Cause]]:
    """By host, why its toolkit does not meet the cell's requirements."""
    required, lacks = requirements_of(cell.runner, cell.suite), {}
    if hosts and any(each.toolkit or each.cann or each.neuware for each in required):
        yield from steps.run(ReadVersions(), hosts)
        for host in filter(targets.by_host.__contains__, hosts):
            toolkit = targets.by_host[host].toolkit
            assert toolkit
            if lack := next(filter(None, (unmet_by_versions(each, toolkit.versions) for each in required)), None):
                lacks[host] = Why.HOST_UNFIT(host=host, lack=lack)
    return lacks


class HostPreparation:
    """Owns the hosts of a cell until each has a target, or a reason why it has none."""

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets, steps: StepRunner) -> None:
        self._run, self._cell, self._kind, self._targets, self._steps = run, cell, kind, targets, steps
        self.under_way = 0  # hosts that have not answered
        self._unprepared: dict[str, Cause] = {}
        self._drained: set[str] = set()

    def prepare(self, hosts: Sequence[str]) -> Phase[None]:
        run, targets = self._run, self._targets
        hosts = [host for host in hosts if host not in targets.by_host or host in targets.returned]
        while hosts:
            self.under_way = len(hosts)
            for host in hosts:
                self._forget(host)
                run.send(messages.PrepareCell(self._cell, host))
            yield lambda: not self.under_way
            yield lambda: self._steps.failures or self._lifted() or not self._is_worth_waiting()
            hosts = [] if self._steps.failures else self._lifted()
        targets.spared |= self._drained
        for host in sorted(self._drained & targets.lost):
            self._note(host, Why.HOST_LOST(host=host))
        for host, lack in (yield from lack_of_versions(self._cell, [*targets.by_host], targets, self._steps)).items():
            self._unprepared[host] = lack
            targets.remove(host)
        causes = self._unprepared.values()
        if not targets.by_host and not self._steps.failures:
            raise CellStopped("machine", Why.SEVERAL(*causes) if causes else Why.NO_HOST_PREPARED())
        for cause in causes:
            run.notify("warning", Why.IN_CELL(cause, cell=self._cell.name))

    def _forget(self, host: str) -> None:
        """It is asked again."""
        targets = self._targets
        self._drained.discard(host)
        self._unprepared.pop(host, None)
        targets.down.discard(host)
        if host in targets.returned:
            targets.lost.remove(host)
            targets.by_host.pop(host, None)

    def _lifted(self) -> list[str]:
        targets = self._targets
        lifted = sorted(host for host in self._drained - targets.lost if not targets.is_drained(host))
        return lifted + [host for host in targets.returned if host not in targets.by_host]

    def _is_worth_waiting(self) -> bool:
        """For a drained host, where some test may fit no other."""
        return not all(map(self._targets.can_spare, self._drained - self._targets.given_up))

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
            self._targets.down.update(() if result.kind is Why.HOST_UNFIT else [host])
            self._unprepared[host] = result
