"""`lift_quarantine_after`: each run checks its runner's quarantined cards once, and enough clean checks free them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from accelci.dispatch.health.monitor import CardMonitor
from accelci.dispatch.targets import Target
from accelci.events import Emit, Notice
from accelci.hosts.base import Host
from accelci.hosts.devices import Quarantine, Quarantines
from accelci.scheduler.resources import chip_of, device_name, id_of, vendor_of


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
