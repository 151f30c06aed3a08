"""Which worker starts where, and what it runs next. Pure: no I/O and no clock, so that it can be simulated."""

import itertools
import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import replace

from accelci.scheduler.gangs import GangPlacer, Seat
from accelci.scheduler.resources import chip_of
from accelci.scheduler.shapes import TESTS, Claim, Decision, HostView, Reach, Shape, Unit, Worker
from accelci.scheduler.sharing import HostState, Placement, Room

_LOOK_AGAIN_SECONDS = 0.5  # while cards are kept free, since a wait that lasts can be filled
_TIMES_KEPT = 9


class UnitQueue:
    """A worker is told its next unit in advance, since pytest must know which fixtures to keep.

    That is only a promise: when nothing else waits, an idle worker takes it.
    """

    def __init__(self) -> None:
        self._units: deque[Unit] = deque()
        self._promised: dict[int, Unit] = {}
        self.seconds = 0.0  # expected, of all that wait
        self.lasted: deque[float] = deque(maxlen=_TIMES_KEPT)  # the seconds of the latest orders

    def __len__(self) -> int:
        return len(self._units) + len(self._promised)

    def add(self, unit: Unit, *, at_front: bool = False) -> None:
        self.seconds += unit.seconds
        if at_front:
            self._units.appendleft(unit)
        else:
            self._units.append(unit)

    def take(self, worker: int) -> Unit:
        if worker in self._promised:
            unit = self._promised.pop(worker)
        else:
            unit = self._units.popleft() if self._units else self._promised.pop(next(iter(self._promised)))
        self.seconds -= unit.seconds
        return unit

    def promise(self, worker: int) -> Unit | None:
        if self._units and worker not in self._promised:
            self._promised[worker] = self._units.popleft()
        return self._promised.get(worker) or next(iter(self._promised.values()), None)

    def promise_within(self, worker: int, room: Room) -> bool:
        """Promises, in place of any other, the first unit that fits. Returns whether there is one."""
        self.forget(worker)
        typical = statistics.median_low(self.lasted or [0.0])
        for unit in self._units:
            if room.fits(unit, typical):
                self._units.remove(unit)
                self._promised[worker] = unit
                return True
        for other, unit in self._promised.items():
            if room.fits(unit, typical):
                self._promised[worker] = self._promised.pop(other)
                return True
        return False

    def forget(self, worker: int) -> None:
        if worker in self._promised:
            self._units.appendleft(self._promised.pop(worker))

    def drain(self) -> list[Unit]:
        units = [*self._promised.values(), *self._units]
        self._units.clear()
        self._promised.clear()
        self.seconds = 0.0
        return units


class Scheduler:
    """Owns the queues of one run and its workers' places on the hosts."""

    def __init__(self, run: str, *, low_priority: bool = False) -> None:
        self.changed = True  # whether `decide` may have something new to say
        self.look_again = math.inf  # when it may have, although nothing has changed
        self._run = run
        self._low_priority = low_priority
        self._hosts: dict[str, HostState] = {}
        self._reach: dict[str, dict[str, Reach]] = {}
        self._queues: dict[Shape, UnitQueue] = {}
        self._workers: dict[str, set[Worker]] = {}  # by cell
        self._staying: Counter[Shape] = Counter()  # workers that are not retiring
        self._known_places: dict[Shape, list[Placement]] = {}
        self._gangs = GangPlacer()
        self._ids = itertools.count(1)

    # What the scheduler is told.

    def add_host(self, name: str, cardless_workers: int) -> None:
        host = HostState(name=name, run=self._run, cardless_workers=cardless_workers, low_priority=self._low_priority)
        self._hosts.setdefault(name, host)

    def allow(self, cell: str, host: str, reach: Reach) -> None:
        self.changed = True
        self._reach.setdefault(cell, {})[host] = reach
        self._known_places.clear()

    def bar(self, cell: str, host: str) -> None:
        self.changed = True
        self._reach.get(cell, {}).pop(host, None)
        self._known_places.clear()

    def count_link_fault(self, cell: str, hosts: tuple[str, str], *, lasting: bool = False) -> None:
        """The nodes of a gang could not work together there."""
        self.changed = True
        self._gangs.count_link_fault(cell, hosts, lasting=lasting)
        self._known_places.clear()

    def forget_link_faults(self, cell: str, hosts: Sequence[str]) -> None:
        """A gang has run a test there."""
        self._gangs.forget_link_faults(cell, hosts)

    def observe(self, name: str, view: HostView) -> None:
        host = self._hosts[name]
        if view.withheld != host.view.withheld:
            self._known_places.clear()
        self.changed, host.view = True, view
        host.refresh()

    def submit(self, unit: Unit, *, at_front: bool = False) -> None:
        self.changed = True
        if unit.shape not in self._queues:
            self._queues[unit.shape] = UnitQueue()
        self._queues[unit.shape].add(unit, at_front=at_front)

    def withdraw(self, cell: str, like: Shape | None = None) -> list[Unit]:
        """With `like`, only those of its width and its number of nodes."""
        self.changed = True
        shapes = [shape for shape in self._queues if shape.cell == cell]
        shapes = [shape for shape in shapes if not like or (shape.width, shape.nodes) == (like.width, like.nodes)]
        return [unit for shape in shapes for unit in self._queues[shape].drain()]

    def forget(self, cell: str) -> None:
        """It has finished. Its empty queues would slow every later decision."""
        if not self._workers.get(cell):
            self._queues = {shape: queue for shape, queue in self._queues.items() if queue or shape.cell != cell}

    def granted(self, worker: Worker) -> None:
        self.changed, worker.granted, worker.pending = True, True, False
        self._hosts[worker.host].spend_turn(worker)
        if worker.gang and all(node.granted for node in worker.gang):
            self._gangs.end_wait(worker.shape)

    def refused(self, worker: Worker) -> None:
        """Another run was quicker. Until the next view says which resource it was, all count as taken."""
        view = self._hosts[worker.host].view
        self.observe(worker.host, replace(view, taken=view.taken | worker.resources | worker.chips))

    def ended(self, worker: Worker) -> None:
        self._retire(worker)
        self.changed = True
        host = self._hosts[worker.host]
        del host.workers[worker.id]
        host.start_up = worker.start_up or host.start_up
        host.refresh()
        self._workers[worker.shape.cell].remove(worker)
        if worker.first_unit:
            self.submit(worker.first_unit, at_front=True)

    def add_prewarmed(self, cell: str, host: str, devices: tuple[str, ...]) -> None:
        self._hosts[host].prewarmed.append((cell, devices))

    def remove_prewarmed(self, cell: str, host: str, devices: tuple[str, ...]) -> None:
        self._hosts[host].prewarmed.remove((cell, devices))

    def _retire(self, worker: Worker) -> None:
        if not worker.retiring:
            self.changed = worker.retiring = True
            self._staying[worker.shape] -= 1
            self._queues[worker.shape].forget(worker.id)

    # What it answers.

    def idle(self, cell: str) -> bool:
        return not self._workers.get(cell) and not any(q for shape, q in self._queues.items() if shape.cell == cell)

    def has_tests(self, cell: str) -> bool:
        return any(shape.job == TESTS for shape in self._queues if shape.cell == cell)

    def may_use(self, cell: str, host: str, devices: Collection[str]) -> bool:
        """Whether a test that waits could start on just these devices, once they are free."""
        return any(
            place.reach.topology.granted(place.shape.width) == len(devices) and set(place.candidates) >= set(devices)
            for place in self._prewarmable(cell, host)
        )

    def next_lease(self, cell: str, host: str) -> tuple[str, ...] | None:
        """Where a further worker for the cell's tests is most likely to start, unless a process is prewarmed there."""
        state, places = self._hosts[host], self._prewarmable(cell, host)
        shares = self._shares([place.shape for place in places])
        warm = Counter(len(devices) for each in self._hosts.values() for of, devices in each.prewarmed if of == cell)
        staying = (worker for worker in state.workers.values() if self._queues[worker.shape] and not worker.retiring)
        spoken_for = {device for worker in staying for device in worker.devices}
        spoken_for.update(device for of, devices in state.prewarmed if of == cell for device in devices)
        counts = {place: warm[place.reach.topology.granted(place.shape.width)] for place in places}
        places = [place for place in places if counts[place] < len(self._queues[place.shape])]
        # First what `_decide` would start if those cards were free now. Then some for each shape in turn.
        short = (place for place in places if counts[place] + self._staying[place.shape] < shares[place.shape])
        leases = itertools.chain(
            *(place.further_leases(spoken_for) for place in short),
            *(place.further_leases() for place in sorted(places, key=lambda place: counts[place] * place.shape.width)),
        )
        return next(leases, None)

    def _prewarmable(self, cell: str, host: str) -> list[Placement]:
        """Of the tests that wait, the widest first. A retry, which avoids some cards, needs a process of its own."""
        waiting = (shape for shape, queue in self._queues.items() if queue and (shape.cell, shape.job) == (cell, TESTS))
        plain = (each for each in waiting if each.width and each.nodes == 1 and not each.avoid)
        shapes = sorted(plain, key=lambda each: -each.width)
        places = (place for shape in shapes for place in self._places(shape))
        return [place for place in places if place.host.name == host and not place.host.view.drained]

    def has_queue(self, shape: Shape) -> bool:
        return bool(self._queues[shape])

    def spare_cores(self, name: str) -> int:
        return self._hosts[name].cardless_workers - len(self._hosts[name].workers)

    def has_wide_claim(self, name: str) -> bool:
        return self._hosts[name].has_wide_claim

    def is_in_use(self, name: str, reach: Reach) -> bool:
        """Whether any of those devices is running tests, or another run holds or wants it."""
        host = self._hosts[name]
        ours = (chip for worker in host.workers.values() if worker.shape.job == TESTS for chip in worker.chips)
        wanted = (chip for claim in host.view.claims if host.owes(claim) for chip in claim.candidates)
        return not {*ours, *wanted, *map(chip_of, host.view.taken)}.isdisjoint(reach.devices)

    def unscheduled(self, shape: Shape, host: str, now: float) -> Worker:
        """A worker that holds no device, and that the scheduler does not count."""
        return Worker(id=next(self._ids), shape=shape, host=host, devices=(), started=now, first_unit=None)

    def take_over(self, step: Worker, now: float) -> Worker | None:
        """Ends a step, and starts a worker on its very devices, if tests wait for just such a lease."""
        self._retire(step)
        host = self._hosts[step.host]
        host.off_limits = host.owed()
        if host.view.drained or not step.chips.isdisjoint(host.off_limits):
            return None
        for shape, queue in self._queues.items():
            if not queue or shape.cell != step.shape.cell or shape.alone or shape.nodes > 1 or not host.can_lock(shape):
                continue
            for place in (place for place in self._places(shape) if place.host is host):
                lease = place.reach.choose([name for name in place.candidates if name in step.devices], shape.width)
                if shape.job == TESTS and set(lease or ()) == set(step.devices):
                    self.ended(step)
                    return self._start(shape, host, step.devices, now)
        return None

    def claims(self, host: str) -> dict[Shape, Claim]:
        return self._hosts[host].claims

    def next_unit(self, worker: Worker, now: float) -> tuple[Unit, Unit | None] | None:
        """The worker's next unit and the one that will probably follow, or None where it should end."""
        queue, ordered, worker.ordered = self._queues[worker.shape], worker.ordered, math.inf
        queue.lasted.extend([now - ordered] if ordered < math.inf else [])
        if self._hosts[worker.host].view.drained:
            self._retire(worker)
            return None
        unit, worker.first_unit, worker.due = worker.first_unit, None, now
        if unit is None:
            if not queue:
                self._take_back_one(worker.shape)
            room = self._hosts[worker.host].room_for(worker, now)
            worker.filling = room.seconds < math.inf
            if not queue or not room.seconds or (worker.filling and not queue.promise_within(worker.id, room)):
                self._retire(worker)
                return None
            unit = queue.take(worker.id)
            if worker.filling:
                queue.promise_within(worker.id, room._replace(seconds=room.seconds - unit.seconds / 2))
        worker.ordered = now
        worker.due += unit.seconds if unit.timed else 0.0
        return unit, self._following(worker)

    def unit_of_gang(self, gang: Sequence[Worker], now: float) -> Unit:
        """The only one that it runs. Its workers then end, so that it never stands in another's way for longer."""
        unit, gang[0].first_unit = gang[0].first_unit, None
        assert unit
        for worker in gang:
            worker.ordered, worker.due = now, now + (unit.seconds if unit.timed else 0.0)
        return unit

    def _following(self, worker: Worker) -> Unit | None:
        if unit := self._queues[worker.shape].promise(worker.id):
            return unit
        starting = self._starting(worker.shape)
        return starting.first_unit if starting else None

    def _starting(self, shape: Shape) -> Worker | None:
        return next((each for each in self._workers[shape.cell] if each.first_unit and each.shape == shape), None)

    def _take_back_one(self, shape: Shape) -> None:
        """From a worker that is still starting, and may never be ready. Left without a unit, that one gives up."""
        if (worker := self._starting(shape)) and worker.first_unit:
            self.submit(worker.first_unit)
            worker.first_unit = None

    def more_units(self, worker: Worker, most: int) -> tuple[list[Unit], Unit | None]:
        """After `next_unit`: further single tests for the same order, up to a share of what waits."""
        queue, units = self._queues[worker.shape], list[Unit]()
        following = queue.promise(worker.id)
        for _ in range(min(most, len(queue) // (2 * self._staying[worker.shape]))):
            if worker.filling or following is None or len(following.tests) > 1 or following.fresh:
                break
            units.append(queue.take(worker.id))
            following = queue.promise(worker.id)
        return units, self._following(worker)

    def decide(self, now: float) -> Decision:
        """To be called while `changed` is set."""
        self.changed = False
        decision, owed = Decision(), {host: host.owed() for host in self._hosts.values()}
        while True:
            # What is owed is settled first, so that a run whose turn has come takes all that it can use.
            for host, resources in owed.items():
                host.off_limits, host.claims, host.gatherings = set(resources), {}, []
            self._decide(decision, now)
            # Our own new claims may go before some that we have just made way for.
            before, owed = owed, {host: host.owed() for host in owed}
            if all(before[host] <= owed[host] for host in owed):
                return decision

    def _decide(self, decision: Decision, now: float) -> None:
        for shape, queue in self._queues.items():
            if queue and not self._places(shape):
                decision.unplaceable += queue.drain()
        waiting = sorted((shape for shape, q in self._queues.items() if q), key=lambda shape: shape.rank, reverse=True)
        # Each change of shape costs a start and an import. So every shape first gets as many workers as let it end
        # with the rest, and they can stay to the end. Only then is what is left over filled.
        shares = self._shares(waiting)
        singles = [shape for shape in waiting if shape.nodes == 1]
        for shape in waiting if len(singles) == len(waiting) else self._gangs.in_turn(waiting):
            if shape.nodes > 1:
                decision.start += self._start_gangs(shape, now)
                continue
            decision.start += self._start_up_to(shares[shape], shape, now)
            if self._queues[shape] and not self._staying[shape] and self._may_start(shape):
                self._wait(shape, now, starved=True)
        for shape in singles:
            decision.start += self._start_up_to(math.inf, shape, now)
            if self._queues[shape] and self._staying[shape]:
                self._wait(shape, now, starved=False)
        keeps_cards = bool(waiting) and any(host.free(host.off_limits) for host in self._hosts.values())
        self.look_again = now + _LOOK_AGAIN_SECONDS if keeps_cards else math.inf
        for shape in singles if keeps_cards else ():
            decision.start += self._fill_waits(shape, now)
        for host in self._hosts.values():
            host.forget_met_claims()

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

    def _places(self, shape: Shape) -> list[Placement]:
        if shape not in self._known_places:
            self._known_places[shape] = self._find_places(shape)
        return self._known_places[shape]

    def _find_places(self, shape: Shape) -> list[Placement]:
        if shape.nodes > 1:
            reaches = self._reach.get(shape.cell, {})
            return self._gangs.places(shape, ((self._hosts[name], reach) for name, reach in reaches.items()))
        possible, elsewhere = [], []
        for name, reach in self._reach.get(shape.cell, {}).items():
            host = self._hosts[name]
            if shape.host not in (None, name) or not host.view.withheld.isdisjoint(shape.locks):
                continue
            if reach.only_steps and (shape.job == TESTS or shape.host is None):
                continue
            usable = [device for device in reach.candidates(shape.width) if chip_of(device) not in host.view.withheld]
            others = [device for device in usable if (name, chip_of(device)) not in shape.avoid]
            if reach.choose(others, shape.width) is not None:
                elsewhere.append(Placement(shape, host, reach, others))
            elif reach.choose(usable, shape.width) is not None:
                possible.append(
                    Placement(shape, host, reach, [*others, *(device for device in usable if device not in others)])
                )
        return elsewhere or possible

    def _may_start(self, shape: Shape) -> bool:
        workers = self._workers.get(shape.cell, set())
        if 0 < shape.most_at_once <= len(workers):
            return False
        if shape.alone:
            return not workers and not any(q for s, q in self._queues.items() if s.cell == shape.cell and not s.alone)
        return not (workers and next(iter(workers)).shape.alone)

    def _start_up_to(self, most: float, shape: Shape, now: float) -> list[Worker]:
        started: list[Worker] = []
        queue = self._queues[shape]
        for place in self._places(shape):
            while True:
                if not queue or self._staying[shape] >= most or not self._may_start(shape):
                    return started
                if (devices := place.lease()) is None:
                    break
                started.append(self._start(shape, place.host, devices, now))
        return started

    def _fill_waits(self, shape: Shape, now: float) -> list[Worker]:
        started, queue = list[Worker](), self._queues[shape]
        for place in self._places(shape):
            while queue and self._may_start(shape) and (found := place.lease_to_fill(now)):
                if not queue.promise_within(number := next(self._ids), found[1]):
                    break
                started.append(self._start(shape, place.host, found[0], now, number))
                started[-1].only_fills = True
        return started

    def _start(self, shape: Shape, host: HostState, devices: tuple[str, ...], now: float, number: int = 0) -> Worker:
        number = number or next(self._ids)
        first = self._queues[shape].take(number)
        worker = Worker(id=number, shape=shape, host=host.name, devices=devices, started=now, first_unit=first)
        host.workers[number] = worker
        host.refresh()
        self._workers.setdefault(shape.cell, set()).add(worker)
        self._staying[shape] += 1
        return worker

    def _start_gangs(self, shape: Shape, now: float) -> list[Worker]:
        """Returns the first node of each. If units are left, one more gang waits."""
        started, queue, places = list[Worker](), self._queues[shape], self._places(shape)
        while queue and self._may_start(shape):
            number = next(self._ids)
            if not (seats := self._gangs.seats(shape, places)):
                found = self._gangs.seats_to_fill(shape, places, now)
                if not found or not queue.promise_within(number, found[1]):
                    self._gangs.wait(shape, places, now)
                    break
                seats = found[0]
            started.append(self._start_gang(shape, seats, now, number))
        return started

    def _start_gang(self, shape: Shape, seats: Sequence[Seat], now: float, number: int) -> Worker:
        numbers = [number, *itertools.islice(self._ids, len(seats) - 1)]
        gang = tuple(
            Worker(id=each, shape=shape, host=host.name, devices=devices, started=now, first_unit=None, retiring=True)
            for each, (host, devices) in zip(numbers, seats, strict=True)
        )
        gang[0].first_unit = self._queues[shape].take(number)
        for worker, (host, _) in zip(gang, seats, strict=True):
            worker.gang, host.workers[worker.id] = gang, worker
            host.refresh()
        self._workers.setdefault(shape.cell, set()).update(gang)
        return gang[0]

    def _wait(self, shape: Shape, now: float, *, starved: bool) -> None:
        """It gathers cards on one host at the most."""
        places = [each for each in self._places(shape) if starved or each.host.view.taken or each.host.view.claims]
        for place in sorted(places, key=lambda place: -len(place.host.free(place.candidates))):
            if place.wait(now, starved=starved, narrowest=not self._has_narrower(place)):
                return

    def _has_narrower(self, place: Placement) -> bool:
        """Whether a narrower test waits for some of the same devices, and for nothing else."""
        waiting = (shape for shape, queue in self._queues.items() if queue and 0 < shape.width < place.shape.width)
        singles = (shape for shape in waiting if shape.nodes == 1 and self._may_start(shape))
        others = (other for shape in singles for other in self._places(shape))
        chips = set(map(chip_of, place.candidates))
        return place.shape.job == TESTS and any(
            other.host is place.host
            and place.host.can_lock(other.shape)
            and chips >= set(map(chip_of, other.candidates))
            for other in others
        )
