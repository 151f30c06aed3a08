"""Removing files that a test leaves outside its scratch folder, also when its process crashes or is ended."""

from __future__ import annotations

import contextlib
import subprocess
from typing import Iterator, Sequence

# The shell expands the globs only as it exits: on a line, on the end of its input, or on the agent's SIGTERM.
_SCRIPT = "IFS=; trap 'rm -rf -- $@' EXIT; trap exit HUP INT TERM; read -r _"


@contextlib.contextmanager
def swept(globs: Sequence[str]) -> Iterator[None]:
    command = ["/bin/sh", "-c", _SCRIPT, "accelci-sweeper", *globs]
    sweeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        sweeper.communicate(b"\n")
