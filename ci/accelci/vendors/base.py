"""What accelci needs to know about a make of card, and about its error codes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol, get_args

from accelci.config.forms import TopologySetting
from accelci.model import Device
from accelci.vendors.topology import Topology, from_setting

FaultKind = Literal["hardware", "infrastructure", "setup", "ambiguous", "test"]  # the gravest first


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One error code, with its meaning."""

    kind: FaultKind
    code: str
    meaning: str


# Such as `error code is 507054`, `retCode=507054` and `runtime result = 507054`. Every repeat is bounded.
_NUMBERED = (
    r"(?i:(?:\b|_)(?:err(?:or)?(?:[ _]?(?:code|no))?|ret(?:urn)?(?:[ _]?code)?|result|event[ _]?id)"
    r"(?: is)?[ :=\[(]{1,4}((?:0x)?[0-9a-f]{6,8}|-[0-9]{4})\b(?!\.[0-9]))"
)


class FaultTable:
    """Meanings by kind and code. A number counts only after words that call it a code; other codes count anywhere.

    A test can print any of them, so a fault is a suspicion, never a proof. The kinds are ours, not the vendors'.
    """

    def __init__(self, meanings: Mapping[FaultKind, Mapping[str, str]]) -> None:
        self._faults = {
            _key(code): Fault(kind=kind, code=code, meaning=meaning)
            for kind, codes in meanings.items()
            for code, meaning in codes.items()
        }

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = [re.escape(fault.code) for fault in self._faults.values() if fault.code[0].isalpha()]
        return re.compile(rf"{_NUMBERED}|\b({'|'.join(words)})(?![0-9A-Za-z])" if words else _NUMBERED, re.ASCII)

    def classify(self, text: str) -> Fault | None:
        """The gravest fault that the text names, and of those the first."""
        found = (self._faults.get(_key(match[match.lastindex or 0])) for match in self._pattern.finditer(text))
        order = get_args(FaultKind)
        return min(filter(None, found), key=lambda fault: order.index(fault.kind), default=None)


def _key(code: str) -> str:
    return code.lower().removeprefix("0x")


class Machine(Protocol):
    """The host that owns the cards, as far as a vendor needs it."""

    def run_tool(self, argv: Sequence[str]) -> str:
        """The tool's output. Raises MachineError where it is missing, fails or hangs."""

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        """The group id of each of these paths that exists."""

    def cores(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class ContainerAccess:
    """What a container needs in order to use some devices. Paths are the same inside and outside, unless renamed."""

    nodes: tuple[str, ...] = ()  # the leased devices' own: each must exist
    optional_nodes: tuple[str, ...] = ()  # given where the host has them
    network_nodes: tuple[str, ...] = ()  # like those, but only on the host's network: they reach other machines
    mounts: tuple[str, ...] = ()  # read-only, given where the host has them
    gpu_ids: tuple[str, ...] = ()  # asked of the engine, as `docker run --gpus` does
    renamed_nodes: Mapping[str, str] = field(default_factory=dict)  # like `nodes`: from the host's path to that inside
    groups_of: tuple[str, ...] = ()  # nodes that a runtime adds: the user needs their groups
    env: Mapping[str, str] = field(default_factory=dict)  # at creation, these beat the vendor's `environment`
    runtime: str | None = None  # the container runtime without which this does not work


@dataclass(frozen=True)
class StaticSlice:
    """A part of a device that exists already."""

    id: int
    device: int
    template: str
    in_use: bool = False  # it may then be one that a runtime made for a container, and go when that ends


class Vendor(ABC):
    """A subclass sets `name` and writes the three abstract methods. All else has a default."""

    name: str
    # Both scripts must be safe in any `sh`, also with `-eu`.
    toolkit_script = ""  # sourced by `sh` where the tests run: loads the toolkit, if there is one
    versions_script = ""  # run after it: prints a line `accelci-version NAME VERSION` for `toolkit` and its libraries
    log_globs: tuple[str, ...] = ()  # the device logs, below the folder given to `log_variables`
    idle_memory_mb = 1024  # a device that shows more is in use, even where the tool lists no process
    faults: FaultTable | None = None
    driver_folder: str | None = None  # of a cluster's node, where frameworks need it even without a card

    @abstractmethod
    def discover(self, machine: Machine) -> tuple[Device, ...]:
        """Every device, by ascending id. Raises MachineError, never answers "none", where that cannot be known."""

    @abstractmethod
    def container_access(
        self,
        devices: Sequence[Device],
        *,
        runtime: str | None = None,
        template: str | None = None,
        static: int | None = None,
    ) -> ContainerAccess:
        """With no devices, it is for a container that holds no card, such as that of a set-up.

        `runtime` is the container's. `template` asks for a new slice of the one device, `static` for a found one.
        """

    @abstractmethod
    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        """The variables that point a test at these devices, which may be none.

        `sees_host` holds where the test could open every card: locally, or in a privileged container.
        """

    def topology(self, devices: Sequence[Device], setting: TopologySetting | None) -> Topology:
        """The rules among the devices that a runner may use. The runner's setting replaces what their model implies."""
        return self._topology_of_model(devices) if setting is None else from_setting(setting)

    def _topology_of_model(self, devices: Sequence[Device]) -> Topology:
        return Topology()

    def static_slices(self, machine: Machine, devices: Sequence[Device]) -> tuple[StaticSlice, ...]:
        return ()

    def port_variables(self, ports: range, devices: Sequence[Device] = ()) -> dict[str, str]:
        """Keeps the collective library to these 32 ports. Without `devices`, only by means that every model has."""
        return {}

    def network_variables(self, interface: str, address: str) -> dict[str, str]:
        """Tell the collective library of one node how the other hosts reach it."""
        return {}

    def width_across_hosts(self, devices: Sequence[Device], width: int) -> int | None:
        """How many of these a node needs for that width. None where they work only within one host."""
        return width

    def links_down(self, machine: Machine, devices: Sequence[Device]) -> list[str]:
        """In words, each of these devices whose own link to other hosts is down."""
        return []

    def most_processes(self, device: Device) -> int | None:
        """How many processes on one device may use the collective library at once. None where no limit is known."""
        return None

    def log_variables(self, folder: str) -> dict[str, str]:
        return {}

    def discover_again(self, machine: Machine, known: Sequence[Device]) -> Sequence[Device]:
        """`known` are those of the last reading, if any. They may save a call of the tool."""
        return self.discover(machine)

    def driver_version(self, machine: Machine, devices: Sequence[Device] = ()) -> str | None:
        """`devices` are those from `discover`."""
        return next((device.driver for device in devices if device.driver), None)

    def read_versions(self, output: str) -> dict[str, str]:
        """From the output of `versions_script`."""
        return dict(re.findall(r"^accelci-version (\S+) (\S+)[ \r]*$", output, re.MULTILINE))

    def mismatch(self, versions: Mapping[str, str]) -> str | None:
        """A warning where the toolkit and a framework are known not to go together."""
        return None

    def classify(self, text: str) -> Fault | None:
        return self.faults.classify(text) if self.faults else None

    def reset_command(self, device: Device) -> str | None:
        """For the operator to run, with its warning as a shell comment."""
        return None


def process_filter(devices: Sequence[Device], *, sees_host: bool) -> str:
    """The value of a `*_VISIBLE_DEVICES` that a process obeys: logical ids, ascending. Empty hides every card.

    A container numbers the nodes it was given from 0.
    """
    ids = sorted(device.logical_id for device in devices) if sees_host else range(len(devices))
    return ",".join(map(str, ids))


def runtime_request(devices: Sequence[Device], none: str = "void") -> str:
    """The value that a container runtime obeys: physical ids. Always set, since an image may ask for every card."""
    return ",".join(map(str, sorted(device.id for device in devices))) or none


class Cpu(Vendor):
    """One slot for each core."""

    name = "cpu"

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        return tuple(Device(id=slot, logical_id=slot, model="cpu") for slot in range(machine.cores()))

    def container_access(self, devices: Sequence[Device], **_: object) -> ContainerAccess:
        return ContainerAccess()

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        return {}
