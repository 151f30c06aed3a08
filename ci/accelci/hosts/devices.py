"""Which of a host's devices may be used: those that a runner names, that nothing else uses, and not in quarantine."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass

from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.locks import LockFolder, Record
from accelci.masking.mask import MASK
from accelci.model import Device
from accelci.vendors.base import Vendor

_KIND = "quarantine"
_TRIES = 3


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


@dataclass(frozen=True, kw_only=True)
class Quarantine:
    """Why a card is out of use, since when, and who decided it."""

    reason: str
    since: float
    by: str  # "tool", "probe" or "hand"
    clean_checks: int = 0

    def __str__(self) -> str:
        return f"quarantined since {time.strftime('%Y-%m-%d %H:%M', time.localtime(self.since))}: {self.reason}"


def quarantines_in(records: Iterable[Record]) -> dict[str, Quarantine]:
    """One whose note cannot be read still holds."""
    found = {}
    for record in (record for record in records if record.kind == _KIND):
        match record.note:
            case {"reason": str(why), "since": int(at) | float(at), "by": str(by), "clean_checks": int(n)} if (
                0 < at < 1e11
            ):
                found[record.tag] = Quarantine(reason=why, since=at, by=by, clean_checks=n)
            case _:
                found[record.tag] = Quarantine(reason="its record cannot be read", since=0, by="hand")
    return found


def lift_command(host: Host, vendor: str, device: int) -> str:
    return f"accelci quarantine {device} --vendor {vendor}{f' --host {host.address}' * host.remote} --lift"


class Quarantines:
    """Reads and changes the quarantines in one host's lock folder."""

    def __init__(self, host: Host) -> None:
        self._folder = LockFolder(host)

    def all(self) -> dict[str, Quarantine]:
        return quarantines_in(self._folder.survey())

    def impose(self, name: str, reason: str, by: str) -> None:
        """A run's finding never makes a quarantine easier to lift than it was."""
        reason = MASK.text(reason)  # every user of the host can read it
        if by == "hand":
            self._folder.put(_KIND, name, asdict(Quarantine(reason=reason, since=time.time(), by=by)))
            return
        for _ in range(_TRIES):
            old = self.all().get(name)
            new = Quarantine(reason=reason, since=time.time(), by="probe" if old and old.by == "probe" else by)
            if (old and old.by == "hand") or self.amend(name, old, new):
                return

    def amend(self, name: str, old: Quarantine | None, new: Quarantine | None) -> bool:
        """Does nothing where someone has changed it since `old` was read. None stands for no quarantine."""
        return self._folder.swap(_KIND, name, asdict(old) if old else None, asdict(new) if new else None)

    def lift(self, name: str) -> None:
        self._folder.forget(_KIND, name)
