"""What happens in a run, in order. The journal stores these, and every result and report derives from them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from accelci.causes import Cause
from accelci.model import (
    RUN_FORMAT,
    Attempt,
    Cards,
    CodeCoverage,
    Comparison,
    Culprit,
    LeasePeriod,
    Lineage,
    MetricComparison,
    NotRunReason,
    Quarantine,
    RunInfo,
    Scope,
    Session,
    Share,
    SkipReason,
    TestChoice,
    TestResult,
    TestWarning,
    Withheld,
)


@dataclass(frozen=True, kw_only=True, slots=True)
class _Event:
    at: float = field(default_factory=time.time)


@dataclass(frozen=True, kw_only=True, slots=True)
class RunStarted(_Event):
    event: Literal["run_started"] = "run_started"
    format: int = RUN_FORMAT
    info: RunInfo


@dataclass(frozen=True, kw_only=True, slots=True)
class DevicesFound(_Event):
    """The devices that a runner may use on a host. Runners of one vendor share them."""

    event: Literal["devices_found"] = "devices_found"
    runner: str
    host: str
    vendor: str
    devices: tuple[int, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class PlannedTest:
    id: str
    width: int
    nodes: int = 1
    muted: bool = False
    skip_files: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class CellListed(_Event):
    event: Literal["cell_listed"] = "cell_listed"
    cell: str
    tests: tuple[PlannedTest, ...]  # each awaits an attempt from now on, even if it has had one


@dataclass(frozen=True, kw_only=True, slots=True)
class CellScoped(_Event):
    """What this run's session of the cell owes. A later one, after its listing, replaces it."""

    event: Literal["cell_scoped"] = "cell_scoped"
    cell: str
    scope: Scope
    matched: tuple[str, ...] = ()  # as in `Session`
    carries: bool = False  # it leaves out tests that an earlier run has answered


@dataclass(frozen=True, kw_only=True, slots=True)
class TestsChosen(_Event):
    """By what they use."""

    __test__ = False

    event: Literal["tests_chosen"] = "tests_chosen"
    cell: str
    choice: TestChoice
    reasons: dict[str, str] = field(default_factory=dict)  # by selected test; only where the run just lists them


@dataclass(frozen=True, kw_only=True, slots=True)
class ListingWarned(_Event):
    """What the test tool warned of as it listed the cell, if anything. A tool that reports no warnings sends none."""

    event: Literal["listing_warned"] = "listing_warned"
    cell: str
    warnings: tuple[TestWarning, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class CellSharded(_Event):
    """The run holds only these shards of the cell."""

    event: Literal["cell_sharded"] = "cell_sharded"
    cell: str
    shares: tuple[Share, ...]
    partial: bool = False  # as in `Session`


@dataclass(frozen=True, kw_only=True, slots=True)
class WorkerStarted(_Event):
    """A lease was taken."""

    event: Literal["worker_started"] = "worker_started"
    worker: int
    cell: str
    host: str
    vendor: str
    devices: tuple[int, ...]
    job: str = "tests"  # or the step that it runs, such as "collection"


@dataclass(frozen=True, kw_only=True, slots=True)
class WorkerEnded(_Event):
    event: Literal["worker_ended"] = "worker_ended"
    worker: int


@dataclass(frozen=True, kw_only=True, slots=True)
class AttemptStarted(_Event):
    event: Literal["attempt_started"] = "attempt_started"
    worker: int
    cell: str
    test: str
    other_nodes: tuple[int, ...] = ()  # their workers, where it runs on several hosts


@dataclass(frozen=True, kw_only=True, slots=True)
class LogOpened(_Event):
    """A test or a step that still runs has printed something. Its log grows from now on."""

    event: Literal["log_opened"] = "log_opened"
    cell: str
    test: str
    log: str


@dataclass(frozen=True, kw_only=True, slots=True)
class AttemptFinished(_Event):
    event: Literal["attempt_finished"] = "attempt_finished"
    worker: int
    cell: str
    test: str
    attempt: Attempt
    final: bool = True  # False where another attempt is due


@dataclass(frozen=True, kw_only=True, slots=True)
class PassedOver(_Event):
    """These tests get no further attempt. With none named, it is said of a cell that was never listed."""

    event: Literal["passed_over"] = "passed_over"
    cell: str
    tests: tuple[str, ...]
    outcome: Literal["skipped", "not_run"]
    reason: NotRunReason | SkipReason | None
    message: str
    cause: Cause | None = None  # what `message` says in English


@dataclass(frozen=True, kw_only=True, slots=True)
class StepFailed(_Event):
    """A fault outside any test."""

    event: Literal["step_failed"] = "step_failed"
    cell: str
    step: str
    attempt: Attempt


@dataclass(frozen=True, kw_only=True, slots=True)
class CoverageMeasured(_Event):
    """It replaces an earlier one of the same cell."""

    event: Literal["coverage_measured"] = "coverage_measured"
    cell: str
    coverage: CodeCoverage


@dataclass(frozen=True, kw_only=True, slots=True)
class MetricsCompared(_Event):
    event: Literal["metrics_compared"] = "metrics_compared"
    cell: str
    compared: tuple[MetricComparison, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class LeakFound(_Event):
    event: Literal["leak_found"] = "leak_found"
    cell: str
    test: str
    process: str


@dataclass(frozen=True, kw_only=True, slots=True)
class ResultsImported(_Event):
    """Finished results from elsewhere: an earlier run, or another tool's file."""

    event: Literal["results_imported"] = "results_imported"
    cell: str
    tests: tuple[TestResult, ...]
    listed: bool = True  # only where `sessions` is None
    sessions: tuple[Session, ...] | None = (
        None  # those that made them, in an event after the last batch; None for another tool's
    )


@dataclass(frozen=True, kw_only=True, slots=True)
class CellFinished(_Event):
    """Its workers have ended too, so nothing more can go wrong in it."""

    event: Literal["cell_finished"] = "cell_finished"
    cell: str
    stopped: bool = False  # it did not reach its own end


@dataclass(frozen=True, kw_only=True, slots=True)
class CellLeftOut(_Event):
    """Its listing showed that it has none of the tests that were asked for."""

    event: Literal["cell_left_out"] = "cell_left_out"
    cell: str
    why: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Notice(_Event):
    """Something to tell the user. `progress` is outdated by the next one; warnings are kept in the results."""

    event: Literal["notice"] = "notice"
    level: Literal["progress", "info", "warning"]
    text: str
    cause: Cause | None = None  # what `text` says in English


@dataclass(frozen=True, kw_only=True, slots=True)
class SourceChanged(_Event):
    """The source is no longer what the run began with, so the run is mixed."""

    event: Literal["source_changed"] = "source_changed"


@dataclass(frozen=True, kw_only=True, slots=True)
class RunFinished(_Event):
    event: Literal["run_finished"] = "run_finished"
    signal: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class VersionsRecorded(_Event):
    """Keys such as model, driver, toolkit, framework and image. A later event adds to an earlier one."""

    event: Literal["versions_recorded"] = "versions_recorded"
    cell: str
    host: str
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True, slots=True)
class CardQuarantined(_Event):
    event: Literal["card_quarantined"] = "card_quarantined"
    host: str
    vendor: str
    device: int
    reason: str
    advice: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class CardWithheld(_Event):
    event: Literal["card_withheld"] = "card_withheld"
    card: Withheld


@dataclass(frozen=True, kw_only=True, slots=True)
class CardsImported(_Event):
    """How another run, whose results this one holds, used its cards."""

    event: Literal["cards_imported"] = "cards_imported"
    cards: tuple[Cards, ...]
    leases: tuple[LeasePeriod, ...]
    quarantines: tuple[Quarantine, ...]
    withheld: tuple[Withheld, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class RunCompared(_Event):
    """Follows the run's end. A later one replaces it. One before the end holds the new skips that the run inherits."""

    event: Literal["run_compared"] = "run_compared"
    comparison: Comparison
    lineage: Lineage | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class FailureBisected(_Event):
    """Follows the run's end."""

    event: Literal["failure_bisected"] = "failure_bisected"
    cell: str
    test: str
    culprit: Culprit


Event = (
    RunStarted
    | DevicesFound
    | CellListed
    | CellScoped
    | TestsChosen
    | ListingWarned
    | CellSharded
    | WorkerStarted
    | WorkerEnded
    | AttemptStarted
    | LogOpened
    | AttemptFinished
    | PassedOver
    | StepFailed
    | LeakFound
    | CoverageMeasured
    | MetricsCompared
    | ResultsImported
    | CellFinished
    | CellLeftOut
    | Notice
    | SourceChanged
    | RunFinished
    | VersionsRecorded
    | CardQuarantined
    | CardWithheld
    | CardsImported
    | RunCompared
    | FailureBisected
)
Emit = Callable[[Event], None]
