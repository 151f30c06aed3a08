"""The live view in a terminal. Users' text goes in as `Text`, which Rich never reads as markup."""

import time
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import IO, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from accelci.report.findings import counts_in_words
from accelci.report.output import Output
from accelci.report.tally import PROGRESS, CellTally, Line, Tally, count_line
from accelci.report.text import duration, log_safe, place, spelled

_REDRAW_SECONDS = 0.25
_LABEL_STYLES = {"FAILED": "bold red", "ERROR": "bold red"} | dict.fromkeys(
    ("RETRY", "FLAKY", "LEAK", "MUTED", "warning"), "yellow"
)
_VERDICT_STYLES = {"passed": "green", "failed": "red", "inconclusive": "yellow", "cancelled": "yellow"}


class LiveView:
    """Owns the part of the terminal that is drawn again as the run goes."""

    def __init__(self, tally: Tally, output: Output) -> None:
        self._tally = tally
        self._output = output
        self._console = Console(file=cast(IO[str], output), force_terminal=True)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._redraw_due = 0.0
        self._live.start()
        self._console.show_cursor()  # a killed run could not give it back

    def show(self, lines: Sequence[Line], status: str | None) -> None:
        lines = [line for line in lines if line.label != PROGRESS]
        if not lines and (self._output.behind or time.monotonic() < self._redraw_due):
            return
        self._redraw_due = time.monotonic() + _REDRAW_SECONDS
        self._live.update(self._frame(status, time.time()), refresh=True)
        if lines:
            self._console.print(Text("\n").join(map(_labelled, lines)), soft_wrap=True)

    def close(self) -> None:
        self._live.update("")
        self._live.stop()

    def _frame(self, status: str | None, now: float) -> RenderableType:
        footer = [_text(count_line(self._tally, now), "bold"), *([_text(status, "dim")] if status else [])]
        room = max(self._console.height - len(footer) - 3, 2)
        # Where the screen is short, what has ended gives way first.
        cells = sorted(self._tally.cells.items(), key=lambda item: item[1].result is not None)
        cell_rows = [_cell_row(name, cell) for name, cell in cells]
        card_rows = list(self._card_rows(now))
        for_cells = min(len(cell_rows), max(room // 2, room - len(card_rows)))
        return Group("", _grid(cell_rows, for_cells), "", _grid(card_rows, room - for_cells), *footer)

    def _card_rows(self, now: float) -> Iterator[list[RenderableType]]:
        idle = {group: set(cards) for group, cards in self._tally.cards.items()}
        workers = self._tally.workers.values()
        for worker in sorted(workers, key=attrgetter("lease.host", "lease.vendor", "lease.devices")):
            lease = worker.lease
            idle.get((lease.host, lease.vendor), set()).difference_update(lease.devices)
            doing = "starting" if lease.job == "tests" else lease.job
            if worker.test:
                doing = spelled(worker.test.partition("::")[2] or worker.test)  # without its path
            yield [
                _text(f"{lease.vendor} {place(lease.host, lease.devices)}", "cyan"),
                _text(duration(now - worker.since), "dim"),
                _text(spelled(lease.cell), "dim"),
                _text(doing),
            ]
        for (host, vendor), cards in idle.items():
            if cards:
                yield [_text(f"{vendor} {place(host, cards)}", "dim"), "", "", _text("not in use by this run", "dim")]


def _text(text: str, style: str = "") -> Text:
    return Text(log_safe(text), style, no_wrap=True, overflow="ellipsis")


def _labelled(line: Line) -> Text:
    return Text.assemble(_text(f"{line.label:<8} ", _LABEL_STYLES.get(line.label, "dim")), log_safe(line.text))


def _cell_row(name: str, cell: CellTally) -> list[RenderableType]:
    label = _text(spelled(name))
    counts = _text(counts_in_words(cell.counts) if cell.counts else "")
    if cell.result:
        return [label, _text(cell.result.verdict, _VERDICT_STYLES[cell.result.verdict]), "", counts]
    if not cell.listed:
        return [label, _text("not listed yet", "dim"), "", counts]
    colour = "red" if cell.counts["failed"] or cell.counts["error"] else "green"
    bar = ProgressBar(cell.total, cell.done, width=16, complete_style=colour, finished_style=colour)
    return [label, bar, _text(f"{cell.done:,}/{cell.total:,}"), counts]


def _grid(rows: Sequence[Sequence[RenderableType]], room: int) -> Table:
    # The last column takes the room that is left, and is cut to it.
    columns = [*(Column(no_wrap=True) for _ in range(3)), Column(no_wrap=True, ratio=1)]
    table = Table.grid(*columns, padding=(0, 2), expand=True)
    shown = rows if len(rows) <= room else rows[: max(room - 1, 0)]
    for row in shown:
        table.add_row(*row)
    if len(shown) < len(rows):
        table.add_row(_text(f"and {len(rows) - len(shown)} more", "dim"))
    return table
