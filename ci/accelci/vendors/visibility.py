"""The values of the two variables that each make has: one filters a process, one instructs a container runtime."""

from collections.abc import Sequence

from accelci.model import Device


def process_filter(devices: Sequence[Device], *, sees_host: bool) -> str:
    """Logical ids, ascending. A container numbers the nodes it was given from 0. Empty hides every card."""
    ids = sorted(device.logical_id for device in devices) if sees_host else range(len(devices))
    return ",".join(map(str, ids))


def runtime_request(devices: Sequence[Device]) -> str:
    """Physical ids. Always set, since an image may ask the runtime for every card."""
    return ",".join(map(str, sorted(device.id for device in devices))) or "void"
