"""How a plan is to be run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from accelci.dispatch.jobs import CustomJob
from accelci.dispatch.pairing import BaseLink
from accelci.plan.shards import ShardTests
from accelci.results.verdict import Owed

if TYPE_CHECKING:
    from accelci.plan.impact.selector import Selector
    from accelci.suites.usage import UsageWatch


class Terminal(Protocol):
    """The user's, for a debugger. One worker has it at a time, from its first line until it leaves."""

    def read_line(self, worker: object, title: str, output: bytes, while_waiting: Callable[[], object]) -> str:
        """Shows the output first. Empty at the end of the input."""

    def leave(self, worker: object) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the command line and earlier runs add to a plan."""

    about: Mapping[str, object] = field(default_factory=dict)  # what `accelci status` shows of the run
    custom_job: CustomJob | None = None
    lists_only: bool = False  # no test runs, and no cell waits for another
    terminal: Terminal | None = None  # with it, a pytest test that fails stops in the debugger
    max_failures: int | None = None
    expected: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by cell and test, in seconds
    in_order: bool = False  # a cell's named tests share one worker, in the order of their names
    repeats: Mapping[str, int] = field(default_factory=dict)  # by cell, where it is less than the selection's `repeat`
    avoid: Mapping[str, frozenset[tuple[str, str]]] = field(default_factory=dict)  # by cell: as in `Shape`
    base: BaseLink | None = None  # where it gets the base that its metrics are compared with
    base_for: BaseLink | None = None  # it is such a base, and offers its cells there
    fork: str = ""  # names the pull request of an untrusted run
    low_priority: bool = False  # it gives its cards to any other run that wants them
    enabled: Mapping[str, Collection[str]] = field(default_factory=dict)  # by cell: tests that `disable` does not hold
    owed: Mapping[str, Owed] = field(default_factory=dict)  # by cell: what an earlier run has left to do
    put_off: Collection[str] = ()  # cells that a re-run owes too, but was told to leave out
    selectors: Mapping[str, "Selector"] = field(default_factory=dict)  # these two by cell, for selection by use
    usage: Mapping[str, "UsageWatch"] = field(default_factory=dict)
    failures_first: bool = False  # the other tests run only once those that `owed` has as failed have passed
    names_used: Collection[str] = ()  # the test names that matched in that run
    shard_tests: Mapping[str, ShardTests] = field(default_factory=dict)  # by cell: what this shard held in that run
