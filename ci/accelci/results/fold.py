"""Events to a run. Whatever the events leave open comes out as `not_run`, so a cut journal is never green."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from accelci import events
from accelci.causes import Cause, Why
from accelci.errors import UsageError
from accelci.model import (
    FAILURES,
    RUN_FORMAT,
    Attempt,
    Cards,
    CellInfo,
    CellResult,
    Culprit,
    LeasePeriod,
    Quarantine,
    Run,
    RunInfo,
    Session,
    TestResult,
    Withheld,
)
from accelci.results.combine import combine, skipped_itself
from accelci.results.format_1 import with_sessions
from accelci.results.verdict import blocks, judge, judge_cell, outcome_of

_LATER = 0.001  # seconds
_ENDED_EARLY = events.PassedOver(
    cell="", tests=(), outcome="not_run", reason="cancelled", message=str(Why.ENDED_EARLY()), cause=Why.ENDED_EARLY()
)


class _CardFold:
    """Collects which cards the run had, who held them, and which fell sick."""

    def __init__(self) -> None:
        self.quarantines: list[Quarantine] = []
        self.withheld: list[Withheld] = []
        self._found: dict[tuple[str, str], set[int]] = {}
        self._imported: list[Cards] = []
        self._held: dict[int, LeasePeriod] = {}  # by worker; each gets its end later
        self._released: list[LeasePeriod] = []

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.WorkerStarted(host=host, vendor=vendor, devices=devices, cell=cell, job=job):
                self._held[event.worker] = LeasePeriod(
                    host=host, vendor=vendor, devices=devices, started=event.at, ended=event.at, cell=cell, job=job
                )
            case events.WorkerEnded() if event.worker in self._held:
                self._released.append(replace(self._held.pop(event.worker), ended=event.at))
            case events.DevicesFound():
                self._found.setdefault((event.host, event.vendor), set()).update(event.devices)
            case events.CardQuarantined(host=host, vendor=vendor, device=device, reason=reason, advice=advice):
                self.quarantines.append(
                    Quarantine(host=host, vendor=vendor, device=device, reason=reason, at=event.at, advice=advice)
                )
            case events.CardWithheld() if event.card not in self.withheld:
                self.withheld.append(event.card)
            case events.CardsImported():
                self.withheld += event.withheld
                self._imported += event.cards
                self._released += event.leases
                self.quarantines += event.quarantines

    def cards(self, started: float, ended: float) -> tuple[Cards, ...]:
        own = (
            Cards(host=host, vendor=vendor, devices=tuple(sorted(devices)), started=started, ended=ended)
            for (host, vendor), devices in self._found.items()
        )
        return (*self._imported, *own)

    def leases(self, now: float) -> tuple[LeasePeriod, ...]:
        return (*self._released, *(replace(lease, ended=now) for lease in self._held.values()))


@dataclass(slots=True)
class _Test:
    """Collects what the events say of one test or step."""

    id: str
    width: int | None = None
    muted: bool = False
    step: bool = True  # until a listing names it
    attempts: list[Attempt] = field(default_factory=list)
    final: bool = False
    passed_over: events.PassedOver = _ENDED_EARLY  # why it has no result, if it gets none
    leaks: tuple[str, ...] = ()
    skip_files: tuple[str, ...] = ()
    culprit: Culprit | None = None

    def result(self, session: str, *, repeated: bool) -> TestResult:
        outcome, message = outcome_of(self.attempts, repeated=repeated)
        reason, cause = None, None
        if not self.final and outcome not in (*FAILURES, "flaky"):
            why = self.passed_over
            outcome, reason, message, cause = why.outcome, why.reason, why.message, why.cause
        return TestResult(
            id=self.id,
            outcome=outcome,
            attempts=tuple(self.attempts),
            reason=reason,
            message=message,
            cause=cause,
            width=self.width,
            step=self.step,
            muted=self.muted,
            leaks=self.leaks,
            skip_files=self.skip_files,
            session=session,
            culprit=self.culprit,
        )


@dataclass
class _Cell:
    """Collects what the events say of one cell: this run's session of it, and the results of earlier ones."""

    info: CellInfo
    session: Session
    tests: dict[str, _Test | TestResult] = field(default_factory=dict)
    carries: bool = False
    finished: bool = False
    stopped: bool = False
    versions: dict[str, dict[str, str]] = field(default_factory=dict)
    imported: list[TestResult] = field(default_factory=list)
    earlier: tuple[Session, ...] | None = None  # None where nothing is imported from a run

    def test(self, test_id: str) -> _Test:
        test = self.tests.get(test_id)
        if not isinstance(test, _Test):
            test = self.tests[test_id] = _Test(test_id)
        return test

    @property
    def placeholder(self) -> str:
        """The one entry of a cell whose tests are not known."""
        return self.info.suite or self.info.name

    def evidence(self, *, repeated: bool) -> CellResult:
        if self.earlier is None:
            return self._own(repeated, ())
        # Results count once their sessions have followed them into the journal.
        tests = tuple(self.imported) if self.earlier else ()
        carried = combine([CellResult(name=self.info.name, tests=tests, sessions=self.earlier, versions=self.versions)])
        was_run = self.tests or self.session.listed or not self.finished
        return combine([carried, self._own(repeated, carried.tests)]) if was_run else carried

    def _own(self, repeated: bool, carried: Iterable[TestResult]) -> CellResult:
        run, listed, cut_short = self.session.run, self.session.listed, self.stopped or not self.finished
        tests = [
            test.result(run, repeated=repeated) if isinstance(test, _Test) else test for test in self.tests.values()
        ]
        unrun = any(test.outcome == "not_run" for test in tests)
        runs_again = unrun or (self.stopped and any(blocks(test) and not test.step for test in tests))
        if cut_short and not runs_again and "worker exit" not in self.tests:
            # Every test may have passed, but nobody saw the workers exit cleanly.
            tests.append(_Test("worker exit" if listed else self.placeholder).result(run, repeated=False))
        others = (test for test in carried if test.id not in self.tests)
        unpassed = (test.id for test in (*tests, *others) if test.outcome in (*FAILURES, "not_run") and not test.step)
        session = replace(
            self.session,
            # It follows what it builds on, even where this host's clock is behind.
            started=max([self.session.started, *(each.started + _LATER for each in self.earlier or ())]),
            # To run again what another shard has failed is a second try.
            job=self.session.job if all(each.job in (None, self.session.job) for each in self.earlier or ()) else None,
            shares=self.session.shares if listed else (),
            complete=listed and not (self.carries or unrun or cut_short),
            cut_short=cut_short,
            unpassed=tuple(unpassed) if any(map(skipped_itself, tests)) else (),
        )
        return CellResult(
            name=self.info.name,
            tests=tuple(tests),
            sessions=(session,),
            listed=listed,
            versions=dict(self.versions),
            shares=session.shares,
        )


class RunFold:
    """Takes a run's events in order, and can say at any point what they amount to."""

    def __init__(self) -> None:
        self._info: RunInfo | None = None
        self._format = RUN_FORMAT
        self._cells: dict[str, _Cell] = {}
        self._warnings: dict[str, Cause | None] = {}
        self._end: events.RunFinished | None = None
        self._latest = 0.0
        self._cards = _CardFold()
        self._compared: events.RunCompared | None = None

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.RunCompared):  # it can come days later, and is no part of the run's time
            self._compared = event
            return
        if isinstance(event, events.FailureBisected):  # likewise
            self._cells[event.cell].test(event.test).culprit = event.culprit
            return
        self._latest = event.at
        match event:
            case events.AttemptFinished():
                test = self._cells[event.cell].test(event.test)
                test.attempts.append(event.attempt)
                test.final = event.final
            case events.RunStarted():
                self._info, self._format = event.info, event.format
                selected = (cell for cell in event.info.cells if cell.selected)
                self._cells = {cell.name: _Cell(cell, Session.of(event.info, cell.name)) for cell in selected}
            case events.CellListed():
                cell = self._cells[event.cell]
                cell.session = cell.session if cell.session.listed else replace(cell.session, listed=True)
                for planned in event.tests:
                    test = cell.test(planned.id)
                    test.skip_files = planned.skip_files
                    test.width, test.muted, test.step, test.final = planned.width, planned.muted, False, False
            case events.CellScoped():
                cell = self._cells[event.cell]
                cell.session = replace(cell.session, scope=event.scope, matched=event.matched)
                cell.carries = event.carries
            case events.TestsChosen():
                cell = self._cells[event.cell]
                cell.session = replace(cell.session, choice=event.choice)
            case events.ListingWarned():
                cell = self._cells[event.cell]
                cell.session = replace(cell.session, warnings=event.warnings)
            case events.CellSharded():
                cell = self._cells[event.cell]
                cell.session = replace(cell.session, shares=event.shares, partial=event.partial)
            case events.CoverageMeasured():
                cell = self._cells[event.cell]
                cell.session = replace(cell.session, code_coverage=event.coverage)
            case events.MetricsCompared():
                cell = self._cells[event.cell]
                cell.session = replace(cell.session, compared=cell.session.compared + event.compared)
            case events.PassedOver():
                cell = self._cells[event.cell]
                for test in map(cell.test, event.tests or [cell.placeholder]):
                    test.passed_over = event
                if cell.earlier and event.reason == "machine" and event.cause:  # earlier results would hide it
                    why = Why.IN_CELL(event.cause, cell=event.cell)
                    self._warnings[str(why)] = why
            case events.StepFailed():
                step = self._cells[event.cell].test(event.step)
                step.attempts.append(event.attempt)
                step.final = True
            case events.LeakFound():
                self._cells[event.cell].test(event.test).leaks += (event.process,)
            case events.ResultsImported(sessions=None):
                cell = self._cells[event.cell]
                cell.session = replace(cell.session, listed=cell.session.listed or event.listed)
                cell.tests.update((test.id, test) for test in event.tests)
            case events.ResultsImported():
                cell = self._cells[event.cell]
                cell.imported += event.tests
                cell.earlier = event.sessions
            case events.CellFinished():
                cell = self._cells[event.cell]
                cell.finished, cell.stopped = True, event.stopped
            case events.CellLeftOut() if self._info:
                left_out = replace(self._cells.pop(event.cell).info, selected=False, why=event.why)
                cells = tuple(left_out if cell.name == event.cell else cell for cell in self._info.cells)
                self._info = replace(self._info, cells=cells)
            case events.Notice(level="warning"):
                self._warnings[event.text] = event.cause or self._warnings.get(event.text)
            case events.SourceChanged() if self._info:
                self._info = replace(self._info, mixed=True)
            case events.RunFinished():
                self._end = event
            case events.VersionsRecorded() if event.cell in self._cells:
                versions = self._cells[event.cell].versions
                versions[event.host] = versions.get(event.host, {}) | event.versions
            case _:
                self._cards(event)

    def holds(self, cell: str) -> bool:
        return cell in self._cells

    def cell(self, name: str, *, published: bool = False) -> CellResult:
        assert self._info
        cell = self._cells[name]
        evidence = cell.evidence(repeated=self._info.selection.repeat > 1)
        return judge_cell(evidence, cell.info, self._info, published=published)

    def run(self) -> Run:
        if self._info is None:
            raise UsageError("the journal holds no run: it was cut before its first line")
        repeated = self._info.selection.repeat > 1
        cancelled = self._end is None or self._end.signal is not None
        run = Run(
            format=self._format,
            verdict="cancelled" if cancelled else "inconclusive",
            info=self._info,
            seconds=round(max(0.0, self._latest - self._info.started), 3),
            signal=self._end.signal if self._end else None,
            warnings=tuple(self._warnings),
            warning_causes={text: cause for text, cause in self._warnings.items() if cause},
            cells=tuple(cell.evidence(repeated=repeated) for cell in self._cells.values()),
            cards=self._cards.cards(self._info.started, self._latest),
            leases=self._cards.leases(self._latest),
            quarantines=tuple(self._cards.quarantines),
            withheld=tuple(self._cards.withheld),
        )
        run = with_comparison(run, self._compared) if self._compared else run
        return judge(with_sessions(run) if self._format == 1 else run)


def with_comparison(run: Run, event: events.RunCompared) -> Run:
    return replace(run, comparison=event.comparison, info=replace(run.info, lineage=event.lineage))


def fold(journal: Iterable[events.Event]) -> Run:
    folded = RunFold()
    for event in journal:
        folded(event)
    return folded.run()
