"""The fake executor, with processes that keep state as pytest's do. It writes down all that really happens."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

from accelci import events
from accelci.causes import Why
from accelci.dispatch import jobs
from accelci.dispatch import messages as m
from accelci.model import Attempt
from accelci.plan.shards import select_shard
from accelci.scheduler.resources import id_of
from accelci.suites.base import Listing, Test
from accelci.suites.pytest.drivers import process_key
from support.fake_executor import FakeExecutor, FakeHost
from verdict_model.rule import scope_of
from verdict_model.truth import Execution

ROOT = "/src"
_OUTCOMES = {"fail": "failed", "crash": "error", "teardown": "error", "skip": "skipped", "mark": "skipped"}


def full_name(name):
    """As pytest has a test, or a file."""
    return f"test_{name[0]}.py::test_{name}" if name[1:] else f"test_{name}.py"


class Scripts:
    """Owns how far each script has got, over all the runs of a scenario."""

    def __init__(self):
        self.healed = False  # from then on everything passes, but for a skip by a mark
        self.clock = itertools.count(1)
        self._turns = Counter()

    def next(self, session, what, script):
        if self.healed or not script:
            return "mark" if script == ("mark",) else "pass"
        key = session.source, session.cell.name, what
        self._turns[key] += 1
        return script[min(self._turns[key], len(script)) - 1]


@dataclass
class _Process:
    key: object = None  # tests of one key share it
    ran: list = field(default_factory=list)


class World(FakeExecutor):
    """Runs one plan, and fills in its `sessions`."""

    step_seconds = 0.2

    def __init__(self, planned, sessions, step, scripts, cards, seed):
        self._step_of_user, self._scripts = step, scripts
        self.sessions = {session.cell.name: session for session in sessions}
        self._suites = {cell.name: cell.suite for cell in planned.plan.cells}
        self._executions = []  # each with its session and its start, in order
        self._times = []  # of each event
        self._broken = {}  # by cell, how its listing as a wider lease failed. The plain one then fails alike
        self._listings, self._listed_at, self._stopped_cells, self._exits = {}, {}, set(), itertools.count()
        self._faults = {(fault.kind == "lose exit", fault.at): fault.kind for fault in step.faults if fault.counts}
        hosts = {f"host{number}": FakeHost(cards=count) for number, count in enumerate(cards)}
        self._start(planned.plan, planned.info, planned.options, hosts, seed)
        for fault in (fault for fault in step.faults if fault.kind == "cancel"):
            self.cancel_after(fault.at / 10)

    def keep_only(self, count):
        """accelci was killed after so many events. What it had not written down proves nothing."""
        del self.events[count:]
        started = sum(isinstance(event, events.AttemptStarted) for event in self.events)
        ended = {(e.cell, e.test, e.attempt.started) for e in self.events if isinstance(e, events.AttemptFinished)}
        for number, (session, execution, at) in enumerate(self._executions):
            if number >= started:
                session.executions.remove(execution)
            elif (session.cell.name, full_name(execution.test), at) not in ended:
                execution.did = "stop"
        for name, session in self.sessions.items():
            steps = [event.step for event in self.events if isinstance(event, events.StepFailed) and event.cell == name]
            session.early_failures = [step for step in session.early_failures if step in steps]
            session.late_failures = [step for step in session.late_failures if step in steps]

    def close_sessions(self):
        """A listing counts once accelci has taken it up: a cancel can come first."""
        scoped = []
        for event, when in zip(self.events, self._times, strict=False):
            session = self.sessions.get(getattr(event, "cell", None))
            if session and isinstance(event, events.CellListed | events.CellLeftOut) and session.listing is None:
                self._take_listing(session)
            if session and isinstance(event, events.CellScoped) and when > self._listed_at.get(event.cell, when):
                scoped.append(session)
            if session and isinstance(event, events.CellListed):
                session.due |= {test.id.rpartition("_")[2]: when for test in event.tests}
                session.first_due = session.first_due or frozenset(session.due)
            if session and isinstance(event, events.PassedOver) and event.reason == "disabled":
                session.disabled |= {test.rpartition("_")[2] for test in event.tests}
            if session and isinstance(event, events.CellFinished | events.CellLeftOut):
                stopped = event.cell in self._stopped_cells or getattr(event, "stopped", False)
                session.end = "stopped" if stopped else "by itself"
        for session in (each for each in scoped if each.listing is None):  # a kill came between the two
            session.scope = scope_of(replace(session, listing=tuple(self._listings[session.cell.name])))

    def progress(self):
        """The cells that the journal has carried over, has the scope of, and has ended. And if it has the new skips."""
        carried = {event.cell for event in self.events if isinstance(event, events.ResultsImported) and event.sessions}
        announced = {event.cell for event in self.events if isinstance(event, events.CellScoped)}
        finished = {event.cell for event in self.events if isinstance(event, events.CellFinished)}
        return carried, announced, finished, any(isinstance(event, events.RunCompared) for event in self.events)

    def _take_listing(self, session):
        listed = self._listings[session.cell.name]
        session.listing = tuple(listed)
        if session.scope.shard:
            chosen = [listed[name] for name in session.unsplit_tests]
            _, share = select_shard(self._plan.selection.shard, session.cell.name, [*listed.values()], chosen)
            session.share = frozenset(name for name, test in listed.items() if test.id in share)

    def _execute(self, command):
        if isinstance(command, m.StopPreparing):
            self._stopped_cells.add(command.cell)
        super()._execute(command)

    def record(self, event):
        self._times.append(next(self._scripts.clock))
        super().record(event)

    # Steps.

    def _fail_step(self, request, step, failures):
        failures.append(step)
        self._inbox.append(m.StepFailed(request.lease, step, Attempt(outcome="error", host=request.target.host)))

    def _result_of(self, request, step):
        session = self.sessions[request.lease.cell]
        cell, variable = session.cell, self._step_of_user.variable
        if isinstance(step, jobs.Build) and self._scripts.next(session, "build", cell.build) == "fail":
            self._fail_step(request, "build", session.early_failures)
        if not isinstance(step, jobs.ListTests | jobs.ListAsWider):
            return None
        broken = self._broken.pop(cell.name, None) or self._scripts.next(session, "listing", cell.listing)
        if broken != "pass" and isinstance(step, jobs.ListAsWider):
            self._broken[cell.name] = broken
            return Why.WIDER_LISTING_FAILED()
        if broken == "fail":
            return self._fail_step(request, "collection", session.early_failures)
        if broken != "pass":
            self._fail_step(request, f"collection: {full_name(broken)}", session.early_failures)
        listed = self._listings[cell.name] = {}
        self._listed_at[cell.name] = next(self._scripts.clock)
        for test in (test for test in cell.tests if test.file != broken and test.file in (variable or test.file)):
            file = f"{ROOT}/{full_name(test.file)}"
            group = file if test.file in cell.isolated else None
            listed[test.name] = Test(id=full_name(test.name), file=file, group=group, listed=test)
        return Listing(tests=[*listed.values()], narrowed_by="PYTEST_ADDOPTS" if variable else "")

    # Tests.

    def _run_orders(self, request, devices, running):
        process = _Process()
        while order := (yield from self._next_order(request)):
            for test in order.tests:
                key = object() if order.fresh else process_key(self._suites[request.lease.cell], test)
                if key != process.key:
                    self._exit(request, process)
                    process = _Process(key)
                if (yield from self._run_test(request, devices, test, process, running)) == "crash":
                    process = _Process(key)
        if process.ran:
            session = self.sessions[request.lease.cell]
            session.lost_exits += 1
            yield from self._wait(request, self._moment())
            self._lose(request.target.host, self._faults.get((True, next(self._exits))) and "lose worker")
            session.lost_exits -= 1
            self._exit(request, process)

    def _exit(self, request, process):
        if any(execution.did == "spoil exit" for execution in process.ran):
            self._fail_step(request, "worker exit", self.sessions[request.lease.cell].late_failures)

    def _run_test(self, request, devices, listed, process, running):
        session, test, host = self.sessions[request.lease.cell], listed.listed, request.target.host
        fault, began = self._faults.get((False, len(self._executions))), self.now
        execution = Execution(test.name, process.ran, next(self._scripts.clock))
        self._executions.append((session, execution, began))
        session.executions.append(execution)
        process.ran.append(execution)
        running[listed.id] = began
        self._inbox.append(m.TestStarted(request.lease, listed.id))
        try:
            yield from self._wait(request, self._random.uniform(0.05, 0.3))
        finally:
            execution.ended = next(self._scripts.clock)
        execution.did = fault or self._what_it_does(session, test, execution)
        self._lose(host, fault)
        del running[listed.id]
        attempt = Attempt(
            outcome=_OUTCOMES.get(execution.did, "passed"),
            host=host,
            devices=tuple(map(id_of, devices)),
            started=began,
            seconds=self.now - began,
            shared_teardown=execution.did == "teardown",
            by_mark=execution.did == "mark",
        )
        if execution.missed and test.says_why:
            other = f"test_{test.depends_on}" if test.depends_on[0] == test.file else full_name(test.depends_on)
            attempt = replace(attempt, message=f"test_{test.name} depends on {other}")
        if fault:
            self._sicken_card(request, devices, listed.id, attempt)
        self._inbox.append(m.TestFinished(request.lease, listed.id, attempt))
        return execution.did

    def _what_it_does(self, session, test, execution):
        results = {each.test: each.passed for each in execution.process[:-1]}
        if test.depends_on and not results.get(test.depends_on) and test.script != ("mark",):
            execution.missed = test.depends_on
            return "skip"
        return self._scripts.next(session, test.name, test.script)
