"""`accelci status`: who runs and who waits on a host, how its cards were used, and the disk that accelci takes."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from accelci.app.clean import kept_on
from accelci.hosts.base import Host
from accelci.hosts.drain import Drain, drain_in
from accelci.hosts.locks import LockFolder, Record
from accelci.hosts.usage import CardUse, last_week
from accelci.scheduler.resources import chip_of, id_of, vendor_of


@dataclass(frozen=True, order=True)
class Card:
    """A card, or a CPU slot."""

    vendor: str
    id: int


@dataclass(frozen=True, kw_only=True)
class Wait:
    """Something that a run waits for."""

    kind: Literal["lease", "drain", "outside_use"]
    count: int = 0  # how many of `among`
    among: Sequence[Card] = ()
    locks: Sequence[str] = ()
    held_by: Sequence[str] = ()  # the ids of runs
    since: float | None = None
    nodes: int = 1  # the hosts on which it needs as much at once


@dataclass(frozen=True, order=True)
class Node:
    """This host's part in a test on several."""

    rank: int
    count: int


@dataclass(frozen=True, kw_only=True)
class LiveRun:
    """A run on the host. One of an earlier release tells only its id, user, pid and leases."""

    id: str
    state: Literal["running", "waiting"]
    project: str | None
    workflow: str | None
    branch: str | None
    pull_request: int | None
    user: str | None
    pid: int | None
    started: float | None
    age_seconds: float | None
    reason: str | None  # of a reservation by hand
    until: float | None
    cards: Sequence[Card]
    cells: Sequence[str]
    nodes: Sequence[Node]
    waits_for: Sequence[Wait]


@dataclass(frozen=True, kw_only=True)
class DiskUse:
    """What `accelci clean` could bound."""

    bytes: int
    by_kind: dict[str, int]
    errors: Sequence[str] = field(default_factory=list)  # why a part could not be measured


@dataclass(frozen=True, kw_only=True)
class HostStatus:
    """As `status --json` prints it."""

    host: str
    drain: Drain | None
    runs: Sequence[LiveRun]
    card_use: Sequence[CardUse]
    disk: DiskUse


def host_status(host: Host) -> HostStatus:
    host.check()
    folder = LockFolder(host)
    records, errors, sizes = folder.survey(), list[str](), Counter[str]()
    for entry in kept_on(host, records, errors.append):
        sizes[entry.kind] += entry.size
    return HostStatus(
        host=host.name,
        drain=drain_in(records),
        runs=live_runs(records, time.time()),
        card_use=last_week(folder),
        disk=DiskUse(bytes=sizes.total(), by_kind=dict(sizes), errors=errors),
    )


def live_runs(records: Sequence[Record], now: float) -> list[LiveRun]:
    """The oldest first."""
    runs = [_live_run(record, records, now) for record in records if record.is_run and record.alive]
    return sorted(runs, key=lambda run: run.started or 0)


def _cards_in(names: Iterable[str]) -> list[Card]:
    return sorted({Card(vendor_of(name), id_of(name)) for name in names if Record.is_device(name)})


def _live_run(run: Record, records: Sequence[Record], now: float) -> LiveRun:
    leases = [each for each in records if each.kind == "leases" and each.tag.startswith(f"{run.tag}-")]
    cards, waits = _cards_in([name for lease in leases for name in lease.devices]), [*_waits(run, records)]
    at_work = [lease for lease in leases if lease.resources]  # a controller's has none
    if not at_work and (busy := _cards_in([each for each in run.field("busy", list) or () if isinstance(each, str)])):
        waits.append(Wait(kind="outside_use", among=busy))
    started, pull = run.moment("started"), run.field("pull_request", int)
    return LiveRun(
        id=run.field("run", str) or run.tag,
        state="waiting" if waits and not cards else "running",
        project=run.field("project", str),
        workflow=run.field("workflow", str),
        branch=run.field("branch", str),
        pull_request=pull,
        user=run.field("user", str),
        pid=run.field("pid", int),
        started=started,
        age_seconds=started and round(max(0, now - started), 1),
        reason=run.field("reason", str),
        until=next(filter(None, (lease.reserved_until for lease in leases if lease.devices)), None),
        cards=cards,
        cells=sorted({cell for lease in at_work if (cell := lease.field("cell", str))}),
        nodes=sorted(
            Node(each.field("node", int) or 0, count) for each in leases if (count := each.field("nodes", int))
        ),
        waits_for=waits,
    )


def _waits(run: Record, records: Sequence[Record]) -> Iterator[Wait]:
    if drain := drain_in(records):
        yield Wait(kind="drain", since=drain.since)
    others = [each for each in records if each.kind == "leases" and not each.tag.startswith(run.tag)]
    for claim in (each for each in records if each.kind == "claims" and each.alive and each.tag.startswith(run.tag)):
        holders = (each for each in others if not claim.resources.isdisjoint(map(chip_of, each.resources)))
        yield Wait(
            kind="lease",
            count=claim.field("count", int) or 0,
            among=_cards_in(claim.devices),
            locks=sorted(name.removeprefix("lock:") for name in claim.resources if name.startswith("lock:")),
            held_by=sorted({each.field("run", str) or each.tag for each in holders}),
            since=claim.moment("since"),
            nodes=claim.field("nodes", int) or 1,
        )
