"""One host's part in a run: getting it ready for cells."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial

from accelci.backends.base import Backend, Task
from accelci.dispatch.allotment import allot, devices_of, fit_for
from accelci.dispatch.berths import Berth
from accelci.dispatch.cards import CardWatch
from accelci.dispatch.context import RunContext
from accelci.dispatch.keeper import Keeper, Sighting
from accelci.dispatch.recovery import review_quarantines
from accelci.errors import MachineError
from accelci.events import DevicesFound
from accelci.hosts.base import Host
from accelci.plan.cells import Cell
from accelci.vendors import VENDORS


class Station:
    def __init__(
        self,
        run: RunContext,
        keeper: Keeper,
        on_sight: Callable[[str, Sighting], None],
        on_trouble: Callable[[str, MachineError], None],
    ) -> None:
        """The two handlers are called in the loop's thread, with the host's name."""
        self.keeper = keeper
        self.host: Host = keeper.host
        self._run = run
        self._on_sight = run.posting(partial(on_sight, self.host.name))
        self._on_trouble = run.posting(partial(on_trouble, self.host.name))
        self._lock = threading.Lock()
        self._opened = False
        self._failed: dict[str, MachineError] = {}  # a tool that hangs is not waited for once per cell
        self._reviewed: set[str] = set()

    def _watch(self, vendor: str) -> CardWatch:
        with self._lock:
            if not self._opened:
                self._run.post(self._run.scheduler.add_host, self.host.name, self.host.cores())
                self.keeper.open(self._on_sight, self._on_trouble)
                self._opened = True
            if vendor not in self.keeper.watches and vendor not in self._failed:
                try:
                    self.keeper.watches = self.keeper.watches | {vendor: CardWatch(self.host, VENDORS[vendor])}
                except MachineError as trouble:
                    self._failed[vendor] = trouble
            if vendor in self._failed:
                raise self._failed[vendor]
            return self.keeper.watches[vendor]

    def berth(self, cell: Cell, backend: Backend, task: Task) -> Berth:
        """In a thread of its own. Raises MachineError, StepError or Stopped."""
        host, runner, watch = self.host, cell.runner, self._watch(cell.runner.vendor)
        vendor, found = watch.vendor, watch.devices
        driver = vendor.driver_version(host, found)
        devices = fit_for(cell, host, devices_of(runner, host, found), driver)
        ids = tuple(device.id for device in devices)
        task.emit(DevicesFound(runner=cell.info.runner, host=host.name, vendor=vendor.name, devices=ids))
        watch.expect(devices)
        watch.busy_timeout = max(watch.busy_timeout, runner.busy_timeout)
        workplace = backend.prepare(cell.info.suite, cell.suite, task)
        allotment = allot(cell, host, vendor, found, devices, workplace.runtimes)
        if allotment.warning:
            self._run.post(self._run.say_once, "warning", allotment.warning)
        models = ", ".join(sorted({device.model for device in devices if device.model}))
        versions = {"model": models, "driver": driver, "image": workplace.image_digest}
        berth = Berth(
            cell=cell,
            keeper=self.keeper,
            watch=watch,
            workplace=workplace,
            allotment=allotment,
            versions={name: version for name, version in versions.items() if version},
        )
        if runner.lift_quarantine_after and not self._run.options.untrusted:
            with self._lock, contextlib.suppress(MachineError):
                review_quarantines(berth, task, self._reviewed)
        self.keeper.report()
        return berth
