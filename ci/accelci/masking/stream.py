"""Masks output that comes in pieces, where a secret may lie across several."""

from accelci.masking.mask import MASK
from accelci.masking.search import without_gaps

_MARK_BYTES = 64  # room for the mark of a cut beside a secret
_MOST_GAP_BYTES = 64 * 1024  # within one secret, so that endless blank lines are not held


class StreamMask:
    """Owns the end of one stream: what is held back, and enough of what was shown to know a secret that began there."""

    def __init__(self) -> None:
        self._data = b""
        self._shown = 0

    def take(self, output: bytes) -> bytes:
        """What can be shown now. No output means a pause, which frees whole lines unless a secret may go on."""
        data, search = self._data + output, MASK.search
        end = _start_of_tail(data, search.longest)
        if not output:
            lines = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            end = end if search.ends_in_head(data[:lines]) else max(end, lines)
        matches = [match for match in search.matches(data) if match.end > self._shown]
        for match in reversed(matches):
            end = match.start if match.start < end < match.end else end
        end, parts, done = max(end, self._shown), [], self._shown
        for match in (match for match in matches if match.end <= end):
            parts += [data[done : match.start], b"***"]
            done = match.end
        kept = _start_of_tail(data[:end], search.longest)
        self._data, self._shown = data[kept:], end - kept
        return b"".join([*parts, data[done:end]])


def _start_of_tail(data: bytes, longest: int) -> int:
    """Of a tail that has room for the longest secret. Gaps do not count, since a secret may be wrapped."""
    size = wanted = longest and longest + _MARK_BYTES
    while size < min(len(data), wanted + _MOST_GAP_BYTES) and len(without_gaps(data[len(data) - size :])) < wanted:
        size *= 2
    return max(0, len(data) - size)
