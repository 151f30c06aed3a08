"""A cell from start to finish: preparation, needs, build, listing, tests, artifacts."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from accelci import events
from accelci.backends.base import StepError
from accelci.dispatch.berths import Berth
from accelci.dispatch.cell.selected import named
from accelci.dispatch.context import RunContext
from accelci.dispatch.crew import Crew, Step
from accelci.dispatch.enrolment import Enrolment
from accelci.dispatch.fleet import Fleet
from accelci.dispatch.options import CustomJob
from accelci.dispatch.phrases import PASSED_OVER
from accelci.dispatch.providers.devices import Unfit
from accelci.dispatch.tenancy import Tenancy, Waiting
from accelci.dispatch.trees import Trees
from accelci.errors import MachineError
from accelci.model import Attempt, NotRunReason
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Shape, Unit
from accelci.suites.base import Listing, Test
from accelci.suites.context import LeaseContext
from accelci.suites.registry import kind_of
from accelci.vendors.requirements import requirements_of, unmet_by_versions

_T = TypeVar("_T")
_Host = TypeVar("_Host", bound=str | None)


class _GivenUp(Exception):
    def __init__(self, reason: NotRunReason, message: str) -> None:
        self.reason, self.message = reason, message


class Course:
    def __init__(self, run: RunContext, cell: Cell, fleet: Fleet, trees: Trees, others: Sequence["Course"]) -> None:
        self.cell = cell
        self.finished = False
        self._run, self._fleet, self._trees, self._others = run, fleet, trees, others
        self._kind = kind_of(cell.info.suite, cell.suite, cell.runner.vendor, cell.changed)
        # On slots a process stands by beside running tests, without the suite's locks and in the way of a probe.
        beside_tests = cell.runner.vendor == "cpu" and (cell.runner.probe or cell.suite.locks)
        self._kind.stands_by &= run.plan.selection.repeat == 1 and not beside_tests
        self.crew = Crew(run, cell, self._kind)
        self.enrolment = Enrolment(run, cell, self._kind, self.crew, fleet)
        self._tenancy = Tenancy(run, cell, self.crew, trees, self._step)
        self._stop = threading.Event()
        self._halted: _GivenUp | None = None
        self._preparing = 0
        self._passed_over: list[str] = []
        self._life = self._live()

    def advance(self) -> None:
        ledger = self.crew.ledger
        if ledger and ledger.open and self.crew.max_failures and ledger.failures >= self.crew.max_failures:
            self.halt("stopped", f"the suite's own options stop it after {self.crew.max_failures} failure(s)")
        if why := self._run.spoilage.why_stop(self.cell, self.crew.berths):
            self.halt("stopped", why)
        if self._halted and not self.finished:
            self._run.scheduler.withdraw(self.cell.name)
            if not self.crew.present and not self._preparing:
                self.give_up()
        elif not self.finished:
            next(self._life, None)

    def halt(self, reason: NotRunReason, message: str, *, want_stacks: bool = False) -> None:
        if not self.finished and not self._halted:
            self._halted = _GivenUp(reason, message)
            self._stop.set()
            self.crew.stop(want_stacks=want_stacks)
            self._run.changed = True

    def give_up(self) -> None:
        """Ends a halted cell, whether or not its workers have gone."""
        assert self._halted
        self._life.close()
        self._finish(self._halted)

    def hopeless(self, unit: Unit) -> None:
        if self.crew.ledger and self.crew.ledger.move(unit):
            return
        why = "; ".join(filter(None, [self._fleet.why_none(self.crew.berths), self.crew.trouble]))
        if self.crew.ledger:
            need = f"it needs {unit.shape.width} device(s)"
            self.crew.ledger.give_up(unit, f"{need}: {why}" if unit.shape.width else why or need)

    def _finish(self, given_up: _GivenUp | None) -> None:
        name, ledger, emit = self.cell.name, self.crew.ledger, self._run.emit
        if given_up and ledger and ledger.open:
            ledger.pass_over(ledger.open, given_up.reason, given_up.message)
        elif given_up or self.crew.unseen_exit:
            why = given_up or _GivenUp("machine", f"a worker was lost as it ended: {self.crew.unseen_exit}")
            tests = ("worker exit",) if ledger else ()
            if not (ledger and why.reason == "stopped" and ledger.failures):
                emit(
                    events.PassedOver(cell=name, tests=tests, outcome="not_run", reason=why.reason, message=why.message)
                )
        self._trees.leave(name)
        self.finished = self._run.changed = True
        if not self.enrolment.unasked:
            emit(events.CellFinished(cell=name))

    def _live(self) -> Waiting[None]:
        try:
            if (yield from self._prepare()) and (yield from self._tenancy.move_in((yield from self._await_needs()))):
                listing = yield from self._list()
                if listing and (visit := self._run.options.custom_job) and visit.cell == self.cell.name:
                    yield from self._await_crew()
                    yield from self._visit(listing, visit)
                elif listing and self.enrolment.enrol(listing):
                    yield from self._test()
        except _GivenUp as given_up:
            yield from self._await_crew()
            self._finish(given_up)
        else:
            yield from self._await_crew()
            self._finish(None)

    def _await_crew(self) -> Waiting[None]:
        while True:
            for worker in self.crew.standbys.settle():
                self.crew.start(worker)
            if self._run.scheduler.idle(self.cell.name) and not self.crew.present:
                return
            yield

    # Before the tests.

    def _prepare(self) -> Waiting[bool]:
        self._preparing = self._fleet.prepare(self.cell, self._stop, self._on_prepared)
        while self._preparing:
            yield
        required = requirements_of(self.cell.runner, self.cell.suite)
        if self.crew.berths and any(each.toolkit or each.cann or each.neuware for each in required):
            yield from self._step("versions", 0, lambda context: None, self.crew.berths)
            for host, berth in [*self.crew.berths.items()]:
                if why := next(filter(None, (unmet_by_versions(each, berth.versions) for each in required)), None):
                    self._passed_over.append(f"{host}{PASSED_OVER}{why}")
                    self._drop(host)
        if not self.crew.berths and not self.crew.step_failures:
            raise _GivenUp("machine", "; ".join(self._passed_over) or "no host could be prepared")
        for why in self._passed_over:
            self._run.say_once("warning", f"{self.cell.name}: {why}")
        return not self.crew.step_failures

    def _on_prepared(self, host: str, result: Berth | MachineError | StepError | None) -> None:
        self._preparing -= 1
        self._run.changed = True
        if isinstance(result, Berth) and host in self.crew.hosts_lost:
            result = MachineError(f"{host} was lost")
        if isinstance(result, Berth):
            self.crew.berths[host] = result
            self._run.scheduler.allow(self.cell.name, host, result.allotment.reach)
        elif isinstance(result, StepError):
            log = self._run.keep_log(self.cell.name, result.step, result.output)
            self.crew.on_step_failed(result.step, replace(result.attempt, host=host, log=log))
        elif result:
            self.crew.trouble = str(result)
            self.enrolment.host_down |= not isinstance(result, Unfit)
            self._passed_over.append(str(result))

    def _await_needs(self) -> Waiting[list[Cell]]:
        suites = self.cell.suite.needs
        while not all(other.finished for other in self._others if other.cell.info.suite in suites):
            yield
        results = self._run.recording.results
        needed = [cell for cell in self._run.plan.cells if cell.info.suite in suites and results.holds(cell.name)]
        for cell in needed:
            if (verdict := results.cell(cell.name).verdict) != "passed":
                raise _GivenUp("needs", f"it needs {cell.name}, which {'' if verdict == 'failed' else 'was '}{verdict}")
        return needed

    def _list(self) -> Waiting[Listing | None]:
        if self._kind.listing == "known":
            return self._kind.known()
        berths = self.crew.berths
        if self._kind.listing == "anywhere" or self.cell.runner.vendor == "cpu":
            # Slots are only numbers, so there is no need to hold them.
            host = max(berths, key=lambda host: berths[host].allotment.widest)
            shown = berths[host].allotment.reach.devices if self._kind.listing == "widest" else ()
            self.crew.give_head_starts(host)
            return (yield from self._step("collection", 0, self._kind.list, [None], shown))[None]
        while width := self._fleet.widest_now(self.crew.usable_berths):

            def outdated(width: int = width) -> bool:
                return self._fleet.widest_now(self.crew.usable_berths) != width

            if listings := (yield from self._step("collection", width, self._kind.list, [None], None, outdated)):
                if width < (widest := self.enrolment.widest):
                    text = f"{self.cell.name} is listed on {width} of {widest} devices, so it may miss tests"
                    why = self._fleet.why_none(berths) or self.crew.trouble or "there is no room for more"
                    self._run.say_once("warning", f"{text}: {why}")
                return listings[None]
        raise _GivenUp("machine", f"no card is usable: {self._fleet.why_none(berths) or self.crew.trouble}")

    def _step(
        self,
        name: str,
        width: int,
        job: Callable[[LeaseContext], _T],
        hosts: Iterable[_Host],
        shown: Sequence[str] | None = None,
        outdated: Callable[[], bool] = lambda: False,
    ) -> Waiting[dict[_Host, _T]]:
        """Runs it once on each host; None is any. A host where the machine fails it is not used again."""
        done: dict[_Host, _T] = {}
        hosts, berths = list(hosts), dict(self.crew.berths)

        def do(host: _Host, context: LeaseContext) -> None:
            done[host] = job(context)

        for host in hosts:
            shape = Shape(cell=self.cell.name, job=name, width=width, host=host)
            self.crew.steps[shape] = Step(job=partial(do, host), shown=shown)
            self._run.scheduler.submit(Unit(shape=shape))
            self._run.changed = True
        while not self._run.scheduler.idle(self.cell.name) and not self.crew.standbys.holding_cards:
            yield
            if not done and not self.crew.present and outdated():
                self._run.scheduler.withdraw(self.cell.name)
                return done
        if not done and outdated():
            return done
        for host in hosts:
            if host is not None and host not in done:
                self._drop(host)
                self.enrolment.host_down = True
        if not self.crew.berths or (None in hosts and not done):
            why = "; ".join(filter(None, [self._fleet.why_none(berths), self.crew.trouble]))
            raise _GivenUp("machine", why or f"its {name} needs {width} devices, and no host has them")
        return done

    def _drop(self, host: str) -> None:
        self._run.scheduler.bar(self.cell.name, host)
        del self.crew.berths[host]

    # The tests.

    def _visit(self, listing: Listing, visit: CustomJob) -> Waiting[None]:
        asked = self._run.plan.selection.tests
        chosen = named(listing.tests, asked)
        tests = [test for test in listing.tests if test.id in chosen] if asked else [Test(id="")]
        for entry in self.enrolment.roster().entries(listing.tests, tests[:1]):
            host = visit.host if visit.host in self._fleet.hosts_for(self.crew.usable_berths, entry.width) else None
            yield from self._step("shell", entry.width, visit.job, [host])

    def _test(self) -> Waiting[None]:
        assert self.crew.ledger
        yield from self._await_crew()
        self.crew.ledger.pass_over(self.crew.ledger.open, "needs", "it waits for tests that in turn wait for it")
        if self.cell.suite.artifacts and self.crew.hosts_used:
            hosts = sorted(self.crew.hosts_used)
            missing = yield from self._tenancy.fetch_artifacts(hosts)
            nowhere = set.intersection(*map(set, missing.values())) if missing else set()
            if unfetched := ", ".join(sorted(self.crew.hosts_with_results.intersection(hosts) - missing.keys())):
                why = f"its artifacts on {unfetched} could not be fetched: {self.crew.trouble}"
                raise _GivenUp("machine", why)
            if nowhere and not self.crew.ledger.failures and not self.enrolment.shared_out:
                message = f"no file matches the artifact {sorted(nowhere)[0]}"
                self.crew.on_step_failed("artifacts", Attempt(outcome="error", message=message))
