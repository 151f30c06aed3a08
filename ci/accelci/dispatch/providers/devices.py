"""Which of a host's devices a cell may use, whole or in slices."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from accelci.causes import Cause, Why
from accelci.config.settings import Requires
from accelci.dispatch.targets import EligibleDevices, Slice
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.locks import LockFolder
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.scheduler.resources import (
    chip_of,
    device_name,
    fits_beside,
    is_dynamic_slice,
    slice_name,
    static_slice_name,
)
from accelci.scheduler.shapes import Reach
from accelci.vendors.base import StaticSlice, Vendor
from accelci.vendors.requirements import requirements_of, spec_for, unmet_by_device, unmet_by_versions

_UNLIMITED = 1 << 20


def _as_when_healthy(devices: Sequence[Device]) -> list[Device]:
    """A bad card may show no memory. It has that of the others of its model."""
    sizes = {device.model: device.memory_total_mb for device in devices if device.memory_total_mb}
    return [replace(d, memory_total_mb=d.memory_total_mb or sizes.get(d.model, d.memory_total_mb)) for d in devices]


def _unmet(requires: Requires, device: Device) -> str | None:
    """What a sick card does not show is not held against it, or it would drop out of the runner's width."""
    if device.sick and not device.memory_total_mb:
        requires = requires.model_copy(update={"memory": None})
    return unmet_by_device(requires, device) if device.model else None


def fit_for(cell: Cell, host: Host, devices: Sequence[Device], driver: str | None) -> list[Device]:
    """Those that meet what the runner and the suite require. The toolkit is known only where the tests run."""
    required = [*requirements_of(cell.runner, cell.suite)]
    for requires in required:
        if why := unmet_by_versions(Requires.model_construct(driver=requires.driver), {"driver": driver or ""}):
            raise MachineError(Why.HOST_UNFIT(host=host.name, lack=why))
    if cell.suite.memory and any(device.memory_total_mb for device in devices):
        required.append(Requires.model_construct(memory=cell.suite.memory))
    devices = _as_when_healthy(devices)
    unmet = {d.id: why for d in devices for requires in required if (why := _unmet(requires, d))}
    if unmet and all(device.id in unmet for device in devices if device.model):
        raise MachineError(Why.HOST_UNFIT(host=host.name, lack=next(iter(unmet.values()))))
    return [device for device in devices if device.id not in unmet]


def eligible_devices(
    cell: Cell, host: Host, vendor: Vendor, devices: Sequence[Device], runtimes: Collection[str] | None
) -> tuple[EligibleDevices, Cause | None]:
    """With a warning, if there is one. `runtimes` are the engine's; None where tests do not run in containers."""
    split, static = _found_slices(host, vendor, devices)
    whole = [device for device in devices if device.id not in split]
    slices: dict[str, Slice] = {}
    singles: list[str] = []
    warning = None
    if cell.suite.memory and runtimes is not None:
        for device in devices:
            pieces = _static_slices(cell, device, static) if device.id in split else _dynamic_slices(cell, device)
            if template := next((piece.template for piece in pieces.values() if piece.template), None):
                runtime = vendor.container_access([device], template=template).runtime
                if runtime not in runtimes:
                    warning = Why.NO_SLICES(cell=cell.name, host=host.name, runtime=runtime)
                    pieces = {}
            slices |= pieces
            singles += pieces or ([] if device.id in split else [device_name(vendor.name, device.id)])
    singles.sort(key=lambda name: name not in slices or slices[name].static is None)
    reach = Reach(
        devices=[device_name(vendor.name, device.id) for device in whole],
        topology=vendor.topology(devices, cell.runner.topology),
        singles=singles if slices else None,
    )
    return EligibleDevices(devices={device.id: device for device in devices}, slices=slices, reach=reach), warning


def _found_slices(host: Host, vendor: Vendor, devices: Sequence[Device]) -> tuple[set[int], list[StaticSlice]]:
    """The chips that are split, and those of their slices that nothing outside accelci uses.

    The tool also lists what the runtime has made for a container, and only the leases tell the two apart.
    """
    if type(vendor).static_slices is Vendor.static_slices:
        return set(), []
    leased = _leased(host)
    if found := vendor.static_slices(host, devices):
        leased |= _leased(host)  # a lease may have begun or ended while the tool ran
    passing = {chip_of(name) for name in leased if is_dynamic_slice(name)}
    chips = {piece: chip for piece in found if (chip := device_name(vendor.name, piece.device)) not in passing}
    usable = [piece for piece, chip in chips.items() if not piece.in_use or static_slice_name(chip, piece.id) in leased]
    return {piece.device for piece in chips}, usable


def _leased(host: Host) -> set[str]:
    return {name for record in LockFolder(host).survey() if record.kind == "leases" for name in record.resources}


def _static_slices(cell: Cell, device: Device, static: Sequence[StaticSlice]) -> dict[str, Slice]:
    spec, chip = spec_for(device.model, cell.runner.hami_config), device_name(cell.runner.vendor, device.id)
    large_enough = {
        each.name for each in (spec.templates if spec else ()) if each.memory_mb >= (cell.suite.memory or 0)
    }
    return {
        static_slice_name(chip, piece.id): Slice(static=piece.id)
        for piece in static
        if piece.device == device.id and piece.template in large_enough
    }


def _dynamic_slices(cell: Cell, device: Device) -> dict[str, Slice]:
    spec, memory = spec_for(device.model, cell.runner.hami_config), cell.suite.memory or 0
    if not spec or memory > spec.memory_capacity_mb or not (template := spec.template_for(memory)):
        return {}
    chip = device_name(cell.runner.vendor, device.id)
    need = template.memory_mb, template.ai_cores, template.ai_cpus
    capacity = spec.memory_allocatable_mb, spec.ai_cores or _UNLIMITED, spec.ai_cpus or _UNLIMITED
    names: list[str] = []
    while len(names) < 16 and fits_beside(name := slice_name(chip, need, capacity, len(names)), names):
        names.append(name)
    return dict.fromkeys(names, Slice(template=template.name))
