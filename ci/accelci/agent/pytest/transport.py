"""What a worker and its controller send each other. It passes through accelci as text, which accelci never reads."""

from __future__ import annotations

import contextlib
import os
from binascii import a2b_base64, b2a_base64  # by name, which a test's mocks do not reach
from io import BytesIO
from pickle import Pickler, loads
from typing import Any
from zlib import compress, decompress

_PLAIN_TYPES = (int, float, str, bytes, list, tuple, dict, set, frozenset)


class _PlainPickler(Pickler):
    """Turns each object into one of Python's own types, so that reading it imports nothing."""

    def reducer_override(self, value: Any) -> Any:
        if any(value is kind for kind in _PLAIN_TYPES):
            return NotImplemented
        kind = next((kind for kind in _PLAIN_TYPES if isinstance(value, kind)), str)
        with contextlib.suppress(Exception):
            return kind, (str.__str__(value) + "" if isinstance(value, str) else kind(value),)
        return str, (object.__repr__(value),)


def pack(value: object) -> str:
    packed = BytesIO()
    _PlainPickler(packed, protocol=4).dump(value)
    return b2a_base64(compress(packed.getvalue(), 1), newline=False).decode()


def unpack(text: str) -> Any:
    return loads(decompress(a2b_base64(text)))


def write_file(path: str, content: bytes) -> None:
    """Whole or not at all, since other processes share the folder."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.environ['ACCELCI_LEASE']}-{os.getpid()}"
    with open(draft, "wb") as file:
        file.write(content)
    os.replace(draft, path)
