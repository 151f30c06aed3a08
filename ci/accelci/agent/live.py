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
        self._dropped = 0  # just before those
        self._due: float | None = None

    @property
    def is_pending(self) -> bool:
        return self._due is not None

    def write(self, data: bytes) -> None:
        self._unsent += data
        if len(self._unsent) > _MOST_BYTES:
            kept = self._unsent[-_MOST_BYTES // 2 :].partition(b"\n")[2]
            self._unsent, self._dropped = kept, self._dropped + len(self._unsent) - len(kept)
        self._due = self._due or time.monotonic() + LIVE_SECONDS

    def restart(self) -> None:
        """All the output so far has gone out with a message."""
        self._unsent, self._dropped, self._due = bytearray(), 0, None

    def take_due(self) -> tuple[Message, bytes] | None:
        """A frame with no bytes says that the job has paused."""
        if self._due is None or time.monotonic() < self._due:
            return None
        # By this mark, the mask knows half a secret.
        gap = f"\n[accelci: {self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        output = gap + self._unsent
        self.restart()
        self._due = time.monotonic() + LIVE_SECONDS if output else None
        return {"op": "live", "test": self.test}, output
