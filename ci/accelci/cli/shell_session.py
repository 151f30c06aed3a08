"""Connects the user's terminal to a shell on a lease."""

import contextlib
import os
import select
import shutil
import sys
import termios
import time
import tty
from collections.abc import Iterator

from accelci import events
from accelci.protocol.client import Exit
from accelci.suites.base import LeaseContext, in_shell

_INTERACTIVE = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"]


def show_event(event: events.Event) -> None:
    match event:
        case events.Notice(level="info" | "warning"):
            print(event.text, file=sys.stderr)
        case events.WorkerStarted(job="shell"):
            devices = ",".join(map(str, event.devices)) or "none"
            print(f"{event.cell} on {event.host}, {event.vendor} devices: {devices}", file=sys.stderr)


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    settings = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


def attach(context: LeaseContext, command: str | None) -> int:
    terminal, agent = os.isatty(0) and os.isatty(1), context.agent
    env = {"TERM": os.environ.get("TERM", "dumb"), "PS1": r"accelci[$ACCELCI_DEVICES] \w \$ "} if terminal else {}
    context.spawn(
        in_shell(command) if command else _INTERACTIVE, env=env, interactive="terminal" if terminal else "pipes"
    )
    size, inputs = os.terminal_size((0, 0)), [0]
    with _raw_terminal() if terminal else contextlib.nullcontext():
        while True:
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
