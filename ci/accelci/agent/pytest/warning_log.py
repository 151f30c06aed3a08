"""The warnings that pytest reports, counted until they are sent."""

from __future__ import annotations

import warnings
from collections import Counter

from ..wire import Message, clip

_MESSAGE_BYTES = 2000
_MOST = 200
_OTHERS = ("Warning", f"further warnings, beyond {_MOST} different ones", "", 0)


class WarningLog:
    """A plugin that owns the warnings since the last `take`."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str, str, int]] = Counter()

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        said = warning_message
        key = (said.category.__name__, clip(str(said.message), _MESSAGE_BYTES), str(said.filename), said.lineno or 0)
        self._counts[key if key in self._counts or len(self._counts) < _MOST else _OTHERS] += 1

    def take(self) -> list[Message]:
        counts, self._counts = self._counts, Counter()
        return [
            {"category": category, "message": message, "file": file, "line": line, "count": count}
            for (category, message, file, line), count in counts.items()
        ]
