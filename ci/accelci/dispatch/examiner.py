"""Whether a failure was the card's. Only the vendor's tool or the probe can say: a test can print anything."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from accelci.agent.output import BoundedOutput
from accelci.dispatch.berths import Berth, device_logs
from accelci.errors import MachineError
from accelci.model import Device
from accelci.suites.context import LeaseContext, in_shell

_PROBE_SECONDS = 120
_PROBE_NOT_FOUND = (126, 127)
_MOST_LOGS, _LARGEST_LOG = 16, 64 * 1024 * 1024


class CardFault(MachineError):
    """The lease cannot be used any longer. The host is fine."""


@dataclass(frozen=True)
class Finding:
    device: Device
    why: str
    by_probe: bool = False


def probe(berth: Berth, context: LeaseContext, devices: Sequence[Device]) -> list[Finding]:
    """Runs the runner's probe on each device in turn, away from the source. No job may be running."""
    findings = []
    for position, device in enumerate(devices if berth.cell.runner.probe else ()):
        seen_as = device if berth.launcher.sees_host else replace(device, logical_id=position)
        env = berth.vendor.environment([seen_as], sees_host=True)
        env |= {"ACCELCI_DEVICES": str(device.id), "ACCELCI_DEVICE_COUNT": "1"}
        context.spawn(in_shell(berth.cell.runner.probe or ""), cwd="/", env=env)
        ending = context.wait(_PROBE_SECONDS)
        if ending.exit.status in _PROBE_NOT_FOUND:
            raise MachineError(f"the runner's `probe` cannot be run: {ending.in_words('it')}")
        if not ending.clean:
            findings.append(Finding(device, ending.in_words("the probe"), by_probe=True))
    return findings


def examine(berth: Berth, context: LeaseContext, devices: Sequence[Device]) -> list[Finding]:
    """Raises MachineError where the tool fails or the ids have moved: then nobody can say whose fault it was."""
    berth.watch.read(time.monotonic())
    findings = [Finding(device, why) for device in devices if (why := berth.watch.sickness(device.id))]
    if not findings and berth.launcher.sees_host:
        for device in devices:
            if berth.watch.latest(device).logical_id != device.logical_id:
                raise CardFault(f"the logical id of {berth.vendor.name} device {device.id} moved under its worker")
    agent = context.agent
    return findings or ([] if agent.busy or agent.keeping or agent.survivors else probe(berth, context, devices))


def missing_nodes(berth: Berth, devices: Sequence[Device]) -> list[Finding]:
    """Why a container may have failed to start."""
    nodes = {node: device for device in devices for node in berth.vendor.container_access([device]).nodes}
    present = berth.keeper.host.owning_groups(list(nodes))
    return [Finding(device, f"{node} is gone") for node, device in nodes.items() if node not in present]


class DeviceLogs:
    """The driver's own logs on one lease, such as Ascend's plog."""

    def __init__(self, berth: Berth) -> None:
        self._globs = berth.vendor.log_globs
        self._seen: dict[str, list[int]] = {}

    def changed(self, context: LeaseContext) -> bytes:
        """The newest of those that were written to since the last call."""
        if not self._globs:
            return b""
        folder, kept = Path(device_logs(context.agent)), BoundedOutput()
        with contextlib.suppress(OSError), TemporaryDirectory(prefix="accelci-") as scratch:
            before, self._seen = self._seen, context.agent.list_files(folder, self._globs)
            changed = [
                name for name, stamp in self._seen.items() if stamp != before.get(name) and stamp[1] < _LARGEST_LOG
            ]
            for name in sorted(changed, key=lambda name: self._seen[name][2])[-_MOST_LOGS:]:
                context.agent.get(folder / name, copy := Path(scratch, "log"))
                kept.write(f"==> {name} <==\n".encode(errors="replace") + copy.read_bytes())
        return kept.take()
