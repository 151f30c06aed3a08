"""A cell's last phase under `--against`: its metrics are compared with the base's. And the base's part in that."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.selection import TestSelector
from accelci.dispatch.cell.steps import CellStopped, Phase, StepRunner
from accelci.dispatch.jobs import ReadVersions
from accelci.dispatch.pairing import BaseCell, MeasurePairs, Revision
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.model import Metric, MetricComparison
from accelci.plan.cells import Cell
from accelci.suites.base import Kind, Test

_EXCLUSIVE_LOCK = "accelci-exclusive"  # two that each waited for the host to empty would wait for each other


class BaseComparison:
    """Owns what a cell's tests gave as they passed, and decides which of them are measured in pairs, and where."""

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets, steps: StepRunner) -> None:
        self._run, self._cell, self._kind, self._targets, self._steps = run, cell, kind, targets, steps
        self._compares = bool(run.options.base and cell.name in run.options.base.cells)
        self._offers = bool(run.options.base_for and cell.name in run.options.base_for.cells)
        self._passed: dict[str, Sequence[Metric]] = {}

    @property
    def only_offers(self) -> bool:
        """Whether it is a cell of the base whose tests need not run, since no other cell waits for their results."""
        return self._offers and self._cell in self._run.plan.final

    def note(self, message: messages.LeaseMessage) -> None:
        if self._compares and isinstance(message, messages.TestFinished):
            if message.attempt.outcome == "passed":
                self._passed[message.test] = message.attempt.metrics
            else:
                self._passed.pop(message.test, None)

    def run(self, selector: TestSelector, why_plain: Cause | None) -> Phase[None]:
        if self._offers:
            hosts = [host for host, state in self._targets.by_host.items() if state.usable]
            yield from self._load_toolkits(hosts)
            by_host = {host: self._revision(host, selector.listed) for host in hosts if host in self._targets.by_host}
            failed = (Why.BASE_STEP(step=each.step, words=each.attempt.message) for each in self._steps.failures)
            lack = Why.BASE_UNUSABLE(cause) if (cause := next(failed, None)) else None
            self._run.send(messages.OfferBase(self._cell.name, BaseCell(by_host=by_host, lack=lack)))
        elif self._passed:
            yield from self._compare(selector, not why_plain or why_plain.kind is not Why.PLAIN_FOR_BENCHMARKS)

    def _load_toolkits(self, hosts: Iterable[str]) -> Phase[None]:
        if lacking := [host for host in hosts if not self._targets.by_host[host].toolkit]:
            yield from self._steps.run(ReadVersions(), lacking)

    def _revision(self, host: str, listed: Sequence[Test]) -> Revision:
        state = self._targets.by_host[host]
        assert state.toolkit
        runnable = [test for test in listed if not test.result]
        return Revision(target=state.target, toolkit=state.toolkit, kind=self._kind, listed=runnable)

    def _compare(self, selector: TestSelector, keeps_groups: bool) -> Phase[None]:
        run, name = self._run, self._cell.name
        if name not in run.bases:
            run.emit(events.Notice(level="progress", text=f"{name} waits for its base to be built"))
        yield lambda: name in run.bases
        base, ours = run.bases[name], {test.id: test for test in selector.listed}
        theirs = {test.id for revision in base.by_host.values() for test in revision.listed}
        # A test that only a result file tells of is measured through the suite's command.
        entry_of = {test: ours.get(test, selector.listed[0]) for test in self._passed}
        self._leave_out([test for test in entry_of if entry_of[test].id not in theirs], base.lack or Why.NO_BASE())
        described = selector.describe(selector.listed)
        on_nodes = {each.test.id for each in described if each.nodes > 1} & theirs
        self._leave_out([test for test in entry_of if entry_of[test].id in on_nodes], Why.NO_PAIRS_ON_NODES())
        theirs -= on_nodes
        # Where no rule names its tests, any of them may have lost a metric.
        any_test = not all(rule.tests for rule in self._cell.suite.metrics.values())
        shared = {
            test: entry for test, entry in entry_of.items() if entry.id in theirs and (any_test or self._passed[test])
        }
        widths = {each.test.id: each.width for each in described}
        by_width: dict[int, list[str]] = defaultdict(list)
        for test, entry in shared.items():
            by_width[max(widths.get(each, 0) for each in (entry.id, *entry.requires, *entry.brings))].append(test)
        budget = self._cell.suite.metrics_budget
        counts = {width: sum(len(self._passed[test]) for test in tests) for width, tests in by_width.items()}
        for place, (width, tests) in enumerate(sorted(by_width.items())):
            locks = {*self._cell.suite.locks, *(lock for test in tests for lock in shared[test].locks)}
            locks |= {_EXCLUSIVE_LOCK} if self._cell.suite.exclusive else set()
            hosts = [host for host in self._targets.hosts_for(width) if host in base.by_host]
            for host in sorted(hosts, key=self._targets.is_drained):
                yield from self._load_toolkits([host])
                if host not in self._targets.by_host:
                    continue
                kind = copy.copy(base.by_host[host].kind)
                kind.only_paths = self._kind.only_paths  # what a process imports can change its speed
                step = MeasurePairs(
                    base=replace(base.by_host[host], kind=kind),
                    change=self._revision(host, selector.listed),
                    tests={test: self._passed[test] for test in tests},
                    passed=frozenset(self._passed),
                    keeps_groups=keeps_groups,
                    lock_names=locks,
                    among=sum(counts.values()) * self._parts_of_run(),
                    card_seconds=budget / max(1, sum(map(bool, [counts[each] for each in sorted(counts)][place:]))),
                )
                if measured := (yield from self._steps.run(step, [host], width=width)).get(host):
                    budget -= measured.card_seconds
                    self._emit(measured.compared)
                    break
            else:
                raise CellStopped("machine", Why.NO_HOST_FOR_PAIRS(*self._targets.problems(), width=width))

    def _parts_of_run(self) -> int:
        """Each has an equal share of the risk, even where other jobs run them."""
        plan = self._run.plan
        cells = sum(bool(cell.suite.metrics) and (cell.info.due or cell.info.selected) for cell in plan.cells)
        return cells * (plan.selection.shard.count if plan.selection.shard else 1)

    def _leave_out(self, tests: Iterable[str], cause: Cause) -> None:
        cell = self._cell.name
        metrics = ((test, metric.name) for test in tests for metric in self._passed[test])
        self._emit([MetricComparison(cell=cell, test=test, metric=name, cause=cause) for test, name in metrics])

    def _emit(self, compared: Sequence[MetricComparison]) -> None:
        if compared:
            self._run.emit(events.MetricsCompared(cell=self._cell.name, compared=tuple(compared)))
