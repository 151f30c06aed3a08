"""A cancel. From the moment a run has a folder until its reports are written, a signal only leaves a note here."""

import signal
import time


class Cancellation:
    """Owns the handlers of SIGINT, SIGTERM and SIGHUP, and keeps the first signal that came."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.at = 0.0  # on the monotonic clock
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # under nohup
                signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        if self.signal is None:
            self.at, self.signal = time.monotonic(), number
