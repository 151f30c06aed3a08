"""A lease on a host: records in the host's lock folder, and the agent that a backend starts on its cards."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from accelci.backends.base import Launch, Launcher
from accelci.dispatch.health.diagnosis import CardHealth
from accelci.dispatch.health.monitor import CardMonitor
from accelci.dispatch.providers.base import Lease
from accelci.dispatch.providers.lease_manager import LeaseManager, LeaseRecord
from accelci.dispatch.targets import Target
from accelci.errors import MachineError
from accelci.model import Device
from accelci.protocol.client import AgentClient, Channel
from accelci.scheduler.resources import chip_of
from accelci.vendors.base import ContainerAccess


@dataclass(frozen=True, kw_only=True)
class HostTarget(Target):
    """With what its leases need."""

    launcher: Launcher
    monitor: CardMonitor


class HostLease(Lease):
    """Owns the records that keep other runs off its cards, and the channel to its worker's agent."""

    health: CardHealth

    def __init__(self, manager: LeaseManager, target: HostTarget, names: Sequence[str], record: LeaseRecord) -> None:
        self._manager, self._monitor, self._records = manager, target.monitor, [record]
        self._channel: Channel | None = None
        self._survivors: str | None = None
        super().__init__(target, target.launcher, names, record.hold.ports)
        self.health = CardHealth(
            host=manager.host,
            monitor=target.monitor,
            probe_script=target.cell.runner.probe,
            sees_host=target.launcher.sees_host,
            whole_chips=all(chip_of(name) == name for name in names),
            post_survey=manager.survey,
        )

    @classmethod
    def take(
        cls, manager: LeaseManager, target: HostTarget, names: Sequence[str], resources: Collection[str]
    ) -> "HostLease | None":
        record = manager.take(resources, target.cell.name)
        return cls(manager, target, names, record) if record else None

    def admit(self) -> bool:
        """Whether its cards are healthy, and nothing outside accelci uses them."""
        slices = self.target.eligible.slices
        static = any(slices[name].static is not None for name in self.names if name in slices)
        if self.names and not self._manager.admits(self._records[0], self._monitor, self.names, static=static):
            return False
        self.health.checked_for, self.devices = self._monitor.changed_at, self.devices_named(self.names)
        return True

    def devices_named(self, names: Sequence[str]) -> list[Device]:
        return [*map(self._monitor.latest, super().devices_named(names))]

    def _access(self, names: Sequence[str]) -> ContainerAccess:
        piece = self.target.eligible.slices.get(names[0]) if names else None
        template, static = (piece.template, piece.static) if piece else (None, None)
        runtime = self.target.cell.runner.runtime
        return self.vendor.container_access(
            self.devices_named(names), runtime=runtime, template=template, static=static
        )

    def _card_variables(self, names: Sequence[str]) -> dict[str, str]:
        variables = self.vendor.environment(self.devices_named(names), sees_host=self.launcher.sees_host)
        return variables | ({} if self.launcher.runtimes is None else dict(self._access(names).env))

    def point_at_cards(self, env: dict[str, str], agent: AgentClient, names: Sequence[str]) -> dict[str, str]:
        return env | self._card_variables(names)

    def start_agent(self, stop: threading.Event) -> AgentClient:
        record, names = self._records[0], self.names
        launch = Launch(
            tag=record.tag, access=self._access(names), env=self._card_variables(names), remember=record.hold.add_note
        )
        try:
            self._channel = self.launcher.start(launch)
        except MachineError:
            self.health.check_device_nodes(self.devices)
            raise
        return AgentClient(self._channel, stop)

    def stop_agent(self) -> str | None:
        channel, self._channel = self._channel, None
        try:
            self._survivors = channel.close() if channel else self._survivors
        except MachineError as error:
            self._survivors = str(error)
        return self._survivors

    def extend(self, names: Sequence[str], resources: Collection[str]) -> bool:
        if resources:
            if not (record := self._manager.take(resources, self.target.cell.name, extends=self._records[0])):
                return False
            self._records.append(record)
        return super().extend(names, resources)

    def check_held(self) -> None:
        if not all(record.hold.alive for record in self._records):
            raise MachineError("the holder of the lease has died")

    def diagnose_failure(self) -> None:
        self._manager.check_host()

    def release(self) -> None:
        survivors = self.stop_agent()
        for record in self._records:
            self._manager.give_back(record, survivors)
