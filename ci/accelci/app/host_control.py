"""`accelci cancel` and `drain`: what a host's owner does about other people's runs."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from accelci.app.devices import devices_on
from accelci.cleanup.reaper import reap
from accelci.errors import MachineError, UsageError
from accelci.hosts.base import Host
from accelci.hosts.drain import Drain, drain_in
from accelci.hosts.locks import LockFolder, Record, RecordHolder, new_run_tag, user_on
from accelci.masking.mask import MASK
from accelci.names import did_you_mean
from accelci.report.text import spelled
from accelci.scheduler.resources import chip_of

_LOOK_SECONDS = 0.3
_CANCEL_SECONDS = 20  # a run takes at most 7.5 s, unless it is suspended


def cancel_run(host: Host, run_id: str) -> str:
    """Returns once the run has left the host, and says so."""
    host.check()
    folder = LockFolder(host)
    live = [record for record in folder.survey() if record.is_run and record.alive]
    runs = {record.field("run", str) or record.tag: record for record in live}
    if (run := runs.get(run_id)) is None:
        guess = f"{did_you_mean(run_id, runs)} " if runs else ""
        raise UsageError(f"{host.name} has no live run {run_id!r}. {guess}See `accelci status`.")
    who = f"{spelled(str(run.note.get('user')))}, pid {spelled(str(run.note.get('pid')))}"
    if not run.moment("started"):
        raise UsageError(f"run {run_id} is of an earlier release, which only a signal can cancel ({who}).")
    if not folder.add_to_run(run.tag, {"cancelled_by": user_on(host)}):
        raise UsageError(f"you may not cancel run {run_id}: only its own user ({who}) or root may.")
    deadline = time.monotonic() + _CANCEL_SECONDS
    while any(record.tag == run.tag and record.alive for record in folder.survey()):
        if time.monotonic() > deadline:
            raise MachineError(f"run {run_id} has not ended yet ({who}). If it is suspended, it ends as it resumes.")
        time.sleep(_LOOK_SECONDS)
    return f"run {run_id} is cancelled"


def start_drain(host: Host, reason: str | None, say: Callable[[str], None]) -> None:
    """A drain that is there already keeps its age, and its reason unless there is a new one."""
    host.check()
    folder = LockFolder(host)
    drain = drain_in(folder.survey()) or Drain(since=time.time(), user=user_on(host))
    drain = replace(drain, reason=MASK.text(reason or drain.reason))
    folder.drain(asdict(drain))  # at once, since the vendor's tool may take long
    if not drain.cards and not (found := devices_on(host, [])).errors:
        if not drain_in(folder.survey()):
            raise MachineError(f"the drain of {host.name} was lifted as it began.")
        folder.drain(asdict(replace(drain, cards=dict(Counter(device.vendor for device in found.devices)))))
    say(f"{host.name} is {drain}")


def lift_drain(host: Host) -> str:
    host.check()
    folder = LockFolder(host)
    if not drain_in(folder.survey()):
        return f"{host.name} is not drained"
    folder.forget("leases", "drain")
    return f"{host.name} grants leases again"


def await_empty_cards(host: Host, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
    """Until no lease has a card. accelci never ends a process outside it, so it only names those."""
    folder, told = LockFolder(host), set[str]()
    claim: RecordHolder | None = None
    try:
        while leases := _leases_of_cards(host, folder.survey()):
            for holder in sorted({lease.holder for lease in leases} - told):
                told.add(holder)
                say(f"waiting for {spelled(holder)}")
            # A run of an earlier release knows no drain. But it gives its cards to a run that has none.
            chips = {chip_of(name) for lease in leases for name in lease.devices}
            note = {"run": "drain", "user": user_on(host), "since": 0, "held": 0, "count": len(chips)}
            claim = claim or folder.hold("claims", new_run_tag(), chips, note)
            if claim:
                claim.beat()
            time.sleep(_LOOK_SECONDS)
    finally:
        if claim:
            claim.release()
    for device in (device for device in devices_on(host, []).devices if device.holder):
        warn(f"{device.vendor}:{device.id} is still used by {device.holder}")
    say(f"no run holds a card of {host.name}")


def _leases_of_cards(host: Host, records: Sequence[Record]) -> list[Record]:
    if not drain_in(records):
        raise MachineError(f"the drain of {host.name} was lifted before its cards were empty.")
    leases = (record for record in records if record.kind == "leases" and record.devices)
    return [lease for lease in leases if lease.alive or reap(host, lease)]
