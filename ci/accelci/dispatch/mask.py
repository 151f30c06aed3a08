"""Keeps secrets out of what a run stores and shows, and with them anything that is not valid text."""

import base64
import dataclasses
from collections.abc import Iterable
from functools import cache
from typing import Any, AnyStr, TypeVar, cast
from urllib.parse import quote

_T = TypeVar("_T")

_SHORTEST = 4  # masking less would blot out ordinary text, and hide nothing
# The fields that tell what kind of thing happened, and to which cell, hold no user's text.
_STRUCTURAL = {"event", "cell", "outcome", "reason", "level", "log", "host", "vendor", "info", "kind"}
_NUMBERS = (bool, int, float, float | None, tuple[int, ...])
_PIECE_LENGTHS = range(120, 7, -1)  # of what pytest leaves of a long value, on either side of its dots


def _masked(text: AnyStr, secret: AnyStr, dots: AnyStr, stars: AnyStr) -> AnyStr:
    text, least = text.replace(secret, stars), _PIECE_LENGTHS[-1]
    if len(secret) > least and dots in text and (secret[:least] in text or secret[-least:] in text):
        for length in _PIECE_LENGTHS:
            text = text.replace(secret[:length] + dots, stars + dots).replace(dots + secret[-length:], dots + stars)
    return text


@cache
def _text_fields(record: type) -> list[str]:
    """The fields that may hold a user's text. Every event is masked, so the others are not even looked at."""
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return [field.name for field in fields if field.name not in _STRUCTURAL and field.type not in _NUMBERS]


class Mask:
    """Owns the secrets that a run knows of, in each form in which they may be printed."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets: list[str] = []
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        """From any thread. Also covers each line of it, and the ways in which tools usually print one."""
        raw = secret.encode(errors="surrogateescape")
        forms = {secret, *map(str.strip, secret.splitlines()), quote(raw, safe=""), repr(secret)[1:-1]}
        forms |= {base64.b64encode(raw).decode()} if len(secret) >= _SHORTEST else set()
        self._secrets = sorted({*self._secrets, *(f for f in forms if len(f) >= _SHORTEST)}, key=len, reverse=True)

    def output(self, output: bytes) -> bytes:
        for secret in self._secrets:
            output = _masked(output, secret.encode(errors="surrogateescape"), b"...", b"***")
        return output

    def event(self, event: _T) -> _T:
        return cast(_T, self._cleaned(event))

    def _cleaned(self, value: Any) -> Any:
        """The very same object where nothing in it changes."""
        if isinstance(value, str):
            for secret in self._secrets:
                value = _masked(value, secret, "...", "***")
            if value.isascii():
                return value
            valid = value.encode(errors="backslashreplace").decode()
            return value if valid == value else valid
        if isinstance(value, tuple):
            items = tuple(map(self._cleaned, value))
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if isinstance(value, dict):
            entries = {key: self._cleaned(each) for key, each in value.items()}
            return value if entries == value else entries
        changes = {}
        record: type = type(value)
        for name in _text_fields(record):
            if (old := getattr(value, name)) and (new := self._cleaned(old)) is not old:
                changes[name] = new
        return dataclasses.replace(value, **changes) if changes else value
