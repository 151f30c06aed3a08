"""Reads `npu-smi info`, and its `-m` and `-t info-vnpu`. Which ids they show depends on the model."""

import re
from dataclasses import dataclass, replace

from accelci.vendors.tables import Row, Table, Unreadable, check_ids, number, optional_number, tables, usage

Address = tuple[int, int | None]  # card and chip; the 950 shows no chip


@dataclass(frozen=True, kw_only=True)
class Chip:
    """One chip, as `npu-smi` shows it."""

    address: Address
    logical_id: int | None
    physical_id: int | None
    model: str
    health: str | None = None
    memory_used_mb: int | None = None
    memory_total_mb: int | None = None
    processes: tuple[int, ...] = ()
    driver: str | None = None


def read_info(output: str) -> list[Chip]:
    found = tables(output, "NPU")
    processes = [entry for table in found if table.has("Process") for entry in _processes(table)]
    chips = [
        _chip(table, record, processes) for table in found if not table.has("Process") for record in table.records()
    ]
    check_ids(chip.address for chip in chips)
    version = re.search(r"Version: *([0-9][\w.]*)", output)  # the tool comes with the driver, and has its version
    return [replace(chip, driver=version[1] if version else None) for chip in chips]


def read_vnpus(output: str) -> list[tuple[int, str, bool]]:
    """The id and the template of each, and whether a container has it."""
    rows = [[cell.strip() for cell in line.strip().strip("|").split("|")] for line in output.split("\n")]
    header = next((row for row in rows if "Vnpu ID" in row and "Template Name" in row), [])
    entries = [dict(zip(header, row, strict=True)) for row in rows if len(row) == len(header)]
    return [
        (vnpu, entry["Template Name"], entry.get("Status", "0") != "0")
        for entry in entries
        if (vnpu := optional_number(entry["Vnpu ID"])) is not None
    ]


def _chip(table: Table, record: list[Row], processes: list[tuple[Address, int]]) -> Chip:
    def id_under(label: str) -> int | None:
        return optional_number(table.word(record, label)) if table.has(label) else None

    address = _address(table, record)
    health = table.word(record, "Health")
    used, total = usage(table.cell(record, "HBM-Usage" if table.has("HBM-Usage") else "Memory-Usage"))
    return Chip(
        address=address,
        logical_id=id_under("Device"),
        physical_id=id_under("Phy-ID"),
        model=table.word(record, "Name"),
        health=None if health in ("NA", "N/A", "-") else health,
        memory_used_mb=used,
        memory_total_mb=total,
        processes=tuple(pid for where, pid in processes if where == address),
    )


def _address(table: Table, record: list[Row]) -> Address:
    card = number(table.word(record, "NPU"), "a card's id")
    return card, number(table.word(record, "Chip"), "a chip's id") if table.has("Chip") else None


def _processes(table: Table) -> list[tuple[Address, int]]:
    return [
        (_address(table, [row]), number(table.word([row], "Process"), "a process id"))
        for row in table.rows()
        if len(row) >= len(table.header[0])  # a notice, such as that nothing runs, spans the table
    ]


def read_map(output: str) -> list[Chip]:
    """The chips that compute; a card's controller (Mcu) is listed too, but has no logical id."""
    lines = [re.split(r"\s{2,}|\t", line.strip()) for line in output.split("\n")]
    header = next((line for line in lines if "NPU ID" in line and "Chip Name" in line), None)
    if header is None:
        raise Unreadable("it has no table of chips")
    chips = []
    for line in lines[lines.index(header) + 1 :]:
        if optional_number(line[0]) is None:
            continue
        if len(line) != len(header):
            raise Unreadable(f"the line {' '.join(line)!r} does not fit the table's header")
        cells = dict(zip(header, line, strict=True))
        if cells["Chip Name"].lower() != "mcu":
            chips.append(
                Chip(
                    address=(number(cells["NPU ID"], "a card's id"), optional_number(cells.get("Chip ID", ""))),
                    logical_id=optional_number(cells.get("Chip Logic ID", "")),
                    physical_id=optional_number(cells.get("Chip Phy-ID", "")),
                    model=cells["Chip Name"],
                )
            )
    check_ids(chip.address for chip in chips)
    return chips
