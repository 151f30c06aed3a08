"""The tracebacks and the ends of logs that the page holds, each once."""

import re
from urllib.parse import quote

from accelci.report.logs import log_tail
from accelci.report.text import ends_of
from accelci.results.folder import RunFolder

LEAST_CHARACTERS = 160
_MOST_CHARACTERS = 32_000
_CHARACTERS_IN_ALL = 8_000_000
_OWN_LOG = re.compile(r"logs(/\w[\w.-]*)+", re.ASCII)


class Excerpts:
    """Hands out numbers first, and cuts the texts once it knows how many there are."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._top = folder.path.resolve()
        self._numbers: dict[tuple[bool, str], int] = {(False, ""): 0}

    def text(self, text: str) -> int:
        return self._numbers.setdefault((False, text), len(self._numbers))

    def log(self, log: str | None) -> tuple[int, str]:
        """The number of its end, and the link to all of it."""
        if log is None or (path := self._folder.log_path(log)) is None:
            return 0, ""
        return self._numbers.setdefault((True, log), len(self._numbers)), quote(bytes(path.relative_to(self._top)))

    def first_limit(self) -> int:
        return max(LEAST_CHARACTERS, min(_MOST_CHARACTERS, _CHARACTERS_IN_ALL // len(self._numbers)))

    def cut_to(self, limit: int) -> list[str]:
        return [
            log_tail(self._folder, text, limit) if is_log else ends_of(text, limit) for is_log, text in self._numbers
        ]


def unchecked_link(log: str | None) -> str:
    """For the many tests that passed, looking for each file would take too long."""
    return log if log and _OWN_LOG.fullmatch(log) else ""
