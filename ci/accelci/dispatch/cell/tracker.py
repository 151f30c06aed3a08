"""Tracks the tests that have no result yet, and decides what follows from each attempt, such as a retry."""

import logging
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch.cell.dependencies import HostAffinity, fixture_groups, set_ups_of
from accelci.dispatch.cell.doubtful_skips import DoubtfulSkips
from accelci.dispatch.cell.selection import SelectedTest, TestSelector
from accelci.dispatch.state import RunState
from accelci.model import FAILURES, Attempt, NotRunReason, SkipReason
from accelci.scheduler.shapes import Shape, Unit, Worker
from accelci.suites.base import Test

_log = logging.getLogger(__name__)

_LEAST_RETRY_CAP = 10
_SHORT_SECONDS = 0.5


@dataclass(eq=False)
class _Blocked:
    """A unit that waits for other tests."""

    unit: Unit
    by: set[str]


class TestTracker:
    """Owns the selected tests of one cell, and queues each with the scheduler until it has its outcome."""

    def __init__(self, run: RunState, selector: TestSelector) -> None:
        self._run, self._selector, self._cell = run, selector, selector.cell
        entries, targets = selector.select(), selector.targets
        has_one_copy = len(targets.by_host) == 1 and not targets.lost and not targets.all[0].may_return
        self._affinity = HostAffinity(() if has_one_copy else entries, targets.hosts_for)
        self._shape = cache(
            partial(Shape, cell=self._cell.name, avoid=run.options.avoid.get(self._cell.name, frozenset()))
        )
        repeat = run.options.repeats.get(self._cell.name, run.plan.selection.repeat)
        self._repeat = 1 if selector.is_only_needed() else repeat
        self.doubtful_skips = DoubtfulSkips(
            selector.listed, selector.asked_for, selector.owed, repeated=self._repeat > 1
        )
        self.entries: dict[str, SelectedTest] = {}
        self.open: dict[str, None] = {}
        self.runnable: dict[int, list[Test]] = {}  # by width, those that were submitted last
        self.set_ups: set[str] = set()
        self._only_once: set[str] = set()
        self._grouped: set[str] = set()
        self._attempts: Counter[str] = Counter()
        self._failed_attempts: Counter[str] = Counter()
        self._failed_on: dict[str, frozenset[tuple[str, str]]] = {}  # by test: the hosts and the chips
        self._failing: set[str] = set()  # their outcome would be a failure, if they ended now
        self._ever_failed: set[str] = set()  # these two without the muted ones
        self.failures: set[str] = set()  # for good
        self._unusable: set[str] = set()  # ended in a way that stops whatever requires them
        self._blocked: dict[str, list[_Blocked]] = {}  # by the test that they wait for
        self._found: set[str] = set()  # in result files
        cap = self._cell.suite.retry_cap
        self._retry_cap = max(_LEAST_RETRY_CAP, len(entries) // 5) if cap is None else cap
        self._expected = run.options.expected.get(self._cell.name, {})
        self._typical = statistics.median(self._expected.values()) if self._expected else 1.0
        self._enter(entries)

    def _enter(self, entries: Sequence[SelectedTest]) -> None:
        planned = (
            events.PlannedTest(
                id=entry.test.id,
                width=entry.width,
                nodes=entry.nodes,
                muted=entry.muted,
                skip_files=entry.test.written_in if entry.skip or entry.test.result else (),
            )
            for entry in entries
        )
        self._run.emit(events.CellListed(cell=self._cell.name, tests=tuple(planned)))
        for entry in entries:
            self.entries[entry.test.id], self.open[entry.test.id] = entry, None
        self._settle_without_running(entries)

    def submit(self, groups: Mapping[str, str | None]) -> None:
        """Queues these tests and their fixtures, even those that have ended. A group here replaces the test's own."""
        tests = self._selector.with_companions(groups)
        if ended := [test for test in tests if test.id not in self.open]:
            self._reopen(ended)
        self.runnable, self._grouped = {}, set()
        for test in (test for test in tests if test.id in self.open):
            regrouped = replace(test, group=group) if (group := groups.get(test.id)) else test
            self.runnable.setdefault(self.entries[test.id].width, []).append(regrouped)
        in_groups = self._form_groups(test.id for test in tests if test.id in self.open)
        self.set_ups = set_ups_of(in_groups)
        self._only_once = self.set_ups | {test.id for test in in_groups if test.cleans_up}
        units = [
            self._unit_of(part, width)
            for width, alike in self.runnable.items()
            for group in self._selector.kind.units(
                [test for test in alike if test.id not in self._grouped], self._selector.leases_at_once(width) or 1
            )
            for part in (self._by_nodes(group) if len(group) > 1 else [group])
        ]
        # Long ones first, so that the cell does not end on one. Short ones keep their order, and so their fixtures.
        units.sort(key=lambda unit: -unit.seconds if unit.seconds > _SHORT_SECONDS else 0)
        if ranks := self._selector.by_use.ranks:  # likely failures before all others
            units.sort(key=lambda unit: min(ranks.get(test, math.inf) for test in unit.tests))
        for unit in units * self._repeat:
            self._submit_when_ready(unit)

    def _by_nodes(self, tests: Sequence[Test]) -> Iterable[Sequence[Test]]:
        parts: dict[int, list[Test]] = {}
        for test in tests:
            parts.setdefault(self.entries[test.id].nodes, []).append(test)
        return parts.values()

    @property
    def has_failed_attempt(self) -> bool:
        """Also of a test that is muted, or passed on a retry."""
        return bool(self.failures) or any(self._failed_attempts.values())

    def end_repeats(self) -> None:
        """What is submitted from now on runs once, and may share a process."""
        self._repeat = 1

    def _reopen(self, tests: Sequence[Test]) -> None:
        entries = [entry for entry in self._selector.describe(tests) if not (entry.skip or entry.test.result)]
        names = [entry.test.id for entry in entries]
        self._unusable.difference_update(names)
        self._run.failures -= len(self.failures.intersection(names))
        self.failures.difference_update(names)
        if entries:
            self._enter(entries)

    def _settle_without_running(self, entries: Sequence[SelectedTest]) -> None:
        skipped: dict[str, list[SelectedTest]] = {}
        for entry in entries:
            if entry.skip:
                skipped.setdefault(str(entry.skip[1]), []).append(entry)
            elif result := entry.test.result:
                self._emit_attempt(0, entry.test.id, replace(result, by_mark=result.outcome == "skipped"), final=True)
                self._settle(entry.test.id, failed=result.outcome in FAILURES)
        for alike in skipped.values():
            assert alike[0].skip
            self.pass_over([entry.test.id for entry in alike], *alike[0].skip, "skipped")

    def _unit_of(self, tests: Sequence[Test], width: int) -> Unit:
        names = (*self._cell.suite.locks, *(lock for test in tests for lock in test.locks))
        locks, alone = frozenset(f"lock:{name}" for name in names), any(test.alone for test in tests)
        nodes = self.entries[tests[0].id].nodes
        return Unit(
            shape=self._shape(width=width, nodes=nodes, locks=locks, alone=alone, most_at_once=tests[0].most_at_once),
            tests=tuple(test.id for test in tests),
            fresh=self._repeat > 1,
            seconds=sum(self._expected.get(test.id, self._typical) for test in tests),
            timed=self._repeat == 1 and all(test.id in self._expected for test in tests),
        )

    def _submit_when_ready(self, unit: Unit) -> None:
        tests = [self.entries[test_id].test for test_id in unit.tests]
        earlier = {other for test in tests for other in (*test.after, *test.requires) if other in self.open}
        if blockers := earlier.difference(unit.tests):
            blocked = _Blocked(unit, blockers)
            for blocker in blockers:
                self._blocked.setdefault(blocker, []).append(blocked)
        elif unit.fixture or not self._pass_over_if_unmet(tests):
            self.enqueue(unit, unit.tests)

    def _pass_over_if_unmet(self, tests: Sequence[Test]) -> bool:
        """Returns whether a test that they require has not passed."""
        if failed := [other for test in tests for other in test.requires if other in self._unusable]:
            self.pass_over([test.id for test in tests], "needs", Why.REQUIRED_TEST_FAILED(test=failed[0]))
        return bool(failed)

    def regroup(self, names: Iterable[str]) -> None:
        """Queues what is left of a fixture's group, for a lease that suits all of it."""
        if left := [self.entries[name] for name in names if name in self.open and name in self._grouped]:
            unit = self._unit_of([entry.test for entry in left], max(entry.width for entry in left))
            self._submit_when_ready(replace(unit, fixture=True, timed=False))

    def _form_groups(self, names: Iterable[str]) -> list[Test]:
        """Queues the fixtures' groups among them, and returns their tests."""
        groups = fixture_groups([self.entries[name].test for name in names], lambda name: self.entries[name].width)
        for group in groups:
            self._grouped.update(test.id for test in group)
            self.regroup(test.id for test in group)
        return [test for group in groups for test in group]

    def next_in_group(self, unit: Unit, *, serving: bool) -> SelectedTest | None:
        """None once it has ended. Or once a step has left no server, which frees the rest to run side by side."""
        left = [name for name in unit.tests if name in self.open]
        if serving or len(left) == len(unit.tests):
            for entry in (self.entries[name] for name in left):
                if not self._pass_over_if_unmet([entry.test]):
                    return entry
        left = [name for name in left if name in self.open]
        self._grouped.difference_update(left)
        self._form_groups(left)
        for entry in (self.entries[name] for name in left if name not in self._grouped):
            for _ in range(self._repeats_of(entry.test.id)):
                self._submit_when_ready(self._unit_of([entry.test], entry.width))
        return None

    def _repeats_of(self, test: str) -> int:
        return 1 if test in self._only_once else self._repeat

    def pass_over_unplaced(self, unit: Unit, cause: Cause) -> None:
        """For lack of a lease. A fixture's narrower tests may still get theirs."""
        widest = [name for name in unit.tests if not unit.fixture or self.entries[name].width == unit.shape.width]
        self.pass_over(widest, "machine", cause)
        self.regroup(unit.tests)

    @property
    def has_unpassed(self) -> bool:
        return bool(self._unusable)

    def is_awaited(self, test: str) -> bool:
        return test in self._blocked

    def enqueue(self, unit: Unit, tests: Iterable[str], *, at_front: bool = False) -> None:
        """Gives the scheduler those of the unit's tests that still have no outcome."""
        if left := tuple(test for test in tests if test in self.open):
            host = self._affinity.host_of(left[0])
            if (left, host) != (unit.tests, unit.shape.host) or self._repeat > 1:  # each queued unit is its own
                unit = replace(unit, shape=replace(unit.shape, host=host), tests=left, timed=False)
            self._run.scheduler.submit(unit, at_front=at_front)

    def move(self, unit: Unit) -> bool:
        """Queues a unit that its host cannot run for another, where it is free to go."""
        host = unit.shape.host
        if moved := bool(host and unit.tests and self._affinity.move(unit.tests[0], host, self._attempts)):
            self.enqueue(unit, unit.tests, at_front=True)
        return moved

    def is_tied(self, unit: Unit) -> bool:
        """Whether it needs files that are only on its host."""
        return bool(unit.tests) and self._affinity.is_tied(unit.tests[0], self._attempts)

    def lose_files(self, host: str) -> None:
        self._affinity.lose_files(host, self._attempts)

    def pass_over(
        self,
        tests: Iterable[str],
        reason: NotRunReason | SkipReason,
        cause: Cause,
        outcome: Literal["skipped", "not_run"] = "not_run",
    ) -> None:
        left = tuple(dict.fromkeys(test for test in tests if test in self.open))
        if not left:
            return
        name = self._cell.name
        _log.debug("%s: %d test(s) are %s: %s", name, len(left), outcome, cause)
        self._run.emit(
            events.PassedOver(cell=name, tests=left, outcome=outcome, reason=reason, message=str(cause), cause=cause)
        )
        for test in left:
            del self.open[test]
        self._unusable.update(left if outcome == "not_run" else ())
        for test in left:
            self._release_dependants(test)

    def record(self, worker: Worker, test: str, attempt: Attempt, *, tool_retries: bool, last: bool = False) -> bool:
        """Decides what follows from an attempt, and returns whether it is final. With `last`, it is."""
        if test not in self.entries:
            self._record_found(worker, test, attempt, tool_retries=tool_retries)
            return not tool_retries
        if attempt.shared_teardown and attempt.outcome in FAILURES and self.entries[test].muted:  # not its own failure
            shared = replace(attempt, outcome="error", message=f"the teardown of a shared fixture failed after {test}")
            self._run.emit(events.StepFailed(cell=self._cell.name, step="teardown", attempt=shared))
        muted, repeated = self.entries[test].muted, self._run.plan.selection.repeat > 1
        if not tool_retries:
            self.doubtful_skips.note(test, attempt, muted=muted)
        if tool_retries or attempt.outcome == "not_run":
            self._emit_attempt(worker.id, test, attempt, final=False)
            return False
        self._attempts[test] += 1
        if failed := attempt.outcome in FAILURES:
            used = {(worker.host, device) for device in worker.chips}
            self._failed_on[test] = self._failed_on.get(test, frozenset()) | used
            self._failed_attempts[test] += 1
            self._failing.add(test)
            self._ever_failed.update([] if muted else [test])
            if repeated:  # no later repeat can take it back
                self._count_failure(test)
        elif attempt.outcome == "passed" and not repeated:
            self._failing.discard(test)
        retry = failed and not last and self._decide_retry(test, attempt)
        final = last or (not retry and self._attempts[test] >= self._repeats_of(test))
        self._emit_attempt(worker.id, test, attempt, final=final)
        if retry and test not in self._grouped:  # one in a fixture's group stays open, and `next_in_group` takes it
            shape = replace(worker.shape, avoid=self._failed_on[test])
            self.enqueue(Unit(shape=shape, fresh=True, seconds=attempt.seconds), [test])
        elif final and test in self.open:
            self._settle(test, failed=test in self._failing)
            if last and self._repeat > 1:  # its other repeats leave the queue
                for unit in self._run.scheduler.withdraw(self._cell.name):
                    self.enqueue(unit, unit.tests)
        return final

    def _record_found(self, worker: Worker, test: str, attempt: Attempt, *, tool_retries: bool) -> None:
        """A test that only a result file told of."""
        if test not in self._found:
            self._found.add(test)
            planned = events.PlannedTest(id=test, width=worker.shape.width, muted=self._selector.is_muted(test))
            self._run.emit(events.CellListed(cell=self._cell.name, tests=(planned,)))
        self._emit_attempt(worker.id, test, attempt, final=not tool_retries)

    def _decide_retry(self, test: str, attempt: Attempt) -> bool:
        """Whether a test that has failed by itself gets a further attempt."""
        cell, used, retries = self._cell.name, self._failed_attempts[test] - 1, self._cell.suite.retries
        if attempt.shared_teardown:
            why_not = "a teardown that it shares with other tests failed"
        elif self._run.plan.selection.repeat > 1:
            why_not = "the run repeats its tests"
        elif used >= retries:
            why_not = f"it has had {used} of {retries} retries"
        elif self.entries[test].muted:
            why_not = "it is muted"
        elif len(self._ever_failed) > self._retry_cap:
            why_not = f"more than {self._retry_cap} tests have failed"
            self._run.notify("warning", Why.IN_CELL(Why.RETRY_CAP(count=self._retry_cap), cell=cell))
        else:
            _log.debug(
                "%s: %s gets retry %d of %d, since its outcome was %s", cell, test, used + 1, retries, attempt.outcome
            )
            return True
        _log.debug("%s: %s gets no retry, since %s", cell, test, why_not)
        return False

    def _emit_attempt(self, worker: int, test: str, attempt: Attempt, *, final: bool) -> None:
        cell = self._cell.name
        self._run.emit(events.AttemptFinished(worker=worker, cell=cell, test=test, attempt=attempt, final=final))

    def _settle(self, test: str, *, failed: bool) -> None:
        del self.open[test]
        if failed:
            self._unusable.add(test)
            self._count_failure(test)
        self._release_dependants(test)

    def _count_failure(self, test: str) -> None:
        if test not in self.failures and not self.entries[test].muted:
            self.failures.add(test)
            self._run.failures += 1

    def _release_dependants(self, test: str) -> None:
        for blocked in self._blocked.pop(test, ()):
            blocked.by.remove(test)
            if not blocked.by:
                self._submit_when_ready(blocked.unit)
