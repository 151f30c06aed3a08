"""How a process ended, in words."""

import re
import signal
from dataclasses import dataclass

from accelci.model import Attempt
from accelci.protocol.client import Exit
from accelci.suites.hangs import Hang

_FATAL = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL, signal.SIGTERM}
_SHELL_FOUND_NO_PROGRAM = {126, 127}
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def signal_of(status: int) -> int | None:
    """A shell passes on its child's signal as 128 plus the number."""
    return -status if status < 0 else status - 128 if status - 128 in _FATAL else None


def status_in_words(status: int, *, out_of_memory: bool = False) -> str:
    number = signal_of(status)
    if number is None:
        return f"exited with status {status}"
    if number == signal.SIGKILL and out_of_memory:
        return "was killed by the out-of-memory killer (SIGKILL)"
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    return f"was killed by {name} ({signal.strsignal(number) or 'unknown'})"


def last_line(output: bytes) -> str:
    lines = _ESCAPES.sub("", output[-4096:].decode(errors="replace")).strip().splitlines()
    return lines[-1].strip()[:300] if lines else ""


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How a job ended: its exit, its time, and its stacks if it hung."""

    exit: Exit
    seconds: float
    hang: Hang | None = None

    @property
    def clean(self) -> bool:
        return self.hang is None and self.exit.status == 0

    @property
    def crashed(self) -> bool:
        """It never reached an exit of its own: it hung, died, or could not start."""
        status = self.exit.status
        if self.hang or status is None:
            return True
        return signal_of(status) is not None or status in _SHELL_FOUND_NO_PROGRAM

    def in_words(self, subject: str) -> str:
        if self.hang:
            return self.hang.summary
        if self.exit.unstarted:
            return f"{subject} could not be started: {self.exit.unstarted}"
        status = self.exit.status or 0
        words = f"{subject} {status_in_words(status, out_of_memory=self.exit.out_of_memory)}"
        said = last_line(self.exit.output) if status and signal_of(status) is None else ""
        return f"{words}: {said}" if said else words

    def as_error(self, subject: str) -> Attempt:
        details = self.hang.stacks if self.hang else ""
        return Attempt(outcome="error", seconds=self.seconds, message=self.in_words(subject), details=details)

    def as_attempt(self, subject: str) -> Attempt:
        """For a program whose exit status is its verdict."""
        if self.crashed:
            return self.as_error(subject)
        if self.clean:
            return Attempt(outcome="passed", seconds=self.seconds)
        return Attempt(outcome="failed", seconds=self.seconds, message=self.in_words(subject))
