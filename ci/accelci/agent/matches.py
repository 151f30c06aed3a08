"""Output in which the metrics' patterns still find their last matches, however much of it is left out."""

from __future__ import annotations

import contextlib
import re
from typing import Sequence

from .wire import BoundedOutput

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LINE_END = re.compile(rb"[\r\n]")
_LONGEST = 16 * 1024  # of a line, and of a match that has several
_SEARCHED_AT_ONCE = 256 * 1024
_MORE_LEFT_OUT = "\n[accelci: more left out]\n"  # by this mark, the mask knows half a secret


def plain_text(output: bytes) -> str:
    """What a pattern is held against."""
    return re.sub(r"\r\n?", "\n", _COLOUR.sub("", output.decode(errors="replace")))


def _next_line(data: bytes | bytearray, at: int) -> int:
    """Where it starts, if that is near."""
    found = _LINE_END.search(data, at, at + _LONGEST)
    return found.end() if found else at


class MatchKeepingOutput(BoundedOutput):
    """Owns the lines of each pattern's last match in what it leaves out. It cuts between lines, not in a number."""

    def __init__(self, patterns: Sequence[str]) -> None:
        super().__init__()
        self._patterns = []
        for pattern in patterns:
            with contextlib.suppress(re.error):  # this Python may be older than accelci's
                self._patterns.append(re.compile(pattern, re.MULTILINE))
        self._kept: dict[str, tuple[int, int, str]] = {}  # by pattern: the place of its match, and those lines
        self._before = b""  # what came just before the tail

    def write(self, data: bytes) -> None:
        self._tail += data
        if not self._head and len(self._tail) > self._head_limit + self._tail_limit:
            self._head += self._cut(self._head_limit)
        if self._head and len(self._tail) > self._tail_limit + _SEARCHED_AT_ONCE:
            # A match of several lines may begin before the part that is left out, or end after it.
            before, left_out = self._before, self._cut(len(self._tail) - self._tail_limit)
            self._search(before[_next_line(before, 0) :] + left_out, self._tail[: _next_line(self._tail, _LONGEST)])
            self._dropped += len(left_out)

    def _cut(self, size: int) -> bytes:
        cut = bytes(self._tail[: _next_line(self._tail, size)])
        del self._tail[: len(cut)]
        self._before = cut[-_LONGEST:]
        return cut

    def _search(self, data: bytes, after: bytearray) -> None:
        own = plain_text(data)
        text = own + plain_text(bytes(after))
        for pattern in self._patterns:
            for match in [each for each in pattern.finditer(text) if each.start() < len(own)][-1:]:
                start = text[: match.start()].rpartition("\n")[2][-_LONGEST:]
                end = text[match.end() :].partition("\n")[0][:_LONGEST]
                self._kept[pattern.pattern] = self._dropped, match.start(), start + match[0] + end

    def _gap(self) -> bytes:
        kept, self._kept = sorted(self._kept.values()), {}
        return super()._gap() + "".join(lines + _MORE_LEFT_OUT for _, _, lines in kept).encode()
