"""Whether a failure was the card's. Only the vendor's tool or the probe can say: a test can print anything."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from accelci.agent.wire import BoundedOutput
from accelci.dispatch.health.monitor import CardMonitor
from accelci.errors import MachineError
from accelci.events import CardQuarantined
from accelci.hosts.base import Host
from accelci.hosts.devices import Quarantines, lift_command
from accelci.model import Device
from accelci.protocol.client import AgentClient
from accelci.scheduler.resources import device_name
from accelci.suites.base import LeaseContext, in_shell

_PROBE_SECONDS = 120
_PROBE_NOT_FOUND = (126, 127)
_MOST_LOGS, _LARGEST_LOG = 16, 64 * 1024 * 1024


class CardFault(MachineError):
    """The lease cannot be used any longer. The host is fine."""


@dataclass(frozen=True)
class Finding:
    """A sick card, and what shows that."""

    device: Device
    why: str
    by_probe: bool = False


@dataclass(kw_only=True)
class CardHealth:
    """Owns the health checks of one lease: it examines the cards, and puts sick ones in quarantine."""

    host: Host
    monitor: CardMonitor
    probe_script: str | None
    sees_host: bool  # whether the lease's processes know its cards by the host's logical ids
    whole_chips: bool  # a slice has neighbours by right
    post_survey: Callable[[], None]
    checked_for: float = 0.0  # the monitor's `changed_at` when the lease began
    _users: dict[tuple[int, int], str] = field(default_factory=dict)  # by card and pid, the first failure that it saw

    @property
    def outdated(self) -> bool:
        """Cards fail together, and one that vanishes renumbers the rest. A new lease checks its own again."""
        return self.checked_for != self.monitor.changed_at

    def probe(self, context: LeaseContext, devices: Sequence[Device]) -> list[Finding]:
        """Runs the runner's probe on each device in turn, away from the source. No job may be running."""
        findings = []
        for position, device in enumerate(devices if self.probe_script else ()):
            seen_as = device if self.sees_host else replace(device, logical_id=position)
            env = self.monitor.vendor.environment([seen_as], sees_host=True)
            env |= {"ACCELCI_DEVICES": str(device.id), "ACCELCI_DEVICE_COUNT": "1"}
            context.spawn(in_shell(self.probe_script or ""), cwd="/", env=env)
            ending = context.wait(_PROBE_SECONDS)
            if ending.exit.status in _PROBE_NOT_FOUND:
                raise MachineError(f"the runner's `probe` cannot be run: {ending.in_words('it')}")
            if not ending.clean:
                findings.append(Finding(device, ending.in_words("the probe"), by_probe=True))
        return findings

    def examine(self, context: LeaseContext, devices: Sequence[Device]) -> list[Finding]:
        """Raises MachineError where the tool fails or the ids have moved: then nobody can say whose fault it was."""
        monitor, agent = self.monitor, context.agent
        monitor.read(time.monotonic())
        findings = [Finding(device, why) for device in devices if (why := monitor.sickness(device.id))]
        for device in devices if self.sees_host and not findings else ():
            if monitor.latest(device).logical_id != device.logical_id:
                raise CardFault(f"the logical id of {monitor.vendor.name} device {device.id} moved under its worker")
        return findings or ([] if agent.busy or agent.keeping or agent.survivors else self.probe(context, devices))

    def check_device_nodes(self, devices: Sequence[Device]) -> None:
        """After a container has failed to start. Raises CardFault where a card's file in /dev is gone."""
        nodes = {node: device for device in devices for node in self.monitor.vendor.container_access([device]).nodes}
        present = self.host.owning_groups(list(nodes))
        if gone := [node for node in nodes if node not in present]:
            for node in gone:
                self.monitor.mark_sick(nodes[node].id, f"{node} is gone")
            self.post_survey()
            raise CardFault(f"{gone[0]} is gone")

    def quarantine(self, findings: Sequence[Finding], cell: str) -> Iterator[CardQuarantined]:
        vendor, host = self.monitor.vendor, self.host
        for finding in findings:
            device, reason = finding.device, f"{finding.why}, after a failure in {cell}"
            advice = f"`{lift_command(host, vendor.name, device.id)}` ends that"
            advice += f". To reset it: {command}" if (command := vendor.reset_command(device)) else ""
            self.monitor.mark_sick(device.id, finding.why)
            Quarantines(host).impose(
                device_name(vendor.name, device.id), reason, "probe" if finding.by_probe else "tool"
            )
            yield CardQuarantined(host=host.name, vendor=vendor.name, device=device.id, reason=reason, advice=advice)
        self.post_survey()

    def note_users(self, devices: Sequence[Device], failed: str) -> None:
        """Remembers which processes were on healthy cards when a test failed."""
        for device in map(self.monitor.latest, devices if self.whole_chips else ()):
            self._users = {(device.id, pid): failed for pid in device.processes} | self._users

    def outside_users(self, devices: Sequence[Device]) -> list[tuple[int, int, str]]:
        """Those of them that are still there once the lease's own are gone: the card, the pid and the failed test."""
        with contextlib.suppress(MachineError):
            still = self.monitor.outside_processes([device.id for device in devices]) if self._users else set()
            return [(*user, self._users[user]) for user in sorted(still & self._users.keys())]
        return []


def device_log_folder(agent: AgentClient) -> str:
    return f"{agent.folder}/device-logs"


class DeviceLogs:
    """Tracks which of the driver's own logs on one lease, such as Ascend's plog, have been read."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._globs = globs
        self._seen: dict[str, list[int]] = {}

    def changed(self, agent: AgentClient) -> bytes:
        """The newest of those that were written to since the last call."""
        if not self._globs:
            return b""
        folder, kept = Path(device_log_folder(agent)), BoundedOutput()
        with contextlib.suppress(OSError), TemporaryDirectory(prefix="accelci-") as scratch:
            before, self._seen = self._seen, agent.list_files(folder, self._globs)
            changed = [
                name for name, stamp in self._seen.items() if stamp != before.get(name) and stamp[1] < _LARGEST_LOG
            ]
            for name in sorted(changed, key=lambda name: self._seen[name][2])[-_MOST_LOGS:]:
                agent.get(folder / name, copy := Path(scratch, "log"))
                kept.write(f"==> {name} <==\n".encode(errors="replace") + copy.read_bytes())
        return kept.take()
