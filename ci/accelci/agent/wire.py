"""What travels between accelci and its agent: frames (two lengths, a JSON object, raw bytes) and bounded output.

Output only ever travels as the raw bytes, so nothing that a test prints can pass for a message.
"""

from __future__ import annotations

import json
import struct
from typing import Any, Dict

Message = Dict[str, Any]

GREETING = b"\0accelci-agent\0"  # whatever the interpreter prints before this is not ours
PING_SECONDS = 2.0
SILENCE_SECONDS = 20.0
CHUNK_BYTES = 1024 * 1024

PYTHON_VARIABLE = "ACCELCI_RUNNER_PYTHON"  # set only outside a container: the tests' interpreter, if there is one
METRICS_VARIABLE = "ACCELCI_METRICS"
METRICS_BYTES = 8 << 20  # that one test may write there
SPARE_HOME = "/accelci/home"  # in a container whose user has none
SHELLS_OWN = frozenset({"_", "SHLVL", "PWD", "OLDPWD"})  # the variables that a shell sets by itself

_LENGTHS = struct.Struct("!II")
_LARGEST = 256 * 1024 * 1024


def pack(message: Message, payload: bytes = b"") -> bytes:
    text = json.dumps(message).encode()
    return _LENGTHS.pack(len(text), len(payload)) + text + payload


class Unpacker:
    """Buffers a stream's bytes until they make a whole frame."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def pop(self) -> tuple[Message, bytes] | None:
        """The next whole frame. Raises ValueError where the stream is not frames."""
        if len(self._buffer) < _LENGTHS.size:
            return None
        text_size, payload_size = _LENGTHS.unpack_from(self._buffer)
        if text_size + payload_size > _LARGEST:
            raise ValueError("a frame is too large")
        middle = _LENGTHS.size + text_size
        end = middle + payload_size
        if len(self._buffer) < end:
            return None
        message, payload = json.loads(self._buffer[_LENGTHS.size : middle].decode()), bytes(self._buffer[middle:end])
        del self._buffer[:end]
        if not isinstance(message, dict) or "op" not in message:
            raise ValueError("a frame holds no message")
        return message, payload


class BoundedOutput:
    """Keeps the first and the last bytes that are written to it, and counts the rest."""

    def __init__(self, head: int = 256 * 1024, tail: int = 768 * 1024) -> None:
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
        kept = bytes(self._head + self._gap() + self._tail)
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        return kept

    def _gap(self) -> bytes:
        return f"\n[accelci: {self._dropped:,} bytes left out]\n".encode() if self._dropped else b""


def clip(text: str, limit: int) -> str:
    """At most about `limit` bytes of the text, from both ends, and valid UTF-8 whatever it held."""
    kept = BoundedOutput(limit // 4, limit - limit // 4)
    kept.write(text.encode("utf-8", "backslashreplace"))
    return kept.take().decode("utf-8", "replace")
