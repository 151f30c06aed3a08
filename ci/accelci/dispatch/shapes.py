"""The scheduler's words. A resource is a name in a host's lock folder, such as `ascend:4` or `lock:port-25400`."""

from dataclasses import dataclass, field

TESTS = "tests"


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What a worker is fit for. It can run any unit of its shape, and no other."""

    cell: str
    width: int
    job: str = TESTS  # or the name of a step
    locks: frozenset[str] = frozenset()
    alone: bool = False  # no other worker of its cell runs beside it
    host: str | None = None  # the only one that will do
    avoid: frozenset[tuple[str, str]] = frozenset()  # hosts and resources, used only where there are no others

    @property
    def rank(self) -> tuple[bool, int]:
        """Steps come first, since tests wait for them. Then wide before narrow, which leaves no gaps to wait for."""
        return self.job != TESTS, self.width


@dataclass(frozen=True, kw_only=True, eq=False)
class Unit:
    shape: Shape
    tests: tuple[str, ...] = ()
    fresh: bool = False


@dataclass(kw_only=True, eq=False)
class Worker:
    id: int
    shape: Shape
    host: str
    devices: tuple[str, ...]
    started: float
    first: Unit | None  # the unit that it was started for, until it asks for it
    granted: bool = False
    start_up: float | None = None  # the seconds until its first test began
    retiring: bool = False

    @property
    def resources(self) -> frozenset[str]:
        return self.shape.locks.union(self.devices)


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A run's public wish for one more lease."""

    run: str
    since: float
    held: int  # how many of the candidates it is using; 0 where it can do nothing until this is met
    count: int
    candidates: frozenset[str]
    locks: frozenset[str] = frozenset()

    def competes_with(self, other: "Claim") -> bool:
        return not (self.candidates | self.locks).isdisjoint(other.candidates | other.locks)


@dataclass(frozen=True, kw_only=True)
class HostView:
    """What others are doing on a host."""

    taken: frozenset[str] = frozenset()
    withheld: frozenset[str] = frozenset()  # not worth waiting for
    claims: tuple[Claim, ...] = ()


@dataclass(kw_only=True)
class Decision:
    start: list[Worker] = field(default_factory=list)
    hopeless: list[Unit] = field(default_factory=list)  # taken off the queue: no host can hold them
