"""Cambricon MLUs, as plain `cnmon` shows them. It shows no health."""

from collections.abc import Sequence

from accelci.model import Device
from accelci.vendors.base import ContainerAccess, Machine
from accelci.vendors.tables import Table, ask, check_ids, number, optional_number, tables, usage
from accelci.vendors.visibility import process_filter, runtime_request

_CONTROL_NODES = ("/dev/cambricon_ctl", "/dev/cambricon_gdr")
# Which of these a card has depends on its generation.
_CARD_NODES = ("/dev/cambricon_ipcm", "/dev/cambr-msgq:", "/dev/cambr-rpc:", "/dev/cmsg_ctrl", "/dev/commu")
_ADVICE = "Check that the driver is loaded and that the user may open /dev/cambricon_ctl."


class Mlu:
    name = "mlu"

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        return ask(machine, ["cnmon"], _read_cnmon, _ADVICE)

    def container_access(self, devices: Sequence[Device]) -> ContainerAccess:
        if not devices:
            return ContainerAccess()
        return ContainerAccess(
            nodes=tuple(f"/dev/cambricon_dev{device.id}" for device in devices),
            optional_nodes=(*_CONTROL_NODES, *(f"{stem}{device.id}" for device in devices for stem in _CARD_NODES)),
            mounts=("/usr/bin/cnmon",),
        )

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        visible = process_filter(devices, sees_host=sees_host)
        return {
            "MLU_VISIBLE_DEVICES": visible,
            "CN_VISIBLE_DEVICES": visible,  # an inherited one would beat the other
            "CAMBRICON_VISIBLE_DEVICES": runtime_request(devices),
        }


def _read_cnmon(output: str) -> tuple[Device, ...]:
    found = tables(output, "Card")
    processes = [entry for table in found if table.has("PID") for entry in _processes(table)]
    cards = [
        (
            number(table.word(record, "Card"), "a card's id"),
            table.word(record, "Name"),
            usage(table.cell(record, "Memory-Usage")),
        )
        for table in found
        if table.has("Firmware")
        for record in table.records()
    ]
    check_ids(card for card, _, _ in cards)
    return tuple(
        Device(
            id=card,
            logical_id=index,  # a process counts the cards that exist, without gaps
            model=model,
            memory_used_mb=used,
            memory_total_mb=total,
            card=card,
            processes=tuple(pid for where, pid in processes if where == card),
        )
        for index, (card, model, (used, total)) in enumerate(sorted(cards))
    )


def _processes(table: Table) -> list[tuple[int, int]]:
    cards = [(optional_number(row[0].partition(" ")[0]), row) for row in table.rows()]
    return [(card, number(table.word([row], "PID"), "a process id")) for card, row in cards if card is not None]
