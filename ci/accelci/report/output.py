"""Standard output that cannot hold up or end a run, whatever its reader does."""

import contextlib
import io
import os
import select
import sys
import threading
from collections import deque
from functools import cache
from typing import TextIO

from accelci.report.text import log_safe, plural

_BACKLOG_CHARACTERS = 1_000_000
_PATIENCE_SECONDS = 10.0
_PATIENCE_IN_A_HURRY = 0.5


class Output:
    """Owns a queue of text and the thread that writes it.

    The thread writes on the descriptor: one stuck inside Python's buffer would abort the exit.
    """

    def __init__(self, stream: TextIO | None, warnings: "Output | None" = None) -> None:
        self._stream = stream
        self._warnings = warnings
        self._changed = threading.Condition()
        self._backlog: deque[str] = deque()
        self._size = 0  # with what is being written
        self._dropped = 0
        self._broken = False
        self.encoding = getattr(stream, "encoding", None) or "utf-8"
        threading.Thread(target=self._work, name="output", daemon=True).start()

    @property
    def is_terminal(self) -> bool:
        return self._stream is not None and self._stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")

    @property
    def behind(self) -> bool:
        return self._size > 0

    def say(self, text: str) -> None:
        """Lines that may hold users' text."""
        self.write(f"{log_safe(text)}\n")

    def write(self, text: str) -> None:
        """Text as it is. A reader that falls far behind loses the oldest, since the end matters most."""
        with self._changed:
            self._backlog.append(text)
            self._size += len(text)
            while self._size > _BACKLOG_CHARACTERS and len(self._backlog) > 1:
                oldest = self._backlog.popleft()
                self._size -= len(oldest)
                self._dropped += oldest.count("\n")
            self._changed.notify_all()

    def flush(self) -> None:
        """Rich calls this on its file. The thread writes without being asked."""

    def drain(self, seconds: float) -> bool:
        """Whether the reader took everything in that time, or has gone."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._size, seconds)

    def finish(self, *, hurry: bool = False) -> None:
        """Call before the process ends, or what is still queued is lost."""
        if not self.drain(_PATIENCE_IN_A_HURRY if hurry else _PATIENCE_SECONDS):
            self._warn("nothing reads it")

    def _warn(self, cause: str) -> None:
        if self._warnings:
            self._warnings.say(f"warning: cannot write to standard output: {cause}. The run's folder has everything.")
            self._warnings.drain(0.2)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                text, dropped, self._dropped = self._backlog.popleft(), self._dropped, 0
            gap = f"[{plural(dropped, 'line')} left out: the output was not read in time]\n" if dropped else ""
            try:
                if not self._broken:
                    self._send(gap + text)
            except (OSError, ValueError) as error:
                self._broken = True
                self._warn(getattr(error, "strerror", None) or str(error))
            with self._changed:
                self._size -= len(text)
                self._changed.notify_all()

    def _send(self, text: str) -> None:
        if self._stream is None:
            raise ValueError("it is closed")
        try:
            descriptor = self._stream.fileno()
        except io.UnsupportedOperation:
            self._stream.write(text)
            return
        data = memoryview(text.encode(self.encoding, "backslashreplace"))
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
            except OSError:
                # Python flushes its streams at exit, and changes the exit status if that fails.
                with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), descriptor)
                raise


@cache
def _output_for(stream: TextIO | None, warnings: TextIO | None) -> Output:
    return Output(stream, Output(warnings))


def standard_output() -> Output:
    """One for the process, so that lines keep their order and a fault is reported once."""
    return _output_for(sys.stdout, sys.stderr)
