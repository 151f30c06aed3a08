"""How a plan is to be run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from accelci.plan.shards import Portion
from accelci.suites.context import LeaseContext


@dataclass(frozen=True)
class CustomJob:
    """A job that takes the place of a cell's tests, on a lease like that of the first."""

    cell: str
    job: Callable[[LeaseContext], None]
    host: str | None = None  # by preference


@dataclass(frozen=True, kw_only=True)
class Options:
    custom_job: CustomJob | None = None
    max_failures: int | None = None
    expected: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by cell and test, in seconds
    untrusted: bool = False
    low_priority: bool = False  # it gives its cards to any other run that wants them
    enabled: Mapping[str, Collection[str]] = field(default_factory=dict)  # by cell: tests that `disable` does not hold
    settled: Mapping[str, Collection[str]] = field(default_factory=dict)  # by cell: tests that an earlier run answered
    portions: Mapping[str, Portion] = field(default_factory=dict)  # by cell: what this shard held in that run
