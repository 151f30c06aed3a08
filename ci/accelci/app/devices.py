"""`accelci devices` and `quarantine`: the devices of a workflow's hosts, with their health and holders."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from accelci.app.workspace import Workspace
from accelci.backends.kubernetes import require_client
from accelci.config.settings import Runner
from accelci.errors import MachineError, ToolMissing, UsageError
from accelci.hosts.base import Host, LocalHost
from accelci.hosts.devices import Quarantines, devices_of, quarantines_in, use_of
from accelci.hosts.drain import drain_in
from accelci.hosts.locks import LockFolder, Record
from accelci.hosts.registry import host_at, hosts_serving
from accelci.model import Device
from accelci.names import DEFAULT_WORKFLOW, did_you_mean
from accelci.plan.cells import Cell
from accelci.scheduler.resources import chip_of, device_name, id_of, vendor_of
from accelci.vendors import VENDORS

_HOSTS_AT_ONCE = 32
_ENDED = ", which has ended: the next run clears what it left"


@dataclass(frozen=True, kw_only=True)
class DeviceStatus:
    """One device, as `devices --json` prints it."""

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


@dataclass
class Inventory:
    """The devices that were found, and why others could not be listed."""

    devices: list[DeviceStatus] = field(default_factory=list)
    errors: list[MachineError] = field(default_factory=list)
    clusters: list[str] = field(default_factory=list)  # a line each: a cluster tells counts, but no ids or holders


def cells_of(workflow: Path | None) -> tuple[Cell, ...]:
    """By default those of accelci.yaml, and none if there is no such file."""
    return Workspace(workflow or DEFAULT_WORKFLOW).plan().cells if workflow or DEFAULT_WORKFLOW.exists() else ()


def hosts_in(cells: tuple[Cell, ...]) -> dict[str, Host]:
    """This machine and those of the cells, by name."""
    return {name: host for name, (host, _) in hosts_serving([Runner(), *(cell.runner for cell in cells)]).items()}


def cluster_runners(cells: tuple[Cell, ...]) -> dict[str, Runner]:
    return {cell.info.runner: cell.runner for cell in cells if cell.runner.backend == "kubernetes"}


def runners_for(vendor: str | None) -> list[Runner]:
    if vendor is not None and vendor not in VENDORS:
        raise UsageError(f"unknown vendor {vendor!r}. {did_you_mean(vendor, VENDORS)}")
    return [Runner(vendor=vendor)] if vendor else []


def list_devices(workflow: Path | None, vendor: str | None) -> Inventory:
    asked = runners_for(vendor)
    if workflow is None and (vendor or not DEFAULT_WORKFLOW.exists()):
        return devices_on(LocalHost(), asked)
    cells = tuple(cell for cell in cells_of(workflow) if vendor in (None, cell.runner.vendor))
    if not cells:
        raise UsageError(f"{workflow} has no runner of the vendor {vendor}.")
    found = Inventory()
    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
        for each in pool.map(lambda served: devices_on(*served), hosts_serving(c.runner for c in cells).values()):
            found.devices += each.devices
            found.errors += each.errors
    for name, runner in cluster_runners(cells).items():
        require_client()
        try:
            found.clusters.append(_cluster_capacity(name, runner))
        except MachineError as error:
            found.errors.append(error)
    return found


def _cluster_capacity(name: str, runner: Runner) -> str:
    from accelci.backends.kubernetes.api import Api
    from accelci.backends.kubernetes.backend import nodes_for
    from accelci.backends.kubernetes.manifest import runners_pod

    nodes = nodes_for(Api(runner.namespace), runners_pod(name, runner, ""), runner)
    counts = ", ".join(f"{node.cards} on {node.name}" for node in nodes) or "none"
    return f"runner '{name}' gets {runner.resource or 'cores'} from a cluster, which has {counts}"


def devices_on(host: Host, asked: list[Runner]) -> Inventory:
    """Those that the runners may use. With no runners, whatever cards the host has, or else its CPU slots."""
    try:
        host.check()
        records = LockFolder(host).survey()
    except MachineError as error:
        return Inventory(errors=[error])
    runners = asked or [Runner(vendor=name) for name in VENDORS if name != "cpu"]
    found: dict[tuple[str, int], Device] = {}
    errors = []
    for name in dict.fromkeys(runner.vendor for runner in runners):
        try:
            present = VENDORS[name].discover(host)
            for runner in (runner for runner in runners if runner.vendor == name):
                found |= {(name, each.id): each for each in devices_of(runner, host, present, quarantines_in(records))}
        except MachineError as error:
            if asked or not isinstance(error, ToolMissing):
                errors.append(error)
    if not found and not errors:
        return devices_on(host, [Runner(vendor="cpu")])
    return Inventory([_status(host.name, name, device, records) for (name, _), device in found.items()], errors)


def _holder_of(name: str, records: Sequence[Record]) -> str:
    leases = (record for record in records if record.kind == "leases" and name in map(chip_of, record.resources))
    return "; ".join(dict.fromkeys(lease.holder + ("" if lease.alive else _ENDED) for lease in leases))


def _status(host: str, vendor: str, device: Device, records: list[Record]) -> DeviceStatus:
    name = device_name(vendor, device.id)
    leased, use = _holder_of(name, records), use_of(VENDORS[vendor], device)
    holder = leased or (use and f"{use}, outside accelci")
    quarantine = quarantines_in(records).get(name)
    states: dict[str, object] = {"quarantined": quarantine, "sick": device.sick, "leased": leased, "busy": use}
    states |= {"drained": drain_in(records), "free": True}
    return DeviceStatus(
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


def set_quarantine(
    devices: Sequence[int], vendor: str | None, host: Host, reason: str | None, warn: Callable[[str], None]
) -> list[str]:
    """Without a `reason` it lifts their quarantines. It changes none unless it knows all. Returns what it did."""
    quarantines, runners = Quarantines(host), runners_for(vendor)
    if reason:
        found = devices_on(host, runners)
        if found.errors and not vendor:
            raise MachineError(f"{found.errors[0]} To quarantine a card all the same, name its --vendor.")
        known = [device_name(each.vendor, each.id) for each in found.devices]
        for device in (each for each in devices if vendor and vendor != "cpu" and each not in map(id_of, known)):
            known.append(device_name(str(vendor), device))  # one that has vanished, or hung its tool, is the likeliest
            warn(f"{known[-1]} may not exist: {found.errors[0] if found.errors else 'its tool does not list it'}")
        if not vendor and {*map(vendor_of, known)} == {"cpu"}:
            warn("no vendor's tool is on the PATH, so that is taken for a CPU slot")
    else:  # also for a card that the tool has stopped listing
        known = [name for name in quarantines.all() if name.startswith(vendor or "")]
    names = [_name_of(device, known, host, "card" if reason else "quarantined card") for device in devices]
    for name in names:
        if reason:
            quarantines.impose(name, reason, "hand")
        else:
            quarantines.lift(name)
    records, said = LockFolder(host).survey(), []
    for name in dict.fromkeys(names):
        held = f", but still held by {holder}" if reason and (holder := _holder_of(name, records)) else ""
        state = "quarantined" if reason else "out of quarantine"
        said.append(f"{name}{f' on {host.name}' * host.remote} is {state}{held}")
    return said


def _name_of(device: int, known: Sequence[str], host: Host, kind: str) -> str:
    if not (names := [name for name in known if id_of(name) == device]):
        raise UsageError(f"{host.name if host.remote else 'this host'} has no {kind} {device}. See `accelci devices`.")
    if len(names) > 1:
        raise UsageError(f"that could be {' or '.join(names)}. Say which with --vendor.")
    return names[0]


def host_named(name: str | None) -> Host:
    """By its address, or by its name in `accelci devices`. By default this machine."""
    if name is None:
        return LocalHost()
    if not name:  # a script's variable that is not set must not mean this machine
        raise UsageError("--host is empty. Name a host, or leave it out for this machine.")
    if "://" in name:
        return host_at(name)
    known = hosts_in(cells_of(None))
    if name not in known:
        raise UsageError(f"unknown host {name!r}. {did_you_mean(name, known)} Or give its address, as ssh://HOST.")
    return known[name]
