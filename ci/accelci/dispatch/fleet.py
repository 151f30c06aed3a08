"""The hosts of one run, and what is known of each."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from accelci.backends.base import StepError, Task
from accelci.backends.kubernetes import require_client
from accelci.dispatch.berths import Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.keeper import Sighting
from accelci.dispatch.phrases import SET_ASIDE
from accelci.dispatch.station import HostStation, Station
from accelci.errors import MachineError
from accelci.events import CardWithheld, Notice
from accelci.hosts.registry import hosts_of, hosts_serving
from accelci.model import Withheld
from accelci.plan.cells import Cell
from accelci.protocol.client import Stopped
from accelci.scheduler.resources import chip_of, device_name, id_of, vendor_of
from accelci.vendors import VENDORS

Prepared = Berth | MachineError | StepError | None


class Fleet:
    def __init__(self, run: RunContext, on_trouble: Callable[[str, MachineError], None]) -> None:
        """`on_trouble` hears of a host that cannot be used any more."""
        self._run, self._on_trouble = run, on_trouble
        self._hosts = hosts_serving(cell.runner for cell in run.plan.selected)
        self._stations: dict[str, Station] = {}
        self._by_cell = {cell.name: self._stations_of(cell) for cell in run.plan.selected}
        self._sightings: dict[str, Sighting] = {}
        self._awaited: set[tuple[object, ...]] = set()

    def _stations_of(self, cell: Cell) -> list[Station]:
        """Runners that name one host share its station. Making one waits for nothing."""
        if cell.runner.backend == "kubernetes":
            return [self._cluster_of(cell)]
        names = [host.name for host in hosts_of(cell.runner)]
        for name in (name for name in names if name not in self._stations):
            self._stations[name] = HostStation(self._run, *self._hosts[name], self._on_sight, self._on_trouble)
        return [self._stations[name] for name in names]

    def _cluster_of(self, cell: Cell) -> Station:
        """Each runner has its own, as has each form that the matrix gives it."""
        require_client()
        from accelci.dispatch.cluster import ClusterStation

        first = next(other for other in self._run.plan.selected if other.runner == cell.runner)
        name = f"the cluster of {first.name}"
        if name not in self._stations:
            self._stations[name] = ClusterStation(self._run, name, cell, self._on_sight)
        return self._stations[name]

    def prepare(self, cell: Cell, stop: threading.Event, done: Callable[[str, Prepared], None]) -> int:
        """Starts to, on each of the cell's hosts, and returns how many those are."""
        run, stations = self._run, self._by_cell[cell.name]
        task = Task(stop=stop, emit=run.posting(run.emit), new_tag=run.tags.new, hide=run.recording.mask.add)

        def prepare_on(station: Station) -> None:
            result: Prepared = None
            try:
                result = station.berth(cell, task)
            except (MachineError, StepError) as trouble:
                result = trouble
            except Stopped:
                pass
            run.post(done, station.name, result)

        for station in stations:
            run.in_thread(partial(prepare_on, station))
        return len(stations)

    def _on_sight(self, host: str, sighting: Sighting) -> None:
        before, self._sightings[host] = self._sightings.get(host), sighting
        self._run.scheduler.observe(host, sighting.view)
        self._run.changed = True
        for name in sighting.view.withheld:
            known = before and name in before.view.withheld and before.holders[name] == sighting.holders[name]
            if not known and self._matters(host, name) and (host, name) not in self._run.quarantined:
                self._tell_of_withheld(host, name, sighting)
        for name in sighting.view.busy:
            self._run.say_once("info", f"{name} on {host} is busy with {sighting.holders[name]}")

    def _tell_of_withheld(self, host: str, name: str, sighting: Sighting) -> None:
        self._run.say_once("warning", f"{name} on {host} is not used: it is {sighting.holders[name]}")
        if (vendor := vendor_of(name)) in VENDORS:
            card = Withheld(host=host, vendor=vendor, device=id_of(name), quarantined=name in sighting.quarantined)
            self._run.emit(CardWithheld(card=card))

    def _matters(self, host: str, name: str) -> bool:
        """A card that no runner of this run may use is none of its concern."""
        kind = vendor_of(name)
        return kind not in VENDORS or any(
            runner.vendor == kind
            and (not isinstance(runner.devices, tuple) or name in (device_name(kind, n) for n in runner.devices))
            for runner in self._hosts[host][1]
        )

    def widest_now(self, berths: Mapping[str, Berth]) -> int:
        """The widest lease that needs no sick or busy card; or else 1, where a busy one is worth waiting for."""
        views = [(berth.reach, self._sightings[host].view) for host, berth in berths.items()]
        return max((reach.widest(view.withheld | view.busy) for reach, view in views), default=0) or max(
            (min(1, reach.widest(view.withheld)) for reach, view in views), default=0
        )

    def hosts_for(self, berths: Mapping[str, Berth], width: int) -> dict[str, int]:
        """Those that can hold a lease of that width without a withheld card, each with its number of devices."""
        reaches = {host: berth.reach for host, berth in berths.items()}
        return {
            host: len(reach.devices)
            for host, reach in reaches.items()
            if reach.widest(self._sightings[host].view.withheld) >= width
        }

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
            faults += [f"{name} on {host}{SET_ASIDE}{why}" for name, why in berth.set_aside.items()]
            split = [name for name in names if name not in berth.allotment.reach.devices and name not in seen.holders]
            faults += [f"{name} on {host} is split into vNPUs" for name in split]
        return "; ".join(faults)

    def post_claims(self) -> None:
        """Tells other runs what we wait for, and the user who has it."""
        for host, seen in self._sightings.items():
            claims = self._run.scheduler.claims(host)
            self._stations[host].claim(claims.values())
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
        """Once every worker has ended. A slow host does not keep the others waiting."""
        closing = [threading.Thread(target=station.close, daemon=True) for station in self._stations.values()]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()
