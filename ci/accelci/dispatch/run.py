"""The way into `dispatch`: it joins the loop to the executor, the real clock and the signals."""

import signal
import time
from collections.abc import Iterator

from accelci.causes import Why
from accelci.dispatch import messages
from accelci.dispatch.executor.executor import Executor
from accelci.dispatch.loop import Loop
from accelci.dispatch.options import Options
from accelci.dispatch.recording import Recording
from accelci.plan.cells import Plan

_TICK_SECONDS = 0.1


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


def dispatch(run_id: str, plan: Plan, options: Options, recording: Recording, cancel: Cancellation) -> None:
    """Runs the plan's selected cells. It returns once the journal is finished and the hosts are cleared."""
    executor = Executor(run_id, plan, options, recording)
    loop = Loop(plan, options, executor.run_tag, executor.hosts_of, clock=time)
    for message in _messages(executor, recording, cancel):
        for command in loop.handle(message):
            executor.execute(command)
        if loop.finished:
            return


def _messages(executor: Executor, recording: Recording, cancel: Cancellation) -> Iterator[messages.Message]:
    cancelled = disk_full = False
    yield messages.Tick()
    while True:
        if cancel.signal and not cancelled:
            cancelled = True
            yield messages.Cancelled(cancel.signal, cancel.at)
        elif recording.trouble and not disk_full:
            disk_full = True
            yield messages.DiskFull(Why.MACHINE_ERROR(text=recording.trouble))
        else:
            yield executor.receive(_TICK_SECONDS)
