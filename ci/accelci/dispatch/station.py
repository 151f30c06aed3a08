"""One host's part in a run: getting it ready for cells, and clearing it afterwards."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from accelci.agent.wire import Message
from accelci.backends.base import Task
from accelci.backends.registry import Backends
from accelci.cleanup.reaper import remove_containers
from accelci.config.settings import Runner
from accelci.dispatch.berths import Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.health.monitor import CardWatch
from accelci.dispatch.janitor import Janitor
from accelci.dispatch.keeper import Keeper, Sighting
from accelci.dispatch.providers.devices import allot, fit_for
from accelci.dispatch.recovery import note_relapses, review_quarantines
from accelci.errors import MachineError
from accelci.events import DevicesFound
from accelci.hosts.base import Host
from accelci.hosts.devices import devices_of
from accelci.hosts.quarantines import Quarantines
from accelci.plan.cells import Cell
from accelci.results.folder import REPORTS
from accelci.scheduler.resources import device_name, id_of, vendor_of
from accelci.scheduler.shapes import Claim
from accelci.vendors import VENDORS


class Station(Protocol):
    """One host, to the scheduler. Before its first berth it adds itself there, and reports a sighting."""

    name: str

    def berth(self, cell: Cell, task: Task) -> Berth:
        """In a thread of its own. Raises MachineError, StepError or Stopped."""

    def claim(self, claims: Iterable[Claim]) -> None:
        """Tells other runs what this one waits for."""

    def close(self) -> None:
        """Once every worker has ended, in a thread of its own."""


class HostStation:
    def __init__(
        self,
        run: RunContext,
        host: Host,
        runners: Sequence[Runner],
        on_sight: Callable[[str, Sighting], None],
        on_trouble: Callable[[str, MachineError], None],
    ) -> None:
        """The two handlers are called in the loop's thread, with the host's name."""
        self.host, self.name = host, host.name
        self.keeper = Keeper(host, run.tags, run.id)
        run_folders = [run.recording.folder.path.resolve(), REPORTS.resolve()]
        self._backends = Backends(host, run_folders, run.options.untrusted)
        self._in_use = [self._backends.of(runner) for runner in runners]
        self._note: Message = {}
        self._janitor: Janitor | None = None
        self._run = run
        self._on_sight = run.posting(partial(on_sight, self.host.name))
        self._on_trouble = run.posting(partial(on_trouble, self.host.name))
        self._lock = threading.Lock()
        self._opened = False
        self._failed: dict[str, MachineError] = {}  # a tool that hangs is not waited for once per cell
        self._reviewed: set[str] = set()
        self._lifting = [runner for runner in runners if runner.lift_quarantine_after and not run.options.untrusted]
        self._allotted: set[str] = set()  # the cards that some berth has

    def _report(self, sighting: Sighting) -> None:
        """A quarantine that this run may yet lift is no news until a cell could lease the card."""
        open_cases = {name for name in sighting.quarantined - self._allotted if self._may_lift(name)}
        view = replace(sighting.view, withheld=sighting.view.withheld - open_cases)
        self._on_sight(replace(sighting, view=view, quarantined=sighting.quarantined - open_cases))

    def _may_lift(self, name: str) -> bool:
        return any(
            runner.vendor == vendor_of(name)
            and (not isinstance(runner.devices, tuple) or id_of(name) in runner.devices)
            for runner in self._lifting
        )

    def _watch(self, vendor: str) -> CardWatch:
        with self._lock:
            if not self._opened:
                self._run.post(self._run.scheduler.add_host, self.host.name, self.host.cores())
                self._note = {key: value for backend in self._in_use for key, value in backend.note().items()}
                self._janitor = self._janitor or Janitor(self.host, self._run.tags.run, self._note)
                self.keeper.open(self._note, self._report, self._on_trouble)
                self._opened = True
            if vendor not in self.keeper.watches and vendor not in self._failed:
                try:
                    self.keeper.watches = self.keeper.watches | {vendor: CardWatch(self.host, VENDORS[vendor])}
                except MachineError as trouble:
                    self._failed[vendor] = trouble
            if vendor in self._failed:
                raise self._failed[vendor]
            return self.keeper.watches[vendor]

    def berth(self, cell: Cell, task: Task) -> Berth:
        host, runner, watch = self.host, cell.runner, self._watch(cell.runner.vendor)
        vendor, found = watch.vendor, watch.devices
        driver = vendor.driver_version(host, found)
        lifts = runner in self._lifting
        quarantined = Quarantines(host).all() if lifts or (runner.devices is None and vendor.name != "cpu") else {}
        if lifts:
            note_relapses(host, watch, quarantined)
        devices = fit_for(cell, host, devices_of(runner, host, found, quarantined), driver)
        ids = tuple(device.id for device in devices)
        task.emit(DevicesFound(runner=cell.info.runner, host=host.name, vendor=vendor.name, devices=ids))
        watch.expect(devices)
        watch.busy_timeout = max(watch.busy_timeout, runner.busy_timeout)
        launcher = self._backends.of(runner).prepare(cell.info.suite, cell.suite, task, self._run.plan.build_key(cell))
        allotment = allot(cell, host, vendor, devices, launcher.runtimes)
        if allotment.warning:
            self._run.post(self._run.say_once, "warning", allotment.warning)
        models = ", ".join(sorted({device.model for device in devices if device.model}))
        versions = {"model": models, "driver": driver, "image": launcher.image_digest}
        berth = Berth(
            cell=cell,
            keeper=self.keeper,
            watch=watch,
            launcher=launcher,
            allotment=allotment,
            versions={name: version for name, version in versions.items() if version},
        )
        if lifts:
            with self._lock, contextlib.suppress(MachineError):
                review_quarantines(berth, task, self._reviewed)
        if self._lifting:
            self.keeper.report()  # or a sighting from before the review could be taken for its result
            self._allotted.update([device_name(vendor.name, device) for device in ids])
            self.keeper.look_again()
        self.keeper.report()
        return berth

    def claim(self, claims: Iterable[Claim]) -> None:
        self.keeper.claim(claims)

    def close(self) -> None:
        """Where something is left, the janitor tries again after accelci has exited."""
        if not self._janitor:
            return
        try:
            clean = not remove_containers(self.host, self._run.tags.run, self._note, ours=True)
        except MachineError:
            clean = not self._backends.reached_engine
        self.keeper.close(clean=clean)
        if clean:
            self._janitor.dismiss()
