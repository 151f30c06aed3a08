"""Cambricon MLUs, as plain `cnmon` shows them. Their health comes from `cnmon info`, where that answers."""

import re
from collections.abc import Sequence
from dataclasses import replace

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors.base import ContainerAccess, FaultTable, Machine, Vendor, process_filter, runtime_request
from accelci.vendors.tables import Table, check_ids, number, optional_number, read_tool, tables, usage
from accelci.vendors.topology import Boards, Topology

_CONTROL_NODES = ("/dev/cambricon_ctl", "/dev/cambricon_gdr")
# Which of these a card has depends on its generation.
_CARD_NODES = ("/dev/cambricon_ipcm", "/dev/cambr-msgq:", "/dev/cambr-rpc:", "/dev/cmsg_ctrl", "/dev/commu")
_TWO_CHIP_BOARD = "MLU370-X8"
_INFO_LINE = re.compile(r"^(?:Card ([0-9]{1,9})|[ \t]*Health State[ \t]*:(.*))[ \r]*$", re.MULTILINE)
_DRIVER = re.compile(r"Driver v?([0-9][\w.]*)")
_ADVICE = "Check that the driver is loaded and that the user may open /dev/cambricon_ctl."

_FAULTS = FaultTable(
    {
        "hardware": {
            **dict.fromkeys(("100016", "CN_ERROR_ECC_UNCORRECTABLE"), "uncorrectable ECC error"),
            **dict.fromkeys(("101423", "101424"), "link error"),
        },
        "infrastructure": {
            "100003": "the driver is gone",
            "100008": "the device is not ready",
            "100009": "the driver does not match its library",
            "100013": "cards of different generations are visible",
            **dict.fromkeys(("100004", "CN_ERROR_NO_DEVICE"), "there is no device"),
        },
        "test": {
            **dict.fromkeys(("100100", "MLU out of memory"), "the device is out of memory"),
            **dict.fromkeys(("CN_INVOKE_ERROR", "100200", *map(str, range(100120, 100139))), "a kernel failed"),
        },
    }
)

_LOAD_NEUWARE = r"""
if [ -d "${NEUWARE_HOME:-/usr/local/neuware}" ]; then
  export NEUWARE_HOME="${NEUWARE_HOME:-/usr/local/neuware}"
  case ":$PATH:" in *":$NEUWARE_HOME/bin:"*) ;; *) export PATH="$NEUWARE_HOME/bin:$PATH" ;; esac
  case ":${LD_LIBRARY_PATH:-}:" in
    *":$NEUWARE_HOME/lib64:"*) ;;
    *) export LD_LIBRARY_PATH="$NEUWARE_HOME/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
  esac
fi
"""

# A library's version is the end of the name that its link leads to, as in libcnnl.so.1.23.2.
_NEUWARE_VERSIONS = r"""
accelci_path=${NEUWARE_HOME:-/usr/local/neuware}
if [ -r "$accelci_path/version.txt" ]; then
  sed -n '1s/^[^0-9]*\([0-9][0-9A-Za-z.]*\).*/accelci-version toolkit \1/p' "$accelci_path/version.txt"
  echo
fi
for accelci_pair in cnnl:cnnl cncl:cncl mlu-ops:mluops; do
  readlink -f "$accelci_path/lib64/lib${accelci_pair#*:}.so" | sed -n "s/.*\.so\./accelci-version ${accelci_pair%:*} /p"
done
"""


class Mlu(Vendor):
    """Cambricon's cards, found with `cnmon`."""

    name = "mlu"
    toolkit_script = _LOAD_NEUWARE
    versions_script = _NEUWARE_VERSIONS
    faults = _FAULTS

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        cards = read_tool(machine, ["cnmon"], _read_cnmon, _ADVICE)
        health = _health(machine)
        return tuple(
            replace(card, health=health.get(card.id), sick=health.get(card.id) == "In Problem") for card in cards
        )

    def container_access(self, devices: Sequence[Device], **_: object) -> ContainerAccess:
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

    def _topology_of_model(self, devices: Sequence[Device]) -> Topology:
        if not any(device.model == _TWO_CHIP_BOARD for device in devices):
            return Topology()
        rule = f"an {_TWO_CHIP_BOARD} lease takes the two chips of a board together: 0 and 1, 2 and 3, and so on"
        return Boards([device.id for device in devices], rule)


def _health(machine: Machine) -> dict[int, str]:
    try:
        output = machine.run_tool(["cnmon", "info"])
    except MachineError:
        return {}
    health, current = {}, None
    for card, state in _INFO_LINE.findall(output):
        if card:
            current = int(card)
        elif current is not None and state.strip() not in ("", "N/A"):
            health[current] = state.strip()
    return health


def _driver(output: str, found: list[Table]) -> str | None:
    """In the title since version 5; before that, in a column."""
    if title := _DRIVER.search(output):
        return title[1]
    cells = [table.cell(record, "Driver") for table in found if table.has("Driver") for record in table.records()]
    version = re.search(r"[0-9]+\.[\w.]+", " ".join(cells))
    return version[0] if version else None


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
    driver = _driver(output, found)
    return tuple(
        Device(
            id=card,
            logical_id=index,  # a process counts the cards that exist, without gaps
            model=model,
            memory_used_mb=used,
            memory_total_mb=total,
            card=card,
            processes=tuple(pid for where, pid in processes if where == card),
            driver=driver,
        )
        for index, (card, model, (used, total)) in enumerate(sorted(cards))
    )


def _processes(table: Table) -> list[tuple[int, int]]:
    cards = [(optional_number(row[0].partition(" ")[0]), row) for row in table.rows()]
    return [(card, number(table.word([row], "PID"), "a process id")) for card, row in cards if card is not None]
