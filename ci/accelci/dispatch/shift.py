"""What the loop knows of one worker: the order that it has, and which comes next."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from accelci.dispatch.ledger import Ledger
from accelci.dispatch.worker import WorkerThread
from accelci.scheduler.scheduler import Scheduler
from accelci.scheduler.shapes import Unit
from accelci.suites.base import Order

_QUICK_SECONDS, _LARGEST_BATCH = 0.02, 200  # tests that quick go out in batches


@dataclass
class Shift:
    thread: WorkerThread
    ordered: float | None = None  # when it got the order that it is working on
    unanswered: dict[str, Unit] = field(default_factory=dict)
    answered: int = 0  # of that order
    worked: bool = False
    group: Unit | None = None  # the fixture's tests that it is going through

    def batch_room(self, now: float) -> int:
        """How many more tests its next order may hold, going by how quick the last was."""
        quick = self.ordered and now - self.ordered < _QUICK_SECONDS * self.answered
        return min(_LARGEST_BATCH, 4 * self.answered) if quick else 0

    def next_order(self, ledger: Ledger, scheduler: Scheduler, now: float, room: int) -> Order | None:
        """None where the worker should end."""
        worker, entries = self.thread.worker, ledger.entries
        if self.group and (order := self._next_in_group(ledger, self.group)):
            self.ordered, self.answered = now, 0
            return order
        # What a fixture's clean-up did not end must not meet other tests.
        if self.thread.serving or self.thread.outdated or (handed := scheduler.next_unit(worker, now)) is None:
            return None
        unit, following = handed
        if unit.fixture:
            self.group = unit
            return self.next_order(ledger, scheduler, now, 0)
        more: list[Unit] = []
        if room and len(unit.tests) == 1 and not unit.fresh:
            more, following = scheduler.more_units(worker, room)
        self.ordered, self.answered = now, 0
        self.unanswered = {test: each for each in (unit, *more) for test in each.tests}
        upcoming = entries[following.tests[0]].test if following else None
        tests = [entries[test].test for test in self.unanswered]
        awaited = any(map(ledger.is_awaited, self.unanswered))
        return Order(tests=tests, upcoming=upcoming, batch=bool(more), awaited=awaited, fresh=unit.fresh)

    def _next_in_group(self, ledger: Ledger, group: Unit) -> Order | None:
        serving = self.thread.serving
        if (entry := ledger.next_in_group(group, serving=serving)) is None:
            self.group = None
            return None
        test = entry.test
        awaited = not serving or ledger.is_awaited(test.id)
        return Order(tests=[test], awaited=awaited, width=entry.width, sets_up=test.id in ledger.set_ups)

    def leave_group(self, ledger: Ledger) -> None:
        if self.group and self.thread.serving:
            ledger.pass_over(self.group.tests, "machine", "its fixture's server ended with the worker that had it")
        elif self.group:
            ledger.regroup(self.group.tests)

    def hand_back(self, ledger: Ledger, tests: Sequence[str]) -> None:
        by_unit: dict[Unit, list[str]] = {}
        for test in filter(self.unanswered.__contains__, tests):
            by_unit.setdefault(self.unanswered.pop(test), []).append(test)
        for unit, left in reversed(by_unit.items()):
            ledger.requeue(unit, left)
