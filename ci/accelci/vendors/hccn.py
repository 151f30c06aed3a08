"""The network ports of Ascend chips, as `hccn_tool` shows them. It takes physical ids."""

import re

from accelci.errors import ToolMissing
from accelci.vendors.base import Machine

_IN_DRIVER = "/usr/local/Ascend/driver/tools/hccn_tool"


def _ask(machine: Machine, chip: int, what: str, *more: str) -> str:
    """Raises MachineError."""
    words = ["-i", str(chip), what, "-g", *more]
    try:
        return machine.run_tool(["hccn_tool", *words])
    except ToolMissing:
        return machine.run_tool([_IN_DRIVER, *words])


def _field(pattern: str, said: str) -> str | None:
    found = re.search(pattern, said, re.IGNORECASE)
    return found[1] if found else None


def is_down(machine: Machine, chip: int) -> bool:
    return bool(_field(r"link status\s*:\s*(down)", _ask(machine, chip, "-link")))


def address(machine: Machine, chip: int) -> str | None:
    return _field(r"ipaddr\s*:\s*([0-9.]+)", _ask(machine, chip, "-ip"))


def tls_switch(machine: Machine, chip: int) -> str:
    """A chip without a certificate shows no switch, and uses no TLS."""
    return "on" if _field(r"tls switch\s*\[(\d)\]", _ask(machine, chip, "-tls")) == "1" else "off"


def reaches(machine: Machine, chip: int, other: str) -> bool:
    return bool(_field(r"\b([1-9]\d*) received", _ask(machine, chip, "-ping", "address", other)))
