"""The hosts of one run, and what is known of each."""

import threading
from collections.abc import Callable, Mapping

from accelci.backends.base import StepError, Task
from accelci.backends.leftovers import remove_containers
from accelci.backends.registry import Backends
from accelci.dispatch.berths import Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.janitor import Janitor
from accelci.dispatch.keeper import Keeper, Sighting
from accelci.dispatch.resources import chip_of, device_name
from accelci.dispatch.station import Station
from accelci.errors import MachineError
from accelci.events import Notice
from accelci.hosts.local import LocalHost
from accelci.link import Stopped
from accelci.plan.cells import Cell
from accelci.results.folder import REPORTS

Prepared = Berth | MachineError | StepError | None


class Fleet:
    def __init__(self, run: RunContext, on_trouble: Callable[[str, MachineError], None]) -> None:
        """`on_trouble` hears of a host that cannot be used any more."""
        self._run = run
        host = LocalHost()
        run_folders = [run.recording.folder.path.resolve(), REPORTS.resolve()]
        self._backends = Backends(host, run_folders, run.options.untrusted)
        self._note = {k: v for cell in run.plan.selected for k, v in self._backends.of(cell.runner).note().items()}
        self._janitor = Janitor(run.tags.run, self._note)
        self._station = Station(run, Keeper(host, run.tags, run.id, self._note), self._on_sight, on_trouble)
        self._sightings: dict[str, Sighting] = {}
        self._awaited: set[tuple[object, ...]] = set()

    def prepare(self, cell: Cell, stop: threading.Event, done: Callable[[str, Prepared], None]) -> int:
        """Starts to, on each of the cell's hosts, and returns how many those are."""
        run, station, backend = self._run, self._station, self._backends.of(cell.runner)
        task = Task(stop=stop, emit=run.posting(run.emit), new_tag=run.tags.new, hide=run.recording.mask.add)

        def prepared() -> Prepared:
            try:
                return station.berth(cell, backend, task)
            except (MachineError, StepError) as trouble:
                return trouble
            except Stopped:
                return None

        run.in_thread(lambda: run.post(done, station.host.name, prepared()))
        return 1

    def _on_sight(self, host: str, sighting: Sighting) -> None:
        self._sightings[host] = sighting
        self._run.scheduler.observe(host, sighting.view)
        self._run.changed = True
        for name in sighting.view.withheld:
            self._run.say_once("warning", f"{name} on {host} is not used: it is {sighting.holders[name]}")
        for name in sighting.view.busy:
            self._run.say_once("info", f"{name} on {host} is busy with {sighting.holders[name]}")

    def widest_now(self, berths: Mapping[str, Berth]) -> int:
        """The widest lease that needs no sick or busy card; or else 1, where a busy one is worth waiting for."""
        views = [(berth.allotment.reach, self._sightings[host].view) for host, berth in berths.items()]
        return max((reach.widest(view.withheld | view.busy) for reach, view in views), default=0) or max(
            (min(1, reach.widest(view.withheld)) for reach, view in views), default=0
        )

    def why_none(self, berths: Mapping[str, Berth]) -> str:
        """What is wrong with the devices that cannot be had."""
        faults = []
        for host, berth in berths.items():
            seen = self._sightings[host]
            names = [device_name(berth.vendor.name, device) for device in berth.allotment.devices]
            faults += [f"{name} on {host} is {seen.holders[name]}" for name in names if name in seen.view.withheld]
            faults += [
                f"{name} on {host} is busy with {seen.holders[name]}" for name in names if name in seen.view.busy
            ]
            faults += [
                f"{name} on {host} is split into vNPUs" for name in names if name not in berth.allotment.reach.devices
            ]
        return "; ".join(faults)

    def post_claims(self) -> None:
        """Tells other runs what we wait for, and the user who has it."""
        for host, seen in self._sightings.items():
            claims = self._run.scheduler.claims(host)
            self._station.keeper.claim(claims.values())
            for shape, claim in claims.items():
                by_holder: dict[str, list[str]] = {}
                for name in sorted(name for name in seen.view.taken if chip_of(name) in claim.candidates | claim.locks):
                    by_holder.setdefault(seen.holders[name], []).append(chip_of(name))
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
        self._station.keeper.close(clean=clean)
        if clean:
            self._janitor.dismiss()
