"""No card: a host's cores, as slots."""

from collections.abc import Sequence

from accelci.model import Device
from accelci.vendors.base import ContainerAccess, Machine, Vendor


class Cpu(Vendor):
    """One slot for each core."""

    name = "cpu"

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        return tuple(Device(id=slot, logical_id=slot, model="cpu") for slot in range(machine.cores()))

    def container_access(self, devices: Sequence[Device], **_: object) -> ContainerAccess:
        return ContainerAccess()

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        return {}
