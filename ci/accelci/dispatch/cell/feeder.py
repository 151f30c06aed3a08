"""Gives each worker its next tests, and takes back those that it leaves without a result."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelci import events
from accelci.agent.wire import Message
from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.cell.session import CellSession
from accelci.dispatch.cell.tracker import TestTracker
from accelci.dispatch.health.budget import SECOND_CARD
from accelci.dispatch.messages import ExitReason
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.state import WorkerState
from accelci.model import Attempt
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Unit, Worker
from accelci.suites.base import Order

_log = logging.getLogger(__name__)

_QUICK_SECONDS, _LARGEST_BATCH = 0.02, 200  # tests that quick go out in batches
_MOST_MOVES = 2  # of one test, away from outside processes
_MOST_EMPTY_ORDERS = 3  # in a row that gave no result. After these, no more workers of that width start


@dataclass
class Assignment:
    """Owns the order that one worker is running."""

    ordered: float | None = None  # when it got the order; None between orders
    unanswered: dict[str, Unit] = field(default_factory=dict)  # by test
    answered: int = 0  # of that order
    has_results: bool = False  # from any order
    group: Unit | None = None  # the fixture's tests that it is going through

    def batch_room(self, now: float) -> int:
        """How many more tests its next order may hold, going by how quick the last was."""
        quick = self.ordered and now - self.ordered < _QUICK_SECONDS * self.answered
        return min(_LARGEST_BATCH, 4 * self.answered) if quick else 0


class TestFeeder:
    """Owns which tests each worker of a cell has. Decides what happens to a test whose card or worker failed."""

    def __init__(
        self,
        run: RunState,
        cell: Cell,
        targets: CellTargets,
        tracker: TestTracker,
        session: CellSession,
        *,
        batches: bool,
    ) -> None:
        self._session = session
        self._run, self._cell, self._targets, self._tracker, self._batches = run, cell, targets, tracker, batches
        self.assignments: defaultdict[Worker, Assignment] = defaultdict(Assignment)
        self.hosts_used: set[str] = set()
        self.hosts_with_results: set[str] = set()
        self.unseen_exit: Cause | None = None  # why a worker that gave results was not seen to end well
        self._empty_orders: Counter[int] = Counter()  # by width
        self._losses: Counter[str] = Counter()  # by test: the workers that were lost under it
        self._strangers: Counter[str] = Counter()  # by test: its failures beside a process outside accelci

    def handle(self, state: WorkerState, message: messages.LeaseMessage) -> None:
        worker = state.worker
        match message:
            case messages.TestStarted(test=test):
                if worker.start_up is None:
                    worker.start_up = self._run.clock.time() - worker.started
                self.hosts_used.add(worker.host)
                self._tracker.doubtful_skips.note_start(test)
                self._run.emit(events.AttemptStarted(worker=worker.id, cell=self._cell.name, test=test))
            case messages.TestFinished():
                self._on_finished(worker, message)
            case messages.OrderRequested():
                self._on_request(state, message)
            case messages.TestsHandedBack(tests=tests):
                self._take_back(worker, tests)
            case messages.LeaseDenied(reason=ExitReason.UNPLACEABLE, cause=Cause() as cause) if worker.first_unit:
                self.give_up_shape(worker, cause)
            case messages.WorkerExited():
                self._on_exit(state, message)

    def give_up_shape(self, worker: Worker, cause: Cause) -> None:
        """It got no lease, and no other for tests of its size would."""
        units = [*filter(None, [worker.first_unit]), *self._run.scheduler.withdraw(self._cell.name, worker.shape)]
        worker.first_unit = None
        for unit in units:
            self._tracker.pass_over_unplaced(unit, cause)

    def is_done(self, worker: Worker) -> bool:
        """Whether it has run tests, and has answered all that it was given."""
        assignment = self.assignments.get(worker)
        return bool(assignment and assignment.has_results and not assignment.unanswered and not assignment.group)

    # Orders.

    def _on_request(self, state: WorkerState, request: messages.OrderRequested) -> None:
        worker, now, assignment = state.worker, self._run.clock.time(), self.assignments[state.worker]
        room = assignment.batch_room(now) if self._batches else 0
        self._close_order(worker, interrupted=False)
        order = None if state.stopping else self._next_order(state, request, now, room)
        if order:
            assignment.ordered, assignment.answered = now, 0
            _log.debug("%s gets %d test(s), from %s", state, len(order.tests), order.tests[0].id)
        self._run.send(messages.RunOrder(state.lease, order, self._run.scheduler.has_wide_claim(worker.host)))

    def _next_order(self, state: WorkerState, request: messages.OrderRequested, now: float, room: int) -> Order | None:
        """None where the worker should end."""
        worker, tracker, scheduler = state.worker, self._tracker, self._run.scheduler
        assignment = self.assignments[worker]
        if assignment.group and (entry := tracker.next_in_group(assignment.group, serving=request.serving)):
            test = entry.test
            awaited = not request.serving or tracker.is_awaited(test.id)
            return Order(tests=[test], awaited=awaited, width=entry.width, sets_up=test.id in tracker.set_ups)
        assignment.group = None
        if request.serving or request.outdated:  # what a fixture's clean-up did not end must not meet other tests
            why = "a fixture has left processes on it" if request.serving else "the host's cards have changed"
            _log.debug("%s gets no more tests, since %s", state, why)
            return None
        if (handed := scheduler.next_unit(worker, now)) is None:
            why = "others wait for its cards" if scheduler.has_queue(worker.shape) else "none of its shape is left"
            _log.debug("%s gets no more tests, since %s", state, why)
            return None
        unit, following = handed
        if unit.fixture:
            assignment.group = unit
            return self._next_order(state, request, now, 0)
        more: list[Unit] = []
        if room and len(unit.tests) == 1 and not unit.fresh:
            more, following = scheduler.more_units(worker, room)
        assignment.unanswered = {test: each for each in (unit, *more) for test in each.tests}
        return Order(
            tests=[tracker.entries[test].test for test in assignment.unanswered],
            upcoming=tracker.entries[following.tests[0]].test if following else None,
            batch=bool(more),
            awaited=any(map(tracker.is_awaited, assignment.unanswered)),
            fresh=unit.fresh,
        )

    def _close_order(self, worker: Worker, *, interrupted: bool) -> None:
        assignment, width = self.assignments[worker], worker.shape.width
        if assignment.ordered is None:
            return
        assignment.ordered = None
        self._empty_orders[width] = 0 if interrupted or assignment.answered else self._empty_orders[width] + 1
        self._take_back(worker, [*assignment.unanswered])
        if self._empty_orders[width] >= _MOST_EMPTY_ORDERS:
            units = [*self._run.scheduler.withdraw(self._cell.name, worker.shape), *filter(None, [assignment.group])]
            tests = [test for unit in units for test in unit.tests]
            self._tracker.pass_over(tests, "stopped", Why.WORKERS_FAIL_EARLY(width=width))

    def _take_back(self, worker: Worker, tests: Sequence[str]) -> None:
        unanswered, by_unit = self.assignments[worker].unanswered, dict[Unit, list[str]]()
        for test in filter(unanswered.__contains__, tests):
            by_unit.setdefault(unanswered.pop(test), []).append(test)
        if by_unit:
            _log.debug("%s: %d test(s) of worker %d go back to the queue", self._cell.name, len(tests), worker.id)
        for unit, left in reversed(by_unit.items()):
            self._tracker.enqueue(unit, left, at_front=True)

    # Results.

    def _on_finished(self, worker: Worker, message: messages.TestFinished) -> None:
        match message:
            case messages.TestFinished(test=test, attempt=attempt, tool_retries=tool_retries, spoiled_by=None):
                self._record(worker, test, attempt, tool_retries=tool_retries, reports=message.reports)
            case messages.TestFinished(test=test, attempt=attempt, spoiled_by="machine"):
                self._on_worker_lost(worker, test, attempt)
            case messages.TestFinished(test=test, attempt=attempt, spoiled_by="card"):
                began, now = attempt.started or worker.started, self._run.clock.time()
                second = self._run.fault_budget.count_fault(self._cell, test, began, now)
                self._on_spoiled(worker, test, attempt, SECOND_CARD if second else None)
            case messages.TestFinished(test=test, attempt=attempt, spoiled_by="stranger"):
                self._strangers[test] += 1  # the test may start them itself
                again = self._strangers[test] > _MOST_MOVES
                self._on_spoiled(worker, test, attempt, "it keeps failing beside an outside process" if again else None)

    def record_for_gang(self, worker: Worker, message: messages.TestFinished) -> bool:
        """`worker` is the node that decided the attempt. Returns whether it counts; if not, the test must run again."""
        self._on_finished(worker, message)
        assignment = self.assignments.pop(worker, None)
        return bool(assignment and assignment.answered)

    def _record(
        self,
        worker: Worker,
        test: str,
        attempt: Attempt,
        *,
        tool_retries: bool = False,
        last: bool = False,
        reports: Message | None = None,
    ) -> None:
        """A test whose attempt is `not_run` stays unanswered, so it is queued again when its order is closed."""
        if not tool_retries and attempt.outcome != "not_run":
            assignment = self.assignments[worker]
            assignment.unanswered.pop(test, None)
            assignment.answered += 1
            assignment.has_results = True
            self.hosts_with_results.add(worker.host)
            self._targets.by_host[worker.host].forget_failures()
        final = self._tracker.record(worker, test, attempt, tool_retries=tool_retries, last=last)
        if not tool_retries:
            self._session.on_attempt(test, attempt, reports, final=final)

    def _on_worker_lost(self, worker: Worker, test: str, attempt: Attempt) -> None:
        if worker.host not in self._targets.lost:  # no test is blamed for the loss of a whole host
            self._losses[test] += 1
        self._on_spoiled(
            worker, test, attempt, "its worker was lost under it twice" if self._losses[test] > 1 else None
        )

    def _on_spoiled(self, worker: Worker, test: str, attempt: Attempt, blame: str | None) -> None:
        """The first fault under a test is the machine's, and costs no retry. A second is an error of the test."""
        if blame:
            attempt = replace(attempt, outcome="error", message=f"{blame}: {attempt.message}")
        decision = "is an error" if blame else "runs again, and keeps its retries"
        _log.debug("%s: %s %s, since %s", self._cell.name, test, decision, attempt.message)
        self._record(worker, test, attempt, last=bool(blame))

    def _on_exit(self, state: WorkerState, exited: messages.WorkerExited) -> None:
        worker, assignment, lost = state.worker, self.assignments[state.worker], state.host in self._targets.lost
        for test, attempt in exited.cut_short:
            cut_short = replace(attempt, message=str(Why.HOST_LOST(host=state.host))) if lost else attempt
            if exited.reason is ExitReason.MACHINE_FAULT:
                self._on_worker_lost(worker, test, cut_short)
            else:
                self._record(worker, test, cut_short)
        interrupted = exited.reason is not ExitReason.DONE
        if interrupted and assignment.has_results and assignment.ordered is None:
            self.unseen_exit = exited.cause or Why.WORKER_STOPPED()
        self._close_order(worker, interrupted=interrupted)
        if assignment.group and (lost or not state.stopping):
            if exited.serving:
                self._tracker.pass_over(assignment.group.tests, "machine", Why.FIXTURE_SERVER_LOST())
            else:
                self._tracker.regroup(assignment.group.tests)
        del self.assignments[worker]
