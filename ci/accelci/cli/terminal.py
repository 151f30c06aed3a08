"""The user's terminal, lent to one debugger at a time."""

import contextlib
import importlib
import os
import queue
import select
import termios
import threading
from collections.abc import Callable, Iterator

from accelci.report.output import standard_output
from accelci.report.text import log_safe, spelled

_LOOK_SECONDS = 0.1


@contextlib.contextmanager
def _ctrl_c_clears_the_line() -> Iterator[None]:
    """As in pdb. It also restores the terminal where the run ends at a prompt."""
    before, changed = termios.tcgetattr(0), termios.tcgetattr(0)
    keys = changed[-1]
    keys[termios.VKILL], keys[termios.VINTR] = keys[termios.VINTR], b"\0"
    termios.tcsetattr(0, termios.TCSANOW, changed)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # it was closed
            termios.tcsetattr(0, termios.TCSANOW, before)


class DebuggerTerminal:
    """Owns standard input. See `dispatch.options.Terminal`."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._user: object = None
        self._typed: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._is_asking = False

    def read_line(self, worker: object, title: str, output: bytes, while_waiting: Callable[[], object]) -> str:
        if self._user is not worker:
            while not self._turn.acquire(timeout=_LOOK_SECONDS):
                while_waiting()
            self._user = worker
            standard_output().say(f"\n--- {spelled(title)}")
        text = log_safe(output.decode(errors="replace"))
        if os.isatty(0) and standard_output().is_terminal:
            return self._edited_line(text, while_waiting)
        standard_output().write(text)
        line = b""
        while not line.endswith(b"\n"):
            while not select.select([0], [], [], _LOOK_SECONDS)[0]:
                while_waiting()
            if not (byte := os.read(0, 1)):  # one at a time, since the next line may be another debugger's
                break
            line += byte
        return line.decode(errors="replace")

    def _edited_line(self, text: str, while_waiting: Callable[[], object]) -> str:
        """`input` cannot be interrupted, so it has a thread. After a lost debugger, the next gets its line."""
        lines, end, prompt = text.rpartition("\n")
        standard_output().write(lines + end)
        while not standard_output().drain(_LOOK_SECONDS):
            while_waiting()
        with _ctrl_c_clears_the_line():
            if not self._is_asking:
                self._is_asking = True
                threading.Thread(target=self._ask, args=[prompt], name="input", daemon=True).start()
            while True:
                with contextlib.suppress(queue.Empty):
                    line, self._is_asking = self._typed.get(timeout=_LOOK_SECONDS), False
                    return line
                while_waiting()

    def _ask(self, prompt: str) -> None:
        line = ""
        with contextlib.suppress(ImportError):  # some Pythons are built without it
            importlib.import_module("readline")
        with contextlib.suppress(EOFError, OSError, UnicodeError):
            line = f"{input(prompt)}\n"
        self._typed.put(line)

    def leave(self, worker: object) -> None:
        if self._user is worker:
            self._user = None
            self._turn.release()
