"""How far a run has got: each cell, each card, and the time left."""

from collections import Counter
from dataclasses import dataclass, field

from accelci import events
from accelci.model import FAILURES, CellResult
from accelci.report.describe import kind_of
from accelci.results.fold import RunFold


@dataclass
class CellTally:
    """The counts of one cell so far."""

    listed: bool = False
    total: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    waiting: dict[str, events.PlannedTest] = field(default_factory=dict)  # with those that are running
    retried: dict[str, str] = field(default_factory=dict)  # the outcome so far of those that failed once
    attempts_made: Counter[str] = field(default_factory=Counter)
    cards_due: int = 0  # the widths of all attempts still to come
    cards_done: int = 0
    card_seconds: float = 0.0
    result: CellResult | None = None

    @property
    def done(self) -> int:
        return self.total - len(self.waiting)


@dataclass
class WorkerTally:
    """What one worker is doing, and since when."""

    lease: events.WorkerStarted
    since: float
    test: str | None = None


class Tally:
    """Takes a run's events, and owns the counts that its progress is drawn from."""

    def __init__(self) -> None:
        self.cells: dict[str, CellTally] = {}
        self.cards: dict[tuple[str, str], set[int]] = {}  # by host and vendor
        self.workers: dict[int, WorkerTally] = {}
        self.started: float | None = None
        self.repeat = 1
        self._fold = RunFold()

    def __call__(self, event: events.Event) -> None:
        self._fold(event)
        match event:
            case events.AttemptStarted():
                self._occupy(event.worker, event.test, event.at)
            case events.AttemptFinished():
                self._occupy(event.worker, None, event.at)
                self._count(self.cells[event.cell], event)
            case events.RunStarted():
                self.started, self.repeat = event.at, event.info.selection.repeat
                self.cells = {cell.name: CellTally() for cell in event.info.cells if cell.selected}
            case events.DevicesFound():
                self.cards.setdefault((event.host, event.vendor), set()).update(event.devices)
            case events.CellListed():
                cell = self.cells[event.cell]
                cell.listed = True
                cell.total += len(event.tests)
                cell.waiting.update((test.id, test) for test in event.tests)
                cell.cards_due += self.repeat * sum(map(_weight, event.tests))
            case events.PassedOver():
                for test in event.tests:
                    skipped_as = event.reason if event.outcome == "skipped" else None
                    self._settle(self.cells[event.cell], test, skipped_as or event.outcome)
            case events.WorkerStarted():
                self.workers[event.worker] = WorkerTally(event, event.at)
            case events.WorkerEnded():
                self.workers.pop(event.worker, None)
            case events.CellFinished():
                cell = self.cells[event.cell]
                cell.result = self._fold.cell(event.cell)
                cell.counts = Counter(map(kind_of, cell.result.tests))
                cell.waiting.clear()
                cell.cards_due = 0

    def _occupy(self, worker: int, test: str | None, at: float) -> None:
        if known := self.workers.get(worker):
            known.test, known.since = test, at

    def _count(self, cell: CellTally, event: events.AttemptFinished) -> None:
        attempt = event.attempt
        if (planned := cell.waiting.get(event.test)) is None:
            return
        if attempt.outcome != "not_run":
            cell.cards_done += _weight(planned)
            cell.card_seconds += _weight(planned) * attempt.seconds
            if cell.attempts_made[event.test] + 1 < self.repeat:
                cell.attempts_made[event.test] += 1
                cell.cards_due -= _weight(planned)
        if attempt.outcome in FAILURES:
            cell.retried[event.test] = attempt.outcome
        if event.final:
            if attempt.outcome == "passed" and self.repeat == 1 and event.test in cell.retried:
                cell.retried[event.test] = "flaky"
            self._settle(cell, event.test, attempt.outcome)

    def _settle(self, cell: CellTally, test: str, kind: str) -> None:
        if planned := cell.waiting.pop(test, None):
            kind = cell.retried.pop(test, kind)
            cell.counts["muted" if planned.muted and kind in FAILURES else kind] += 1
            cell.cards_due -= _weight(planned) * (self.repeat - cell.attempts_made.pop(test, 0))

    def seconds_left(self, now: float) -> float | None:
        """The card-seconds still to run, at each cell's mean so far, over the cards. None until a test has ended."""
        cells = self.cells.values()
        if not (done := sum(cell.cards_done for cell in cells)):
            return None
        overall = sum(cell.card_seconds for cell in cells) / done
        means = {
            name: cell.card_seconds / cell.cards_done if cell.cards_done else overall
            for name, cell in self.cells.items()
        }
        work = sum(cell.cards_due * means[name] for name, cell in self.cells.items())
        for worker in self.workers.values():
            if worker.test is not None:
                work -= max(len(worker.lease.devices), 1) * min(now - worker.since, means[worker.lease.cell])
        return max(work, 0) / max(sum(map(len, self.cards.values())), 1)


def _weight(test: events.PlannedTest) -> int:
    """A test that takes no card still takes time."""
    return max(test.width, 1)
