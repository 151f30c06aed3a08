"""Which worker starts where, and what it runs next. Pure: no I/O and no clock, so that it can be simulated."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from accelci.dispatch.queue import UnitQueue
from accelci.dispatch.resources import chip_of
from accelci.dispatch.shapes import TESTS, Claim, Decision, HostView, Reach, Shape, Unit, Worker
from accelci.dispatch.sharing import Gathering, HostState


@dataclass(frozen=True, slots=True)
class _Option:
    """A host that can hold a shape, with the devices to choose from, the best first."""

    host: HostState
    reach: Reach
    candidates: Sequence[str]


class Scheduler:
    def __init__(self, run: str, *, low_priority: bool = False) -> None:
        self._run = run
        self._low_priority = low_priority
        self._hosts: dict[str, HostState] = {}
        self._reach: dict[str, dict[str, Reach]] = {}
        self._queues: dict[Shape, UnitQueue] = {}
        self._workers: dict[str, set[Worker]] = {}  # by cell
        self._staying: Counter[Shape] = Counter()  # workers that are not retiring
        self._known_options: dict[Shape, list[_Option]] = {}
        self._since: dict[tuple[str, Shape], float] = {}
        self._off_limits: dict[str, set[str]] = {}  # during one decision, by host
        self._ids = itertools.count(1)

    # What the scheduler is told.

    def add_host(self, name: str, cardless_workers: int) -> None:
        host = HostState(name=name, cardless_workers=cardless_workers, low_priority=self._low_priority)
        self._hosts.setdefault(name, host)

    def allow(self, cell: str, host: str, reach: Reach) -> None:
        self._reach.setdefault(cell, {})[host] = reach
        self._known_options.clear()

    def bar(self, cell: str, host: str) -> None:
        self._reach.get(cell, {}).pop(host, None)
        self._known_options.clear()

    def observe(self, name: str, view: HostView) -> None:
        host = self._hosts[name]
        if view.withheld != host.view.withheld:
            self._known_options.clear()
        host.view = view
        host.refresh()

    def submit(self, unit: Unit, *, first: bool = False) -> None:
        if unit.shape not in self._queues:
            self._queues[unit.shape] = UnitQueue()
        self._queues[unit.shape].add(unit, first=first)

    def withdraw(self, cell: str, width: int | None = None) -> list[Unit]:
        shapes = [shape for shape in self._queues if shape.cell == cell and width in (None, shape.width)]
        return [unit for shape in shapes for unit in self._queues[shape].drain()]

    def granted(self, worker: Worker) -> None:
        worker.granted, worker.pending = True, False
        self._since.pop((worker.host, worker.shape), None)

    def refused(self, worker: Worker) -> None:
        """Another run was quicker. Until the next view says which resource it was, all count as taken."""
        view = self._hosts[worker.host].view
        self.observe(worker.host, replace(view, taken=view.taken | worker.resources | worker.chips))

    def ended(self, worker: Worker) -> None:
        self._retire(worker)
        host = self._hosts[worker.host]
        del host.workers[worker.id]
        host.refresh()
        self._workers[worker.shape.cell].remove(worker)
        if worker.first:
            self.submit(worker.first, first=True)

    def _retire(self, worker: Worker) -> None:
        if not worker.retiring:
            worker.retiring = True
            self._staying[worker.shape] -= 1
            self._queues[worker.shape].forget(worker.id)

    # What it answers.

    def idle(self, cell: str) -> bool:
        return not self._workers.get(cell) and not any(q for shape, q in self._queues.items() if shape.cell == cell)

    def has_tests(self, cell: str, width: int) -> bool:
        return any(queue for s, queue in self._queues.items() if (s.cell, s.width, s.job) == (cell, width, TESTS))

    def spare_cores(self, name: str) -> int:
        return self._hosts[name].cardless_workers - len(self._hosts[name].workers)

    def is_shared(self, name: str) -> bool:
        return bool(self._hosts[name].view.taken)

    def unscheduled(self, shape: Shape, host: str, now: float) -> Worker:
        """A worker that holds no device, and that the scheduler does not count."""
        return Worker(id=next(self._ids), shape=shape, host=host, devices=(), started=now, first=None)

    def take_over(self, step: Worker, now: float) -> Worker | None:
        """Ends a step, and starts a worker on its very devices, if tests wait for just such a lease."""
        self._retire(step)
        host = self._hosts[step.host]
        self._off_limits[host.name] = host.owed()
        for shape, queue in self._queues.items() if step.chips.isdisjoint(self._off_limits[host.name]) else ():
            if not queue or shape.cell != step.shape.cell or shape.alone or not self._lock_is_free(shape, host):
                continue
            for option in (option for option in self._options(shape) if option.host is host):
                lease = option.reach.choose([name for name in option.candidates if name in step.devices], shape.width)
                if shape.job == TESTS and set(lease or ()) == set(step.devices):
                    self.ended(step)
                    return self._start(shape, host, step.devices, now)
        return None

    def claims(self, host: str) -> dict[Shape, Claim]:
        return self._hosts[host].claims

    def next_unit(self, worker: Worker, now: float) -> tuple[Unit, Unit | None] | None:
        """The worker's next unit and the one that will probably follow, or None where it should end."""
        queue = self._queues[worker.shape]
        unit, worker.first = worker.first, None
        if unit is None:
            if not queue:
                self._take_back_one(worker.shape)
            if not queue or self._hosts[worker.host].should_retire(worker, now):
                self._retire(worker)
                return None
            unit = queue.take(worker.id)
        return unit, queue.promise(worker.id)

    def _take_back_one(self, shape: Shape) -> None:
        """From a worker that may never start. Left without a unit, that one gives up."""
        for worker in self._workers[shape.cell]:
            if worker.pending and worker.first and worker.shape == shape:
                self.submit(worker.first)
                worker.first = None
                return

    def more_units(self, worker: Worker, most: int) -> tuple[list[Unit], Unit | None]:
        """After `next_unit`: further single tests for the same order, up to a share of what waits."""
        queue, units = self._queues[worker.shape], list[Unit]()
        following = queue.promise(worker.id)
        for _ in range(min(most, len(queue) // (2 * self._staying[worker.shape]))):
            if following is None or len(following.tests) > 1 or following.fresh:
                break
            units.append(queue.take(worker.id))
            following = queue.promise(worker.id)
        return units, following

    def decide(self, now: float) -> Decision:
        """To be called after anything but `next_unit` handing out a unit."""
        decision = Decision()
        # What is owed is settled once, so that a run whose turn has come takes all that it can use.
        self._off_limits = {name: host.owed() if host.view.claims else set() for name, host in self._hosts.items()}
        for host in self._hosts.values():
            host.claims, host.gathering = {}, []
        for shape, queue in self._queues.items():
            if queue and not self._options(shape):
                decision.hopeless += queue.drain()
        waiting = sorted((shape for shape, q in self._queues.items() if q), key=lambda shape: shape.rank, reverse=True)
        # Each change of shape costs a start and an import. So every shape first gets as many workers as let it end
        # with the rest, and they can stay to the end. Only then is what is left over filled.
        shares = self._shares(waiting)
        for shape in waiting:
            decision.start += self._start_up_to(shares[shape], shape, now)
            if self._queues[shape] and not self._staying[shape] and self._may_start(shape):
                self._wait(shape, now, starved=True)
        for shape in waiting:
            decision.start += self._start_up_to(math.inf, shape, now)
            if self._queues[shape] and self._staying[shape]:
                self._wait(shape, now, starved=False)
        self._since = {
            (name, shape): since
            for (name, shape), since in self._since.items()
            if shape in self._hosts[name].claims or any(not w.granted for w in self._hosts[name].workers.values())
        }
        return decision

    def _shares(self, waiting: Sequence[Shape]) -> dict[Shape, float]:
        """How many workers each shape needs, if all the cards that its cell can reach are to end together."""
        work: defaultdict[str, float] = defaultdict(float)
        for shape in waiting:
            work[shape.cell] += self._queues[shape].seconds * shape.width
        shares = dict.fromkeys(waiting, math.inf)
        for shape in waiting:
            if shape.job == TESTS and shape.width and work[shape.cell] > 0:
                cards = sum(len(reach.devices) for reach in self._reach[shape.cell].values())
                shares[shape] = max(1, math.ceil(self._queues[shape].seconds * cards / work[shape.cell] - 0.05))
        return shares

    def _options(self, shape: Shape) -> list[_Option]:
        if shape not in self._known_options:
            self._known_options[shape] = self._find_options(shape)
        return self._known_options[shape]

    def _find_options(self, shape: Shape) -> list[_Option]:
        possible, elsewhere = [], []
        for name, reach in self._reach.get(shape.cell, {}).items():
            host = self._hosts[name]
            if shape.host not in (None, name) or not host.view.withheld.isdisjoint(shape.locks):
                continue
            usable = [device for device in reach.candidates(shape.width) if chip_of(device) not in host.view.withheld]
            others = [device for device in usable if (name, chip_of(device)) not in shape.avoid]
            if reach.choose(others, shape.width) is not None:
                elsewhere.append(_Option(host, reach, others))
            elif reach.choose(usable, shape.width) is not None:
                possible.append(_Option(host, reach, [*others, *(device for device in usable if device not in others)]))
        return elsewhere or possible

    def _may_start(self, shape: Shape) -> bool:
        workers = self._workers.get(shape.cell, set())
        if shape.alone:
            return not workers and not any(q for s, q in self._queues.items() if s.cell == shape.cell and not s.alone)
        return not (len(workers) == 1 and next(iter(workers)).shape.alone)

    def _start_up_to(self, most: float, shape: Shape, now: float) -> list[Worker]:
        started: list[Worker] = []
        queue = self._queues[shape]
        for option in self._options(shape):
            while True:
                if not queue or self._staying[shape] >= most or not self._may_start(shape):
                    return started
                if (devices := self._place(shape, option)) is None:
                    break
                started.append(self._start(shape, option.host, devices, now))
        return started

    def _lock_is_free(self, shape: Shape, host: HostState) -> bool:
        return not shape.locks or len(host.free(shape.locks - self._off_limits[host.name])) == len(shape.locks)

    def _place(self, shape: Shape, option: _Option) -> tuple[str, ...] | None:
        host, off_limits = option.host, self._off_limits[option.host.name]
        if not self._lock_is_free(shape, host):
            return None
        if shape.width == 0:
            alike = sum(not other.devices and other.shape.job == shape.job for other in host.workers.values())
            return () if alike < host.cardless_workers else None
        free = [device for device in host.free(option.candidates) if chip_of(device) not in off_limits]
        return option.reach.choose(free, shape.width) if free else None

    def _start(self, shape: Shape, host: HostState, devices: tuple[str, ...], now: float) -> Worker:
        number = next(self._ids)
        first = self._queues[shape].take(number)
        worker = Worker(id=number, shape=shape, host=host.name, devices=devices, started=now, first=first)
        host.workers[number] = worker
        host.refresh()
        self._workers.setdefault(shape.cell, set()).add(worker)
        self._staying[shape] += 1
        return worker

    def _wait(self, shape: Shape, now: float, *, starved: bool) -> None:
        """Claims what other runs hold. A shape with no worker at all also gathers cards, on one host."""
        options = [each for each in self._options(shape) if starved or each.host.view.taken or each.host.view.claims]
        for option in sorted(options, key=lambda option: -len(option.host.free(option.candidates))):
            host, kept = option.host, option.host.kept_from(shape)
            wanted = self._attainable(shape, option, kept | host.view.busy)
            if wanted is None or kept & shape.locks:
                continue  # only our own work or a stranger's can make room here, and gathering would idle cards
            count = wanted.count if self._lock_is_free(shape, host) else 0
            held = 0 if starved and not kept & wanted.chips else len(host.held & wanted.chips)
            self._claim(host, replace(wanted, count=count), held, now)
            if starved and count and all(wanted.chips.isdisjoint(other.chips) for other in host.gathering):
                host.gathering.append(wanted)
                self._off_limits[host.name] |= wanted.chips | shape.locks
                return

    def _attainable(self, shape: Shape, option: _Option, beyond: set[str]) -> Gathering | None:
        free = option.host.free(option.candidates)
        nearest_first = [
            *free,
            *(name for name in option.candidates if name not in free and chip_of(name) not in beyond),
        ]
        lease = option.reach.choose(nearest_first, shape.width)
        if lease is None:
            return None
        # Where the wiring matters, any free cards will not do.
        chips = lease if shape.width != 1 and option.reach.topology.rule else option.candidates if lease else ()
        return Gathering(shape, frozenset(map(chip_of, chips)), len(lease))

    def _claim(self, host: HostState, wanted: Gathering, held: int, now: float) -> None:
        shape = wanted.shape
        if not host.view.claims and (wanted.chips | shape.locks).isdisjoint(map(chip_of, host.view.taken)):
            return
        claim = Claim(
            run=self._run,
            since=self._since.get((host.name, shape), now) if held == 0 else 0.0,
            held=held,
            count=wanted.count,
            candidates=wanted.chips,
            locks=shape.locks,
            low_priority=self._low_priority,
        )
        if not any(claim.competes_with(ours) for ours in host.claims.values()):
            host.claims[shape] = claim
            if held == 0:
                self._since[host.name, shape] = claim.since
