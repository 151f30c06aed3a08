"""What a run and the run of its base share, so that both revisions can take turns on one lease."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from accelci.causes import Cause
from accelci.dispatch.jobs import Step
from accelci.dispatch.targets import Target, Toolkit
from accelci.model import Metric, MetricComparison
from accelci.suites.base import Kind, Test


@dataclass(frozen=True, kw_only=True)
class Revision:
    """One side of the pairs, built and listed on one host."""

    target: Target
    toolkit: Toolkit
    kind: Kind
    listed: Sequence[Test]


@dataclass(frozen=True, kw_only=True)
class BaseCell:
    """A cell as the base has it."""

    by_host: Mapping[str, Revision] = field(default_factory=dict)
    lack: Cause | None = None  # why it is on no host, or why tests may be missing from its listing


class BaseLink:
    """Owns the hand-over of the base's cells. Any thread may use it.

    The base is a run of its own, which builds and lists. It then keeps its workspaces until it is `released`.
    """

    def __init__(self, cells: Iterable[str]) -> None:
        self.cells: Mapping[str, Future[BaseCell]] = {name: Future() for name in cells}
        self.released = threading.Event()

    def offer(self, name: str, cell: BaseCell) -> None:
        """Only the first counts."""
        if name in self.cells and not self.cells[name].done():
            self.cells[name].set_result(cell)


@dataclass(frozen=True, kw_only=True)
class PairsMeasured:
    compared: Sequence[MetricComparison]
    card_seconds: float


@dataclass(frozen=True, kw_only=True)
class MeasurePairs(Step[PairsMeasured]):
    """Runs tests of one width in both revisions, in turn, until their metrics are decided or the budget is spent."""

    name = "pairs"
    base: Revision
    change: Revision
    tests: Mapping[str, Sequence[Metric]]  # those that have just passed, with what they gave
    passed: Collection[str]  # the same, of any width
    keeps_groups: bool  # a test may need the others of its group
    among: int  # how many metrics share the risk of a false alarm
    card_seconds: float  # the budget
    lock_names: Collection[str]

    @property
    def locks(self) -> frozenset[str]:
        return frozenset(f"lock:{name}" for name in self.lock_names)
