"""The devices of a workflow's hosts, with their health and holders."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from accelci.app.plan import plan_for
from accelci.config.settings import Runner
from accelci.dispatch.health.monitor import use_of
from accelci.dispatch.providers.devices import devices_of, missing_device
from accelci.errors import MachineError, ToolMissing, UsageError
from accelci.hosts.base import Host
from accelci.hosts.local import LocalHost
from accelci.hosts.locks import LockFolder, Record
from accelci.hosts.quarantines import quarantines_in
from accelci.hosts.registry import host_at, hosts_serving
from accelci.model import Device, Selection
from accelci.names import DEFAULT_WORKFLOW, did_you_mean
from accelci.report.text import inert_json
from accelci.scheduler.resources import chip_of, device_name
from accelci.vendors import VENDORS


@dataclass(frozen=True, kw_only=True)
class Row:
    host: str
    vendor: str
    id: int
    model: str
    health: str | None
    memory_used_mb: int | None
    memory_total_mb: int | None
    state: str
    holder: str | None
    quarantine: str | None


Stock = tuple[list[Row], list[MachineError]]

_HOSTS_AT_ONCE = 32


def runners_for(vendor: str | None) -> list[Runner] | None:
    if vendor is not None and vendor not in VENDORS:
        raise UsageError(f"unknown vendor {vendor!r}. {did_you_mean(vendor, VENDORS)}")
    return [Runner(vendor=vendor)] if vendor else None


def _runners(workflow: Path | None, vendor: str | None) -> list[Runner] | None:
    """None where nothing says what to look for."""
    bare = runners_for(vendor)
    if workflow is None and (vendor or not DEFAULT_WORKFLOW.exists()):
        return bare
    plan = plan_for(workflow or DEFAULT_WORKFLOW, Selection())
    runners = [cell.runner for cell in plan.cells if vendor in (None, cell.runner.vendor)]
    if not runners:
        raise UsageError(f"{workflow} has no runner of the vendor {vendor}.")
    return runners


def take_stock(workflow: Path | None, vendor: str | None) -> Stock:
    runners = _runners(workflow, vendor)
    if runners is None:
        return stock_of(LocalHost(), None)
    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
        stocks = list(pool.map(lambda served: stock_of(*served), hosts_serving(runners).values()))
    return [row for rows, _ in stocks for row in rows], [trouble for _, troubles in stocks for trouble in troubles]


def stock_of(host: Host, asked: list[Runner] | None) -> Stock:
    """With no runners, whatever cards it has."""
    try:
        host.check()
        return _stock_of(host, asked)
    except MachineError as trouble:
        return [], [trouble]


def _stock_of(host: Host, asked: list[Runner] | None) -> Stock:
    runners = asked or [Runner(vendor=name) for name in VENDORS if name != "cpu"]
    found: dict[tuple[str, int], Device] = {}
    troubles = []
    for name in dict.fromkeys(runner.vendor for runner in runners):
        try:
            present = VENDORS[name].discover(host)
            for runner in (runner for runner in runners if runner.vendor == name):
                found |= {(name, device.id): device for device in devices_of(runner, host, present)}
        except MachineError as trouble:
            if asked or not isinstance(trouble, ToolMissing):
                troubles.append(trouble)
    if not found and not troubles:
        return _stock_of(host, [Runner(vendor="cpu")])
    records = LockFolder(host).survey()
    # A runner that lists no devices learns of a vanished card only from its quarantine.
    unlimited = {runner.vendor for runner in runners if runner.devices is None} & {name for name, _ in found}
    for name, _, number in (each.partition(":") for each in quarantines_in(records)):
        if name in unlimited and number.isdecimal():
            found.setdefault((name, int(number)), missing_device(int(number)))
    return [_row(host.name, name, device, records) for (name, _), device in found.items()], troubles


def host_named(name: str) -> Host:
    """By its address, or by its name in `accelci devices`."""
    if "://" in name:
        return host_at(name)
    known = {host.name: host for host in workflow_hosts(None)}
    if name not in known:
        raise UsageError(f"unknown host {name!r}. {did_you_mean(name, known)} Or give its address, as ssh://HOST.")
    return known[name]


def workflow_hosts(workflow: Path | None) -> list[Host]:
    """This machine, and those of the workflow if there is one."""
    runners = [Runner(), *(_runners(workflow, None) or ())]
    return [host for host, _ in hosts_serving(runners).values()]


def _holder(lease: Record) -> str:
    return lease.holder if lease.alive else f"{lease.holder}, which has ended: the next run clears what it left"


def _row(host: str, vendor: str, device: Device, records: list[Record]) -> Row:
    name = device_name(vendor, device.id)
    leases = [record for record in records if record.kind == "leases" and name in map(chip_of, record.resources)]
    use = use_of(VENDORS[vendor], device)
    holder = "; ".join(dict.fromkeys(map(_holder, leases))) or (use and f"{use}, outside accelci")
    quarantine = quarantines_in(records).get(name)
    states = {"quarantined": quarantine, "sick": device.sick, "leased": leases, "busy": use, "free": True}
    return Row(
        host=host,
        vendor=vendor,
        id=device.id,
        model=device.model,
        health=device.health,
        memory_used_mb=device.memory_used_mb,
        memory_total_mb=device.memory_total_mb,
        state=next(state for state, holds in states.items() if holds),
        quarantine=str(quarantine) if quarantine else None,
        holder=holder,
    )


def as_json_text(rows: list[Row]) -> str:
    return inert_json(json.dumps([asdict(row) for row in rows], indent=2))


def as_table(rows: list[Row]) -> str:
    lines = [("HOST", "VENDOR", "ID", "MODEL", "HEALTH", "MEMORY (MB)", "STATE", "HOLDER OR REASON")]
    for row in rows:
        memory = "/".join("?" if mb is None else str(mb) for mb in (row.memory_used_mb, row.memory_total_mb))
        shown = (row.health or "-", "-" if memory == "?/?" else memory, row.state, row.quarantine or row.holder or "")
        lines.append((row.host, row.vendor, str(row.id), row.model, *shown))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
