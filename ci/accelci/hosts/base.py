"""A machine that owns cards."""

import subprocess
from collections.abc import Sequence
from typing import Protocol

from accelci.agent.wire import Message
from accelci.vendors.base import Machine


class Host(Machine, Protocol):
    name: str

    def shell(self, script: str, args: Sequence[str]) -> "subprocess.Popen[bytes]":
        """Starts `sh` there, out of reach of the terminal's signals, with pipes for its input and output."""

    def end_processes(self, tag: str, note: Message, *, ours: bool) -> str | None:
        """Ends what a lease left behind. Returns what would not end, if anything."""
