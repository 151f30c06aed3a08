"""Logs that grow while their tests run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from accelci.dispatch.recording import Recording
from accelci.events import Event, LogOpened
from accelci.masking.stream import StreamMask

_MOST_BYTES = 64 * 1024 * 1024  # of one log, until its test ends


@dataclass
class _Growing:
    log: str | None = None  # once it has a file
    mask: StreamMask = field(default_factory=StreamMask)
    size: int = 0


class LiveLogs:
    """Owns the logs of what one worker is running, until each is replaced by its final text."""

    def __init__(self, cell: str, recording: Recording, emit: Callable[[Event], None]) -> None:
        self._cell, self._recording, self._emit = cell, recording, emit
        self._growing: dict[str, _Growing] = {}

    def add(self, name: str, output: bytes) -> None:
        """No output means that the test has paused, so its whole lines can be shown."""
        growing = self._growing.setdefault(name, _Growing())
        shown = growing.mask.take(output)
        growing.size += len(shown)
        if not shown or growing.size > _MOST_BYTES:
            return
        if growing.log:
            self._recording.append_to_log(growing.log, shown)
        elif log := self._recording.keep_log(self._cell, name, shown):
            growing.log = log
            self._emit(LogOpened(cell=self._cell, test=name, log=log))

    def finish(self, name: str, output: bytes) -> str | None:
        """Returns the log's path. Where the worker was lost with its output, what came in time stays."""
        log = self._growing.pop(name, _Growing()).log
        if not log:
            return self._recording.keep_log(self._cell, name, output)
        if output:
            self._recording.replace_log(log, output)
        return log
