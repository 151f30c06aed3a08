"""The one loop that owns a run's state. Workers, hosts and signals only post to it."""

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator

from accelci import events
from accelci.dispatch.context import RunContext
from accelci.dispatch.course import Course
from accelci.dispatch.fleet import Fleet
from accelci.dispatch.signals import Cancellation
from accelci.dispatch.trees import Trees
from accelci.errors import MachineError
from accelci.model import NotRunReason

# Actions allows 7.5 s after a cancel. What has not ended by these times is left to the janitor.
_WORKERS_SECONDS = 4.5
_CLEARING_SECONDS = 5.5
_BATCH = 200


class Loop:
    def __init__(self, run: RunContext, cancel: Cancellation) -> None:
        self._run, self._cancel = run, cancel
        self._fleet = Fleet(run, self._lose_host)
        self._courses: list[Course] = []
        trees = Trees()
        self._courses += [Course(run, cell, self._fleet, trees, self._courses) for cell in run.plan.selected]
        self._by_name = {course.cell.name: course for course in self._courses}
        self._deadline = time.monotonic() + run.plan.timeout

    def run(self) -> None:
        """Returns with the journal finished."""
        while self._settle():
            for handler in self._mail():
                handler()
            self._check_limits()
        self._finish_unasked()
        clearing = threading.Thread(target=self._fleet.close, daemon=True)
        clearing.start()
        while clearing.is_alive() and not self._cancel.older_than(_CLEARING_SECONDS):
            clearing.join(0.05)
        self._run.emit(events.RunFinished(signal=self._cancel.signal))

    def _mail(self) -> Iterator[Callable[[], None]]:
        with contextlib.suppress(queue.Empty):
            yield self._run.inbox.get(timeout=0.1)
            for _ in range(_BATCH):
                if self._run.changed:
                    return
                yield self._run.inbox.get_nowait()

    def _settle(self) -> bool:
        """Acts on what has changed, until nothing more follows from it. Returns whether any cell is unfinished."""
        run = self._run
        while run.changed:
            run.changed = False
            for course in self._courses:
                course.advance()
            decision = run.scheduler.decide(time.time())
            for worker in decision.start:
                self._by_name[worker.shape.cell].crew.start(worker)
            for unit in decision.hopeless:
                self._by_name[unit.shape.cell].hopeless(unit)
                run.changed = True
            # A claim stands until its lease is really held, or another run could slip in between.
            if not any(course.crew.taking_leases for course in self._courses):
                self._fleet.post_claims()
        return not all(course.finished for course in self._courses)

    def _check_limits(self) -> None:
        run, most = self._run, self._run.options.max_failures
        if self._cancel.signal:
            self._halt("cancelled", f"the run was cancelled by {signal.Signals(self._cancel.signal).name}")
            for course in self._courses:
                if not course.finished and self._cancel.older_than(_WORKERS_SECONDS):
                    course.give_up()
        elif run.recording.trouble:
            run.say_once("warning", run.recording.trouble)
            self._halt("machine", run.recording.trouble)
        elif most and run.failures >= most:
            self._halt("stopped", f"the run stopped after {most} failure(s)")
        elif time.monotonic() > self._deadline:
            self._halt("stopped", f"the run reached its timeout of {run.plan.timeout:g} s", want_stacks=True)

    def _halt(self, reason: NotRunReason, message: str, *, want_stacks: bool = False) -> None:
        for course in self._courses:
            course.halt(reason, message, want_stacks=want_stacks)

    def _lose_host(self, host: str, trouble: MachineError) -> None:
        for course in self._courses:
            course.crew.lose_host(host, str(trouble))

    def _finish_unasked(self) -> None:
        """A cell without the named tests is left out. If no cell has any, they stay, and show that nothing ran."""
        run = self._run
        all_listed = all(course.enrolment.unasked or course.crew.ledger for course in self._courses)
        for name in run.plan.selection.tests:
            if all_listed and name not in run.names_used:
                run.say_once("warning", f"no test matches {name!r}")
        for name in (course.cell.name for course in self._courses if course.enrolment.unasked):
            if run.names_used:
                run.emit(events.CellLeftOut(cell=name, why="it has none of the named tests"))
            else:
                run.emit(events.CellListed(cell=name, tests=()))
                run.emit(events.CellFinished(cell=name))
