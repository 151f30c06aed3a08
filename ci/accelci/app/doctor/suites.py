"""The checks of what a suite's keys ask of a runner and its cards. They start nothing."""

import re
from collections.abc import Iterator, Sequence

from accelci.app.doctor import Finding
from accelci.config.settings import Suite
from accelci.hosts.base import Host
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.vendors import VENDORS
from accelci.vendors.ascend import CHIP_ADDRESSES
from accelci.vendors.requirements import most_per_pod

_PIP = re.compile(r"(?<![\w./-])(-m[ \t]*|uv[ \t]+)?(pip3?)(?=[ \t])")
_BRINGS_PIP = re.compile(r"ensurepip|get-pip|\w-pip\b|\b(conda|mamba|micromamba)\b.*\bpip\b")
_CARDS_ASKED = 8  # by checkpoint-engine


def pip_commands(suite: Suite) -> set[str]:
    """How it calls a pip that must be there already: `-m` for the module, or a command's name."""
    script = f"{suite.setup or ''}\n{suite.build or ''}"
    calls = [] if _BRINGS_PIP.search(script) else _PIP.findall(script)
    commands = {"-m" if before else name for before, name in calls if not before.startswith("uv")}
    return commands | ({"-m"} if suite.requirements else set())


def check_suite(cell: Cell, host: Host | None, devices: Sequence[Device]) -> Iterator[Finding]:
    """`devices` are those that the runner may use. A cluster has no `host`."""
    runner, suite = cell.runner, cell.suite
    limits = [most for device in devices if (most := VENDORS[runner.vendor].most_processes(device))]
    if limits and suite.devices and (suite.workers or 1) > min(limits):
        text = f"{cell.name} has {suite.workers} workers, but only {min(limits)} on a chip may use collectives at once"
        yield Finding("note", "suite", text, "Lower `workers`, unless its tests use no collective.")
    widths = [width for width in (suite.devices, suite.build_devices, *suite.widths.values()) if width != "all"]
    if (most := most_per_pod(runner.resource, runner.hami_config)) and max(widths) > most:
        text = f"{cell.name} needs {max(widths)} devices, but HAMi gives a pod one MLU"
        yield Finding("problem", "suite", text, "Run it on Cambricon's own plugin, with `resource: cambricon.com/mlu`.")
    if suite.preset == "checkpoint-engine" and host:
        yield from _checkpoint_engine(cell, host, devices)


def _checkpoint_engine(cell: Cell, host: Host, devices: Sequence[Device]) -> Iterator[Finding]:
    runner, contained = cell.runner, cell.runner.backend == "docker"
    if runner.vendor == "nvidia" and contained and runner.network != "host" and not runner.privileged:
        text = f"{cell.name} has no RDMA device, so its update tests fail if Mooncake is installed"
        yield Finding("note", "suite", text, "Set the runner's `network: host`, which also gives it /dev/infiniband.")
    if runner.vendor != "ascend":
        return
    if contained and runner.pid != "host":
        text = f"{cell.name} looks for its process id in npu-smi's output, which has the host's ids"
        yield Finding("problem", "suite", text, "Set the runner's `pid: host`.")
    cards = sorted({device.card for device in devices if device.card is not None})
    has_gaps = contained and not runner.privileged and cards != [*range(len(cards))]
    if has_gaps or max(cards, default=0) >= _CARDS_ASKED:
        text = f"{cell.name} finds its card only among cards 0 to 7, with none left out, and the runner has {cards}"
        yield Finding("problem", "suite", text, "Give it a runner whose `devices` are the first cards of the host.")
    if not host.owning_groups([CHIP_ADDRESSES]):
        text = f"there is no {CHIP_ADDRESSES}, which Mooncake needs for the P2P cases of {cell.name}"
        yield Finding("note", "suite", text, "As root, give each chip an address with `hccn_tool`.")
