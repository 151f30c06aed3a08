"""The events that deserve a line of their own while a run goes."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from accelci import events
from accelci.model import FAILURES
from accelci.report.describe import attempt_in_words, cell_in_words, counts_in_words
from accelci.report.tally import Tally
from accelci.report.text import duration, one_line, plural, shortened, spelled

PROGRESS = "progress"  # the label of a line that the next such line outdates
_TEST_LINES_PER_CELL = 200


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
                card = f"{event.vendor} device {event.device} on {event.host}"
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
