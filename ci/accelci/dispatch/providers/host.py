"""A machine on which accelci leases the cards itself: this one, or one that it reaches by SSH."""

import contextlib
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

from accelci.agent import wire
from accelci.backends.base import Launch, Launcher, Task, placed
from accelci.backends.registry import Backends
from accelci.causes import Why
from accelci.cleanup import reaper
from accelci.cleanup.exit_guard import ExitGuard
from accelci.config.settings import Runner, Suite
from accelci.dispatch.health.diagnosis import CardHealth
from accelci.dispatch.health.monitor import CardMonitor, note_relapses, review_quarantines
from accelci.dispatch.messages import AcquireLease, HostSurveyed, NodePlace, Noticed
from accelci.dispatch.providers.base import Lease, RunContext, SharedProvider, load_toolkit
from accelci.dispatch.providers.devices import eligible_devices, fit_for
from accelci.dispatch.providers.lease_manager import LeaseManager
from accelci.dispatch.targets import Target
from accelci.errors import MachineError
from accelci.events import DevicesFound
from accelci.hosts.base import Host
from accelci.hosts.devices import Quarantines, devices_of
from accelci.hosts.locks import RecordHolder
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.protocol.client import AgentClient, Channel
from accelci.scheduler.resources import chip_of, device_name, id_of, vendor_of
from accelci.scheduler.shapes import Claim
from accelci.suites.base import Recorder
from accelci.vendors import VENDORS, hiding_variables
from accelci.vendors.base import ContainerAccess

_ANNOUNCE_SECONDS = 1.0  # each adds a line to the lease's record


@dataclass(frozen=True, kw_only=True)
class HostTarget(Target):
    """With what its leases need."""

    launcher: Launcher
    monitor: CardMonitor


def _moved(suite: Suite, workspace: Path) -> Suite:
    """With the paths that it has in a workspace."""
    paths = [
        str(placed(workspace, Path(path))) if Path(path).is_relative_to(suite.source) else path for path in suite.paths
    ]
    tops = {"source": placed(workspace, suite.source), "root": placed(workspace, suite.root)}
    return suite.model_copy(update={**tops, "paths": tuple(paths)})


class HostLease(Lease):
    """Owns the records that keep other runs off its cards, and the channel to its worker's agent."""

    health: CardHealth

    def __init__(self, manager: LeaseManager, target: HostTarget, names: Sequence[str], record: RecordHolder) -> None:
        self._manager, self._monitor, self._records = manager, target.monitor, [record]
        self._channel: Channel | None = None
        self._survivors: str | None = None
        self._announced = 0.0
        self._note: wire.Message = {}  # what a reaper needs to find its processes
        super().__init__(target, target.launcher, names, record.ports)
        self.health = CardHealth(
            host=manager.host,
            tag=record.tag,
            monitor=target.monitor,
            probe_script=target.cell.runner.probe,
            sees_host=target.launcher.sees_host,
            whole_chips=all(chip_of(name) == name for name in names),
            post_survey=manager.survey,
        )

    @classmethod
    def take(
        cls,
        manager: LeaseManager,
        target: HostTarget,
        names: Sequence[str],
        resources: Collection[str],
        *,
        ports: bool = True,
        node: NodePlace | None = None,
    ) -> "HostLease | None":
        record = manager.take(resources, target.cell.name, ports=ports, node=node)
        return cls(manager, target, names, record) if record else None

    def admit(self, stop: threading.Event) -> bool:
        """Whether its cards are healthy, and nothing outside accelci uses them."""
        slices = self.target.eligible.slices
        static = any(slices[name].static is not None for name in self.names if name in slices)
        if self.names and not self._manager.admits(self._records[-1], self._monitor, self.names, stop, static=static):
            return False
        self.health.checked_for, self.devices = self._monitor.changed_at, self.devices_named(self.names)
        return True

    def devices_named(self, names: Sequence[str]) -> list[Device]:
        return [*map(self._monitor.latest, super().devices_named(names))]

    def _access(self, names: Sequence[str]) -> ContainerAccess:
        piece = self.target.eligible.slices.get(names[0]) if names else None
        template, static = (piece.template, piece.static) if piece else (None, None)
        runner = self.target.cell.runner
        access = self.vendor.container_access(
            self.devices_named(names), runtime=runner.runtime, template=template, static=static
        )
        network_nodes = access.network_nodes if runner.network == "host" else ()
        return replace(access, optional_nodes=(*access.optional_nodes, *network_nodes))

    def _card_variables(self, names: Sequence[str]) -> dict[str, str]:
        variables = self.vendor.environment(self.devices_named(names), sees_host=self.launcher.sees_host)
        if not names or self.vendor.name == "cpu":  # an image may ask its runtime for every card
            variables = {**hiding_variables(), **variables}
        return variables | (dict(self._access(names).env) if self.launcher.contained else {})

    def point_at_cards(self, env: dict[str, str], agent: AgentClient, names: Sequence[str]) -> dict[str, str]:
        return env | self._card_variables(names)

    def start_agent(self, stop: threading.Event, shown: Sequence[str] = ()) -> AgentClient:
        record, names = self._records[0], self.names or shown
        launch = Launch(
            tag=record.tag, access=self._access(names), env=self._card_variables(names), remember=self._remember
        )
        try:
            self._channel = self.launcher.start(launch)
        except MachineError:
            self.health.check_device_nodes(self.devices)
            raise
        return AgentClient(self._channel, stop)

    def _remember(self, note: wire.Message) -> None:
        """In each record, since a reaper frees the cards of one without looking at the others."""
        self._note |= note
        for record in self._records:
            record.add_note(note)

    def stop_agent(self) -> str | None:
        channel, self._channel = self._channel, None
        try:
            self._survivors = channel.close() if channel else self._survivors
        except MachineError as error:
            self._survivors = str(error)
        return self._survivors

    def extend(self, names: Sequence[str], resources: Collection[str], stop: threading.Event) -> bool:
        if resources:
            if not (record := self._manager.take(resources, self.target.cell.name, extends=self._records[0])):
                return False
            self._records.append(record)
            record.add_note(self._note)
        if self.names:
            return True
        self.names = names
        return self.admit(stop)

    def switch_to(self, target: Target) -> None:
        assert isinstance(target, HostTarget)
        self.target, self.launcher = replace(target, eligible=self.target.eligible), target.launcher

    def take_host(self, stop: threading.Event) -> None:
        self.stop_agent()  # it would not bear the silence
        self._manager.take_host(self._records[0], self.target.cell.runner.busy_timeout, stop)

    def check_held(self) -> None:
        if not all(record.alive for record in self._records):
            raise MachineError("the holder of the lease has died")

    def announce_order(self) -> None:
        if time.time() > self._announced + _ANNOUNCE_SECONDS:
            self._announced = time.time()
            self._records[-1].add_note({"ordered": self._announced})

    def check_host(self) -> None:
        self._manager.check_host()

    def release(self) -> None:
        survivors = self.stop_agent()
        for record in self._records:
            self._manager.give_back(record, survivors)


class HostProvider(SharedProvider):
    """Owns a run's use of one host: its backends, its lease manager, its card monitors and its exit guard."""

    def __init__(self, run: RunContext, host: Host, runners: Sequence[Runner]) -> None:
        self._run, self._host, self.name = run, host, host.name
        self._manager = LeaseManager(host, run, self._post_survey)
        self._backends = Backends(host, runners, run.run_folders, run.options.fork)
        self._note: wire.Message = {}  # what the reaper needs
        self._guard: ExitGuard | None = None
        self._lock = threading.Lock()
        self._failed: dict[str, MachineError] = {}  # by vendor: a tool that hangs is not waited for once per cell
        self._lifting = [runner for runner in runners if runner.lift_quarantine_after and not run.options.fork]
        self._reviewed: set[str] = set()  # the quarantined cards that this run has checked
        self._eligible: set[str] = set()  # the cards that some target has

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
                self._note = self._backends.note()
                self._guard = self._guard or reaper.guard_run(self._host, self._run.tags.run, self._note)
                manager.open(self._note, cores)
            if manager.drain:  # its tool may show only some of the cards now
                raise MachineError(Why.HOST_DRAINED(host=self.name, drain=manager.drain))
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
        launcher = self._backends.of(runner).prepare(
            cell.info.suite, cell.suite, task, self._run.plan.workspace_of(cell)
        )
        eligible, warning = eligible_devices(cell, host, vendor, devices, launcher.runtimes)
        if warning:
            self._run.post(Noticed("warning", warning))
        models = ", ".join(sorted({device.model for device in devices if device.model}))
        versions = {"model": models, "driver": driver, "image": launcher.image_digest}
        target = HostTarget(
            cell=replace(cell, suite=_moved(cell.suite, launcher.workspace)),
            host=self.name,
            eligible=eligible,
            python=launcher.python,
            tree=launcher.tree,
            versions={name: version for name, version in versions.items() if version},
            workspace=launcher.workspace,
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
                wanted = request.target, request.devices, request.resources
                if lease := HostLease.take(self._manager, *wanted, ports=request.needs_ports, node=request.node):
                    unless_admitted.callback(lease.release)
                    if lease.admit(stop):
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

    def forget(self) -> None:
        """In place of `close`, once all that it had on the host has been reaped."""
        self._backends.close()
        self._manager.close(clean=False)
        if self._guard:
            self._guard.dismiss()

    def close(self) -> None:
        """Where something is left, the exit guard tries again after accelci has exited."""
        if not self._guard:
            return
        try:
            clean = not reaper.remove_containers(self._host, self._run.tags.run, self._note, ours=True)
        except MachineError:
            clean = not self._backends.reached_engine
        self._backends.close()
        self._manager.close(clean=clean)
        if clean:
            self._guard.dismiss()
