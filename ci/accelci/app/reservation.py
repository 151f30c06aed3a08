"""`accelci shell --devices`: cards for work by hand. It is a run of its own, so it waits its turn like any other."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.app.devices import devices_on, runners_for
from accelci.app.shell import open_shell
from accelci.app.workspace import Workspace
from accelci.dispatch.options import Options
from accelci.errors import MachineError, UsageError
from accelci.events import Emit
from accelci.hosts.base import Host
from accelci.suites.base import LeaseContext

_WAIT_SECONDS = 7 * 86400  # for the cards


@dataclass(frozen=True, kw_only=True)
class Reservation:
    """Which cards someone wants, for how long and why."""

    host: Host
    count: int
    ids: Sequence[int] = ()  # by default any
    vendor: str | None = None
    image: str | None = None
    seconds: float
    reason: str


def reserve(wanted: Reservation, session: Callable[[LeaseContext], int], listener: Emit) -> int:
    """Calls `session` once the cards are held, and returns its exit status."""
    host = wanted.host
    if host.remote and not wanted.image:
        raise UsageError(f"a shell on {host.name} needs --image. Or log in there, and run this command without --host.")
    runner: dict[str, object] = {"vendor": _vendor_of(wanted)}
    if wanted.ids:
        runner["devices"] = sorted(wanted.ids)
    elif runner["vendor"] == "cpu":  # slots are only numbers
        runner["devices"] = max(wanted.count, host.cores())
    if wanted.image:
        runner |= {"backend": "docker", "image": wanted.image} | ({"hosts": [host.address]} if host.remote else {})
    suite = {"kind": "command", "command": "true", "devices": wanted.count}
    workflow = {"name": "shell", "timeout": wanted.seconds + _WAIT_SECONDS, "runners": {"cards": runner}}
    about = {"project": "by hand", "reason": wanted.reason, "for_seconds": wanted.seconds}
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        file = Path(scratch, "shell.yaml")
        file.write_text(json.dumps({**workflow, "suites": {"shell": suite}}))
        return open_shell(Workspace(file), [], None, session, listener, Options(about=about))


def _vendor_of(wanted: Reservation) -> str:
    found, name = devices_on(wanted.host, runners_for(wanted.vendor)), wanted.host.name
    if found.errors:
        raise MachineError(str(found.errors[0]))
    if len(vendors := sorted({device.vendor for device in found.devices})) > 1:
        raise UsageError(f"{name} has cards of {' and '.join(vendors)}. Say which with --vendor.")
    there = [device.id for device in found.devices]
    if missing := sorted({*wanted.ids} - {*there}):
        raise UsageError(f"{name} has no card {missing[0]}. See `accelci devices`.")
    if wanted.count > len(there) and vendors != ["cpu"]:
        raise UsageError(f"{name} has only {len(there)} card(s). See `accelci devices`.")
    return vendors[0]
