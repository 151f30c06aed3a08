"""A cell's workers: starting them, feeding them, and what follows when one fails to start or is lost."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from accelci import events
from accelci.dispatch import steps
from accelci.dispatch.berths import Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.examiner import CardFault
from accelci.dispatch.ledger import Ledger
from accelci.dispatch.shift import Shift
from accelci.dispatch.spoilage import SECOND_CARD
from accelci.dispatch.standbys import Standbys
from accelci.dispatch.worker import Departure, WorkerThread
from accelci.errors import Unplaceable
from accelci.model import Attempt, Withheld
from accelci.plan.cells import Cell
from accelci.scheduler.resources import device_name
from accelci.scheduler.shapes import TESTS, Shape, Worker
from accelci.suites.base import Kind, Order, Test
from accelci.suites.context import LeaseContext

_START_DELAYS = (0.0, 1.0, 4.0)  # before each try on a host that has been failing; after the last it is given up
_FRUITLESS_ORDERS = 3


@dataclass(kw_only=True)
class Step:
    job: Callable[[LeaseContext], None]
    shown: Sequence[str] | None = None  # devices that it is told of without holding them


class Crew:
    def __init__(self, run: RunContext, cell: Cell, kind: Kind) -> None:
        self._run, self._cell, self._kind = run, cell, kind
        self.berths: dict[str, Berth] = {}
        self.steps: dict[Shape, Step] = {}
        self.ledger: Ledger | None = None
        self.max_failures: int | None = None  # the project's own limit
        self.trouble: str | None = None  # the machine's latest
        self.unseen_exit: str | None = None  # why a worker that gave results was not seen to end well
        self.step_failures: list[events.StepFailed] = []
        self.hosts_used: set[str] = set()
        self.hosts_with_results: set[str] = set()
        self.hosts_lost: set[str] = set()
        self._given_up: set[str] = set()  # hosts on which its workers keep failing to start
        self._shifts: dict[Worker, Shift] = {}
        self.standbys = Standbys(run)
        self._strikes: dict[str, tuple[int, float]] = {}  # by host: failures in a row, and the time of the last
        self._fruitless: Counter[int] = Counter()
        self._losses: Counter[str] = Counter()

    @property
    def present(self) -> bool:
        return bool(self._shifts)

    @property
    def usable_berths(self) -> dict[str, Berth]:
        return {host: berth for host, berth in self.berths.items() if host not in self.hosts_lost | self._given_up}

    @property
    def taking_leases(self) -> bool:
        workers = [*self._shifts, *filter(None, self.standbys.scheduled_as.values())]
        return any(not worker.granted and not worker.pending for worker in workers)

    def start(self, worker: Worker) -> None:
        if standby := self.standbys.take_for(worker):
            standby.successor.put((worker, self._peers_of(worker)))
        else:
            self._start_thread(worker, self.steps.get(worker.shape))

    def give_head_starts(self, host: str) -> None:
        slots, width = self.berths[host].allotment.reach.devices, self._cell.suite.devices
        if not self._kind.stands_by or self._cell.runner.backend == "kubernetes" or width == "all" or not width:
            return
        for shown in self.standbys.early_slots(host, slots, width):
            shape = Shape(cell=self._cell.name, job="collection", width=0)
            worker = self._run.scheduler.unscheduled(shape, host, time.time())
            self.standbys.add(self._start_thread(worker, Step(job=self._kind.warm_up, shown=shown)))

    def _peers_of(self, worker: Worker) -> Sequence[Test]:
        return self.ledger.runnable.get(worker.shape.width, ()) if self.ledger else ()

    def _start_thread(self, worker: Worker, step: Step | None) -> WorkerThread:
        job = partial(steps.run_step, step.job) if step else partial(steps.run_tests, self._peers_of(worker))
        thread = self._thread_kind()(
            run=self._run,
            supervisor=self,
            kind=self._kind,
            berth=self.berths[worker.host],
            worker=worker,
            job=job,
            shown=(step and step.shown) or worker.devices,
            delay=_START_DELAYS[self._strikes.get(worker.host, (0, 0.0))[0]],
        )
        self._shifts[worker] = Shift(thread)
        thread.start()
        return thread

    def _thread_kind(self) -> type[WorkerThread]:
        if self._cell.runner.backend != "kubernetes":
            return WorkerThread
        from accelci.dispatch.pod_worker import PodWorker  # the client is an extra

        return PodWorker

    def stop(self, *, want_stacks: bool = False, host: str | None = None) -> None:
        for worker, shift in self._shifts.items():
            if host in (None, worker.host):
                shift.thread.want_stacks = want_stacks
                shift.thread.stop.set()

    def lose_host(self, host: str, why: str) -> None:
        """Its tests go back to the queue, with their retries unspent."""
        self.hosts_lost.add(host)
        if host in self.berths:
            self.trouble = why
            self._run.say_once("warning", why)
            self._run.scheduler.bar(self._cell.name, host)
            self._run.changed = True
            self.stop(host=host)

    # What workers report.

    def on_granted(self, worker: Worker) -> None:
        thread = self._shifts[worker].thread
        host, devices = thread.recorder.host, tuple(device.id for device in thread.devices)
        self._run.scheduler.granted(worker)
        self._run.changed = True
        cell, vendor, job = self._cell.name, self._cell.runner.vendor, worker.shape.job
        self._run.emit(
            events.WorkerStarted(worker=worker.id, cell=cell, host=host, vendor=vendor, devices=devices, job=job)
        )

    def on_standby(self, worker: Worker) -> None:
        thread, worker.start_up = self._shifts[worker].thread, time.time() - worker.started
        if thread not in self.standbys.scheduled_as:
            self.standbys.add(thread)
            worker.first = None
            self._strikes.pop(worker.host, None)
            if not worker.devices:
                self._run.scheduler.ended(worker)
            self._run.changed = True

    def on_succeeded(self, step: Worker, worker: Worker) -> None:
        shift = self._shifts[worker] = self._shifts.pop(step)
        self.standbys.forget(shift.thread)
        worker.start_up = step.start_up
        self._run.emit(events.WorkerEnded(worker=step.id))
        self.on_granted(worker)

    def on_request(self, worker: Worker, reply: Callable[[Order | None], None]) -> None:
        assert self.ledger
        shift, now = self._shifts[worker], time.time()
        room = shift.batch_room(now) if self._takes_batches else 0
        self._close_order(shift, count_fruitless=True)
        order = None if shift.thread.stop.is_set() else shift.next_order(self.ledger, self._run.scheduler, now, room)
        self._run.changed |= order is None
        reply(order)

    @property
    def _takes_batches(self) -> bool:
        """Not where a failure must stop what follows it."""
        return self._kind.takes_batches and not (self._run.options.max_failures or self.max_failures)

    def on_handed_back(self, worker: Worker, tests: Sequence[str]) -> None:
        assert self.ledger
        self._shifts[worker].hand_back(self.ledger, tests)

    def _close_order(self, shift: Shift, *, count_fruitless: bool) -> None:
        if shift.ordered is None or self.ledger is None:
            return
        shift.ordered, width = None, shift.thread.worker.shape.width
        fruitless = count_fruitless and not shift.answered
        self._fruitless[width] = self._fruitless[width] + 1 if fruitless else 0
        self.on_handed_back(shift.thread.worker, [*shift.unanswered])
        if self._fruitless[width] >= _FRUITLESS_ORDERS:
            tests = [test for left in self._run.scheduler.withdraw(self._cell.name, width) for test in left.tests]
            self.ledger.pass_over(tests, "stopped", f"workers with {width} device(s) keep failing before any test")

    def on_started(self, worker: Worker, test: str) -> None:
        if worker.start_up is None:
            worker.start_up = time.time() - worker.started
        self.hosts_used.add(worker.host)
        self._run.emit(events.AttemptStarted(worker=worker.id, cell=self._cell.name, test=test))

    def on_finished(self, worker: Worker, test: str, attempt: Attempt, again: bool, last: bool = False) -> None:
        assert self.ledger
        shift = self._shifts[worker]
        if not again and attempt.outcome != "not_run":
            shift.unanswered.pop(test, None)
            shift.answered += 1
            shift.worked = True
            self.hosts_with_results.add(worker.host)
            self._strikes.pop(worker.host, None)
        self.ledger.record(worker, test, attempt, again=again, last=last)

    def on_lost(self, worker: Worker, test: str, attempt: Attempt) -> None:
        self._losses[test] += worker.host not in self.hosts_lost
        self._move_once(worker, test, attempt, "its worker was lost under it twice", twice=self._losses[test] > 1)

    def on_spoiled(self, worker: Worker, test: str, attempt: Attempt) -> None:
        twice = self._run.spoilage.charge(self._cell, test, attempt.started or worker.started)
        self._move_once(worker, test, attempt, SECOND_CARD, twice=twice)

    def _move_once(self, worker: Worker, test: str, attempt: Attempt, why: str, *, twice: bool) -> None:
        """Once is taken for the machine's fault. Twice under one test is that test's doing, and it stops moving."""
        if twice:
            attempt = replace(attempt, outcome="error", message=f"{why}: {attempt.message}")
        self.on_finished(worker, test, attempt, False, last=twice)

    def on_step_spoiled(self, worker: Worker, step: str, attempt: Attempt) -> None:
        """A worker's start goes by the test that it was for, or any two faults in a long cell would turn it red."""
        shift, shape = self._shifts[worker], worker.shape
        work = next(iter(shift.unanswered), None) if shape.job == TESTS else (shape.job, shape.host)
        if work and self._run.spoilage.charge_step(self._cell, step, work, shift.ordered or worker.started):
            self.on_step_failed(step, replace(attempt, outcome="error", message=f"{SECOND_CARD}: {attempt.message}"))

    def on_lease_spoiled(self, worker: Worker, fault: str) -> None:
        self._run.spoilage.count_lease(self._cell, worker.host, fault)
        self._run.changed = True

    def on_set_aside(self, worker: Worker, cards: Mapping[int, str]) -> None:
        berth, host, vendor = self._shifts[worker].thread.berth, worker.host, self._cell.runner.vendor
        for card, why in cards.items():
            berth.set_aside[name := device_name(vendor, card)] = why
            self._run.say_once("warning", f"{self._cell.name} does not use {name} on {host}: {why}")
            self._run.emit(events.CardWithheld(card=Withheld(host=host, vendor=vendor, device=card, quarantined=False)))
        if host in self.usable_berths:
            self._run.scheduler.allow(self._cell.name, host, berth.reach)

    def on_step_failed(self, step: str, attempt: Attempt) -> None:
        self.step_failures.append(events.StepFailed(cell=self._cell.name, step=step, attempt=attempt))
        self._run.emit(self.step_failures[-1])
        self._run.failures += 1
        self._run.changed = True

    def on_leak(self, test: str, process: str) -> None:
        if self.ledger and test in self.ledger.entries:
            self._run.emit(events.LeakFound(cell=self._cell.name, test=test, process=process))
        else:
            self._run.say_once("warning", f"{self._cell.name}: outside any test, {process} was left behind and killed")

    def on_departure(self, worker: Worker, departure: Departure) -> None:
        shift, scheduler = self._shifts[worker], self._run.scheduler
        if worker.host in self.hosts_lost:  # it ends what is left by itself
            moved = [(test, replace(each, message=f"{worker.host} was lost")) for test, each in departure.cut_short]
            departure = replace(departure, cut_short=moved, survivors=None)
        if shift.thread in self.standbys.scheduled_as:  # whatever befell it, no test was under way
            departure = replace(departure, trouble=None)
        scheduled = self.standbys.forget(shift.thread)
        interrupted = departure.stopped or departure.trouble is not None
        machine_failed = departure.trouble is not None and not isinstance(departure.trouble, CardFault)
        for test, attempt in departure.cut_short:
            if machine_failed:
                self.on_lost(worker, test, attempt)
            else:
                self.on_finished(worker, test, attempt, False)
        if interrupted and shift.worked and shift.ordered is None:
            self.unseen_exit = str(departure.trouble or "it was stopped")
        self._close_order(shift, count_fruitless=not interrupted)
        cell_is_ending = shift.thread.stop.is_set() and worker.host not in self.hosts_lost
        if self.ledger and not cell_is_ending:
            shift.leave_group(self.ledger)
        if worker.shape.job != TESTS and not (interrupted or departure.refused):
            worker.first = None
            self._strikes.pop(worker.host, None)
        if departure.refused or departure.survivors:
            scheduler.refused(scheduled or worker)
            shift.thread.berth.keeper.look_again()
        if departure.survivors:
            held = " ".join(sorted(worker.chips)) or "its lease"
            text = f"{departure.survivors} cannot be killed, so {held} on {worker.host} is withheld until it is gone"
            self._run.say_once("warning", text)
        if isinstance(departure.trouble, Unplaceable):
            self._give_up_shape(worker, str(departure.trouble))
        elif machine_failed and worker.host not in self.hosts_lost:
            self._strike(worker, str(departure.trouble))
        del self._shifts[worker]
        if scheduled:
            scheduler.ended(scheduled)
        self._run.changed = True
        if worker.granted:
            self._run.emit(events.WorkerEnded(worker=worker.id))

    def _give_up_shape(self, worker: Worker, trouble: str) -> None:
        """Tests of other widths may still find room."""
        scheduler, width = self._run.scheduler, worker.shape.width
        self.trouble = trouble
        self._run.say_once("warning", f"{self._cell.name}: {trouble}")
        if worker.shape.job != TESTS:
            scheduler.bar(self._cell.name, worker.host)
        elif self.ledger and worker.first:
            units, worker.first = [worker.first, *scheduler.withdraw(self._cell.name, width)], None
            for unit in units:
                self.ledger.give_up(unit, trouble)

    def _strike(self, worker: Worker, trouble: str) -> None:
        self.trouble = trouble
        self._run.say_once("warning", f"{self._cell.name}: {trouble}")
        count, last = self._strikes.get(worker.host, (0, 0.0))
        if worker.started < last:
            return  # it began before the last failure was known, so it tells nothing new
        if count + 1 < len(_START_DELAYS):
            self._strikes[worker.host] = count + 1, time.time()
        else:
            self._given_up.add(worker.host)
            self._run.scheduler.bar(self._cell.name, worker.host)
