"""How far a run has got, and the lines that say so while it goes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci import events
from accelci.model import FAILURES, CellResult
from accelci.report.findings import attempt_in_words, cell_in_words, counts_in_words, kind_of
from accelci.report.text import duration, one_line, plural, shortened, spelled
from accelci.results.fold import RunFold

PROGRESS = "progress"  # the label of a line that the next such line outdates
_TEST_LINES_PER_CELL = 200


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
                for worker in (event.worker, *event.other_nodes):
                    self._occupy(worker, event.test, event.at)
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
            self._settle(cell, event.test, attempt.xfail or attempt.outcome)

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
    return max(test.width, 1) * test.nodes


class Line(NamedTuple):
    """One line of a run's progress, such as a `FAILED` with its test."""

    label: str
    text: str


class EventLines:
    """Turns events into lines, and counts them so that one cell cannot fill the log."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._said: Counter[str] = Counter()
        self.status: str | None = None  # the newest `progress` notice, until the run moves on

    def lines(self, event: events.Event) -> Iterator[Line]:
        """Called before the tally has taken the event."""
        match event:
            case events.AttemptFinished():
                if label := self._label(event):
                    cause = one_line(event.attempt.message, 200)
                    words = f"{attempt_in_words(event.attempt)}{f': {cause}' if cause else ''}"
                    yield from self._about_test(label, event.cell, event.test, words)
            case events.LeakFound():
                yield from self._about_test("LEAK", event.cell, event.test, f"left {one_line(event.process)}")
            case events.StepFailed():
                yield from self._about_test("ERROR", event.cell, event.step, one_line(event.attempt.message))
            case events.RunStarted():
                cells = plural(sum(cell.selected for cell in event.info.cells), "cell")
                yield Line("run", f"{spelled(event.info.workflow)}: {cells}, as {spelled(event.info.id)}")
            case events.CellListed():
                self.status = None
                yield Line("start", f"{spelled(event.cell)}: {plural(len(event.tests), 'test')}")
            case events.WorkerStarted() | events.CellFinished():
                self.status = None
            case events.CardQuarantined():
                card = f"{event.vendor} card {event.device} on {event.host}"
                yield Line("warning", one_line(f"{card} is quarantined: {event.reason}. {event.advice}", 2000))
            case events.Notice(level="progress"):
                self.status = one_line(event.text, 1000)
                yield Line(PROGRESS, self.status)
            case events.Notice():
                self.status = None
                yield Line("warning" if event.level == "warning" else "note", one_line(event.text, 2000))

    def cell_ended(self, name: str) -> Iterator[Line]:
        if result := self._tally.cells[name].result:
            yield Line("end", f"{spelled(name)} {result.verdict}: {cell_in_words(result)}")

    def _label(self, event: events.AttemptFinished) -> str | None:
        cell, outcome = self._tally.cells[event.cell], event.attempt.outcome
        repeating = self._tally.repeat > 1
        if outcome in FAILURES:
            planned = cell.waiting.get(event.test)
            if not event.final and not repeating:
                return "RETRY"
            return "MUTED" if planned and planned.muted else outcome.upper()
        return "FLAKY" if outcome == "passed" and not repeating and event.test in cell.retried else None

    def _about_test(self, label: str, cell: str, test: str, words: str) -> Iterator[Line]:
        self._said[cell] += 1
        if self._said[cell] <= _TEST_LINES_PER_CELL:
            yield Line(label, f"{spelled(cell)}  {shortened(spelled(test), 400)}: {words}")
        elif self._said[cell] == _TEST_LINES_PER_CELL + 1:
            yield Line("note", f"{spelled(cell)}: further failures are only counted until the run ends")


def count_line(tally: Tally, now: float) -> str:
    cells = tally.cells.values()
    done, total = sum(cell.done for cell in cells), sum(cell.total for cell in cells)
    words = [f"{done:,} of {plural(total, 'test')} in {duration(now - (tally.started or now))}"]
    unlisted = sum(not cell.listed and cell.result is None for cell in cells)
    if unlisted:
        words.append(f"{plural(unlisted, 'cell')} not listed yet")
    if done < total and (left := tally.seconds_left(now)) is not None:
        words.append(f"{'at least' if unlisted else 'about'} {duration(max(left, 1))} left")
    # Last, since a narrow terminal cuts the line.
    if done:
        words.append(counts_in_words(sum((cell.counts for cell in cells), Counter())))
    return "; ".join(words)
