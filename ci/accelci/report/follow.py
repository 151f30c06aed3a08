"""What tests print, read from their logs as those grow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from accelci import events
from accelci.report.text import spelled
from accelci.results.folder import RunFolder

_MARK_BYTES = 256


@dataclass
class _Place:
    """How much of a log has been shown."""

    title: str
    size: int = 0
    mark: bytes = b""  # its last bytes, by which the place is found again in the final text


class LogFollower:
    """Owns the place in each log that still grows. It names the test wherever the output turns to another."""

    def __init__(self, folder: RunFolder, since: float = 0.0) -> None:
        """What has ended before `since` is not shown."""
        self._folder, self._since = folder, since
        self._growing: dict[str, dict[str, _Place]] = {}  # by cell and log
        self._shown: _Place | None = None

    def on_event(self, event: events.Event) -> Iterator[str]:
        match event:
            case events.LogOpened(cell=cell, test=name, log=log):
                self._growing.setdefault(cell, {})[log] = _Place(f"{cell}  {name}")
            case (
                events.AttemptFinished(cell=cell, test=name, attempt=attempt)
                | events.StepFailed(cell=cell, step=name, attempt=attempt)
            ) if attempt.log:
                place = self._growing.get(cell, {}).pop(attempt.log, None) or _Place(f"{cell}  {name}")
                yield from self._rest(attempt.log, place) if event.at >= self._since else ()
            case events.CellListed(cell=cell) | events.CellFinished(cell=cell):  # its build has ended
                builds = [log for log, place in self._growing.get(cell, {}).items() if place.title.endswith("  build")]
                for log in builds:
                    place = self._growing[cell].pop(log)
                    yield from self._rest(log, place) if event.at >= self._since else ()

    def new_lines(self) -> Iterator[str]:
        for log, place in (pair for logs in self._growing.values() for pair in logs.items()):
            text = self._read(log, max(0, place.size - len(place.mark)))
            if text.startswith(place.mark):  # or its final text has replaced it, and its end is about to be told
                text = text[len(place.mark) :]
                yield from self._show(place, text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1])

    def _rest(self, log: str, place: _Place) -> Iterator[str]:
        text = self._read(log, 0)
        is_same = text[: place.size].endswith(place.mark)
        yield from self._show(place, text[place.size :] if is_same else text.rpartition(place.mark)[2])

    def _show(self, place: _Place, text: bytes) -> Iterator[str]:
        if text:
            if self._shown is not place:
                yield f"--- {spelled(place.title)}"
            self._shown, place.size, place.mark = place, place.size + len(text), (place.mark + text)[-_MARK_BYTES:]
            yield text.decode(errors="replace").removesuffix("\n")

    def _read(self, log: str, start: int) -> bytes:
        with contextlib.suppress(OSError):
            if path := self._folder.log_path(log):
                with path.open("rb") as file:
                    file.seek(start)
                    return file.read()
        return b""
