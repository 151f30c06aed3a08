"""Gives all nodes of a gang the same test at the same time, ends it on all if it fails on one, and records it once."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.feeder import TestFeeder
from accelci.dispatch.cell.node_results import GangResult, NodeReport, combine_nodes, found_in_files
from accelci.dispatch.cell.session import CellSession
from accelci.dispatch.cell.tracker import TestTracker
from accelci.dispatch.messages import ExitReason
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.gang import Gang
from accelci.dispatch.worker.state import WorkerState
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Unit
from accelci.suites.base import Order
from accelci.suites.metrics import owing_metrics

_log = logging.getLogger(__name__)

_GRACE_SECONDS = 2.0  # the node that caused the trouble may still be on its way out


@dataclass
class _Progress:
    """Owns one gang's way through its unit."""

    unit: Unit | None = None
    left: list[str] = field(default_factory=list)
    test: str | None = None  # under way
    reports: dict[WorkerState, NodeReport] = field(default_factory=dict)  # on that test
    started: bool = False
    asking: dict[WorkerState, messages.OrderRequested] = field(default_factory=dict)
    with_stacks: list[WorkerState] = field(default_factory=list)  # they wait for `StacksTaken`
    hung_first: NodeReport | None = None
    ending: bool = False  # a test has failed on some node, so the gang runs no other


class GangFeeder:
    """Owns which test each gang of a cell has. What follows from a result is the feeder's, as for one host."""

    def __init__(
        self,
        run: RunState,
        cell: Cell,
        targets: CellTargets,
        tracker: TestTracker,
        feeder: TestFeeder,
        session: CellSession,
        on_finished: Callable[[messages.TestFinished], None],
    ) -> None:
        self._run, self._targets, self._tracker, self._feeder, self._session = run, targets, tracker, feeder, session
        self._rules, self._on_finished = cell.suite.metrics, on_finished
        self._progress: WeakKeyDictionary[Gang, _Progress] = WeakKeyDictionary()

    def is_ending(self, gang: Gang) -> bool:
        return gang in self._progress and self._progress[gang].ending

    def handle(self, gang: Gang, node: WorkerState, message: messages.LeaseMessage) -> None:
        progress = self._progress.setdefault(gang, _Progress())
        if report := progress.reports.get(node):
            self._note(gang, progress, node, report, message)
        match message:
            case messages.OrderRequested():
                progress.asking[node] = message
            case messages.LeaseDenied(reason=ExitReason.UNPLACEABLE, cause=Cause() as cause):
                self._feeder.give_up_shape(gang.workers[0], cause)
            case messages.WorkerExited(reason=reason, cause=cause):
                progress.asking.pop(node, None)
                if node.dismissed and progress.unit and reason is not ExitReason.DONE and not progress.ending:
                    self._feeder.unseen_exit = cause or Why.WORKER_STOPPED()
        self._release_stacks(progress)
        reports = progress.reports.items()
        if progress.test and all(each in progress.asking or report.exit for each, report in reports):
            self._settle(gang, progress, progress.test)
            self._go_on(gang, progress)
        elif not progress.test and len(progress.asking) == len(gang.workers):
            self._go_on(gang, progress)

    # While a test is under way.

    def _note(
        self, gang: Gang, progress: _Progress, node: WorkerState, report: NodeReport, message: messages.LeaseMessage
    ) -> None:
        match message:
            case messages.TestStarted(test=test):
                self._feeder.hosts_used.add(node.host)
                if not progress.started:
                    progress.started = True
                    self._tracker.doubtful_skips.note_start(test)
                    first, *others = (worker.id for worker in gang.workers)
                    cell = node.lease.cell
                    self._run.emit(events.AttemptStarted(worker=first, cell=cell, test=test, other_nodes=tuple(others)))
            case messages.TestFinished(test=progress.test, tool_retries=False):
                report.result = message
            case messages.TestFinished():
                report.others.append(message)
            case messages.NodeFailed(lost_a_peer=lost_a_peer):
                report.failed, report.lost_a_peer = True, lost_a_peer
                self._end_others(progress, node, _GRACE_SECONDS)
            case messages.NodeHung(processes=processes):
                report.stacks, progress.hung_first = processes, progress.hung_first if progress.ending else report
                progress.with_stacks.append(node)
                self._end_others(progress, node, 0.0)
            case messages.OrderRequested() if not report.result:
                self._end_others(progress, node, _GRACE_SECONDS)
            case messages.WorkerExited():
                report.exit = message
                self._end_others(progress, node, _GRACE_SECONDS)

    def _end_others(self, progress: _Progress, node: WorkerState, seconds: float) -> None:
        for other in () if progress.ending else (each for each in progress.reports if each is not node):
            _log.debug("%s ends its test within %g s, since it has ended on %s", other, seconds, node.host)
            self._run.send(messages.EndTest(other.lease, seconds))
        progress.ending = True

    def _release_stacks(self, progress: _Progress) -> None:
        reports = progress.reports.values()
        running = any(each.stacks is None and not (each.failed or each.result or each.exit) for each in reports)
        while progress.with_stacks and not (progress.hung_first and running and not self._one_gave_up(progress)):
            self._run.send(messages.StacksTaken(progress.with_stacks.pop().lease))

    def _one_gave_up(self, progress: _Progress) -> bool:
        return any(not progress.reports[node].result for node in progress.asking)

    # Between tests.

    def _settle(self, gang: Gang, progress: _Progress, test: str) -> None:
        for node, report in progress.reports.items():
            report.host_lost = Why.HOST_LOST(host=node.host) if node.host in self._targets.lost else None
        reports, link = [*progress.reports.values()], next(iter(gang.link_faults.values()), None)
        result = combine_nodes(reports, hung_first=progress.hung_first, link=link)
        progress.test, progress.reports = None, {}
        if result.by_link:
            gang.count_link_faults()
        if result.attempt.outcome == "not_run":
            progress.ending = True
            gang.stop("its test was cut short")
        else:
            self._record_besides(gang, reports, test)
        if self._record(gang, test, result):
            progress.left.remove(test)

    def _record_besides(self, gang: Gang, reports: list[NodeReport], test: str) -> None:
        hosts = [worker.host for worker in gang.workers]
        self._feeder.hosts_with_results.update(hosts)
        self._run.scheduler.forget_link_faults(gang.workers[0].shape.cell, hosts)
        for host, report in zip(hosts, reports, strict=True):
            self._targets.by_host[host].forget_failures()
            self._session.count_process(report.result.reports if report.result else None)
            for retried in (each for each in report.others if each.tool_retries):
                self._feeder.record_for_gang(gang.workers[report.rank], retried)
        for name, found in found_in_files(reports, test):
            self._record(gang, name, found)

    def _record(self, gang: Gang, test: str, result: GangResult) -> bool:
        node, said = gang.nodes[result.node.rank], result.node.result
        result = replace(result, attempt=owing_metrics(result.attempt, self._rules, test))
        reports = said.reports if said else None
        if reports and not result.as_reported:
            reports = {"node": reports["node"]}
        finished = messages.TestFinished(
            node.lease, test, result.attempt, spoiled_by=result.spoiled_by, reports=reports
        )
        self._on_finished(finished)
        return self._feeder.record_for_gang(node.worker, finished)

    def _go_on(self, gang: Gang, progress: _Progress) -> None:
        run, entries, asking = self._run, self._tracker.entries, progress.asking
        unfit = any(node.stopping or self._targets.is_drained(node.host) for node in gang.nodes)
        over = progress.ending or unfit or any(request.outdated for request in asking.values())
        if not over and not progress.unit:
            progress.unit = run.scheduler.unit_of_gang(gang.workers, run.clock.time())
            progress.left = [*progress.unit.tests]
        progress.asking, progress.left = {}, [test for test in progress.left if test in self._tracker.open]
        if over or not progress.left or not progress.unit:
            if progress.unit:
                self._tracker.enqueue(progress.unit, progress.left, at_front=True)
            for node in (node for node in asking if not node.stopping):
                node.dismissed = True
                run.send(messages.RunOrder(node.lease, None))
            return
        test, *upcoming = (entries[name].test for name in progress.left[:2])
        progress.test, progress.started, gang.under_way = test.id, False, True
        order = Order(tests=[test], upcoming=next(iter(upcoming), None), fresh=progress.unit.fresh)
        for rank, node in enumerate(gang.nodes):
            _log.debug("%s gets %s, as node %d", node, test.id, rank)
            progress.reports[node] = NodeReport(rank=rank, host=node.node, devices=node.devices)
            run.send(messages.RunOrder(node.lease, order, run.scheduler.has_wide_claim(node.host)))
