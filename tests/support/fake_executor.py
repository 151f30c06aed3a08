"""Drives the real loop on simulated hosts and a simulated clock, with no thread and no process.

Each lease is a generator that acts as its thread would. It yields seconds to wait, or the commands that it waits for.
"""

import heapq
import itertools
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelci import events
from accelci.causes import Why
from accelci.config.settings import Runner, Suite
from accelci.dispatch import jobs
from accelci.dispatch import messages as m
from accelci.dispatch.loop import Loop
from accelci.dispatch.messages import ExitReason
from accelci.dispatch.options import Options
from accelci.dispatch.targets import EligibleDevices, Target, Toolkit
from accelci.model import Attempt, CellInfo, Device, RunInfo, Selection
from accelci.plan.cells import Cell, Plan
from accelci.results.fold import RunFold
from accelci.scheduler.resources import device_name, id_of
from accelci.scheduler.shapes import HostView, Reach
from accelci.suites.base import Listing, Test

_LONGEST_RUN = 100_000


class _Exit(Exception):
    def __init__(self, reason, cause=None):
        self.reason, self.cause = reason, cause


@dataclass
class FakeHost:
    cards: int = 2
    queued: bool = False  # as a cluster is
    broken_starts: int = 0  # so many workers fail as they start
    unplaceable_from: int = 99  # leases of that width or more
    queue_seconds: tuple = ()  # for each lease in turn; the last holds for the rest
    taken: set = field(default_factory=set)  # by another run that the loop has not seen yet
    sick: set = field(default_factory=set)
    lost: bool = False
    drained: bool = False
    held: dict = field(default_factory=dict)


def cell(name="unit", vendor="nvidia", **settings):
    suite = Suite.model_construct(**{"kind": "pytest", "root": Path("/src"), "source": Path("/src"), **settings})
    info = CellInfo(name=name, suite=name, runner="cards")
    return Cell(info=info, suite=suite, runner=Runner.model_construct(vendor=vendor))


class FakeExecutor:
    """`tests` gives what each attempt of a test does, in turn; the last holds for the rest.

    An attempt can "pass", "fail", "hang" until it is stopped, "ignore stop", "vanish" with no result,
    "lose worker", "lose host", "sicken card", "meet stranger", or "leak" a process that cannot be killed.
    """

    step_seconds = 1

    def __init__(self, tests, cells=None, hosts=None, *, widths=None, seed=0, timeout=3600, select=None, **options):
        self.tests, self.widths, self.attempts = tests, widths or {}, Counter()
        self.failing_builds = set()  # by cell
        self.listed_from = {}  # by test, the least width at which it is collected
        self.requires = {}  # by test, the set-ups of its fixtures
        cells = tuple(cells or [cell()])
        plan = Plan(name="ci", file=Path("ci.yaml"), timeout=timeout, selection=select or Selection(), cells=cells)
        info = RunInfo(id="run", workflow="ci", started=1000.0, cells=tuple(each.info for each in cells))
        self._start(plan, info, Options(**options), hosts or {"a": FakeHost()}, seed)

    def _start(self, plan, info, options, hosts, seed):
        self._plan = plan
        self.now, self.hosts, self._random = info.started, hosts, random.Random(seed)
        self.loop = Loop(plan, options, info.id, {each.name: [*hosts] for each in plan.selected}, clock=self)
        self.commands, self.events, self._fold = [], [], RunFold()
        self.controllers = {}  # by lease, the entries that each was told
        self._agenda, self._order, self._inbox = [], itertools.count(), deque([m.Tick()])
        self._threads, self._awaited, self._mail, self._stopped = {}, {}, defaultdict(deque), set()
        self.record(events.RunStarted(info=info, at=self.now))

    def record(self, event):
        self.events.append(event)
        self._fold(event)

    def time(self):
        return self.now

    monotonic = time

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def cancel_after(self, seconds):
        self.after(seconds, lambda: self._inbox.append(m.Cancelled(2, self.now)))

    def run(self):
        began = self.now
        while not self.loop.finished:
            assert self.now < began + _LONGEST_RUN, "the loop waits for ever"
            if self._inbox:
                for command in self.loop.handle(self._inbox.popleft()):
                    self._execute(command)
            elif self._agenda and self._agenda[0][0] < self.now + 0.5:
                self.now, _, action = heapq.heappop(self._agenda)
                action()
            else:
                self.now += 0.5
                self._inbox.append(m.Tick())
        self.seconds, self.result = self.now - began, self._fold.run()
        return self

    # What a test looks at afterwards.

    def results(self, name="unit"):
        return {test.id: test for test in self._fold.cell(name).tests}

    def outcomes(self, name="unit"):
        return {test: result.outcome for test, result in self.results(name).items()}

    def sent(self, kind):
        """Without what goes to controllers."""
        commands = (command for command in self.commands if isinstance(command, kind))
        return [command for command in commands if not isinstance(command, m.LeaseCommand) or command.lease.number > 0]

    @property
    def warnings(self):
        return self.result.warning_causes.values()

    @property
    def cards_held(self):
        return {(name, card) for name, host in self.hosts.items() for card in host.held}

    # The executor.

    def _execute(self, command):
        self.commands.append(command)
        match command:
            case m.Emit(event):
                self.record(event)
            case m.PrepareCell(of, host):
                self.after(self._moment(), lambda: self._prepare(of, host))
            case m.ResolveNeeds(of, needed):
                held = [other.name for other in needed if self._fold.holds(other.name)]
                self._inbox.append(m.NeedsResolved(of.name, {name: self._fold.cell(name).verdict for name in held}, {}))
            case m.SurveyHost(host):
                self.after(0.2, lambda: self.survey(host))
            case m.CloseProviders():
                self.after(self._moment(), lambda: self._inbox.append(m.ProvidersClosed()))
            case m.AcquireLease(lease):
                assert lease not in self._threads
                self._threads[lease] = self._lease(command)
                self._resume(lease)
            case m.StopLease(lease) if self._awaited.get(lease) is m.LeaseCommand and lease in self.controllers:
                self._mail[lease].append(command)
                self._deliver(lease)
            case m.StopLease(lease):
                self._stopped.add(lease)
            case m.LeaseCommand(lease):
                self._mail[lease].append(command)
                self._deliver(lease)

    def _moment(self):
        return self._random.uniform(0.01, 0.1)

    def _resume(self, lease, command=None):
        try:
            wanted = self._threads[lease].send(command)
        except StopIteration:
            return
        if isinstance(wanted, int | float):
            self.after(wanted, lambda: self._resume(lease))
        else:
            self._awaited[lease] = wanted
            self._deliver(lease)

    def _deliver(self, lease):
        if lease in self._awaited and self._mail[lease]:
            command, wanted = self._mail[lease].popleft(), self._awaited.pop(lease)
            assert isinstance(command, wanted | m.ReleaseLease), f"{command} came where {wanted} was awaited"
            self._resume(lease, command)

    def survey(self, name):
        host = self.hosts[name]
        view = HostView(taken=frozenset(host.taken), withheld=frozenset(host.sick), drained=host.drained)
        holders = dict.fromkeys(host.taken, "another run") | dict.fromkeys(host.sick, "sick")
        cards = {"nvidia": host.cards}
        self._inbox.append(m.HostSurveyed(host=name, cores=4, view=view, holders=holders, cards_at_drain=cards))

    def drain(self, name, drained=True):
        self.hosts[name].drained = drained
        self.survey(name)

    def _prepare(self, of, name):
        host, ids = self.hosts[name], range(self.hosts[name].cards)
        eligible = EligibleDevices(
            devices={n: Device(id=n, logical_id=n, model="fake") for n in ids},
            reach=Reach([device_name(of.runner.vendor, n) for n in ids]),
        )
        tree = self._plan.workspace_of(of).key
        target = Target(cell=of, host=name, eligible=eligible, python="python", tree=tree, queued=host.queued)
        self.survey(name)
        result = Why.HOST_DRAINED(host=name, drain="drained") if host.drained else target
        self._inbox.append(m.CellPrepared(of.name, name, result))

    def lose_host(self, name):
        self.hosts[name].lost = True
        self._inbox.append(m.HostLost(name, Why.HOST_LOST(host=name)))

    # The thread of a lease.

    def _lease(self, request):
        lease, name, post = request.lease, request.target.host, self._inbox.append
        host = self.hosts[name]
        queue = ()
        if lease.number > 0:
            queue, host.queue_seconds = host.queue_seconds[:1], host.queue_seconds[1:] or host.queue_seconds
        try:
            yield from self._wait(request, request.delay + sum(queue) + self._moment())
            if len(request.devices) >= host.unplaceable_from:
                raise _Exit(ExitReason.UNPLACEABLE, Why.MACHINE_ERROR(text="no node is free"))
            if request.resources & (host.taken | host.sick) or (host.drained and request.needs_ports):
                raise _Exit(ExitReason.REFUSED)
        except _Exit as denied:
            post(m.LeaseDenied(lease, denied.reason, denied.cause))
            return
        self._hold(host, lease, request.resources)
        post(m.LeaseGranted(lease, name, tuple(map(id_of, request.devices))))
        command = yield m.StartWorker
        while isinstance(command, m.StartWorker):
            post((yield from self._worker(request, command)))
            while not isinstance(command := (yield m.LeaseCommand), m.StartWorker | m.ReleaseLease):
                pass
        yield self._moment()
        host.held = {resource: holder for resource, holder in host.held.items() if holder != lease}
        post(m.LeaseReleased(lease))

    def _hold(self, host, lease, resources):
        assert resources.isdisjoint(host.held), f"{lease} is given what {host.held} holds"
        host.held |= dict.fromkeys(resources, lease)

    def _wait(self, request, seconds):
        until = self.now + seconds
        while True:
            if request.lease in self._stopped:
                raise _Exit(ExitReason.STOPPED)
            if self.hosts[request.target.host].lost:
                raise _Exit(ExitReason.MACHINE_FAULT, Why.MACHINE_ERROR(text="the worker vanished"))
            if self.now >= until:
                return
            yield min(until - self.now + 1e-6, 0.5)

    def _ask(self, request, message, answer, *, may_take_long=False):
        self._inbox.append(message)
        while may_take_long and not self._mail[request.lease]:
            yield from self._wait(request, 0.1)
        if isinstance(command := (yield answer), m.ReleaseLease):
            self._mail[request.lease].append(command)
            raise _Exit(ExitReason.STOPPED)
        return command

    def _worker(self, request, start):
        lease, host, running = request.lease, self.hosts[request.target.host], {}
        try:
            yield from self._wait(request, self._moment())
            if not (yield from self._ask(request, m.ToolkitWanted(lease), m.UseToolkit, may_take_long=True)).toolkit:
                yield from self._wait(request, self._moment())
                self._fail_to_start(host)
                self._inbox.append(m.ToolkitLoaded(lease, Toolkit({}, {"toolkit": "8.0"})))
            else:
                self._fail_to_start(host)
            if isinstance(start.job, jobs.ControlSession):
                return (yield from self._control(request))
            if start.kind.has_controller and isinstance(
                start.job, jobs.RunTests | jobs.ListTests | jobs.ListAsWider | jobs.WarmUp
            ):
                yield from self._join(request, start.identity)
            devices = request.devices
            if not isinstance(start.job, jobs.RunTests):
                devices = yield from self._step(request, start)
            survivors = None if devices is None else (yield from self._run_orders(request, devices, running))
        except _Exit as end:
            cut_short = [
                (test, Attempt(outcome="not_run", message="cut short", started=at)) for test, at in running.items()
            ]
            return m.WorkerExited(lease, end.reason, end.cause, cut_short)
        return m.WorkerExited(lease, ExitReason.DONE, survivors=survivors)

    def _control(self, request):
        lease, post = request.lease, self._inbox.append
        told = self.controllers[lease] = []
        post(m.ControllerReady(lease))
        while True:
            command = yield m.LeaseCommand
            if isinstance(command, m.StopLease):
                raise _Exit(ExitReason.STOPPED)
            yield from self._wait(request, 0)
            if isinstance(command, m.EndSession):
                return m.WorkerExited(lease, ExitReason.DONE)
            told += command.entries
            if answers := {entry["node"]: "" for entry in command.entries if entry["op"] == "start"}:
                post(m.ControllerAnswered(lease, answers))

    def _join(self, request, identity):
        entry = {"op": "start", "node": str(request.lease.number), "name": identity and f"gw{identity.numbers[0]}"}
        yield from self._ask(request, m.SessionJoining(request.lease, entry), m.SessionJoined, may_take_long=True)

    def _run_orders(self, request, devices, running):
        """Returns what survives the worker, if anything does."""
        while order := (yield from self._next_order(request)):
            for test in order.tests:
                if survivors := (yield from self._attempt(request, devices, test.id, running)):
                    return survivors
        return None

    def _fail_to_start(self, host):
        if host.broken_starts:
            host.broken_starts -= 1
            raise _Exit(ExitReason.MACHINE_FAULT, Why.MACHINE_ERROR(text="the container does not start"))

    def _next_order(self, request):
        return (yield from self._ask(request, m.OrderRequested(request.lease), m.RunOrder)).order

    def _step(self, request, start):
        """Returns the devices on which it goes on to run tests, or None."""
        lease, post = request.lease, self._inbox.append
        yield from self._wait(request, self.step_seconds)
        post(m.StepDone(lease, self._result_of(request, start.job)))
        if not (start.kind.can_prewarm and isinstance(start.job, jobs.ListTests | jobs.WarmUp)):
            return None
        hand_over = yield from self._ask(request, m.ProcessReady(lease), m.HandOver, may_take_long=True)
        if not hand_over.job:
            return None
        host = self.hosts[request.target.host]
        if hand_over.resources & (host.taken | host.sick) or (host.drained and hand_over.resources):
            raise _Exit(ExitReason.REFUSED)
        self._hold(host, lease, hand_over.resources)
        post(m.HandedOver(lease, tuple(map(id_of, hand_over.devices))))
        return hand_over.devices

    def _result_of(self, request, step):
        if isinstance(step, jobs.Build) and request.lease.cell in self.failing_builds:
            self._inbox.append(m.StepFailed(request.lease, "build", Attempt(outcome="error", host=request.target.host)))
        if not isinstance(step, jobs.ListTests | jobs.ListAsWider):
            return None
        width = step.width if isinstance(step, jobs.ListAsWider) else len(request.devices)
        found = (test for test in self.tests if width >= self.listed_from.get(test, 0))
        tests = [Test(id=test, width=self.widths.get(test), requires=self.requires.get(test, ())) for test in found]
        return Listing(tests=tests, safe_imports=())

    def _attempt(self, request, devices, test, running):
        """Returns what survives the worker, if anything does."""
        lease, name, post = request.lease, request.target.host, self._inbox.append
        script, self.attempts[lease.cell, test] = self.tests[test], self.attempts[lease.cell, test] + 1
        does = script[min(self.attempts[lease.cell, test], len(script)) - 1]
        if does == "vanish":
            return None
        running[test] = began = self.now
        post(m.TestStarted(lease, test))
        if does == "ignore stop":
            yield _LONGEST_RUN
        yield from self._wait(request, _LONGEST_RUN if does == "hang" else 1 + self._moment())
        self._lose(name, does)
        del running[test]
        outcome = "failed" if does == "fail" else "passed"
        attempt = Attempt(outcome=outcome, host=name, devices=tuple(map(id_of, devices)), started=began, seconds=1)
        if does == "sicken card":
            self._sicken_card(request, devices, test, attempt)
        if does == "meet stranger":
            post(m.TestFinished(lease, test, replace(attempt, outcome="not_run"), spoiled_by="stranger"))
            raise _Exit(ExitReason.CARD_FAULT, Why.OUTSIDE_PROCESS(pid=7, card=devices[0], host=name, test=test))
        post(m.TestFinished(lease, test, attempt))
        if does == "leak":
            self.hosts[name].sick.update(devices)
            return "pid 7"
        return None

    def _lose(self, host, does):
        """Ends the worker, if that is what it `does`."""
        if does == "lose host":
            self.lose_host(host)
        if does in ("lose host", "lose worker"):
            raise _Exit(ExitReason.MACHINE_FAULT, Why.MACHINE_ERROR(text="the worker vanished"))

    def _sicken_card(self, request, devices, test, attempt):
        lease, name, post = request.lease, request.target.host, self._inbox.append
        cause = Why.CARD_TURNED_SICK(vendor="fake", device=id_of(devices[0]), host=name, symptom="it is hot")
        post(m.CardsTurnedSick(lease, name, devices[:1], cause))
        self.hosts[name].sick.add(devices[0])
        self.survey(name)
        post(m.TestFinished(lease, test, replace(attempt, outcome="not_run"), spoiled_by="card"))
        raise _Exit(ExitReason.CARD_FAULT, cause)
