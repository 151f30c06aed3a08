"""An attempt's log. One that is gone or unreadable costs a report only its excerpt and its link."""

import os

from accelci.results.folder import RunFolder


def log_tail(folder: RunFolder, log: str | None, size: int) -> str:
    """At most `size` bytes, from the start of a line."""
    if (path := folder.log_path(log)) is None:
        return ""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            text = file.read(size).decode(errors="replace").rstrip()
    except OSError:
        return ""
    return (text.partition("\n")[2] or text) if start else text
