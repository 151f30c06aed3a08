"""Every runner on every host."""

import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from accelci import __version__
from accelci.app.devices import cells_of
from accelci.app.doctor import Finding
from accelci.app.doctor.acceptance import Acceptance
from accelci.app.doctor.bundle import Bundle
from accelci.app.doctor.host import check_engine, check_history, check_host, check_nodes_for
from accelci.app.doctor.links import Fault, can_have_nodes, check_chip_links, check_network, is_meant_for_nodes
from accelci.app.doctor.mirrors import package_managers
from accelci.app.doctor.on_lease import check_on_lease, check_requirements, probe_cards
from accelci.app.doctor.suites import check_suite, pip_commands
from accelci.app.init.detect import cards_here
from accelci.backends.network import secrets_of
from accelci.config.host import load_host_settings
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.registry import hosts_of
from accelci.masking.mask import MASK
from accelci.model import Device
from accelci.names import DEFAULT_WORKFLOW
from accelci.plan.cells import Cell
from accelci.report.text import one_line, plural

# Any other key may hold a secret, as `env` and `probe` can.
_BUNDLED_KEYS = {"backend", "vendor", "devices", "python", "image", "pull", "network", "runtime", "shm_size", "user"}
_SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH", re.IGNORECASE)
_NO_TOOL = Finding(
    "note",
    "tool",
    "no vendor's tool is on the PATH, so no card is checked",
    "If this host has cards, add the folder of npu-smi, cnmon or nvidia-smi to PATH.",
)


@dataclass
class RunnerCells:
    """A runner to check, with the cells that use it."""

    name: str
    runner: Runner
    cells: list[Cell]
    remark: Finding | None = None
    usable: dict[str, tuple[Host, Sequence[Device]]] = field(default_factory=dict)  # by name, with their cards


def _runners_of(workflow: Path | None) -> list[RunnerCells]:
    """Without a workflow, a local runner for each vendor whose tool this host has."""
    if workflow is None and not DEFAULT_WORKFLOW.exists():
        found = [RunnerCells(name, Runner(vendor=name), []) for name in cards_here()]
        return found or [RunnerCells("cpu", Runner(), [], _NO_TOOL)]
    groups: list[RunnerCells] = []
    for cell in cells_of(workflow):
        if same := next((each for each in groups if each.runner == cell.runner), None):
            same.cells.append(cell)
        else:
            groups.append(RunnerCells(cell.info.runner, cell.runner, [cell]))
    return groups


class Doctor:
    """Checks each runner on each of its hosts. Owns the bundle that tells of it."""

    def __init__(self, workflow: Path | None, say: Callable[[str], None], *, accept: bool = False) -> None:
        self._groups = groups = _runners_of(workflow)
        self._listener = say
        self._accept = accept
        self._bundle = Bundle()
        self._placed: set[str] = set()  # the cells whose requirements some host has met
        written = [group.runner.env for group in groups]
        for name, value in (entry for env in written for entry in env.items()):
            if _SECRET_NAME.search(name):
                MASK.add(value, name)
        for secret in secrets_of(load_host_settings(), os.environ, *written):
            MASK.add(secret)

    def run(self) -> int:
        """Returns the exit status."""
        problems = 0
        for group in self._groups:
            hosts: Sequence[Host | None] = hosts_of(group.runner)
            for host in hosts or [None]:
                findings = self._findings(group, host, last=not hosts or host is hosts[-1])
                problems += self._tell(f"{group.name} on {host.name if host else 'its cluster'}", findings)
            if can_have_nodes(group.runner, group.cells):
                problems += self._tell(f"{group.name} on several hosts at once", self._across_hosts(group))
        self._say(f"Found {plural(problems, 'problem')}." if problems else "All is well.")
        return MachineError.exit_status if problems else 0

    def _tell(self, heading: str, findings: Iterator[Finding]) -> int:
        """Returns the number of problems."""
        problems = 0
        self._say(one_line(heading))
        try:
            for finding in findings:
                problems += finding.state == "problem"
                self._say(str(finding))
        except MachineError as error:
            problems += 1
            self._say(str(Finding("problem", "host", str(error))))
        return problems

    def _across_hosts(self, group: RunnerCells) -> Iterator[Finding]:
        """Among the hosts that can be used. A fault is only a note where no suite is known to cross hosts."""
        runner, usable = group.runner, group.usable
        fault: Fault = "problem" if is_meant_for_nodes(runner, group.cells) else "note"
        if runner.backend == "kubernetes":
            yield from check_network(runner, max([2, *(cell.suite.nodes for cell in group.cells)]), fault)
        elif len(usable) < 2:
            yield Finding("note", "network", "it was not checked, since fewer than two hosts can be used")
        else:
            addresses = tuple(host.address for host, _ in usable.values())
            yield from check_network(runner.model_copy(update={"hosts": addresses}), len(usable), fault)
            if runner.vendor == "ascend":
                yield from check_chip_links(usable, fault)

    def _findings(self, group: RunnerCells, host: Host | None, *, last: bool) -> Iterator[Finding]:
        runner = group.runner
        if group.remark:
            yield group.remark
        if last and group is self._groups[0]:
            yield from check_history()
        if host is None:
            yield from self._on_leases(group, runner, None, (), last)
            return
        runner = runner.model_copy(update={"hosts": (host.address,)}) if runner.hosts else runner
        devices = yield from check_host(host, runner, self._bundle)
        if runner.backend == "docker":
            if not (yield from check_engine(host, runner, slices=any(cell.suite.memory for cell in group.cells))):
                return
            runner = runner.model_copy(update={"pull": "never"})  # it is there by now
        if devices is not None:
            group.usable[host.name] = host, devices
            yield from self._on_leases(group, runner, host, devices, last)

    def _on_leases(
        self, group: RunnerCells, runner: Runner, host: Host | None, devices: Sequence[Device], last: bool
    ) -> Iterator[Finding]:
        on_last_host = [cell for cell in group.cells if last and cell.name not in self._placed]
        cells, cards = yield from check_requirements(runner, group.cells, on_last_host)
        self._placed.update(cell.name for cell in cells)
        if group.cells and not cells:
            return
        if devices and cards:  # an image need not work on a card that no suite would take
            devices = [device for device in devices if device.id in cards]
            runner = runner.model_copy(update={"devices": tuple(device.id for device in devices)})
        for cell in cells:
            yield from check_suite(cell, host, devices)
        memory = min((cell.suite.memory for cell in cells if cell.suite.memory), default=None)
        installs = any(cell.suite.requirements or re.search(r"\bpip3?\b", str(cell.suite.setup)) for cell in cells)
        pip = {name for cell in cells for name in pip_commands(cell.suite)}
        checks = check_on_lease(runner, memory, installs, pip, package_managers(cell.suite for cell in cells))
        yield from checks.findings
        if host and runner.backend == "docker" and checks.uid is not None:
            yield from check_nodes_for(checks.uid, host, runner, devices)
        if host and runner.probe and (checks.uid is not None or checks.probe_failed):
            yield from probe_cards(host, runner, memory)
        if self._accept and checks.uid is not None:
            yield from Acceptance(runner, host, self._bundle).findings()

    def _say(self, text: str) -> None:
        self._bundle.said.append(text)
        self._listener(text)

    def write_bundle(self, path: Path) -> None:
        about = {
            "accelci": __version__,
            "python": platform.python_version(),
            "platform": platform.platform(),
            "runners": [
                {"name": each.name, **each.runner.model_dump(include=_BUNDLED_KEYS), "env": sorted(each.runner.env)}
                for each in self._groups
            ],
        }
        self._bundle.write(path, about)
        self._listener(f"Wrote {path}. It names hosts, images, paths and cards: read it before you send it.")
