"""The scheduler's words. Devices, slices and locks go by the names of `resources`."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from accelci.scheduler.resources import chip_of, id_of
from accelci.vendors.topology import Topology

TESTS = "tests"
ARTIFACTS = "artifacts"  # the one step that a drained host still runs, so that nothing is lost there


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What a worker is fit for. It can run any unit of its shape, and no other."""

    cell: str
    width: int  # on each node
    nodes: int = 1  # the hosts that each of its tests takes at once
    job: str = TESTS  # or the name of a step
    locks: frozenset[str] = frozenset()
    alone: bool = False  # no other worker of its cell runs beside it
    most_at_once: int = 0  # it starts only while its cell has fewer workers; 0 for no limit
    host: str | None = None  # the only one that will do
    avoid: frozenset[tuple[str, str]] = frozenset()  # hosts and chips, used only where there are no others

    @property
    def rank(self) -> tuple[bool, int, int]:
        """Steps come first, since tests wait for them. Then large before small, which leaves no gaps to wait for."""
        return self.job != TESTS, self.nodes, self.width


@dataclass(frozen=True, kw_only=True, eq=False)
class Unit:
    """Tests that are queued together, or one step."""

    shape: Shape
    tests: tuple[str, ...] = ()
    fresh: bool = False
    fixture: bool = False  # its tests go out one by one, and stay together only while a set-up's server runs
    seconds: float = 1.0  # expected
    timed: bool = False  # whether `seconds` comes from its own history


@dataclass(frozen=True)
class Reach:
    """What a cell may use on one host."""

    devices: Sequence[str]
    topology: Topology = field(default_factory=Topology)
    singles: Sequence[str] | None = None  # where slices serve the tests of one device
    only_steps: bool = False  # the host takes only the steps that name it
    is_cluster: bool = False  # it stands for many machines, so it can hold all nodes of a gang

    def candidates(self, width: int) -> Sequence[str]:
        return self.singles if width == 1 and self.singles is not None else self.devices

    def choose(self, free: Sequence[str], width: int) -> tuple[str, ...] | None:
        """The devices of one lease, the earlier ones by preference. It is wider where the hardware insists."""
        if not self.topology.rule or (width == 1 and self.singles is not None):
            return tuple(free[:width]) if len(free) >= width else None
        names = {id_of(name): name for name in free}
        chosen = self.topology.choose(list(names), self.topology.granted(width))
        return None if chosen is None else tuple(names[device] for device in chosen)

    def widest(self, without: Collection[str] = ()) -> int:
        whole = self.topology.widest([id_of(name) for name in self.devices if name not in without])
        return whole or int(any(chip_of(name) not in without for name in self.singles or ()))


@dataclass(kw_only=True, eq=False)
class Worker:
    """The scheduler's record of a worker: where it is, and how long it should stay."""

    id: int
    shape: Shape
    host: str
    devices: tuple[str, ...]
    started: float
    first_unit: Unit | None  # the unit that it was started for, until it asks for it
    granted: bool = False
    pending: bool = False  # a cluster has yet to place it, which may take long
    start_up: float | None = None  # the seconds until its first test began
    ordered: float = math.inf  # when it got the unit that it is running
    due: float = 0.0  # when its unit should end, where history tells
    filling: bool = False  # it must make way soon, and only uses the time until then
    only_fills: bool = False  # it was started for that, so it has no turn of its own
    retiring: bool = False
    gang: tuple["Worker", ...] = field(default=(), repr=False)  # all nodes by rank. The first has the unit

    @cached_property
    def resources(self) -> frozenset[str]:
        return self.shape.locks.union(self.devices)

    @cached_property
    def chips(self) -> frozenset[str]:
        return frozenset(map(chip_of, self.devices))


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A run's public wish for one more lease."""

    run: str
    since: float
    held: int  # how many of that vendor's chips it is using; 0 where it can do nothing until this is met
    count: int
    candidates: frozenset[str]  # chips
    locks: frozenset[str] = frozenset()
    low_priority: bool = False
    nodes: int = 1  # it is one of so many claims of a gang
    held_up: float = 0.0  # the seconds that its gang expects to wait in any case, perhaps for another host

    @property
    def turn(self) -> tuple[bool, int, float, str]:
        """The earlier goes first. One order for all claims, or runs could each leave a free card to the next."""
        return self.low_priority, self.held, self.since, self.run

    @property
    def is_urgent(self) -> bool:
        """Whether every run makes way for it. Cards that are kept for any other claim might be kept for good."""
        return self.held == 0 and not self.low_priority

    def competes_with(self, other: "Claim") -> bool:
        return not (self.candidates | self.locks).isdisjoint(other.candidates | other.locks)


@dataclass(frozen=True, kw_only=True)
class HostView:
    """What others are doing on a host."""

    taken: frozenset[str] = frozenset()
    busy: frozenset[str] = frozenset()  # used outside accelci, so no claim will free them
    withheld: frozenset[str] = frozenset()  # not worth waiting for
    claims: tuple[Claim, ...] = ()
    busy_since: Mapping[str, float] = field(default_factory=dict)  # by chip: when its lease or its latest order began
    drained: bool = False


@dataclass(kw_only=True)
class Decision:
    """The workers to start now."""

    start: list[Worker] = field(default_factory=list)
    unplaceable: list[Unit] = field(default_factory=list)  # taken off the queue: no host can hold them
