"""The presets' code that runs beside the tests, and what their plugins share."""

from __future__ import annotations

import contextlib
import subprocess
from typing import Iterator, Sequence

# The shell expands the globs only as it exits: on a line, on the end of its input, or on the agent's SIGTERM.
_SCRIPT = "unset TMOUT; IFS=; trap 'rm -rf -- $@' EXIT; trap exit HUP INT TERM; read -r _"


@contextlib.contextmanager
def removed_afterwards(globs: Sequence[str]) -> Iterator[None]:
    """Removes files that a test leaves outside its scratch folder, also if its process crashes or is ended."""
    command = ["/bin/sh", "-c", _SCRIPT, "accelci-remover", *globs]
    remover = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        remover.communicate(b"\n")
