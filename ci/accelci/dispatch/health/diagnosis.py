"""Whether a failure was the card's. Only the vendor's tool or the probe can say: a test can print anything."""

import contextlib
import math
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
from accelci.hosts.lease_processes import tagged_with_descendants
from accelci.model import Device
from accelci.protocol.client import AgentClient
from accelci.scheduler.resources import device_name
from accelci.suites.base import LeaseContext, in_shell

_PROBE_SECONDS = 120
_PROBE_NOT_FOUND = (126, 127)
_LINGER_SECONDS = 5.0
_CLEAN_PROOFS, _READINGS_IN_A_LONG_PROCESS = 3, 10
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
    tag: str  # the lease's, which its processes carry
    monitor: CardMonitor
    probe_script: str | None
    sees_host: bool  # whether the lease's processes know its cards by the host's logical ids
    whole_chips: bool  # a slice has neighbours by right
    post_survey: Callable[[], None]
    checked_for: float = 0.0  # the monitor's `changed_at` when the lease began
    _last_start: float = 0.0  # of a process
    _clean_at_once: float = 0  # how often its cards were, after a process; never enough once they were not
    _own: set[int] = field(default_factory=set)  # pids that are known to be the lease's
    _suspects: dict[tuple[int, int], bool] = field(default_factory=dict)  # by card and pid: whether the host has it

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
        if findings:
            return findings
        self.check_ids(devices)
        return [] if agent.busy or agent.keeping or agent.survivors else self.probe(context, devices)

    def check_ids(self, devices: Sequence[Device]) -> None:
        """Raises CardFault where a card has vanished, and a process that sees the host would open another."""
        for device in self.monitor.moved(devices) if self.sees_host and devices else ():
            self.post_survey()
            raise CardFault(f"the logical id of {self.monitor.vendor.name} device {device.id} moved under its worker")

    def await_clean(self, devices: Sequence[Device], agent: AgentClient) -> None:
        """Before each process but the first. The tool is slow, so it is not asked where that has proved needless."""
        monitor, ids, before = self.monitor, [each.id for each in devices], self._last_start
        if before and ids and self.whole_chips and not agent.keeping:
            lasted = time.monotonic() - before
            if self._clean_at_once < _CLEAN_PROOFS or lasted > _READINGS_IN_A_LONG_PROCESS * monitor.read_seconds:
                monitor.note_leased(ids)
                waited = monitor.await_clean(ids, lambda seconds: agent.receive(time.monotonic() + seconds))
                self._clean_at_once = -math.inf if waited else self._clean_at_once + 1
        self._last_start = time.monotonic()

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

    @property
    def needs_idle_cards(self) -> bool:
        """Whether the lease's own processes must end before a failure can be judged."""
        return bool(self.probe_script or self._suspects)

    def find_stranger(self, devices: Sequence[Device], agent: AgentClient) -> tuple[int, int] | None:
        """After a failure on healthy cards: a card, and a process outside accelci that was on it and still is.

        A tool's pids may be of another namespace, so one counts only once the lease's own processes are gone.
        """
        users = {(each.id, pid) for each in map(self.monitor.latest, devices) for pid in each.processes}
        if self.whole_chips and not agent.keeping and any(pid not in self._own for _, pid in users):
            living = self.host.processes.living(self.tag)
            self._own |= tagged_with_descendants(living)
            alive = {process.pid for process in living}
            self._suspects |= {user: user[1] in alive for user in users if user[1] not in self._own}
        if agent.busy or not self._suspects:
            return None
        suspects, self._suspects = self._suspects, {}
        # A driver goes on listing a process of ours for some seconds after it has crashed.
        patience = time.monotonic() + _LINGER_SECONDS
        while still := sorted(self.monitor.outside_processes([each.id for each in devices]) & suspects.keys()):
            if any(map(suspects.get, still)) or time.monotonic() > patience:
                self.post_survey()
                return still[0]
        return None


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
