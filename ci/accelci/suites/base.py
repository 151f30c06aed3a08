"""What every kind of suite answers: which tests it has, and how to run some of them on a lease."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from accelci.config.settings import NameList, Suite
from accelci.model import Attempt
from accelci.names import matches
from accelci.suites.context import LeaseContext

DEFAULT_TIMEOUT = 600.0

Width = int | Literal["all"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Test:
    """One test as its kind lists it, with all that the scheduler must respect."""

    __test__ = False

    id: str
    width: Width | None = None  # None where the suite's `devices` holds
    stages: tuple[int, ...] = ()  # widths that it runs at in turn, skipping itself at the first that is too wide
    file: str = ""
    group: str | None = None  # tests of one group and width share a unit
    locks: tuple[str, ...] = ()  # host-wide
    alone: bool = False  # nothing else of its cell runs beside it
    after: tuple[str, ...] = ()  # waits until these have ended, where they run at all
    requires: tuple[str, ...] = ()  # waits for these too, and is not run if one fails
    brings: tuple[str, ...] = ()  # selected whenever this one is, such as its fixtures' set-up and clean-up
    cleans_up: tuple[str, ...] = ()  # the set-ups whose work it undoes
    result: Attempt | None = None  # already known from the listing, so it is not run


@dataclass(frozen=True, kw_only=True)
class Listing:
    """All of a cell's tests."""

    tests: Sequence[Test]
    max_failures: int | None = None  # the project's own limit, such as pytest's -x


@dataclass(frozen=True, kw_only=True)
class Order:
    """One unit, handed to a worker."""

    tests: Sequence[Test]
    upcoming: Test | None = None  # probably this worker's next
    batch: bool = False  # short tests, of which the driver hands back those that it does not reach soon
    awaited: bool = False  # other tests wait for one of these, and may need the files that it writes
    fresh: bool = False  # a retry: it must not share a process with anything before it
    width: int | None = None  # the devices that it is shown, where the lease is for wider tests too
    sets_up: bool = False  # what it leaves running is kept for the tests that follow on this lease


class Driver(ABC):
    """Runs units on one lease, and tells `context.record` what happens."""

    @abstractmethod
    def run(self, order: Order) -> None:
        """A test that gets no result here is queued again. After a few orders with no result, the rest are given up."""

    def close(self) -> None:  # noqa: B027 - most drivers leave nothing open
        """Called once the last order has run, but not after a stop or a lost agent."""


@dataclass(kw_only=True)
class Kind(ABC):
    """One for each cell. `list` is called before any driver is made; drivers then run in several threads."""

    name: str  # the suite's
    suite: Suite
    vendor: str
    changed: Sequence[str] = ()  # the files that the change touches, where selection by change is on
    # `known` needs no process; `anywhere` needs a worker but no card; `widest` depends on the devices in sight.
    listing: Literal["known", "anywhere", "widest"] = field(init=False, default="known")

    takes_batches: bool = field(init=False, default=False)
    can_prewarm: bool = field(init=False, default=False)  # `list` and `warm_up` may leave a process for `driver`

    def known(self) -> Listing:
        return Listing(tests=[Test(id=self.name)])

    def list(self, context: LeaseContext) -> Listing | None:
        """None where it failed, after telling `context.record` why."""
        return self.known()

    def warm_up(self, context: LeaseContext) -> None:
        """Readies a process before the tests are known. It reports no failure: a real worker would meet the same."""
        raise NotImplementedError

    def end_prewarmed(self, context: LeaseContext) -> None:
        """Ends a process that waited for a driver and is not needed."""
        raise NotImplementedError

    @abstractmethod
    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        """`peers` are all the tests that this worker may be given."""

    def environment(self, base: dict[str, str], width: int) -> dict[str, str]:
        """A preset's variables. They override `base`, which has the lease's, and yield to the user's `env`."""
        return {}

    def units(self, tests: Sequence[Test], leases: int) -> Sequence[Sequence[Test]]:
        """Splits tests of one width, of which up to `leases` can run at once."""
        groups: dict[Hashable, list[Test]] = {}
        for test in tests:
            groups.setdefault(test.group or (test.id,), []).append(test)
        return [*groups.values()]

    def names(self, entry: str, test: Test) -> bool:
        """Whether an entry of a `disable` or `mute` list means this test."""
        return matches(entry, test.id)

    def enabled_by_change(self, test: Test) -> bool:
        """Whether a disabled test runs all the same, because the change touches it."""
        changed = (str(self.suite.source / path) for path in self.changed)
        return bool(test.file) and test.file in changed


def applies_to(names: NameList, models: Sequence[str]) -> bool:
    return names.model is None or any(fnmatchcase(model.lower(), names.model.lower()) for model in models)
