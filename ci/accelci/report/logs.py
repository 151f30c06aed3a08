"""An attempt's log. One that is gone or unreadable costs a report only its excerpt and its link."""

import os
from pathlib import Path

from accelci.results.folder import RunFolder


def find_log(folder: RunFolder, log: str | None) -> Path | None:
    try:
        return folder.log_path(log)
    except (OSError, ValueError, RuntimeError):  # too long a name, one that no file can have, or a loop of links
        return None


def log_tail(folder: RunFolder, log: str | None, size: int) -> str:
    """At most `size` bytes, from the start of a line."""
    if (path := find_log(folder, log)) is None:
        return ""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            text = file.read(size).decode(errors="replace").rstrip()
    except OSError:
        return ""
    return (text.partition("\n")[2] or text) if start else text
