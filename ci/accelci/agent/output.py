"""Output of any length, kept as its head and its tail."""

from __future__ import annotations

HEAD_BYTES = 256 * 1024
TAIL_BYTES = 768 * 1024


class BoundedOutput:
    """Keeps the first and the last bytes that are written to it, and counts the rest."""

    def __init__(self, head: int = HEAD_BYTES, tail: int = TAIL_BYTES) -> None:
        self._head_limit = head
        self._tail_limit = tail
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def write(self, data: bytes) -> None:
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = len(self._tail) - self._tail_limit
        if excess > 0:
            del self._tail[:excess]
            self._dropped += excess

    def take(self) -> bytes:
        """What was written since the last take."""
        gap = f"\n[accelci: {self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        kept = bytes(self._head + gap + self._tail)
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        return kept


def clip(text: str, limit: int) -> str:
    """At most about `limit` bytes of the text, from both ends, and valid UTF-8 whatever it held."""
    kept = BoundedOutput(limit // 4, limit - limit // 4)
    kept.write(text.encode("utf-8", "backslashreplace"))
    return kept.take().decode("utf-8", "replace")
