"""A cell's place on one host: its devices there, and the workplace that starts its workers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from accelci.backends.base import Workplace
from accelci.backends.credentials import without_credentials
from accelci.config.settings import Runner
from accelci.dispatch.keeper import Keeper
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.link import Link
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.suites.base import Kind
from accelci.vendors import VENDORS


def resource_name(vendor: str, device: Device) -> str:
    return f"{vendor}:{device.id}"


def devices_of(runner: Runner, host: Host, found: Sequence[Device]) -> tuple[Device, ...]:
    """Those of a host's devices that a runner may use."""
    if runner.devices is None:
        return tuple(found)
    if isinstance(runner.devices, int):
        return tuple(Device(id=slot, logical_id=slot, model="cpu") for slot in range(runner.devices))
    by_id = {device.id: device for device in found}
    if by_id.keys().isdisjoint(runner.devices):
        raise MachineError(
            f"{host.name} has none of the runner's {runner.vendor} devices {list(runner.devices)}, "
            f"but {sorted(by_id)}. See `accelci devices`."
        )
    # A card that has fallen off the bus still counts for the runner's width.
    missing = {n: Device(id=n, logical_id=n, model="", health="missing", sick=True) for n in runner.devices}
    return tuple(by_id.get(number, missing[number]) for number in sorted(runner.devices))


@dataclass(frozen=True, kw_only=True)
class Berth:
    keeper: Keeper
    workplace: Workplace
    devices: dict[str, Device]  # by resource name, the sick ones too

    @property
    def healthy(self) -> list[str]:
        return [name for name, device in self.devices.items() if not device.sick]

    def vendor_variables(self, cell: Cell, devices: Sequence[Device]) -> dict[str, str]:
        return VENDORS[cell.runner.vendor].environment(devices, sees_host=self.workplace.sees_host)

    def environment(self, cell: Cell, kind: Kind, link: Link, devices: Sequence[Device]) -> dict[str, str]:
        """A test's variables. The lease's own win, since a hard-coded card or port would break it."""
        host = without_credentials(os.environ) if cell.runner.secrets else {}
        users = {name: host[name] for name in cell.runner.secrets if name in host} | cell.runner.env | cell.suite.env
        leased = self.vendor_variables(cell, devices) | {
            "ACCELCI_DEVICES": ",".join(str(device.id) for device in devices),
            "ACCELCI_DEVICE_COUNT": str(len(devices)),
            "ACCELCI_VENDOR": cell.runner.vendor,
            "ACCELCI_SOURCE": str(cell.suite.source),
        }
        env = link.environ | {"MASTER_ADDR": "127.0.0.1", "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"} | users
        env |= self.workplace.environment(env) | leased
        env |= {name: value for name, value in kind.environment(env, len(devices)).items() if name not in users}
        env.pop("MASTER_PORT", None)  # the agent picks a free one from the lease's block
        if not env.get("PYTHONHASHSEED", "").isdigit():
            env["PYTHONHASHSEED"] = "0"  # or ids that come from sets would differ between workers
        watcher = f"{link.folder}/accelci_agent/site"
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [watcher, env.get("PYTHONPATH")]))
        return env
