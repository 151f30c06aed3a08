"""What a run knows of the health of one vendor's cards on one host, and how a card recovers.

With `lift_quarantine_after`, each run checks its runner's quarantined cards once, and enough clean checks free them.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from accelci.dispatch.targets import Target
from accelci.events import Emit, Notice
from accelci.hosts.base import Host
from accelci.hosts.devices import Quarantine, Quarantines, use_of
from accelci.model import Device
from accelci.scheduler.resources import chip_of, device_name, id_of, vendor_of
from accelci.vendors.base import Vendor

_TRUSTED_SECONDS = 3.0  # a vendor's tool takes a second or two, so leases that start together share one reading
# A driver lists a process, and frees its memory, for some time after it has gone. Each pair is for those two.
_AFTER_A_LEASE_SECONDS, _AFTER_ANYTHING_SECONDS = (5.0, 30.0), (1.5, 5.0)
_POLL_SECONDS = 0.25
_MOST_AT_ONCE = 3  # calls of the tool, so that a lease need not wait for one that began too early for it
_WAITING_SECONDS, _ROUTINE_SECONDS = 2.0, 30.0


class CardMonitor:
    """Owns the readings of the vendor's tool, which all leases on the host share. Any thread may use it."""

    changed_at = -math.inf  # when a fault was last confirmed, or logical ids moved. Earlier checks no longer hold

    def __init__(self, host: Host, vendor: Vendor) -> None:
        """Raises MachineError, as does everything here that asks the vendor's tool."""
        self.vendor = vendor
        self.busy_timeout = 0.0
        self._host = host
        self._asking = threading.Condition()
        self._under_way: list[float] = []  # when each call of the tool began
        self._read_at, self.read_seconds = -math.inf, 0.0
        self._known: dict[int, Device] = {}  # also those that have vanished since
        self._present: dict[int, Device] = {}
        self._listed: dict[int, Device] = {}  # by any reading of this run
        self._marked_sick: dict[int, str] = {}
        self._outside_use: dict[int, tuple[str, float]] = {}  # who uses each, and since when
        self._leased_until: dict[int, float] = {}  # when any run was last known to hold each
        self.read(time.monotonic())

    @property
    def devices(self) -> tuple[Device, ...]:
        """With those that have vanished during the run."""
        return tuple(device for _, device in sorted(self._listed.items()))

    @property
    def count(self) -> int:
        return len(self._known)

    def latest(self, device: Device) -> Device:
        """Logical ids move when a card vanishes."""
        return self._present.get(device.id, device) if self._has_tool else device

    @property
    def _has_tool(self) -> bool:
        return self.vendor.name != "cpu"

    def read(self, since: float) -> None:
        """Makes sure of a reading that began no earlier than that."""

        def is_done() -> bool:
            return self._read_at >= since or bool(self._present and not self._has_tool)

        def may_ask() -> bool:
            return len(self._under_way) < _MOST_AT_ONCE and all(began < since for began in self._under_way)

        with self._asking:
            self._asking.wait_for(lambda: is_done() or may_ask())
            if is_done():
                return
            self._under_way.append(began := time.monotonic())
        found = None
        try:
            found = self.vendor.discover_again(self._host, [*self._present.values()])
        finally:
            with self._asking:
                if found is not None and began > self._read_at:
                    self._take_reading(found, began)
                self._under_way.remove(began)
                self._asking.notify_all()

    def _take_reading(self, found: Iterable[Device], began: float) -> None:
        self._present = {device.id: device for device in found}
        self._listed, self.read_seconds = self._listed | self._present, time.monotonic() - began
        if any(self._known.get(n, now).logical_id != now.logical_id for n, now in self._present.items()):
            self.changed_at = max(self.changed_at, began)
        self._known, self._read_at = self._known | self._present, began
        used = {n for n, device in self._present.items() if use_of(self.vendor, device)}
        self._outside_use = {n: use for n, use in self._outside_use.items() if n in used}

    def refresh(self) -> None:
        """Sooner where a card may come back."""
        waiting = self._outside_use or any(map(self.sickness, self._known))
        self.read(time.monotonic() - (_WAITING_SECONDS if waiting else _ROUTINE_SECONDS))

    def moved(self, devices: Iterable[Device]) -> list[Device]:
        """Those whose logical id may now be another card's. A reading holds for as long as it took."""
        self.read(time.monotonic() - 2 * self.read_seconds)
        now = {number: device.logical_id for number, device in self._present.items()}
        return [device for device in devices if self._has_tool and now.get(device.id) != device.logical_id]

    def expect(self, devices: Iterable[Device]) -> None:
        """Those that a runner names, whether or not the tool lists them."""
        self._known = {device.id: device for device in devices} | self._known

    def sickness(self, device: int) -> str | None:
        found = self._present.get(device)
        if device in self._marked_sick or not self._has_tool:
            return self._marked_sick.get(device)
        if found is None:
            return "the vendor's tool does not list it"
        return f"its health is {found.health}" if found.sick else None

    def mark_sick(self, device: int, why: str) -> None:
        """For the rest of this run."""
        self._marked_sick = self._marked_sick | {device: why}
        self.changed_at = time.monotonic()

    def note_leased(self, devices: Iterable[int]) -> None:
        """A reading from before now says nothing about what that lease leaves on them."""
        self._leased_until = self._leased_until | dict.fromkeys(devices, time.monotonic())

    def await_clean(self, devices: Collection[int], pause: Callable[[float], object] = time.sleep) -> bool:
        """Until the driver has freed what their last processes had, within limits. Returns whether it had to wait."""
        asked, waited = time.monotonic(), False
        left = max((self._leased_until.get(n, -math.inf) for n in devices), default=-math.inf)
        self.read(max(self.changed_at, left, asked - _TRUSTED_SECONDS - self.read_seconds))
        while self._uses(devices) and not any(map(self.sickness, devices)):
            unlisted = not any(self._present[n].processes for n in self._uses(devices))
            if self._read_at > max(left + _AFTER_A_LEASE_SECONDS[unlisted], asked + _AFTER_ANYTHING_SECONDS[unlisted]):
                break
            pause(_POLL_SECONDS)
            self.read(time.monotonic())
            waited = True
        return waited

    def admits(self, devices: Collection[int], *, shared: bool, pause: Callable[[float], object] = time.sleep) -> bool:
        """Asked while they are leased and nothing of ours runs on them, so that any lasting use is from outside."""
        self.await_clean(() if shared else devices, pause)
        uses = {} if shared else self._uses(devices)
        self._outside_use = {n: (use, time.monotonic()) for n, use in uses.items()} | self._outside_use
        return not uses and not any(map(self.sickness, devices))

    def outside_processes(self, devices: Collection[int]) -> set[tuple[int, int]]:
        """Each card and pid. Asked like `admits`, since the tools cannot tell our processes from others."""
        if self.admits(devices, shared=False) or any(map(self.sickness, devices)):
            return set()
        return {(n, pid) for n, device in self._present.items() if n in devices for pid in device.processes}

    def _uses(self, devices: Collection[int]) -> dict[int, str]:
        uses = {n: use_of(self.vendor, device) for n, device in self._present.items() if n in devices}
        return {n: use for n, use in uses.items() if use}

    def conditions(self) -> tuple[dict[str, str], dict[str, str]]:
        """By name, why each card is busy, and why each is withheld."""
        name = self.vendor.name
        busy = {}
        withheld = {device_name(name, n): f"sick: {why}" for n in self._known if (why := self.sickness(n))}
        for number, (use, since) in self._outside_use.items():
            if time.monotonic() - since < self.busy_timeout:
                busy[device_name(name, number)] = f"{use}, outside accelci"
            else:
                withheld[device_name(name, number)] = (
                    f"busy for over {self.busy_timeout:g} s with {use}, outside accelci"
                )
        return busy, withheld


def note_relapses(host: Host, monitor: CardMonitor, quarantined: Mapping[str, Quarantine]) -> None:
    """Needs no target, since a card that is missing may be why there is none."""
    for name, quarantine in quarantined.items():
        if quarantine.clean_checks and vendor_of(name) == monitor.vendor.name and monitor.sickness(id_of(name)):
            Quarantines(host).amend(name, quarantine, replace(quarantine, clean_checks=0))


def review_quarantines(
    host: Host,
    monitor: CardMonitor,
    target: Target,
    reviewed: set[str],
    passes_probe: Callable[[str], bool | None],
    emit: Emit,
) -> None:
    """One that was set by hand is lifted only by hand, even if that was during its check.

    `passes_probe` leases a card or a slice, and says None where another holder has it.
    """
    quarantines, runner, eligible = Quarantines(host), target.cell.runner, target.eligible
    ours = {device_name(runner.vendor, device) for device in eligible.devices}
    for name, quarantine in quarantines.all().items():
        if name not in ours - reviewed or quarantine.by == "hand" or (quarantine.by == "probe" and not runner.probe):
            continue
        # A chip that is split is never mounted whole.
        leasable = [name] if name in eligible.reach.devices else [s for s in eligible.slices if chip_of(s) == name]
        if runner.probe and not leasable:
            continue
        reviewed.add(name)
        answers = (passed for passed in map(passes_probe, leasable) if passed is not None)
        clean = not monitor.sickness(id_of(name)) and (not runner.probe or next(answers, False))
        checks = quarantine.clean_checks + 1 if clean else 0
        if checks < (runner.lift_quarantine_after or 0):
            quarantines.amend(name, quarantine, replace(quarantine, clean_checks=checks))
        elif quarantines.amend(name, quarantine, None):
            emit(Notice(level="info", text=f"{name} on {host.name} is out of quarantine after {checks} clean check(s)"))
