"""Draws what the vendors' tools print, for simulated cards."""

from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True, kw_only=True)
class Chip:
    card: int
    chip: int = 0
    logical: int = 0
    physical: int = 0
    model: str = "910B2"
    health: str = "OK"
    used: int | str = 3162
    total: int | str = 65536
    pids: tuple[int, ...] = ()


def _box(*groups, rule):
    """Groups of rows between rules. A row of a single cell spans the table."""
    rows = [row for group in groups for row in group]
    count = max(map(len, rows))
    widths = [max(len(row[n]) for row in rows if len(row) == count) for n in range(count)]
    edge = "+" + "+".join(rule * (width + 2) for width in widths) + "+"
    lines = [edge]
    for group in groups:
        for row in group:
            sizes = widths if len(row) == count else [len(edge) - 4]
            lines.append("| " + " | ".join(cell.ljust(size) for cell, size in zip(row, sizes, strict=True)) + " |")
        lines.append(edge)
    return "\n".join(lines) + "\n"


def npu_smi_info(chips, family="910"):
    """`family` is 310, 910, A3 or 950: each has columns of its own."""
    second_id = {"310": "Device", "A3": "Phy-ID"}.get(family, "")
    hbm = family != "310"

    def entry(card, name, chip, second, health, bus, power, memory):
        if family == "950":
            return [[card, name, health, power], ["", "", bus, memory]]
        return [[f"{card:<7} {name}", health, power], [f"{chip:<7} {second}", bus, memory]]

    power = "Power(W)    Temp(C)    Hugepages-Usage(page)"
    memory = "AICore(%)   Memory-Usage(MB)" + ("  HBM-Usage(MB)" if hbm else "")
    card = "NPU ID" if family == "950" else "NPU"
    groups = [
        [["npu-smi 25.2.0           Version: 25.2.0"]],
        entry(card, "Name", "Chip", second_id, "Health", "Bus-Id", power, memory),
    ]
    for n, chip in enumerate(chips):
        second = {"310": chip.logical, "A3": chip.physical}.get(family, "")
        memory = "0           " + ("1200 / 15137      " if hbm else "") + f"{chip.used:<5}/ {chip.total}"
        power = "NA          40         15   / 970"
        groups.append(
            entry(str(chip.card), chip.model, chip.chip, second, chip.health, f"0000:{n:02X}:00.0", power, memory)
        )
    return _box(*groups, rule="=") + _npu_smi_processes(chips, shows_chip=family != "950")


def _npu_smi_processes(chips, shows_chip):
    groups = [[["NPU     Chip" if shows_chip else "NPU ID", "Process id", "Process name", "Process memory(MB)"]]]
    for card, on_card in groupby(chips, key=lambda chip: chip.card):
        rows = [
            [f"{card:<7} {chip.chip if shows_chip else ''}", str(pid), "python", "512"]
            for chip in on_card
            for pid in chip.pids
        ]
        groups.append(rows or [[f"No running processes found in NPU {card}"]])
    return _box(*groups, rule="=")


def npu_smi_map(chips, family="910"):
    ids = {"A3": ["Chip Logic ID", "Chip Phy-ID"], "950": ["Slot ID"]}.get(family, ["Chip Logic ID"])
    header = ["NPU ID", "Chip ID", *ids, "Chip Name"]
    rows = [header]
    for card, on_card in groupby(chips, key=lambda chip: chip.card):
        for chip in on_card:
            values = {"Chip Logic ID": chip.logical, "Chip Phy-ID": chip.physical, "Slot ID": card + 1}
            rows.append([card, chip.chip, *(values[label] for label in ids), f"Ascend {chip.model}"])
        rows.append([card, chip.chip + 1, *("-" for _ in ids), "Mcu"])
    return "".join("\t" + "".join(f"{cell:<31}" for cell in row) + "\n" for row in rows)


def npu_smi_proc_mem(card, pids):
    """Of a card with one chip, as `npu_card_info.c` and `npu_chip_info.c` of hicann/driver lay it out."""
    rows = [f"Process id:{pid:<7} Process name:{'python':<17} Process memory(MB):512" for pid in pids]
    lines = [f"{'NPU ID':<31}: {card}", f"{'Chip Count':<31}: 1", *(rows or ["No process in device."])]
    return "".join(f"\t{line}\n" for line in [*lines, f"{'Chip ID':<31}: 0"])


def vnpus(chip, templates):
    """The templates by the ids that the driver would give them."""
    return dict(enumerate(templates, start=100 + 16 * chip))


def npu_smi_vnpus(templates, in_use=()):
    header = ["Vnpu ID", "Vgroup ID", "Container ID", "Status", "Template Name"]
    rows = [[str(n), "0", "000000000000", str(int(n in in_use)), name] for n, name in templates.items()]
    totals = [["NPU resource static info as follow:"], ["AICORE    Memory    AICPU"], ["24/24     60/64     6/6"]]
    return _box(totals, [[f"Total number of vnpu: {len(rows)}"]], [header], rows, rule="-")


def cnmon_info(health):
    """The health of each card by its id, among other fields. No capture of the whole was at hand to draw from."""
    fields = "    Product Name                   : MLU370-X8\n    Health State                   : "
    return "".join(f"Card {card}\n{fields}{state}\n" for card, state in health.items())


def cnmon(cards, version=5):
    """Before version 5 there is a second pair of figures, for virtual memory."""
    label, figures = ("Mode   Compute-Mode", "FULL   Default") if version >= 5 else ("vMemory-Usage", "9 MiB/99 MiB")
    groups = [
        [[f"CNMON v{version}.10.22" + (f"    Driver v{version}.10.22" if version >= 5 else "")]],
        [
            ["Card  VF  Name       Firmware", "Bus-Id", "Util   Ecc-Error"],
            ["Fan   Temp      Pwr:Usage/Cap", "Memory-Usage", label],
        ],
    ]
    for n, card in enumerate(cards):
        groups.append(
            [
                [f"{card.card:<5} /   {card.model}    v1.1.6", f"0000:{n:02X}:00.0", "0%     N/A"],
                [" 0%   31C        100 W/ 250 W", f"{card.used:>5} MiB/{card.total:>6} MiB", figures],
            ]
        )
    header = [["Processes:"], [" Card  MI  PID     Command Line            MLU Memory Usage"]]
    rows = [[f" {card.card:<5} /   {pid:<7} sh -c 'a | b'           512 MiB"] for card in cards for pid in card.pids]
    return _box(*groups, rule="-") + "\n" + _box(header, rows or [[" No running processes found"]], rule="=")
