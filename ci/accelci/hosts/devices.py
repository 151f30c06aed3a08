"""Which of a host's devices a runner may use, and whether something else uses one."""

from collections.abc import Collection, Sequence

from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.model import Device
from accelci.vendors.base import Vendor


def devices_of(
    runner: Runner, host: Host, found: Sequence[Device], quarantined: Collection[str] = ()
) -> tuple[Device, ...]:
    """Those of a host's devices that a runner may use.

    A card that has fallen off the bus still counts for the runner's width, if its list or a quarantine tells of it.
    """
    if isinstance(runner.devices, int):
        return tuple(Device(id=slot, logical_id=slot, model="cpu") for slot in range(runner.devices))
    by_id = {device.id: device for device in found}
    if runner.devices is None:
        ours = {int(name.partition(":")[2]) for name in quarantined if name.partition(":")[0] == runner.vendor != "cpu"}
        return tuple(by_id.get(number) or missing_device(number) for number in sorted(by_id.keys() | ours))
    if by_id.keys().isdisjoint(runner.devices):
        raise MachineError(
            f"{host.name} has none of the runner's {runner.vendor} devices {list(runner.devices)}, "
            f"but {sorted(by_id)}. See `accelci devices`."
        )
    return tuple(by_id.get(number) or missing_device(number) for number in sorted(runner.devices))


def missing_device(number: int) -> Device:
    return Device(id=number, logical_id=number, model="", health="missing", sick=True)


def use_of(vendor: Vendor, device: Device) -> str | None:
    """What shows that something is using the device. The tools omit some processes, such as other containers'."""
    if device.processes:
        return f"pid {', '.join(map(str, device.processes))}"
    if (device.memory_used_mb or 0) > vendor.idle_memory_mb:
        return f"an unlisted process ({device.memory_used_mb} MB)"
    return None
