"""Huawei Ascend NPUs."""

from collections.abc import Sequence
from dataclasses import replace

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors.base import ContainerAccess, Machine
from accelci.vendors.npu_smi import Chip, read_info, read_map
from accelci.vendors.tables import ask
from accelci.vendors.visibility import process_filter, runtime_request

_MAX_CHIPS = 64
_CONTROL_NODES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
_DRIVER_FILES = (
    "/usr/local/dcmi",
    "/usr/local/bin/npu-smi",
    "/usr/local/Ascend/driver/lib64",
    "/usr/local/Ascend/driver/version.info",
    "/etc/ascend_install.info",
)
# Besides Alarm and Critical there is UNKNOWN, for a chip that is absent or has not started.
_USABLE = ("ok", "warning")
_ADVICE = (
    "Check that the driver is loaded and that the user may open /dev/davinci_manager (usually group HwHiAiUser); "
    "in a container, error -8005 or -8020 means that another container holds one of its chips."
)


class Ascend:
    name = "ascend"

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        chips = ask(machine, ["npu-smi", "info"], read_info, _ADVICE)
        if any(chip.logical_id is None for chip in chips):
            mapped = ask(machine, ["npu-smi", "info", "-m"], read_map, _ADVICE)
            chips = [_with_mapped_ids(chip, mapped) for chip in chips]
        physical = _physical_ids(chips, machine)
        ascending = sorted(physical)
        devices = [_device(chip, n, ascending.index(n)) for chip, n in zip(chips, physical, strict=True)]
        return tuple(sorted(devices, key=lambda device: device.id))

    def container_access(self, devices: Sequence[Device]) -> ContainerAccess:
        if not devices:
            return ContainerAccess()
        nodes = tuple(_node(device.id) for device in devices)
        return ContainerAccess(nodes=nodes, optional_nodes=_CONTROL_NODES, mounts=_DRIVER_FILES)

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        return {
            "ASCEND_RT_VISIBLE_DEVICES": process_filter(devices, sees_host=sees_host),
            "ASCEND_VISIBLE_DEVICES": runtime_request(devices),
        }


def _node(physical_id: int) -> str:
    return f"/dev/davinci{physical_id}"


def _is_sick(chip: Chip) -> bool:
    return chip.health is not None and chip.health.lower() not in _USABLE


def _with_mapped_ids(chip: Chip, mapped: list[Chip]) -> Chip:
    card, position = chip.address
    for entry in mapped:
        if entry.address[0] == card and position in (None, entry.address[1]):
            physical = entry.physical_id if chip.physical_id is None else chip.physical_id
            return replace(chip, logical_id=entry.logical_id, physical_id=physical)
    if _is_sick(chip):  # it will not be leased, and must not take the other cards with it
        return chip
    raise MachineError(
        f"`npu-smi info` lists card {card}, but `npu-smi info -m` does not give its logical id. "
        "Compare the two on that host: the card may be resetting."
    )


def _physical_ids(chips: list[Chip], machine: Machine) -> list[int]:
    """From the best evidence that there is. Only the A3 prints them."""
    shown = [chip.physical_id for chip in chips if chip.physical_id is not None]
    logical = [chip.logical_id for chip in chips if chip.logical_id is not None]
    cards = [chip.address[0] for chip in chips]

    def one_each(ids: list[int]) -> bool:
        return len(set(ids)) == len(chips)

    if one_each(shown):
        return shown
    existing = machine.owning_groups([_node(n) for n in range(_MAX_CHIPS)])
    nodes = [n for n in range(_MAX_CHIPS) if _node(n) in existing]
    if one_each(nodes) and one_each(logical):  # the driver counts logical ids along the nodes
        return [nodes[sorted(logical).index(n)] for n in logical]
    # A 310's card id is its slot; those of the training servers are their chips' own.
    if one_each(cards) and max(cards) < _MAX_CHIPS and not chips[0].model.removeprefix("Ascend").startswith("310"):
        return cards
    if one_each(logical):
        return logical
    raise MachineError(
        "Cannot tell which /dev/davinciN belongs to which chip. "
        "Report the output of `npu-smi info`, `npu-smi info -m` and `ls /dev/davinci*` as a bug in accelci."
    )


def _device(chip: Chip, physical_id: int, rank: int) -> Device:
    return Device(
        id=physical_id,
        logical_id=rank if chip.logical_id is None else chip.logical_id,
        model=chip.model,
        health=chip.health,
        sick=_is_sick(chip),
        memory_used_mb=chip.memory_used_mb,
        memory_total_mb=chip.memory_total_mb,
        card=chip.address[0],
        chip=chip.address[1],
        processes=chip.processes,
    )
