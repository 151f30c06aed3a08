"""Which worker starts where, and what it runs next. Pure: no I/O and no clock, so that it can be simulated."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from accelci.dispatch.queue import UnitQueue
from accelci.dispatch.shapes import Claim, Decision, HostView, Shape, Unit, Worker
from accelci.dispatch.sharing import HostState


class Scheduler:
    def __init__(self, run: str) -> None:
        self._run = run
        self._hosts: dict[str, HostState] = {}
        self._reach: dict[str, dict[str, Sequence[str]]] = {}
        self._queues: dict[Shape, UnitQueue] = {}
        self._workers: dict[str, set[Worker]] = {}  # by cell
        self._since: dict[tuple[str, Shape], float] = {}
        self._ids = itertools.count(1)

    # What the scheduler is told.

    def add_host(self, name: str, cardless_workers: int) -> None:
        self._hosts.setdefault(name, HostState(name=name, cardless_workers=cardless_workers))

    def allow(self, cell: str, host: str, devices: Sequence[str]) -> None:
        self._reach.setdefault(cell, {})[host] = devices

    def bar(self, cell: str, host: str) -> None:
        self._reach[cell].pop(host, None)

    def observe(self, host: str, view: HostView) -> None:
        self._hosts[host].view = view

    def submit(self, unit: Unit, *, first: bool = False) -> None:
        self._queues.setdefault(unit.shape, UnitQueue()).add(unit, first=first)

    def withdraw(self, cell: str, width: int | None = None) -> list[Unit]:
        shapes = [shape for shape in self._queues if shape.cell == cell and width in (None, shape.width)]
        return [unit for shape in shapes for unit in self._queues[shape].drain()]

    def granted(self, worker: Worker) -> None:
        worker.granted = True
        self._since.pop((worker.host, worker.shape), None)

    def refused(self, worker: Worker) -> None:
        """Another run was quicker. Until the next view says which resource it was, all count as taken."""
        host = self._hosts[worker.host]
        host.view = replace(host.view, taken=host.view.taken | worker.resources)

    def ended(self, worker: Worker) -> None:
        host, queue = self._hosts[worker.host], self._queues[worker.shape]
        del host.workers[worker.id]
        host.held -= worker.resources
        self._workers[worker.shape.cell].remove(worker)
        queue.forget(worker.id)
        if worker.first:
            queue.add(worker.first, first=True)

    # What it answers.

    def idle(self, cell: str) -> bool:
        return not self._workers.get(cell) and not any(q for shape, q in self._queues.items() if shape.cell == cell)

    def claims(self, host: str) -> dict[Shape, Claim]:
        return self._hosts[host].claims

    def next_unit(self, worker: Worker, now: float) -> tuple[Unit, Unit | None] | None:
        """The worker's next unit and the one that will probably follow, or None where it should end."""
        queue = self._queues[worker.shape]
        unit, worker.first = worker.first, None
        if unit is None:
            if not queue or self._hosts[worker.host].should_retire(worker, now):
                worker.retiring = True
                queue.forget(worker.id)
                return None
            unit = queue.take(worker.id)
        return unit, queue.promise(worker.id)

    def decide(self, now: float) -> Decision:
        """To be called after anything but `next_unit` handing out a unit."""
        decision = Decision()
        # What is owed is settled once, so that a run whose turn has come takes all that it can use.
        off_limits = {name: host.owed() for name, host in self._hosts.items()}
        for host in self._hosts.values():
            host.claims, host.gathering = {}, []
        waiting = [shape for shape, queue in self._queues.items() if queue]
        for shape in sorted(waiting, key=lambda shape: shape.rank, reverse=True):
            queue, options = self._queues[shape], self._options(shape)
            if not options:
                decision.hopeless += queue.drain()
                continue
            for host, candidates in options:
                while queue and self._may_start(shape):
                    devices = self._place(shape, host, candidates, off_limits[host.name])
                    if devices is None:
                        break
                    decision.start.append(self._start(shape, host, devices, now))
            if queue and self._may_start(shape):
                self._wait(shape, options, off_limits, now)
        self._since = {
            (name, shape): since
            for (name, shape), since in self._since.items()
            if shape in self._hosts[name].claims or any(not w.granted for w in self._workers_of(shape))
        }
        return decision

    def _workers_of(self, shape: Shape) -> list[Worker]:
        return [worker for worker in self._workers.get(shape.cell, ()) if worker.shape == shape]

    def _options(self, shape: Shape) -> list[tuple[HostState, Sequence[str]]]:
        """The hosts that can ever hold the shape, each with the devices to choose from, the best first."""
        options: list[tuple[HostState, Sequence[str]]] = []
        for name, devices in self._reach[shape.cell].items():
            host = self._hosts[name]
            if withheld := host.view.withheld:
                devices = [device for device in devices if device not in withheld]
            if len(devices) >= shape.width and shape.host in (None, name) and withheld.isdisjoint(shape.locks):
                options.append((host, devices))
        if not shape.avoid:
            return options
        others = [(host, [d for d in devices if (host.name, d) not in shape.avoid]) for host, devices in options]
        return [(host, devices) for host, devices in others if len(devices) >= shape.width] or [
            (host, sorted(devices, key=lambda d: (host.name, d) in shape.avoid)) for host, devices in options
        ]

    def _may_start(self, shape: Shape) -> bool:
        workers = self._workers.get(shape.cell, set())
        if shape.alone:
            return not workers and not any(q for s, q in self._queues.items() if s.cell == shape.cell and not s.alone)
        return not (len(workers) == 1 and next(iter(workers)).shape.alone)

    def _place(
        self, shape: Shape, host: HostState, candidates: Sequence[str], off_limits: set[str]
    ) -> tuple[str, ...] | None:
        if len(host.free(shape.locks - off_limits)) < len(shape.locks):
            return None
        if shape.width == 0:
            alike = sum(not other.devices and other.shape.job == shape.job for other in host.workers.values())
            return () if alike < host.cardless_workers else None
        chosen = [device for device in host.free(candidates) if device not in off_limits][: shape.width]
        return tuple(chosen) if len(chosen) == shape.width else None

    def _start(self, shape: Shape, host: HostState, devices: tuple[str, ...], now: float) -> Worker:
        number = next(self._ids)
        first = self._queues[shape].take(number)
        worker = Worker(id=number, shape=shape, host=host.name, devices=devices, started=now, first=first)
        host.workers[number] = worker
        host.held |= worker.resources
        self._workers.setdefault(shape.cell, set()).add(worker)
        return worker

    def _wait(
        self, shape: Shape, options: list[tuple[HostState, Sequence[str]]], off_limits: dict[str, set[str]], now: float
    ) -> None:
        """Claims what other runs hold. A shape with no worker at all also gathers free cards, on one host."""
        starved = not any(w.shape == shape and not w.retiring for w in self._workers.get(shape.cell, ()))
        if not starved:
            options = [(host, devices) for host, devices in options if host.view.taken or host.view.claims]
        for host, devices in sorted(options, key=lambda option: -len(option[0].free(option[1]))):
            candidates, kept = frozenset(devices if shape.width else ()), host.kept_from(shape)
            if len(candidates - kept) < shape.width or kept & shape.locks:
                continue  # only our own work can make room here, and gathering would idle cards until it has
            lock_is_free = len(host.free(shape.locks - off_limits[host.name])) == len(shape.locks)
            held = 0 if starved and not kept & candidates else len(host.held & candidates)
            since = self._since.get((host.name, shape), now) if held == 0 else 0.0
            count = shape.width if lock_is_free else 0
            claim = Claim(run=self._run, since=since, held=held, count=count, candidates=candidates, locks=shape.locks)
            contested = host.view.claims or not host.view.taken.isdisjoint(candidates | shape.locks)
            if contested and not any(claim.competes_with(ours) for ours in host.claims.values()):
                host.claims[shape] = claim
                if held == 0:
                    self._since[host.name, shape] = since
            if starved and count and all(candidates.isdisjoint(others) for _, others in host.gathering):
                host.gathering.append((shape, candidates))
                off_limits[host.name] |= candidates | shape.locks
                return
