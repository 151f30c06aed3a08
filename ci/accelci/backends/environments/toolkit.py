"""The variables that load a vendor's toolkit. Set-up, build and tests all get them this way."""

import os
from collections.abc import Mapping

from accelci.agent.wire import SHELLS_OWN
from accelci.suites.base import in_shell
from accelci.vendors.base import Vendor

TOOLKIT_SECONDS = 60
_LEFT_OUT = SHELLS_OWN | {"MASTER_PORT"}


def toolkit_command(vendor: Vendor, *then: str) -> list[str]:
    """Loads the toolkit, runs the lines of `then`, and prints its variables."""
    lines = ["set +e", f"{{ :\n{vendor.toolkit_script}\n}} >/dev/null 2>&1", *then, r"printf '\0'; env -0"]
    return in_shell("\n".join(lines), check_pipes=False)


def read_toolkit(output: bytes, before: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """What those lines printed, and the variables that have changed."""
    said, *lines = os.fsdecode(output).split("\0")
    after = dict(line.split("=", 1) for line in lines if "=" in line)
    return said, {name: value for name, value in after.items() if before.get(name) != value and name not in _LEFT_OUT}


def without_overrides(toolkit: Mapping[str, str], written: Mapping[str, str]) -> dict[str, str]:
    """A toolkit may add to a variable of the workflow, but not replace it."""
    return {name: value for name, value in toolkit.items() if written.get(name, "") in value}
