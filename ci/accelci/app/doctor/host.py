"""The checks that need no lease. They reach the machine only through `Host`."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

from accelci.app.devices import devices_on
from accelci.app.doctor.findings import Finding
from accelci.app.doctor.nodes import check_nodes
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.devices import devices_of
from accelci.hosts.locks import LockFolder, new_run_tag
from accelci.hosts.quarantines import lift_command
from accelci.model import Device
from accelci.vendors import VENDORS


@dataclass
class _LoggedHost:
    """A host whose tools' answers are kept for the bundle."""

    host: Host
    tool_log: list[str]

    def run_tool(self, argv: Sequence[str]) -> str:
        output = self.host.run_tool(argv)
        self.tool_log.append(f"{self.host.name}$ {' '.join(argv)}\n{output}")
        return output

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        return self.host.owning_groups(paths)

    def cores(self) -> int:
        return self.host.cores()


def check_host(host: Host, runner: Runner, tool_log: list[str]) -> Generator[Finding, None, Sequence[Device] | None]:
    """Returns the runner's cards, or None where no lease can be had. Raises MachineError where it is out of reach."""
    host.check()
    locks = yield from _lock_folder(host)
    if runner.vendor == "cpu":
        return () if locks else None
    return (yield from _cards(host, runner, tool_log, locks=locks))


def _lock_folder(host: Host) -> Generator[Finding, None, bool]:
    try:
        if hold := LockFolder(host).hold("claims", new_run_tag(), (), {}):
            hold.release()
    except MachineError as error:
        yield Finding("problem", "lock folder", str(error))
        return False
    yield Finding("ok", "lock folder", "this user can hold a record in it")
    return True


def _cards(
    host: Host, runner: Runner, tool_log: list[str], *, locks: bool
) -> Generator[Finding, None, Sequence[Device] | None]:
    vendor, machine = VENDORS[runner.vendor], _LoggedHost(host, tool_log)
    try:
        found = vendor.discover(machine)
        devices = devices_of(runner, host, found)
    except MachineError as error:
        yield Finding("problem", "tool", str(error))
        return None
    yield Finding("ok", "tool", f"it lists {len(found)} x {', '.join(sorted({device.model for device in found}))}")
    if driver := vendor.driver_version(machine, found):
        yield Finding("ok", "driver", driver)
    else:
        yield Finding("note", "driver", "the tool shows no version", "Leave `requires.driver` out for this host.")
    yield from check_nodes(host, runner, devices)
    if not locks:
        return None
    inventory = devices_on(host, [runner])
    yield from (Finding("problem", "cards", str(error)) for error in inventory.errors)
    rows = inventory.devices
    for row in rows:
        if row.state == "quarantined":
            lift = lift_command(host, row.vendor, row.id)
            yield Finding("problem", "cards", f"device {row.id} is {row.quarantine}", f"Once it is mended: {lift}")
        elif row.state == "sick":
            reset = next((vendor.reset_command(device) for device in devices if device.id == row.id), None)
            remedy = f"Leave it out of the runner's `devices`, or {f'reset it: {reset}' if reset else 'see `dmesg`.'}"
            yield Finding("problem", "cards", f"device {row.id} is sick: {row.health}", remedy)
        elif row.state == "busy":
            remedy = "Stop that process, or leave the card out of the runner's `devices`."
            yield Finding("note", "cards", f"device {row.id} is busy with {row.holder}", remedy)
    free = sum(row.state == "free" for row in rows)
    if free:
        yield Finding("ok", "cards", f"{free} of {len(rows)} are free")
    else:
        yield Finding("problem", "cards", "none is free to test", "Try again once `accelci devices` shows a free one.")
    return devices if free else None
