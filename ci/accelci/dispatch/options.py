"""How a plan is to be run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from accelci.dispatch.jobs import CustomJob
from accelci.plan.shards import ShardTests


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the command line and earlier runs add to a plan."""

    custom_job: CustomJob | None = None
    max_failures: int | None = None
    expected: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by cell and test, in seconds
    untrusted: bool = False
    low_priority: bool = False  # it gives its cards to any other run that wants them
    enabled: Mapping[str, Collection[str]] = field(default_factory=dict)  # by cell: tests that `disable` does not hold
    settled: Mapping[str, Collection[str]] = field(default_factory=dict)  # by cell: tests that an earlier run answered
    shard_tests: Mapping[str, ShardTests] = field(default_factory=dict)  # by cell: what this shard held in that run
