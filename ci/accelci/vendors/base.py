"""What accelci needs to know about a make of card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from accelci.model import Device


class Machine(Protocol):
    """The host that owns the cards, as far as a vendor needs it."""

    def run_tool(self, argv: Sequence[str]) -> str:
        """The tool's output. Raises MachineError where it is missing, fails or hangs."""

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        """The group id of each of these paths that exists."""

    def cores(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class ContainerAccess:
    """What a container needs in order to use some devices. Paths are the same inside and outside."""

    nodes: tuple[str, ...] = ()  # the leased devices' own: each must exist
    optional_nodes: tuple[str, ...] = ()  # given where the host has them
    mounts: tuple[str, ...] = ()  # read-only, given where the host has them
    gpu_ids: tuple[str, ...] = ()  # asked of the engine, as `docker run --gpus` does


class Vendor(Protocol):
    name: str

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        """Every device, by ascending id. Raises MachineError, never answers "none", where that cannot be known."""

    def container_access(self, devices: Sequence[Device]) -> ContainerAccess: ...

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        """The variables that point a test at these devices, which may be none.

        `sees_host` holds where the test could open every card: locally, or in a privileged container.
        """
