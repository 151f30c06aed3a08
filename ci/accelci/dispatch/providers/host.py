"""A machine on which accelci leases the cards itself: this one, or one that it reaches by SSH."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from accelci.agent import wire
from accelci.backends.base import Task
from accelci.backends.registry import Backends
from accelci.cleanup import reaper
from accelci.cleanup.exit_guard import ExitGuard
from accelci.config.settings import Runner
from accelci.dispatch.health.monitor import CardMonitor
from accelci.dispatch.health.recovery import note_relapses, review_quarantines
from accelci.dispatch.messages import AcquireLease, HostLost, HostSurveyed, Noticed
from accelci.dispatch.providers.base import RunContext, SharedProvider
from accelci.dispatch.providers.devices import eligible_devices, fit_for
from accelci.dispatch.providers.host_lease import HostLease, HostTarget
from accelci.dispatch.providers.lease_manager import LeaseManager
from accelci.dispatch.providers.toolkit import load_toolkit
from accelci.errors import MachineError
from accelci.events import DevicesFound
from accelci.hosts.base import Host
from accelci.hosts.devices import devices_of
from accelci.hosts.quarantines import Quarantines
from accelci.plan.cells import Cell
from accelci.scheduler.resources import device_name, id_of, vendor_of
from accelci.scheduler.shapes import Claim
from accelci.suites.context import Recorder
from accelci.vendors import VENDORS


class HostProvider(SharedProvider):
    """Owns a run's use of one host: its backends, its lease manager, its card monitors and its exit guard."""

    def __init__(self, run: RunContext, host: Host, runners: Sequence[Runner]) -> None:
        self._run, self._host, self.name = run, host, host.name
        self._manager = LeaseManager(host, run.tags, run.id, self._post_survey, self._post_loss)
        self._backends = Backends(host, run.run_folders, run.options.untrusted)
        self._in_use = [self._backends.of(runner) for runner in runners]
        self._note: wire.Message = {}  # what the reaper needs
        self._guard: ExitGuard | None = None
        self._lock = threading.Lock()
        self._failed: dict[str, MachineError] = {}  # by vendor: a tool that hangs is not waited for once per cell
        self._lifting = [runner for runner in runners if runner.lift_quarantine_after and not run.options.untrusted]
        self._reviewed: set[str] = set()  # the quarantined cards that this run has checked
        self._eligible: set[str] = set()  # the cards that some target has

    def _post_loss(self, error: MachineError) -> None:
        self._run.post(HostLost(self.name, error.cause))

    def _post_survey(self, survey: HostSurveyed) -> None:
        """A quarantine that this run may still lift is not reported until a cell could lease the card."""
        undecided = {
            name
            for name in survey.quarantined - self._eligible
            if any(runner.may_use(vendor_of(name), id_of(name)) for runner in self._lifting)
        }
        view = replace(survey.view, withheld=survey.view.withheld - undecided)
        self._run.post(replace(survey, view=view, quarantined=survey.quarantined - undecided))

    def _monitor_of(self, vendor: str) -> CardMonitor:
        manager = self._manager
        with self._lock:
            if not manager.is_open:
                cores = self._host.cores()
                self._note = {key: value for backend in self._in_use for key, value in backend.note().items()}
                self._guard = self._guard or reaper.guard_run(self._host, self._run.tags.run, self._note)
                manager.open(self._note, cores)
            if vendor not in manager.monitors and vendor not in self._failed:
                try:
                    manager.monitors = manager.monitors | {vendor: CardMonitor(self._host, VENDORS[vendor])}
                except MachineError as error:
                    self._failed[vendor] = error
            if vendor in self._failed:
                raise self._failed[vendor]
            return manager.monitors[vendor]

    def prepare(self, cell: Cell, task: Task) -> HostTarget:
        host, runner, monitor = self._host, cell.runner, self._monitor_of(cell.runner.vendor)
        vendor, found = monitor.vendor, monitor.devices
        driver = vendor.driver_version(host, found)
        lifts = runner in self._lifting
        quarantined = Quarantines(host).all() if lifts or (runner.devices is None and vendor.name != "cpu") else {}
        if lifts:
            note_relapses(host, monitor, quarantined)
        devices = fit_for(cell, host, devices_of(runner, host, found, quarantined), driver)
        ids = tuple(device.id for device in devices)
        task.emit(DevicesFound(runner=cell.info.runner, host=host.name, vendor=vendor.name, devices=ids))
        monitor.expect(devices)
        monitor.busy_timeout = max(monitor.busy_timeout, runner.busy_timeout)
        launcher = self._backends.of(runner).prepare(cell.info.suite, cell.suite, task, self._run.plan.build_key(cell))
        eligible, warning = eligible_devices(cell, host, vendor, devices, launcher.runtimes)
        if warning:
            self._run.post(Noticed("warning", warning))
        models = ", ".join(sorted({device.model for device in devices if device.model}))
        versions = {"model": models, "driver": driver, "image": launcher.image_digest}
        target = HostTarget(
            cell=cell,
            host=self.name,
            eligible=eligible,
            python=launcher.python,
            tree=launcher.tree,
            versions={name: version for name, version in versions.items() if version},
            in_place=launcher.runtimes is None,
            launcher=launcher,
            monitor=monitor,
        )
        if lifts:
            with self._lock, contextlib.suppress(MachineError):
                probe = partial(self._passes_probe, target, task.stop)
                review_quarantines(host, monitor, target, self._reviewed, probe, task.emit)
        if self._lifting:
            self._manager.survey()  # or a survey from before the review could be taken for its result
            self._eligible.update([device_name(vendor.name, device) for device in ids])
            self._manager.forget_survey()
        self._manager.survey()
        return target

    def _passes_probe(self, target: HostTarget, stop: threading.Event, name: str) -> bool | None:
        """For a card in quarantine, or a slice of one. None where another holder has it."""
        if (lease := HostLease.take(self._manager, target, [name], [name])) is None:
            return None
        try:
            bare = lease.bare_context(lease.start_agent(stop), cast(Recorder, None))  # a probe records nothing
            context = replace(bare, env={**bare.env, **load_toolkit(lease, bare).variables})
            return not lease.health.probe(context, lease.devices)
        finally:
            lease.release()

    def acquire(self, request: AcquireLease, stop: threading.Event) -> HostLease | None:
        assert isinstance(request.target, HostTarget)
        try:
            with contextlib.ExitStack() as unless_admitted:
                if lease := HostLease.take(self._manager, request.target, request.devices, request.resources):
                    unless_admitted.callback(lease.release)
                    if lease.admit():
                        unless_admitted.pop_all()
                        return lease
                return None
        except MachineError:
            self._manager.check_host()
            raise

    def post_claims(self, claims: frozenset[Claim]) -> None:
        self._manager.post_claims(claims)

    def survey_again(self) -> None:
        self._manager.forget_survey()

    def close(self) -> None:
        """Where something is left, the exit guard tries again after accelci has exited."""
        if not self._guard:
            return
        try:
            clean = not reaper.remove_containers(self._host, self._run.tags.run, self._note, ours=True)
        except MachineError:
            clean = not self._backends.reached_engine
        self._manager.close(clean=clean)
        if clean:
            self._guard.dismiss()
