"""The records that every part shares. Those under `Run` are stored as `results.json`."""

import re
from dataclasses import dataclass, field
from typing import Literal

from accelci.causes import Cause
from accelci.names import stored_path

Outcome = Literal["passed", "flaky", "failed", "error", "skipped", "not_run"]
Verdict = Literal["passed", "failed", "inconclusive", "cancelled"]
NotRunReason = Literal["machine", "needs", "stopped", "cancelled"]
SkipReason = Literal["too_wide", "disabled"]
LabelKind = Literal["new", "already_failing", "flaky", "machine", "unknown"]
Coverage = Literal["all", "change", "part"]
ChangeKind = Literal["now_skipped", "now_blocked", "fixed", "added", "removed", "slower"]
Better = Literal["lower", "higher"]
MetricVerdict = Literal["worse", "better", "same", "undecided"]
Excuse = Literal["asked_for", "already_skipped", "versions_differ", "no_change", "skips_at_times"]

OUTCOMES: tuple[Outcome, ...] = ("passed", "flaky", "failed", "error", "skipped", "not_run")
FAILURES: frozenset[Outcome] = frozenset({"failed", "error"})
RUN_FORMAT = 2
DEBUGGER_QUIT = "the debugger was quit"  # the one stop of a pytest session that is no error
_TIMED_OUT = re.compile(r"timed out after \S+ s\b|Timeout$|Failed: Timeout \(?>[\d.]+s", re.MULTILINE)


@dataclass(frozen=True, kw_only=True, slots=True)
class Device:
    """One chip that can be leased, or one slot of a `cpu` runner."""

    id: int  # physical: the N of its device node
    logical_id: int  # what a process that sees the whole host calls it
    model: str
    health: str | None = None  # in the tool's own word; None where it shows none
    sick: bool = False
    memory_used_mb: int | None = None
    memory_total_mb: int | None = None
    card: int | None = None
    chip: int | None = None
    processes: tuple[int, ...] = ()
    driver: str | None = field(default=None, compare=False)  # its version, where the tool shows it in passing


@dataclass(frozen=True, kw_only=True, slots=True)
class Case:
    """A part of an attempt with an outcome of its own: a subtest, a rank, a case inside a CTest entry."""

    name: str
    outcome: Outcome
    message: str = ""
    details: str = ""
    log: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class NodeResult:
    """One host's part in an attempt on several."""

    host: str
    devices: tuple[int, ...] = ()
    outcome: Outcome


@dataclass(frozen=True, kw_only=True, slots=True)
class Property:
    """What a test recorded of itself, as with pytest's `record_property`. A name can come several times."""

    name: str
    value: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Metric:
    """A finite number that a test gave, and that its suite declares."""

    name: str
    value: float
    declared: tuple[str, ...]  # the keys in the suite's `metrics` that match it. The first says how it is compared
    model: str = ""  # of the cards
    better: Better | None = None  # these two as declared, for its history
    tolerance: float = 0.0


@dataclass(frozen=True, kw_only=True, slots=True)
class MetricComparison:
    """One metric of one test, held against the base. Changes are shares of the base's value: 0.07 is 7% more."""

    cell: str
    test: str
    metric: str
    verdict: MetricVerdict = "undecided"
    change: float | None = None
    pairs: int = 0
    low: float | None = None  # the interval of `change`
    high: float | None = None
    better: Better | None = None
    tolerance: float = 0.0
    values: tuple[tuple[float, float], ...] = ()  # of each pair, the base's and the change's
    more_pairs: int | None = None  # about how many more would decide it
    more_seconds: float | None = None  # of card time, for those
    cause: Cause | None = None  # why it could not be measured
    host: str = ""
    devices: tuple[int, ...] = ()
    model: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class MetricStep:
    """A lasting change of a metric. It came with a commit after `after`, up to `until`."""

    at: int  # the place in its trend where it most likely came
    after: str
    until: str
    change: float
    verdict: MetricVerdict


@dataclass(frozen=True, kw_only=True, slots=True)
class MetricTrend:
    """One metric of one test on one card model, in the latest runs of a branch."""

    cell: str
    test: str
    metric: str
    model: str
    points: tuple[tuple[str, float], ...]  # commits and values, oldest first
    steps: tuple[MetricStep, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class TestWarning:
    """A warning that the test tool reported, and how often."""

    __test__ = False

    category: str
    message: str
    file: str = ""  # relative to the source, where it lies within it
    line: int = 0
    count: int = 1


@dataclass(frozen=True, kw_only=True, slots=True)
class Attempt:
    """One execution of a test. `not_run` means that the machine or a stop cut it short: it proves nothing."""

    outcome: Outcome
    seconds: float = 0.0
    host: str = ""
    devices: tuple[int, ...] = ()
    message: str = ""  # the cause, in a line or a few
    details: str = ""  # a traceback, or the stacks of a hang
    log: str | None = None  # relative to the run's folder
    started: float | None = None  # seconds since the epoch
    file: str | None = None  # where it failed, relative to the source
    line: int | None = None
    cases: tuple[Case, ...] = ()
    fault: str | None = None  # the class and meaning of a vendor's code in its output: a hint, never a proof
    device_log: str | None = None  # the driver's own logs, relative to the run's folder
    shared_teardown: bool = False  # it failed as a shared fixture ended, so a pass by itself would prove nothing
    skip_files: tuple[str, ...] = ()  # if it skipped: the test's file and those that skip it, within the repository
    by_mark: bool = False  # skipped by a mark, by `importorskip` or in the listing, so no other test is the cause
    xfail: Literal["xfailed", "xpassed"] | None = None  # it was expected to fail, and is `skipped` or `passed`
    properties: tuple[Property, ...] = ()
    metrics: tuple[Metric, ...] = ()
    warnings: tuple[TestWarning, ...] = ()
    process: str | None = None  # tells the pytest process that ran it from the others
    tests_before: int = 0  # how many other tests that process had run
    nodes: tuple[NodeResult, ...] = ()  # by rank, if it ran on several hosts. `host` is then the one that decided it

    @property
    def places(self) -> "tuple[NodeResult, ...] | tuple[Attempt]":
        """Each has a `host`, its `devices` and an `outcome`."""
        return self.nodes or (self,)

    @property
    def cards(self) -> list[tuple[str, int, bool]]:
        """Each with its host, and whether that decided the attempt. The others may only have lost their peer."""
        return [(each.host, device, each.host == self.host) for each in self.places for device in each.devices]

    @property
    def timed_out(self) -> bool:
        """By accelci's limit, or by that of CTest or pytest-timeout."""
        return self.outcome in FAILURES and bool(_TIMED_OUT.match(self.message))

    @property
    def strictly_xpassed(self) -> bool:
        """It has failed only because it passed, against a strict `xfail` mark."""
        return self.outcome == "failed" and self.details.startswith("[XPASS(strict)]")


@dataclass(frozen=True, kw_only=True, slots=True)
class Culprit:
    """What a bisection has found for a failure."""

    commit: str | None  # None where it found a card, a range or nothing
    summary: str


@dataclass(frozen=True, kw_only=True, slots=True)
class TestResult:
    """One test's outcome, with all of its attempts."""

    __test__ = False

    id: str
    outcome: Outcome
    attempts: tuple[Attempt, ...] = ()
    reason: NotRunReason | SkipReason | None = None
    message: str = ""  # why it has this outcome
    cause: Cause | None = None  # the same as a record, where accelci itself skipped the test or did not run it
    width: int | None = None
    step: bool = False  # not a test but a step around the tests, such as collection or the build
    muted: bool = False
    leaks: tuple[str, ...] = ()  # processes that it left behind
    carried_from: str | None = None  # the id of the earlier run that this result comes from
    skip_files: tuple[str, ...] = ()  # as an attempt's, where the listing alone decided to skip it
    session: str | None = None  # the id of the run that executed it; None for another tool's, and if `implied`
    implied: bool = False  # no result, but the judge's word on what is owed or wrong
    culprit: Culprit | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class CellInfo:
    """A cell as planned."""

    name: str
    suite: str = ""
    runner: str = ""
    selected: bool = True
    why: str = ""  # why it is in or out, where a selection decided that
    unaffected: bool = False  # left out because the change does not touch it, so nobody owes its result
    lacks_runner: bool = False  # left out by `--hosted-only`, and owed but for that
    awaited_events: tuple[str, ...] = ()  # its suite's `trigger`, where it is left out for lack of all of these
    awaited_labels: tuple[str, ...] = ()
    metrics: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)  # declared, each with its `tests`
    fail_on_flaky: bool = False
    fail_on_new_skips: bool | None = False  # None where the suite leaves it unset: an excuse is then accepted
    files: tuple[str, ...] = ()  # those that define it: the workflow and its lists, within the repository

    @property
    def waits(self) -> bool:
        return bool(self.awaited_events or self.awaited_labels)

    @property
    def due(self) -> bool:
        """Whether this run, or else another job's, must have its result."""
        return not (self.unaffected or self.lacks_runner or self.waits)


@dataclass(frozen=True, kw_only=True, slots=True)
class Share:
    """One shard of a cell, with what a merge needs to prove that the shards fit together."""

    index: int  # from 1
    count: int
    listing: str  # a digest of all that the cell lists
    split: str  # a digest of which test went to which shard
    tests: int  # in all of the shards together


ARGUMENTS = "--"  # stands for a variable where the command line has added to a suite's `args`


@dataclass(frozen=True, kw_only=True, slots=True)
class Scope:
    """The tests of a cell that a session is asked for. With no field set, that is all of them."""

    names: tuple[str, ...] = ()
    changed_since: str | None = None
    shard: tuple[int, int] | None = None  # I and N
    variable: str = ""  # an inherited one that narrows the listing, such as PYTEST_ADDOPTS; or ARGUMENTS
    value: str = ""  # a digest of that variable's


@dataclass(frozen=True, kw_only=True, slots=True)
class CodeCoverage:
    """What the tests of one session have missed, where the project has a coverage target."""

    target: float  # in percent
    precision: int = 0  # the decimal places that count
    files: dict[str, tuple[int, str]] = field(default_factory=dict)  # how many statements and branches, and the missed
    partial: bool = False  # a process that ran tests did not leave its data


@dataclass(frozen=True, kw_only=True, slots=True)
class Score:
    """How selection by use has done in the runs that ran all tests."""

    runs: int = 0
    failures: int = 0
    missed: int = 0  # those of them that it would have left out


@dataclass(frozen=True, kw_only=True, slots=True)
class TestChoice:
    """What `tests_for: auto` or `shadow` made of a session's tests."""

    __test__ = False

    applied: bool  # False where all tests ran, whatever it chose
    commit: str | None = None  # of the record
    why_whole: Cause | None = None
    left_out: dict[str, float] = field(default_factory=dict)  # each with the card time that it took in the record
    earlier: Score = field(default_factory=Score)


@dataclass(frozen=True, kw_only=True, slots=True)
class Session:
    """One execution of a cell, in one run: what it owed, and how far it got."""

    run: str
    started: float
    actions_run: int | None = None
    actions_attempt: int | None = None
    job: tuple[int, int] | None = None  # the shard that its run was, even where this cell was not split
    scope: Scope = field(default_factory=Scope)
    shares: tuple[Share, ...] = ()
    partial: bool = False  # other shards have some of its scope's tests
    matched: tuple[str, ...] = ()  # the names on the command line that match some of its tests
    listed: bool = False
    complete: bool = False  # it ran its whole scope itself, and its workers were seen to end
    cut_short: bool = False  # it was stopped or killed, maybe before it could run a doubtful skip again
    unpassed: tuple[str, ...] = ()  # tests that had failed or not run; kept only where another test skipped itself
    warnings: tuple[TestWarning, ...] | None = None  # those of its listing; None where it records no warnings at all
    code_coverage: CodeCoverage | None = None
    against: str | None = None  # the commit with which it owes a comparison of its metrics
    compared: tuple[MetricComparison, ...] = ()
    choice: TestChoice | None = None

    @classmethod
    def of(cls, run: "RunInfo", cell: str) -> "Session":
        """As it is planned. Its listing may show that the scope is wider."""
        asked, shard = run.selection, run.selection.shard
        job = (shard.index, shard.count) if shard else None
        scope = Scope(
            names=asked.tests,
            changed_since=None if asked.tests else asked.changed_since,
            shard=job if shard and cell in shard.cells else None,
        )
        return cls(
            run=run.id,
            started=run.started,
            actions_run=run.actions_run,
            actions_attempt=run.actions_attempt,
            job=job,
            scope=scope,
            against=asked.against,
        )


@dataclass(frozen=True, kw_only=True, slots=True)
class CellResult:
    """One cell's evidence. The judge sets `verdict`, `listed`, `coverage` and `shares` from it."""

    name: str
    verdict: Verdict = "inconclusive"
    tests: tuple[TestResult, ...]
    duplicates: tuple[TestResult, ...] = ()  # other sessions' results that stand beside the one in `tests`
    replaced: tuple[TestResult, ...] = ()  # results that do not stand, but can still matter in a further merge
    sessions: tuple[Session, ...] = ()  # oldest first
    listed: bool = True  # False where its tests are not known
    coverage: Coverage = "all"  # which of its tests were listed: all, those that the change affects, or a part
    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # by host: model, driver, toolkit, image...
    shares: tuple[Share, ...] = ()  # the shards that it holds; none where it is not split


@dataclass(frozen=True, kw_only=True, slots=True)
class Shard:
    """Which part of the workflow `--shard` asked for."""

    index: int  # from 1
    count: int
    cells: tuple[str, ...] = ()  # those that are split
    card_seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # by cell and test; kept for a re-run


@dataclass(frozen=True, kw_only=True, slots=True)
class Selection:
    """What the user asked for, out of the whole workflow."""

    suites: tuple[str, ...] = ()
    runners: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    args: tuple[str, ...] = ()  # from the command line, after the suite's own
    changed_since: str | None = None
    hosted_only: bool = False  # the repository has no self-hosted runner
    event: str | None = None  # what each suite's `trigger` is held against. With none, no suite waits
    labels: tuple[str, ...] = ()  # likewise: those of the pull request that count
    against: str | None = None  # the commit whose metrics are measured too
    repeat: int = 1
    shard: Shard | None = None

    @property
    def narrows_tests(self) -> bool:
        """Whether the command line may have chosen only some of a cell's tests."""
        return bool(self.tests or self.args)

    @property
    def narrowed(self) -> bool:
        return bool(self.suites or self.runners or self.cells or self.narrows_tests or self.shard)


@dataclass(frozen=True, kw_only=True, slots=True)
class Lineage:
    """Where a run belongs in the history."""

    project: str
    base_branch: str | None = None  # what it is compared with
    branch: str | None = None  # whose own commit it tested; None for a pull request


@dataclass(frozen=True, kw_only=True, slots=True)
class RunInfo:
    """What is known when a run starts."""

    id: str
    workflow: str  # its name
    paths: tuple[str, ...] = ()  # what pytest was given, where that file does not exist
    workflow_file: str | None = None  # as typed, so relative to `folder`; None for foreign results
    folder: str | None = None  # where accelci was started
    started: float
    actions_run: int | None = None  # the workflow run of GitHub Actions that started it
    actions_attempt: int | None = None  # of that workflow run
    job_url: str | None = None  # of the CI job that started it
    pull_request: int | None = None  # or merge request
    head_commit: str | None = None  # the pull request's own, where `commit` may be its merge with the base
    commit: str | None = None
    branch: str | None = None
    source_digest: str | None = None  # changes with the commit and with any uncommitted edit
    dirty: bool = False  # the source had uncommitted edits
    untracked: tuple[str, ...] = ()  # outside Actions: the first of the source's files that the commit lacks
    untrusted: bool = False  # a fork's code ran
    trusted_ref: str | None = None  # if untrusted, the commit that the runners came from
    merged: bool = False  # it is a merge, or a re-run of one, so it owes its cells whole
    mixed: bool = False  # holds results of different sources, so it speaks for no commit
    debugged: bool = False  # it holds results from under `--pdb`, where the user can change what a test does
    altering_args: tuple[str, ...] = ()  # those of the command line that may do more than choose tests
    altering_addopts: tuple[str, ...] = ()  # likewise, the options in an inherited PYTEST_ADDOPTS
    cells: tuple[CellInfo, ...] = ()  # all of the workflow's, selected or not
    selection: Selection = field(default_factory=Selection)
    lineage: Lineage | None = None  # set once the run has been compared
    fingerprints: str = ""  # of each file of the source: see `results/fingerprints.py`

    def __post_init__(self) -> None:
        for name in ("folder", "workflow_file"):  # `rerun` opens these
            if path := getattr(self, name):
                object.__setattr__(self, name, stored_path(path))


@dataclass(frozen=True, kw_only=True, slots=True)
class Baseline:
    """Where the results come from that a run is compared with."""

    source: Literal["history", "run"]
    run: str  # the newest, where there are several
    branch: str | None = None
    commit: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Label:
    """Whose fault a failure is, with the evidence."""

    cell: str
    test: str
    kind: LabelKind
    record: tuple[Outcome, ...] = ()  # its latest outcomes in the baseline, oldest first; none if it is not there
    commit: str | None = None  # `already_failing`: where it began to fail. Otherwise that of its latest outcome
    flaky_runs: int = 0  # those of `record` in which it both failed and passed on one commit
    retried: bool = False  # it did so in this run
    other_cause: bool = False  # `already_failing`, but with another message
    fault: str = ""  # `machine`: what went wrong


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """How a test differs from its baseline, other than by failing."""

    cell: str
    test: str
    kind: ChangeKind
    seconds_before: float | None = None  # `slower` only
    seconds: float | None = None
    blocks: bool = False  # `now_skipped`: it makes its cell red
    excuse: Excuse | None = None  # why it need not. `fail_on_new_skips: true` blocks all the same
    skip_files: tuple[str, ...] = ()  # if it has none: an edit to one of these accepts it
    files_unknown: bool = False  # it has no excuse, but the change from the baseline could not be read


@dataclass(frozen=True, kw_only=True, slots=True)
class VersionChange:
    """A driver, toolkit or other version that differs from the baseline's."""

    cell: str
    host: str
    name: str
    before: str
    now: str


@dataclass(frozen=True, kw_only=True, slots=True)
class NewWarning:
    """A warning whose text the cell did not give in the baseline."""

    cell: str
    category: str
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Comparison:
    """All that was found by comparing a run with its baseline."""

    baseline: Baseline | None = None
    labels: tuple[Label, ...] = ()  # for each test that failed, was lost to a machine, or was flaky here or lately
    changes: tuple[Change, ...] = ()
    versions: tuple[VersionChange, ...] = ()
    skips_at_times: dict[str, dict[str, int]] = field(default_factory=dict)  # by cell and test: for how many more runs
    new_warnings: tuple[NewWarning, ...] = ()
    metrics: tuple[MetricComparison, ...] = ()  # the judge takes those that stand from the sessions
    trends: tuple[MetricTrend, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Cards:
    """Devices that a run could use, and when. Times are seconds since the epoch."""

    host: str
    vendor: str
    devices: tuple[int, ...]
    started: float
    ended: float


@dataclass(frozen=True, kw_only=True, slots=True)
class LeasePeriod(Cards):
    """Devices that a worker held, and when."""

    cell: str
    job: str = "tests"


@dataclass(frozen=True, kw_only=True, slots=True)
class Quarantine:
    """A card that the run took out of use."""

    host: str
    vendor: str
    device: int
    reason: str
    at: float
    advice: str = ""  # the commands that lift it and reset the card


@dataclass(frozen=True, kw_only=True, slots=True)
class Withheld:
    """A card that the run found sick, quarantined, or busy for too long."""

    host: str
    vendor: str
    device: int
    quarantined: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class Run:
    """All of a run's results."""

    format: int = RUN_FORMAT
    verdict: Verdict
    info: RunInfo
    seconds: float = 0.0
    signal: int | None = None  # what cancelled it
    warnings: tuple[str, ...] = ()
    warning_causes: dict[str, Cause] = field(default_factory=dict)  # by the warning's text; not every warning has one
    cells: tuple[CellResult, ...]  # the selected ones
    cards: tuple[Cards, ...] = ()
    leases: tuple[LeasePeriod, ...] = ()
    quarantines: tuple[Quarantine, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    comparison: Comparison = field(default_factory=Comparison)
    """With the base branch. `accelci.report.findings.label_in_words` words a label for every report."""
