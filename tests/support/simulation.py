"""Real schedulers on a simulated clock, sharing hosts as they do through the lock folder."""

import heapq
import itertools
import math
import random
import time
from dataclasses import dataclass, field

from accelci.scheduler.resources import chip_of, fits_beside
from accelci.scheduler.scheduler import Scheduler
from accelci.scheduler.shapes import HostView, Reach, Shape, Unit


@dataclass
class SimulatedRun:
    name: str
    units: dict  # the seconds that each really takes
    reach: dict  # by host
    arrives: float = 0.0
    low_priority: bool = False
    done: list = field(default_factory=list)  # units, with their worker, start and end
    unplaceable: list = field(default_factory=list)
    present: bool = False

    def __post_init__(self):
        self.scheduler = Scheduler(self.name, low_priority=self.low_priority)


class Simulation:
    """A run sees what others do only after `lag`, so two can reach for one card.

    With `tick`, runs look and decide only at its multiples. That costs them time, and makes a large fleet affordable.
    """

    def __init__(self, runs, start_up=1.0, lag=0.2, on_decision=None, drains=(), tick=None):
        self.tick, self._due = tick, set()
        self.runs, self.start_up, self.lag, self.on_decision = runs, start_up, lag, on_decision
        self.now, self.drains = 0.0, drains  # each is a host, a start and an end
        self.leases = {host: {} for run in runs for host in run.reach}  # by worker, its run
        self.decisions, self.deciding_seconds = 0, 0.0
        self._agenda, self._order = [], itertools.count()
        self._seen, self._announced = {}, {}

    def run(self, most_events=1_000_000):
        for run in self.runs:
            self._after(run.arrives, self._arrive, run)
            for moment in (moment for _, *span in self.drains for moment in span if moment > run.arrives):
                self._after(moment, self._look, run)
        for _ in range(most_events):
            if not self._agenda:
                return self
            self.now, _, action, args = heapq.heappop(self._agenda)
            action(*args)
        raise AssertionError("the simulation does not end")

    def _after(self, seconds, action, *args):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, args))

    def _look_soon(self, seconds, action, run):
        def once():
            self._due.remove(key)
            self._look(run, force=run.scheduler.changed or run.scheduler.look_again <= self.now)

        if not self.tick:
            self._after(seconds, action, run)
        elif (key := (math.ceil((self.now + seconds) / self.tick), run.name)) not in self._due:
            self._due.add(key)
            self._after(key[0] * self.tick - self.now, once)

    def _timed(self, call, *args):
        began = time.perf_counter()
        answer = call(*args)
        self.decisions, self.deciding_seconds = self.decisions + 1, self.deciding_seconds + time.perf_counter() - began
        return answer

    def _arrive(self, run):
        run.present = True
        for host, reach in run.reach.items():
            run.scheduler.add_host(host, 2)
            for cell in {unit.shape.cell for unit in run.units}:
                run.scheduler.allow(cell, host, reach)
        for unit in run.units:
            run.scheduler.submit(unit)
        self._look(run, force=True)

    def _look(self, run, force=False):
        views = {}
        for host in run.reach:
            others = [other for other in self.runs if other is not run and other.present and host in other.reach]
            taken = [
                name for worker, owner in self.leases[host].items() if owner is not run for name in worker.resources
            ]
            claims = tuple(claim for other in others for claim in other.scheduler.claims(host).values())
            theirs = [worker for worker, owner in self.leases[host].items() if owner is not run]
            since = {chip: self._announced.get(each, each.started) for each in reversed(theirs) for chip in each.chips}
            drained = any(name == host and began <= self.now < ended for name, began, ended in self.drains)
            views[host] = HostView(taken=frozenset(taken), claims=claims, busy_since=since, drained=drained)
        if force or views != self._seen[run.name]:
            self._seen[run.name] = views
            for host, view in views.items():
                run.scheduler.observe(host, view)
            self._decide(run)

    def _decide(self, run):
        decision = self._timed(run.scheduler.decide, self.now)
        run.unplaceable += decision.unplaceable
        for worker in decision.start:
            nodes = worker.gang or [worker]
            if refused := next((node for node in nodes if self._conflicts(node, run)), None):
                run.scheduler.refused(refused)
                for node in nodes:
                    run.scheduler.ended(node)
                self._after(self.lag, self._look, run, True)
            else:
                for node in nodes:
                    self.leases[node.host][node] = run
                    run.scheduler.granted(node)
                self._after(self.start_up, self._run_gang if worker.gang else self._ask, run, worker)
        if run.scheduler.look_again < math.inf:
            self._look_soon(run.scheduler.look_again - self.now + 1e-6, self._look_again, run)
        if self.on_decision:
            self.on_decision(self, run)
        self._tell_others(run)

    def _tell_others(self, run):
        for other in self.runs:
            if other is not run and other.present:
                self._look_soon(self.lag, self._look, other)

    def _look_again(self, run):
        if run.scheduler.look_again <= self.now:
            self._decide(run)

    def _conflicts(self, worker, run):
        """Only with other runs, so that a scheduler's clash with itself is not covered up."""
        leases = self.leases[worker.host]
        foreign = {chip_of(name) for other, owner in leases.items() if owner is not run for name in other.resources}
        for name in (name for name in worker.resources if chip_of(name) in foreign):
            beside = [each for other in leases for each in other.resources if chip_of(each) == chip_of(name)]
            if "/" not in name or name in beside or chip_of(name) in beside or not fits_beside(name, beside):
                return True
        return False

    def _ask(self, run, worker):
        worker.start_up = worker.start_up or self.now - worker.started
        if handed := self._timed(run.scheduler.next_unit, worker, self.now):
            seconds = run.units[handed[0]]
            run.done.append((handed[0], worker, self.now, self.now + seconds))
            self._after(seconds, self._ask, run, worker)
            if run.scheduler.has_wide_claim(worker.host):
                self._announced[worker] = self.now
                self._tell_others(run)
        else:
            self._decide_soon(run)
            self._after(self.start_up / 10, self._end, run, worker)

    def _run_gang(self, run, first):
        """Its nodes do not end at the same instant."""
        unit = run.scheduler.unit_of_gang(first.gang, self.now)
        run.done.append((unit, first, self.now, self.now + run.units[unit]))
        for rank, node in enumerate(first.gang, 1):
            node.start_up = self.now - node.started
            self._after(run.units[unit] + self.start_up * rank / 20, self._end, run, node)

    def _end(self, run, worker):
        del self.leases[worker.host][worker]
        run.scheduler.ended(worker)
        self._decide_soon(run)

    def _decide_soon(self, run):
        self._look_soon(1e-6, self._look, run) if self.tick else self._decide(run)


def runs_with_gangs(seed, hosts, runs, tests, *, apart=120):
    """Tests of one, two and four nodes, on hosts of eight cards. History knows each time to 20%."""
    rng, reach = random.Random(seed), {f"h{n:02}": Reach([f"npu:{card}" for card in range(8)]) for n in range(hosts)}
    sizes = [(1, 1)] * 3 + [(1, 2)] * 3 + [(1, 4), (1, 8), (2, 4), (2, 8), (2, 8), (4, 8)]

    def work():
        units = {}
        for seconds in sorted((min(300, rng.lognormvariate(4.3, 0.6)) for _ in range(tests)), reverse=True):
            nodes, width = rng.choice(sizes)
            shape = Shape(cell="cell", width=width, nodes=nodes)
            units[Unit(shape=shape, seconds=seconds * rng.uniform(0.8, 1.2), timed=True)] = seconds
        return units

    return [SimulatedRun(f"run {n}", work(), reach, arrives=n * apart) for n in range(runs)]


def limit_of(runs):
    """The seconds that they would take if no card were ever idle."""
    cards = sum(len(reach.devices) for reach in runs[0].reach.values())
    return sum(unit.shape.nodes * unit.shape.width * each for run in runs for unit, each in run.units.items()) / cards
