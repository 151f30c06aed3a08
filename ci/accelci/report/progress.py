"""What a run shows while it goes: a live view in a terminal, plain lines in a log."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from accelci import events
from accelci.report.follow import LogFollower
from accelci.report.output import Output, standard_output
from accelci.report.tally import PROGRESS, EventLines, Line, Tally, count_line
from accelci.results.folder import RunFolder

_TICK_SECONDS = 0.1
_COUNT_EVERY_SECONDS = 30
_STATUS_EVERY_SECONDS = 5
_PARTING_SECONDS = 1.0


class _Log:
    """Prints progress as plain lines, and knows when the next count is due."""

    def __init__(self, tally: Tally, output: Output) -> None:
        self._tally = tally
        self._output = output
        self._count_due = time.monotonic() + _COUNT_EVERY_SECONDS
        self._status_due = 0.0
        self._status_said: str | None = None

    def show(self, lines: Sequence[Line], status: str | None) -> None:
        """Called every tick, with what there is to print and the `progress` notice that still holds."""
        now = time.monotonic()
        texts = []
        for label, text in [*lines, Line(PROGRESS, status)] if status else lines:
            if label == PROGRESS:
                if text == self._status_said or now < self._status_due:
                    continue
                self._status_said, self._status_due = text, now + _STATUS_EVERY_SECONDS
            texts.append(f"{label:<8} {text}")
        if now >= self._count_due:
            texts.append(f"{'so far':<8} {count_line(self._tally, time.time())}")
            self._count_due = now + _COUNT_EVERY_SECONDS
        if texts:
            self._output.say("\n".join(texts))


def _display(
    inbox: deque[events.Event], leaving: threading.Event, output: Output, logs: LogFollower | None, redraws: bool
) -> None:
    tally = Tally()
    event_lines = EventLines(tally)
    with contextlib.ExitStack() as stack:
        show = _Log(tally, output).show
        if output.is_terminal and redraws:
            from accelci.report.live import LiveView

            show = stack.enter_context(contextlib.closing(LiveView(tally, output))).show
        last_round = False
        while not last_round:
            last_round = leaving.wait(_TICK_SECONDS)
            lines: list[Line] = []
            for _ in range(len(inbox)):
                event = inbox.popleft()
                if printed := [*logs.on_event(event)] if logs else []:
                    show(lines, None)
                    lines = []
                    output.say("\n".join(printed))
                lines += event_lines.lines(event)
                tally(event)
                if isinstance(event, events.CellFinished):
                    lines += event_lines.cell_ended(event.cell)
            show(lines, event_lines.status)
            if printed := [*logs.new_lines()] if logs else []:
                output.say("\n".join(printed))


@contextlib.contextmanager
def progress(folder: RunFolder | None = None, *, since: float = 0.0, redraws: bool = True) -> Iterator[events.Emit]:
    """Gives a callable that only queues each event: a thread does the rest, so the run never waits for a reader.

    With the run's `folder`, it shows what the tests print too.
    """
    output, logs = standard_output(), LogFollower(folder, since) if folder else None
    inbox: deque[events.Event] = deque()
    leaving = threading.Event()

    def display() -> None:
        try:
            _display(inbox, leaving, output, logs, redraws and not logs)
        except Exception as error:  # a fault in the display must not cost the run
            output.say(f"warning: progress is no longer shown ({error!r}). The run goes on.")
            while not leaving.wait(_TICK_SECONDS):
                inbox.clear()

    thread = threading.Thread(target=display, name="progress", daemon=True)
    thread.start()
    try:
        yield inbox.append
    finally:
        deadline = time.monotonic() + _PARTING_SECONDS
        leaving.set()
        thread.join(_PARTING_SECONDS)
        output.drain(deadline - time.monotonic())
