"""Connects the user's terminal to a shell on a lease."""

import contextlib
import math
import os
import select
import shutil
import sys
import termios
import time
import tty
from collections.abc import Iterator
from pathlib import Path

from accelci import events
from accelci.protocol.client import Exit
from accelci.report.text import duration
from accelci.suites.base import LeaseContext, in_shell

_WARNING_SECONDS = 300
_TIMED_OUT = 124  # as `timeout` exits
INTERACTIVE = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"]


def show_event(event: events.Event) -> None:
    match event:
        case events.Notice(level="info" | "warning"):
            print(event.text, file=sys.stderr)
        case events.WorkerStarted(job="shell"):
            devices = ",".join(map(str, event.devices)) or "none"
            print(f"{event.cell} on {event.host}, {event.vendor} cards: {devices}", file=sys.stderr)


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    settings = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _say(text: str) -> None:
    print(f"\naccelci: {text}", file=sys.stderr, flush=True)


def attach(context: LeaseContext, command: str | None, folder: Path | None = None, seconds: float = math.inf) -> int:
    """The shell starts in `folder`, or else in the suite's root. It is ended after so many `seconds`."""
    deadline, warned = time.monotonic() + seconds, seconds < 2 * _WARNING_SECONDS
    terminal, agent = os.isatty(0) and os.isatty(1), context.agent
    env = {"TERM": os.environ.get("TERM", "dumb"), "PS1": r"accelci[$ACCELCI_DEVICES] \w \$ "} if terminal else {}
    argv = in_shell(command) if command else INTERACTIVE
    context.spawn(argv, cwd=folder, env=env, interactive="terminal" if terminal else "pipes")
    size, inputs = os.terminal_size((0, 0)), [0]
    with raw_terminal() if terminal else contextlib.nullcontext():
        while (left := deadline - time.monotonic()) > 0:
            if left < _WARNING_SECONDS and not warned:
                warned = True
                _say(f"the reservation ends in {duration(left)}")
            if terminal and size != (size := shutil.get_terminal_size()):
                agent.send({"op": "resize", "rows": size.lines, "columns": size.columns})
            if select.select(inputs, [], [], 0)[0]:
                typed = os.read(0, 1024)
                agent.send({"op": "input"}, typed)
                inputs = inputs if typed else []
            if received := agent.receive(time.monotonic() + 0.01):
                with contextlib.suppress(OSError):
                    sys.stdout.buffer.write(received.output)
                    sys.stdout.buffer.flush()
                if isinstance(received, Exit):
                    status = received.status or 0
                    return 128 - status if status < 0 else status
    agent.kill()
    _say(f"the reservation has ended after {duration(seconds)}")
    return _TIMED_OUT
