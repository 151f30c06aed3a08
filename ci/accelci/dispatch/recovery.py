"""`lift_quarantine_after`: each run checks its runner's quarantined cards once, and enough clean checks free them."""

import contextlib
from typing import cast

from accelci.backends.base import Task
from accelci.dispatch.berths import TEST_PORTS, Berth
from accelci.dispatch.examiner import probe
from accelci.dispatch.resources import device_name, id_of
from accelci.dispatch.toolkit import load_toolkit
from accelci.events import Notice
from accelci.hosts.quarantines import Quarantines
from accelci.link import Link
from accelci.suites.site import Recorder, Site


def review_quarantines(berth: Berth, task: Task, reviewed: set[str]) -> None:
    """One that was set by hand is lifted only by hand."""
    quarantines, runner = Quarantines(berth.keeper.host), berth.cell.runner
    ours = {device_name(runner.vendor, device) for device in berth.allotment.devices}
    for name, quarantine in quarantines.all().items():
        if name not in ours - reviewed or quarantine.by == "hand" or (quarantine.by == "probe" and not runner.probe):
            continue
        reviewed.add(name)
        clean = not berth.watch.sickness(id_of(name)) and (not runner.probe or _passes_probe(berth, name, task))
        checks = quarantine.clean_checks + 1 if clean else 0
        if checks >= (runner.lift_quarantine_after or 0):
            quarantines.lift(name)
            text = f"{name} on {berth.keeper.host.name} is out of quarantine after {checks} clean check(s)"
            task.emit(Notice(level="info", text=text))
        else:
            quarantines.count_checks(name, quarantine, checks)


def _passes_probe(berth: Berth, name: str, task: Task) -> bool:
    tag, resources = task.new_tag(), frozenset([name])
    hold, survivors = berth.keeper.lease(tag, resources, berth.cell.name), None
    if hold is None:
        return False
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: berth.keeper.give_back(tag, hold, resources, survivors))
        channel = berth.workplace.start(berth.launch(tag, [name], hold))
        try:
            link = Link(channel, task.stop)
            site = Site(
                link=link,
                suite=berth.cell.suite,
                record=cast(Recorder, None),  # a probe records nothing
                python=berth.workplace.python,
                env=(env := berth.base_environment(link)),
                width=1,
                ports=hold.ports[TEST_PORTS],
            )
            load_toolkit(berth, site)
            env.update(berth.toolkit or {})
            berth.toolkit = None  # so that the first worker still records the versions
            return not probe(berth, site, berth.devices([name]))
        finally:
            survivors = channel.close()
