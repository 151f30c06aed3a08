"""The devices of a host, with their health and holders."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from accelci.cli.planning import DEFAULT_WORKFLOW, plan_for
from accelci.config.settings import Runner
from accelci.dispatch.allotment import devices_of
from accelci.dispatch.cards import use_of
from accelci.dispatch.resources import chip_of, device_name
from accelci.errors import MachineError, ToolMissing, UsageError
from accelci.hosts.local import LocalHost
from accelci.hosts.locks import LockFolder, Record
from accelci.hosts.quarantines import quarantines_in
from accelci.model import Device, Selection
from accelci.names import did_you_mean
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


def _runners(workflow: Path | None, vendor: str | None) -> list[Runner] | None:
    """None where nothing says what to look for."""
    if vendor is not None and vendor not in VENDORS:
        raise UsageError(f"unknown vendor {vendor!r}. {did_you_mean(vendor, VENDORS)}")
    if workflow is None and (vendor or not DEFAULT_WORKFLOW.exists()):
        return [Runner(vendor=vendor)] if vendor else None
    plan = plan_for(workflow or DEFAULT_WORKFLOW, Selection())
    runners = [cell.runner for cell in plan.cells if vendor in (None, cell.runner.vendor)]
    if not runners:
        raise UsageError(f"{workflow} has no runner of the vendor {vendor}.")
    return runners


def take_stock(workflow: Path | None, vendor: str | None) -> tuple[list[Row], list[MachineError]]:
    host, asked = LocalHost(), _runners(workflow, vendor)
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
        return take_stock(None, "cpu")
    records = LockFolder(host).survey()
    return [_row(host.name, name, device, records) for (name, _), device in found.items()], troubles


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
    return json.dumps([asdict(row) for row in rows], indent=2)


def as_table(rows: list[Row]) -> str:
    lines = [("HOST", "VENDOR", "ID", "MODEL", "HEALTH", "MEMORY (MB)", "STATE", "HOLDER OR REASON")]
    for row in rows:
        memory = "/".join("?" if mb is None else str(mb) for mb in (row.memory_used_mb, row.memory_total_mb))
        shown = (row.health or "-", "-" if memory == "?/?" else memory, row.state, row.quarantine or row.holder or "")
        lines.append((row.host, row.vendor, str(row.id), row.model, *shown))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
