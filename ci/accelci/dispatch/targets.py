"""A target is a host or a cluster that a provider has made ready for one cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Reach


@dataclass(frozen=True)
class Slice:
    """A part of a chip that a container can have."""

    template: str | None = None  # to be made by the container runtime
    static: int | None = None  # exists already


@dataclass(frozen=True, kw_only=True)
class EligibleDevices:
    """The devices of one host that a cell may use, whole or in slices."""

    devices: Mapping[int, Device]  # the sick ones too: they count for the runner's width
    reach: Reach
    slices: Mapping[str, Slice] = field(default_factory=dict)

    @property
    def widest(self) -> int:
        return self.reach.topology.widest([*self.devices])


@dataclass(frozen=True, kw_only=True)
class Target:
    """What the loop knows of a target. A provider adds its own fields in a subclass, and gets them back to lease."""

    cell: Cell
    host: str  # the provider's name
    eligible: EligibleDevices
    python: str
    tree: str  # names the copy of the source, which other cells may share
    versions: Mapping[str, str] = field(default_factory=dict)  # those that are known without a worker
    workspace: Path = Path("/")  # where that copy has the path `/`. The paths in `cell` lead there
    queued: bool = False  # a lease waits in the queue of another scheduler, which may take long
    widest_node: int | None = None  # where that is known to be narrower than the runner
    may_return: bool = False  # its host may be lost, and come back with another copy of the source


@dataclass(frozen=True)
class Toolkit:
    """What the first worker on a target finds out for all the others."""

    variables: Mapping[str, str]  # they load CANN or Neuware
    versions: Mapping[str, str]
    scratch: str = ""  # of the agent that loaded it

    def variables_in(self, scratch: str) -> dict[str, str]:
        """For another agent. The PATH and others can name the first one's folder, which goes with its lease."""
        return {name: value.replace(self.scratch or scratch, scratch) for name, value in self.variables.items()}
