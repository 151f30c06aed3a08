"""A copy of a job's output that is sent while its test still runs. A quick test sends none."""

from __future__ import annotations

import time

from .wire import Message

LIVE_SECONDS = 0.25
_MOST_BYTES = 256 * 1024  # in one frame. The test's final log does not depend on these


class LiveOutput:
    """Owns the bytes of one pipe that have not been copied to accelci yet."""

    def __init__(self) -> None:
        self.test: str | None = None  # where the pipe is one process's own
        self._unsent = bytearray()
        self._due: float | None = None

    @property
    def is_pending(self) -> bool:
        return self._due is not None

    def write(self, data: bytes) -> None:
        self._unsent += data
        if len(self._unsent) > _MOST_BYTES:  # from the start of a line, so that no secret is cut in two
            self._unsent = bytearray(b"\n[...]\n") + self._unsent[-_MOST_BYTES // 2 :].partition(b"\n")[2]
        self._due = self._due or time.monotonic() + LIVE_SECONDS

    def restart(self) -> None:
        """All the output so far has gone out with a message."""
        self._unsent, self._due = bytearray(), None

    def take_due(self) -> tuple[Message, bytes] | None:
        """A frame with no bytes says that the job has paused."""
        if self._due is None or time.monotonic() < self._due:
            return None
        frame = {"op": "live", "test": self.test}, bytes(self._unsent)
        self._due = time.monotonic() + LIVE_SECONDS if self._unsent else None
        self._unsent = bytearray()
        return frame
