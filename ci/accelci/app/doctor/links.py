"""Whether a runner's hosts can share a test: their network, and on Ascend their chips' own links."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from accelci.app.doctor import Finding
from accelci.app.doctor.scratch import failure_of, scratch_run
from accelci.causes import Why
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.plan.nodes import is_network_closed
from accelci.vendors import hccn
from accelci.vendors.base import Machine

Fault = Literal["problem", "note"]
_LINK_FAULTS = (Why.LINK_DOWN, Why.NODE_HAS_NO_LINK, Why.SAME_ADDRESS, Why.NO_COMMON_PORT)


def is_meant_for_nodes(runner: Runner, cells: Sequence[Cell]) -> bool:
    """Marks are not known here, so an `interface` counts as the wish too."""
    return bool(runner.interface) or any(cell.suite.nodes > 1 for cell in cells)


def can_have_nodes(runner: Runner, cells: Sequence[Cell]) -> bool:
    if runner.backend == "kubernetes":
        return is_meant_for_nodes(runner, cells)
    return len(runner.hosts) > 1 and (is_meant_for_nodes(runner, cells) or not is_network_closed(runner))


def check_network(runner: Runner, count: int, fault: Fault) -> Iterator[Finding]:
    """Starts a gang without cards, so the nodes try each other just as those of a test do."""
    if is_network_closed(runner):
        text = f"nodes cannot meet on the network `{runner.network}`"
        yield Finding(fault, "network", text, "Set the runner's `network` to `host`, or to one that spans its hosts.")
        return
    run = scratch_run([(runner, {"devices": 0, "nodes": count})])
    if run.verdict == "passed":
        on = f" on {runner.interface}" if runner.interface else ""
        yield Finding("ok", "network", f"{count} nodes reach each other{on}")
        return
    causes = [found for each in run.warning_causes.values() for kind in _LINK_FAULTS for found in each.find(kind)]
    for text in dict.fromkeys(map(str, causes)) or [failure_of(run.cells[0])]:
        yield Finding(fault, "network", text)


def check_chip_links(hosts: Mapping[str, tuple[Machine, Sequence[Device]]], fault: Fault) -> Iterator[Finding]:
    """By name, each host with the Ascend chips that the runner may use."""
    chips = [(name, machine, device.id) for name, (machine, devices) in hosts.items() for device in devices]
    try:
        findings = [*_ports(chips, fault), *_tls(chips, fault)]
    except MachineError as error:
        remedy = "Let accelci's user run `hccn_tool`, which comes with the driver."
        yield Finding("note", "chip links", f"they could not be checked: {error}", remedy)
        return
    text = f"the links of {len(chips)} chips are up, reach the next host, and agree on TLS"
    yield from findings or [Finding("ok", "chip links", text)]


def _ports(chips: Sequence[tuple[str, Machine, int]], fault: Fault) -> Iterator[Finding]:
    usable: dict[str, dict[int, tuple[Machine, str]]] = {}
    for host, machine, chip in chips:
        if hccn.is_down(machine, chip):
            text = f"the link of chip {chip} on {host} is down"
            yield Finding(fault, "chip links", text, "Check its cable, its optical module and its port on the switch.")
        elif address := hccn.address(machine, chip):
            usable.setdefault(host, {})[chip] = machine, address
        else:
            text = f"chip {chip} on {host} has no address"
            yield Finding(fault, "chip links", text, "As root, give it one with `hccn_tool`.")
    names = [*usable] if len(usable) > 1 else []
    for host, other in itertools.pairwise([*names, *names[:1]]):
        for chip, (machine, _) in usable[host].items():
            peer = chip if chip in usable[other] else min(usable[other])  # some fabrics join only chips of one number
            if not hccn.reaches(machine, chip, address := usable[other][peer][1]):
                text = f"chip {chip} on {host} cannot reach chip {peer} on {other} at {address}"
                yield Finding(fault, "chip links", text, "Check the chips' addresses and gateways, and the switch.")


def _tls(chips: Sequence[tuple[str, Machine, int]], fault: Fault) -> Iterator[Finding]:
    by_switch: dict[str, list[str]] = {}
    for host, machine, chip in chips:
        by_switch.setdefault(hccn.tls_switch(machine, chip), []).append(f"chip {chip} on {host}")
    if len(by_switch) > 1:
        (odd, few), (usual, _) = sorted(by_switch.items(), key=lambda item: len(item[1]))
        text = f"TLS is {odd} for {', '.join(few)}, and {usual} for the others. HCCL then fails with EI0016"
        yield Finding(fault, "chip links", text, "As root, set the same on all: `hccn_tool -i CHIP -tls -s enable 0`.")
