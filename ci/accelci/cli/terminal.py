"""The user's terminal, lent to one debugger at a time."""

import os
import select
import threading
from collections.abc import Callable

from accelci.report.output import standard_output
from accelci.report.text import log_safe, spelled

_LOOK_SECONDS = 0.1


class DebuggerTerminal:
    """Owns standard input. See `dispatch.options.Terminal`."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._user: object = None

    def read_line(self, worker: object, title: str, output: bytes, while_waiting: Callable[[], object]) -> str:
        if self._user is not worker:
            while not self._turn.acquire(timeout=_LOOK_SECONDS):
                while_waiting()
            self._user = worker
            standard_output().say(f"\n--- {spelled(title)}")
        standard_output().write(log_safe(output.decode(errors="replace")))
        line = b""
        while not line.endswith(b"\n"):
            while not select.select([0], [], [], _LOOK_SECONDS)[0]:
                while_waiting()
            if not (byte := os.read(0, 1)):  # one at a time, since the next line may be another debugger's
                break
            line += byte
        return line.decode(errors="replace")

    def leave(self, worker: object) -> None:
        if self._user is worker:
            self._user = None
            self._turn.release()
