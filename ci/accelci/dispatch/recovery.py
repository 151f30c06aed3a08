"""`lift_quarantine_after`: each run checks its runner's quarantined cards once, and enough clean checks free them."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from accelci.backends.base import Task
from accelci.dispatch.berths import TEST_PORTS, Berth
from accelci.dispatch.examiner import probe
from accelci.dispatch.health.monitor import CardWatch
from accelci.dispatch.toolkit import load_toolkit
from accelci.events import Notice
from accelci.hosts.base import Host
from accelci.hosts.quarantines import Quarantine, Quarantines
from accelci.protocol.client import AgentClient
from accelci.scheduler.resources import chip_of, device_name, id_of, vendor_of
from accelci.suites.context import LeaseContext, Recorder


def note_relapses(host: Host, watch: CardWatch, quarantined: Mapping[str, Quarantine]) -> None:
    """Needs no berth, since a card that is missing may be why there is none."""
    for name, quarantine in quarantined.items():
        if quarantine.clean_checks and vendor_of(name) == watch.vendor.name and watch.sickness(id_of(name)):
            Quarantines(host).amend(name, quarantine, replace(quarantine, clean_checks=0))


def review_quarantines(berth: Berth, task: Task, reviewed: set[str]) -> None:
    """One that was set by hand is lifted only by hand, even if that was during its check."""
    quarantines, runner = Quarantines(berth.keeper.host), berth.cell.runner
    ours = {device_name(runner.vendor, device) for device in berth.allotment.devices}
    for name, quarantine in quarantines.all().items():
        if name not in ours - reviewed or quarantine.by == "hand" or (quarantine.by == "probe" and not runner.probe):
            continue
        if runner.probe and not _ways_to_lease(berth, name):
            continue
        reviewed.add(name)
        clean = not berth.watch.sickness(id_of(name)) and (not runner.probe or _passes_probe(berth, name, task))
        checks = quarantine.clean_checks + 1 if clean else 0
        if checks < (runner.lift_quarantine_after or 0):
            quarantines.amend(name, quarantine, replace(quarantine, clean_checks=checks))
        elif quarantines.amend(name, quarantine, None):
            text = f"{name} on {berth.keeper.host.name} is out of quarantine after {checks} clean check(s)"
            task.emit(Notice(level="info", text=text))


def _ways_to_lease(berth: Berth, chip: str) -> list[str]:
    """A chip that is split is never mounted whole."""
    allotment = berth.allotment
    return [chip] if chip in allotment.reach.devices else [name for name in allotment.slices if chip_of(name) == chip]


def _passes_probe(berth: Berth, chip: str, task: Task) -> bool:
    tag, survivors = task.new_tag(), None
    for name in _ways_to_lease(berth, chip):
        if hold := berth.keeper.lease(tag, resources := frozenset([name]), berth.cell.name):
            break
    else:
        return False
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: berth.keeper.give_back(tag, hold, resources, survivors))
        channel = berth.launcher.start(berth.launch(tag, [name], hold))
        try:
            agent = AgentClient(channel, task.stop)
            context = LeaseContext(
                agent=agent,
                suite=berth.cell.suite,
                record=cast(Recorder, None),  # a probe records nothing
                python=berth.launcher.python,
                env=(env := berth.base_environment(agent)),
                width=1,
                ports=hold.ports[TEST_PORTS],
            )
            load_toolkit(berth, context)
            env.update(berth.toolkit or {})
            berth.toolkit = None  # so that the first worker still records the versions
            return not probe(berth, context, berth.devices([name]))
        finally:
            survivors = channel.close()
