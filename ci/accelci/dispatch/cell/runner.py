"""A cell from start to finish: preparation, needs, build, listing, tests, artifacts."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.comparison import BaseComparison
from accelci.dispatch.cell.feeder import TestFeeder
from accelci.dispatch.cell.gang_feeder import GangFeeder
from accelci.dispatch.cell.listing import TestLister
from accelci.dispatch.cell.preparation import HostPreparation
from accelci.dispatch.cell.rejoining import LostHosts
from accelci.dispatch.cell.selection import TestSelector, announce_scope, only_paths
from accelci.dispatch.cell.session import CellSession
from accelci.dispatch.cell.steps import CellStopped, Phase, StepRunner
from accelci.dispatch.cell.tracker import TestTracker
from accelci.dispatch.cell.workspace import Builds, build_workspaces, fetch_failure_artifacts
from accelci.dispatch.health.budget import SECOND_CARD
from accelci.dispatch.jobs import CustomJob, FetchArtifacts, RunTests
from accelci.dispatch.messages import LeaseId
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.pool import WorkerPool
from accelci.dispatch.worker.state import WorkerState
from accelci.model import DEBUGGER_QUIT, Attempt, NotRunReason
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import TESTS, Unit, Worker
from accelci.suites.base import Listing, Test
from accelci.suites.registry import kind_of

_log = logging.getLogger(__name__)


class CellRunner:
    """Owns one cell: its phases, which `_phases` lists in order, and the parts that do the work of each."""

    def __init__(
        self, run: RunState, cell: Cell, hosts: Sequence[str], builds: Builds, all_cells: Iterable["CellRunner"]
    ) -> None:
        self._run, self.cell, self._hosts, self._all_cells = run, cell, hosts, all_cells
        self._kind = kind_of(cell.info.suite, cell.suite, cell.runner.vendor, cell.changed, cell.inherited)
        self._kind.only_paths = only_paths(run, cell)
        self._kind.usage = run.options.usage.get(cell.name)
        # On slots a process waits beside running tests, without the suite's locks and in the way of a probe.
        beside_tests = cell.runner.vendor == "cpu" and (cell.runner.probe or cell.suite.locks)
        self._kind.can_prewarm &= run.plan.selection.repeat == 1 and not (beside_tests or run.options.lists_only)
        self._targets = CellTargets(run, cell)
        self.pool = WorkerPool(run, cell, self._kind, self._targets)
        self._steps = StepRunner(run, cell, self._targets, self.pool)
        self.preparation = HostPreparation(run, cell, self._kind, self._targets, self._steps)
        self._lister = TestLister(run, cell, self._kind, self._targets, self._steps, self.pool)
        self.session = CellSession(run, cell, self._kind, self._targets)
        self._comparison = BaseComparison(run, cell, self._kind, self._targets, self._steps)
        self._kind.can_prewarm &= not self._comparison.only_offers
        self._why_plain: Cause | None = None
        self._builds = builds
        self._is_set_up = False  # every usable host has its build
        self._wants_tests = True
        self._lost_hosts = LostHosts(run, cell, self._targets, self.pool, self.session, builds)
        self.tracker: TestTracker | None = None  # these three, once its tests are selected
        self._feeder: TestFeeder | None = None
        self._gang_feeder: GangFeeder | None = None
        self.needs: messages.NeedsResolved | None = None
        self.finished = False
        self.unasked = False  # it has none of the tests that the user named
        self._goes_first = run.options.failures_first and cell.name in run.options.owed
        self._failures_ran = False
        self._max_failures: int | None = None  # the project's own limit
        self._halted: CellStopped | None = None
        self._winding_up = False  # only its `failure_artifacts` are left to fetch
        self._stopped_by_session = False
        self._all_queued = False  # a prewarmed process that no test waits for is needless
        self._safe_imports: Sequence[str] | None = None
        self._phase = self._phases()
        self._until: Callable[[], object] = lambda: True

    # The phases.

    def _phases(self) -> Phase[None]:
        stopped = None
        try:
            announce_scope(self._run, self.cell)
            yield from self._await_failures()
            if listing := (yield from self._get_ready()):
                selector = TestSelector(self._run, self.cell, self._kind, self._targets, listing)
                if (custom := self._run.options.custom_job) and custom.cell == self.cell.name:
                    yield from self._run_custom_job(selector, listing, custom)
                elif (selector.owed.scope.names or self.cell.typed_args) and not (
                    selector.asked_for or selector.owed.has_tests or self._steps.failures
                ):
                    self.unasked = True
                    selector.select()  # an empty share is a part of its split too
                elif self._run.options.lists_only:
                    TestTracker(self._run, selector)  # it tells which tests are selected, and which are skipped
                else:
                    if not self._comparison.only_offers:
                        yield from self._test(selector, listing)
                    yield from self._comparison.run(selector, self._why_plain)
        except CellStopped as why:
            stopped = why
        self._wants_tests = False
        yield from self._await_workers()
        yield from self._end_session()
        self._winding_up = self._owes_failure_artifacts()
        yield from self._wind_up(stopped)

    def _wind_up(self, stopped: CellStopped | None) -> Phase[None]:
        if self._winding_up:
            yield from fetch_failure_artifacts(self.cell, self._run.began, self._targets, self._steps)
            yield from self._await_workers()
        self._finish(stopped)

    def _owes_failure_artifacts(self) -> bool:
        failed = self._steps.failures or (self.tracker and self.tracker.has_failed_attempt)
        return bool(self.cell.suite.failure_artifacts and failed and not self._winding_up)

    def _get_ready(self) -> Phase[Listing | None]:
        """It begins again where the machines have stopped it, and a lost host then comes back."""
        targets = self._targets
        while True:
            try:
                yield from self.preparation.prepare(self._hosts)
                if not self._steps.failures:
                    yield from self._set_up()
                self._is_set_up = True
                return None if self._steps.failures else (yield from self._list_in_session())
            except CellStopped as why:
                self._is_set_up = False
                if why.reason != "machine" or not targets.awaits_host():
                    raise
                self.pool.stop()
                yield lambda: not self.pool.states and (self._lost_hosts.vacated or not targets.awaits_host())
                if not self._lost_hosts.vacated:
                    raise

    @cached_property
    def goes_last(self) -> bool:
        """After an edit, a cell that had no failure starts once the others' have passed, unless another needs it."""
        if not self._run.options.failures_first or self._goes_first:
            return False
        return not any(self.cell.info.suite in other.cell.suite.needs for other in self._all_cells)

    def _await_failures(self) -> Phase[None]:
        if self.goes_last:
            first = [other for other in self._all_cells if other._goes_first]
            yield lambda: all(other._failures_ran or other.finished for other in first)
            if self._failures_remain():
                raise CellStopped("stopped", Why.STILL_FAILS())

    def _failures_remain(self) -> bool:
        return any(other._steps.failures or (other.tracker and other.tracker.failures) for other in self._all_cells)

    def _set_up(self) -> Phase[None]:
        """Waits for the cells that it needs. Then takes their artifacts, and builds."""
        suites, name = () if self._run.options.lists_only else self.cell.suite.needs, self.cell.name
        yield lambda: all(other.finished for other in self._all_cells if other.cell.info.suite in suites)
        needed = [cell for cell in self._run.plan.cells if cell.info.suite in suites]
        self._run.send(messages.ResolveNeeds(self.cell, needed))
        yield lambda: self.needs
        assert self.needs
        for other, verdict in self.needs.verdicts.items():
            if verdict == "failed":
                raise CellStopped("needs", Why.NEEDED_CELL_FAILED(cell=other))
            if verdict != "passed":
                raise CellStopped("needs", Why.NEEDED_CELL_UNFINISHED(cell=other, verdict=verdict))
        if self.needs.conflict:
            self._steps.fail("artifacts", Attempt(outcome="error", message=self.needs.conflict))
            return
        _log.debug("%s is prepared on %s", name, ", ".join(self._targets.by_host))
        yield from build_workspaces(self.cell, self.needs.artifacts, self._targets, self._steps, self._builds)

    def _list_in_session(self) -> Phase[Listing | None]:
        """Beside the cell's controller. Where that cannot serve the suite, it is listed again in a plain session."""
        if not self._kind.has_controller or self._run.options.custom_job:
            return (yield from self._lister.list())
        if self.cell.runner.max_pods == 1:
            self._why_plain = Why.PLAIN_FOR_ONE_POD()
        elif self.cell.suite.session != "plain" and not self._why_plain and not self.session.identity:
            yield from self.session.open()
            self.pool.identity = self.session.identity
        listing = yield from self._lister.list()
        if listing and listing.why_plain:
            self._leave_controller(listing.why_plain)
            yield lambda: not self.pool.states and not self.session.is_open
            listing = yield from self._lister.list()
        if not listing or self.session.identity:
            return listing
        if why := self._why_plain:
            chosen = why.kind in (Why.PLAIN_FOR_ORDER, Why.PLAIN_FOR_BENCHMARKS, Why.PLAIN_FOR_ONE_POD)
            self._run.notify("info" if chosen else "warning", Why.IN_CELL(why, cell=self.cell.name))
        widens = not why or why.kind is not Why.PLAIN_FOR_ONE_POD
        tests = [replace(test, group="session", widens=widens or test.widens, alone=True) for test in listing.tests]
        return replace(listing, tests=tests)

    def _leave_controller(self, why: Cause) -> None:
        """A listing that is under way is stopped, and the scheduler starts it again."""
        self._why_plain, self.pool.identity = why, None
        self.pool.stop()
        self.session.become_plain()

    def _end_session(self) -> Phase[None]:
        self.session.end(reports=self.tracker is not None)
        yield lambda: not self.session.is_open and not self._lost_hosts.rejoining

    def _run_custom_job(self, selector: TestSelector, listing: Listing, custom: CustomJob) -> Phase[None]:
        yield from self._await_workers()
        asked = self._run.plan.selection.tests
        chosen = selector.named(asked)
        tests = [test for test in listing.tests if test.id in chosen] if asked else [Test(id="")]
        for entry in selector.describe(tests[:1]):
            nodes = 1 if entry.skip or entry.test.result else entry.nodes
            host = custom.host if nodes == 1 and custom.host in self._targets.hosts_for(entry.width) else None
            yield from self._steps.run(custom, [host], width=entry.width, nodes=nodes)

    def _test(self, selector: TestSelector, listing: Listing) -> Phase[None]:
        run, self._max_failures, self._safe_imports = self._run, listing.max_failures, listing.safe_imports
        # There are no batches where a failure must stop what follows it.
        batches = self._kind.takes_batches and not (run.options.max_failures or listing.max_failures)
        tracker = self.tracker = TestTracker(run, selector)
        feeder = self._feeder = TestFeeder(run, self.cell, self._targets, tracker, self.session, batches=batches)
        self._gang_feeder = GangFeeder(
            run, self.cell, self._targets, tracker, feeder, self.session, self._comparison.note
        )
        _log.debug("%s runs %d of its %d listed tests", self.cell.name, len(tracker.open), len(listing.tests))
        if self._goes_first:
            failures = selector.with_companions(selector.owed.failed, earlier=True)
            tracker.submit(dict.fromkeys(test.id for test in failures if test.id in tracker.open) or tracker.open)
            yield from self._await_workers()
            self._failures_ran = True
            if tracker.open and self._failures_remain():
                raise CellStopped("stopped", Why.STILL_FAILS())
        due: Mapping[str, str | None] = tracker.open
        while True:
            tracker.submit(due)
            yield from self._await_workers()
            tracker.pass_over(tracker.open, "needs", Why.DEPENDENCY_CYCLE())
            if not (due := tracker.doubtful_skips.take()):
                break
            _log.debug("%s runs %d test(s) again, since a skip may be the run's own doing", self.cell.name, len(due))
            tracker.end_repeats()
        yield from self._end_session()
        if not self.cell.suite.handed_on or not feeder.hosts_used:
            return
        if self.session.host:  # it has the session's reports
            feeder.hosts_used.add(self.session.host)
            feeder.hosts_with_results.add(self.session.host)
        fetch = FetchArtifacts(self.cell.suite.root, run.began)
        unmatched = yield from self._steps.run(fetch, sorted(feeder.hosts_used))
        fetched = unmatched.keys() - self._lost_hosts.without_results
        if unfetched := ", ".join(sorted((feeder.hosts_with_results & feeder.hosts_used) - fetched)):
            raise CellStopped("machine", Why.ARTIFACTS_NOT_FETCHED(self._targets.last_fault, hosts=unfetched))
        nowhere = set.intersection(*map(set, unmatched.values())) if unmatched else set()
        if nowhere and not tracker.failures and not selector.partial and not selector.by_use.left_out:
            self._steps.fail(
                "artifacts", Attempt(outcome="error", message=f"no file matches the artifact {min(nowhere)}")
            )

    def _await_workers(self) -> Phase[None]:
        self._all_queued = True
        yield lambda: self.pool.idle and not self._lost_hosts.parked

    def _finish(self, stopped: CellStopped | None) -> None:
        name, tracker = self.cell.name, self.tracker
        cut_short, has_cause = stopped is not None, tracker and (tracker.has_unpassed or self._stopped_by_session)
        from_outside = stopped and (stopped.reason in ("stopped", "cancelled") or self.session.lost)
        if not stopped and self._feeder and self._feeder.unseen_exit:
            stopped = CellStopped("machine", Why.WORKER_LOST_AT_EXIT(self._feeder.unseen_exit))
        if stopped and tracker and tracker.open:
            tracker.pass_over(tracker.open, stopped.reason, stopped.cause)
        elif stopped and not (from_outside and has_cause):
            tests, reason, cause = ("worker exit",) if tracker else (), stopped.reason, stopped.cause
            self._run.emit(
                events.PassedOver(
                    cell=name, tests=tests, outcome="not_run", reason=reason, message=str(cause), cause=cause
                )
            )
        _log.debug("%s has finished: %s", name, stopped.cause if stopped else "nothing is left to run")
        self.finished = True
        if not self.unasked:
            self._run.emit(events.CellFinished(cell=name, stopped=cut_short))

    # What the loop asks of it.

    def advance(self) -> bool:
        """Goes on with its phases as far as it can. Returns whether it has moved."""
        if self.finished:
            return False
        tracker, most = self.tracker, self._max_failures
        if tracker and tracker.open and most and len(tracker.failures) >= most:
            self.halt_for_failures(Why.SUITE_MAX_FAILURES(count=most))
        if not self._winding_up and (cause := self._run.fault_budget.why_stop(self.cell, self._targets.by_host)):
            self.halt("stopped", cause)
        moved = self._take_hosts_back()
        self._watch_controller()
        if self._halted:
            self._run.scheduler.withdraw(self.cell.name)
            if not self.pool.states and not self.preparation.under_way and not self._lost_hosts.rejoining:
                self.session.end(reports=tracker is not None, cut_short=bool(tracker and tracker.open))
                if not self.session.is_open and self._halted.reason == "stopped" and self._owes_failure_artifacts():
                    self._phase.close()
                    self._phase, self._until, self._halted = self._wind_up(self._halted), lambda: True, None
                    self._winding_up, self._wants_tests = True, False
                    return self.advance()
                if not self.session.is_open:
                    self.abandon()
            return self.finished
        while not self.finished and self._until():
            moved, self._until = True, next(self._phase, self._until)
        for worker in self.pool.prewarmed.find_successors() if self._all_queued else ():
            self.start(worker)
        return moved

    def prewarm(self) -> None:
        """After the scheduler has started all that it can."""
        if not self._halted:
            self.pool.prewarm(self._safe_imports, self.pool.prewarmed.next_leases())

    def _take_hosts_back(self) -> bool:
        """While the tests or their session need one. Returns whether anything has moved."""
        lost_hosts, tracker, feeder = self._lost_hosts, self.tracker, self._feeder
        if not lost_hosts.has_work:
            return False
        wanted = self.session.waits or (self._wants_tests and tracker and tracker.open)
        if wanted and tracker and feeder and self.needs and not self._halted:
            lost_hosts.begin_rejoining(tracker, feeder.hosts_with_results, self.needs.artifacts)
        else:
            lost_hosts.stop_rejoining()
        moved = lost_hosts.advance()
        if self._is_set_up or self._halted:
            self.session.resume(may_wait=not self._halted)
        if tracker:
            lost_hosts.requeue(tracker, moved=moved)
        return moved

    def _steps_on(self, host: str) -> StepRunner:
        rejoining = self._lost_hosts.rejoining.get(host)
        return rejoining.steps if rejoining else self._steps

    def _watch_controller(self) -> None:
        session = self.session
        if session.is_open or not session.identity or self._halted or self._winding_up:
            return
        if session.not_started and not self.tracker:
            self._leave_controller(Why.CONTROLLER_NOT_STARTED(words=session.not_started))
        elif session.not_started or (session.lost and session.is_awaited):
            self.halt("machine", Why.CONTROLLER_LOST(session.lost or Why.MACHINE_ERROR(text=session.not_started)))
        elif session.failed:
            self._stopped_by_session = True
            self.halt("stopped", Why.CONTROLLER_FAILED())

    def start(self, worker: Worker) -> None:
        if worker.shape.job != TESTS:
            self._steps_on(worker.host).start(worker)
        else:
            assert self.tracker
            self.pool.start(worker, RunTests(self.tracker.runnable.get(worker.shape.width, ())))

    def on_no_host(self, unit: Unit) -> None:
        """The scheduler has found that no usable host can hold the unit."""
        if unit.shape.job != TESTS or not self.tracker or self.tracker.move(unit):
            return
        if unit.shape.nodes > 1:
            self._targets.recall_spared()
        if not self.tracker.is_tied(unit) and self._lost_hosts.may_serve():
            self._lost_hosts.parked.append(unit)
        else:
            problems, width = self._targets.problems(), unit.shape.width
            cause = Why.NEEDS_DEVICES(*problems, width=width) if width or not problems else Why.SEVERAL(*problems)
            if unit.shape.nodes > 1:
                cause = Why.NEEDS_HOSTS(*problems, nodes=unit.shape.nodes, width=width)
            self.tracker.pass_over_unplaced(unit, cause)

    def halt(
        self, reason: NotRunReason, cause: Cause, *, want_stacks: bool = False, spare: Collection[LeaseId] = ()
    ) -> None:
        """Stops its work. It finishes once its workers have exited, and its controller has ended the session."""
        if not self.finished and not self._halted:
            _log.debug("%s is stopped: %s", self.cell.name, cause)
            self._halted = CellStopped(reason, cause)
            self._run.send(messages.StopPreparing(self.cell.name))
        self.pool.stop(want_stacks=want_stacks, spare=spare)

    def halt_for_failures(self, cause: Cause) -> None:
        """A worker that is between tests exits by itself, as under pytest's `-x`, so its exit is judged too."""
        if self._winding_up:
            return
        feeder, states = self._feeder, self.pool.states.values()
        self.halt("stopped", cause, spare=[each.lease for each in states if feeder and feeder.is_done(each.worker)])

    def abandon(self) -> None:
        """Finishes a halted cell, even if workers are left."""
        if not self.finished:
            self._phase.close()
            for rejoining in self._lost_hosts.rejoining.values():
                rejoining.close()
            self.pool.abandon()
            self.session.abandon()
            self._finish(self._halted)
            self._run.scheduler.withdraw(self.cell.name)

    # What the executor reports.

    def on_prepared(self, message: messages.CellPrepared) -> None:
        self._lost_hosts.rejoining.get(message.host, self.preparation).on_answer(message)

    def on_lease_message(self, message: messages.LeaseMessage) -> None:
        state = self.pool.states.get(message.lease)
        if state is None and not self.session.owns(message.lease):
            return  # it was abandoned
        match message:
            case messages.SessionStopped(lease, why):
                self._on_session_stopped(lease, why)
            case messages.SessionJoining() | messages.SessionTold() | messages.CoverageMeasured():
                self.session.hear(message)
            case messages.StepFailed(step="worker exit", by_card=False) if self._has_lost_its_peers(message.lease):
                pass
            case messages.StepFailed(step=step, attempt=attempt, by_card=False):
                (self._steps_on(state.host) if state else self._steps).fail(step, attempt)
            case messages.ProcessLeaked(test=test, process=process):
                if self.tracker and test in self.tracker.entries:
                    self._run.emit(events.LeakFound(cell=self.cell.name, test=test, process=process))
                else:
                    leak = Why.LEAK_OUTSIDE_TESTS(process=process)
                    self._run.notify("warning", Why.IN_CELL(leak, cell=self.cell.name))
            case _ if state and state.place and state.runs_tests:
                self._on_node_message(state, message)
            case _ if state:
                self._on_worker_message(state, message)
            case _:
                self.session.handle(message)

    def _has_lost_its_peers(self, lease: LeaseId) -> bool:
        """A node of a gang whose test has failed. How its process then exits proves nothing."""
        gang = self.pool.gangs.get(lease)
        return bool(gang and self._gang_feeder and self._gang_feeder.is_ending(gang))

    def _on_node_message(self, state: WorkerState, message: messages.LeaseMessage) -> None:
        assert self._gang_feeder
        self._gang_feeder.handle(self.pool.gangs[state.lease], state, message)
        self.session.hear(message)
        self.pool.handle(state, message)

    def _on_worker_message(self, state: WorkerState, message: messages.LeaseMessage) -> None:
        match message:
            case messages.TestStarted() | messages.TestFinished() if self._feeder:
                self._comparison.note(message)
                self._feeder.handle(state, message)
            case messages.StepDone(result=result):
                if not state.prewarmed:
                    self._steps_on(state.host).on_done(state.worker, result)
            case messages.StepFailed(step=step, attempt=attempt):
                self._on_card_fault_in_step(state, step, attempt)
            case _:  # some concern several: as a worker exits, the feeder takes its tests and the pool its lease
                if self._feeder and state.runs_tests:
                    self._feeder.handle(state, message)
                self.session.hear(message)
                self.pool.handle(state, message)

    def _on_session_stopped(self, lease: LeaseId, why: str) -> None:
        if not self._stopped_by_session:
            self._stopped_by_session, cause = True, Why.SESSION_STOPPED(words=why)
            if why != DEBUGGER_QUIT:
                self._steps.fail("session", Attempt(outcome="error", message=str(cause)))
            self.halt("stopped", cause, spare=[lease])

    def _on_card_fault_in_step(self, state: WorkerState, step: str, attempt: Attempt) -> None:
        """The first is the machine's. A worker's start counts for its test, or two faults would fail a long cell."""
        worker, budget = state.worker, self._run.fault_budget
        work: object = (worker.shape.job, worker.shape.host)
        began = worker.started
        if self._feeder and state.runs_tests:
            assignment = self._feeder.assignments[worker]
            work, began = next(iter(assignment.unanswered), None), assignment.ordered or began
        if work and budget.count_fault(self.cell, work, began, self._run.clock.time()):
            budget.stop_for_step(self.cell, step)
            self._steps_on(state.host).fail(
                step, replace(attempt, outcome="error", message=f"{SECOND_CARD}: {attempt.message}")
            )
