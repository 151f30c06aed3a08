"""The hosts of one run: getting them ready for cells, and knowing what others do there."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from accelci.backends.base import Backend, StepError, Task
from accelci.backends.leftovers import remove_containers
from accelci.backends.registry import Backends
from accelci.dispatch.berths import Berth, devices_of, resource_name
from accelci.dispatch.context import RunContext
from accelci.dispatch.janitor import Janitor
from accelci.dispatch.keeper import Keeper, Sighting
from accelci.errors import MachineError
from accelci.events import DevicesFound, Notice
from accelci.hosts.local import LocalHost
from accelci.link import Stopped
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.results.folder import REPORTS
from accelci.vendors import VENDORS

OnPrepared = Callable[[str, Berth | MachineError | StepError | None], None]


class Fleet:
    def __init__(self, run: RunContext, on_trouble: Callable[[MachineError], None]) -> None:
        self._run = run
        self._host = LocalHost()
        self._on_trouble = on_trouble
        self._backends = Backends(
            self._host, [run.recording.folder.path.resolve(), REPORTS.resolve()], run.options.untrusted
        )
        self._note = {k: v for cell in run.plan.selected for k, v in self._backends.of(cell.runner).note().items()}
        self._janitor = Janitor(run.tags.run, self._note)
        self._keeper = Keeper(self._host, run.tags, run.id, self._note)
        self._opened = False
        self._found: dict[str, tuple[Device, ...]] = {}
        self._lock = threading.Lock()
        self._sightings: dict[str, Sighting] = {}
        self._awaited: set[tuple[object, ...]] = set()
        run.scheduler.add_host(self._host.name, self._host.cores())

    def prepare(self, cell: Cell, stop: threading.Event, done: OnPrepared) -> int:
        """Starts to, on each of the cell's hosts, and returns how many those are."""
        backend = self._backends.of(cell.runner)
        self._run.in_thread(lambda: self._run.post(done, self._host.name, self._berth(cell, backend, stop)))
        return 1

    def _berth(self, cell: Cell, backend: Backend, stop: threading.Event) -> Berth | MachineError | StepError | None:
        run, host, vendor = self._run, self._host, cell.runner.vendor
        task = Task(stop=stop, emit=run.posting(run.emit), new_tag=run.tags.new, hide=run.recording.mask.add)
        try:
            with self._lock:
                if not self._opened:
                    self._keeper.open(run.posting(partial(self._on_sight, host.name)), run.posting(self._on_trouble))
                    self._opened = True
                if vendor not in self._found:
                    self._found[vendor] = VENDORS[vendor].discover(host)
            devices = devices_of(cell.runner, host, self._found[vendor])
            ids = tuple(device.id for device in devices)
            task.emit(DevicesFound(runner=cell.info.runner, host=host.name, vendor=vendor, devices=ids))
            for device in devices:
                if device.sick:
                    text = f"{vendor} device {device.id} on {host.name} is not used: its health is {device.health}"
                    run.post(run.say_once, "warning", text)
            workplace = backend.prepare(cell.info.suite, cell.suite, task)
        except (MachineError, StepError) as trouble:
            return trouble
        except Stopped:
            return None
        by_name = {resource_name(vendor, device): device for device in devices}
        return Berth(keeper=self._keeper, workplace=workplace, devices=by_name)

    def _on_sight(self, host: str, sighting: Sighting) -> None:
        self._sightings[host] = sighting
        self._run.scheduler.observe(host, sighting.view)
        self._run.changed = True

    def usable(self, host: str, berth: Berth) -> list[str]:
        return [name for name in berth.healthy if name not in self._sightings[host].view.withheld]

    def why_none(self, berths: Mapping[str, Berth]) -> str:
        """What is wrong with the devices that cannot be had."""
        faults = []
        for host, berth in berths.items():
            seen = self._sightings[host]
            for name, device in berth.devices.items():
                if device.sick:
                    faults.append(f"{name} on {host} is sick ({device.health})")
                elif name in seen.view.withheld:
                    faults.append(f"{name} on {host} is withheld for {seen.holders[name]}")
        return "; ".join(faults)

    def post_claims(self) -> None:
        """Tells other runs what we wait for, and the user who has it."""
        host = self._host.name
        claims = self._run.scheduler.claims(host)
        self._keeper.claim(claims.values())
        for shape, claim in claims.items():
            holders = self._sightings[host].holders
            by_holder: dict[str, list[str]] = {}
            for name in sorted((claim.candidates | claim.locks).intersection(holders)):
                by_holder.setdefault(holders[name], []).append(name)
            if claim.held == 0 and by_holder and (key := (shape, frozenset(by_holder))) not in self._awaited:
                self._awaited.add(key)
                wanted = " and ".join([f"{shape.width} device(s)"] * bool(shape.width) + sorted(claim.locks))
                who = "; ".join(f"{' '.join(names)} held by {holder}" for holder, names in by_holder.items())
                self._run.emit(Notice(level="info", text=f"{shape.cell} waits for {wanted} on {host}: {who}"))

    def close(self) -> None:
        """Once every worker has ended. Where something is left, the janitor tries again after accelci has exited."""
        try:
            clean = not remove_containers(self._run.tags.run, self._note, ours=True)
        except MachineError:
            clean = not self._backends.reached_engine
        self._keeper.close(clean=clean)
        if clean:
            self._janitor.dismiss()
