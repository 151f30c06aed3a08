"""How the thread of a lease and the loop reach each other."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

from accelci.dispatch import messages
from accelci.protocol.client import AgentClient, Stopped

_Answer = TypeVar("_Answer", bound=messages.LeaseCommand)

_KEEP_ALIVE_SECONDS = 0.1


class Mailbox:
    """Owns the commands for one lease, from the executor's `deliver` until the lease's thread takes them."""

    def __init__(self, lease: messages.LeaseId, post: Callable[[messages.Message], None]) -> None:
        self.lease, self.post = lease, post
        self.stop = threading.Event()
        self.stopped_by = messages.StopLease(lease)
        self._commands: queue.SimpleQueue[messages.LeaseCommand] = queue.SimpleQueue()

    def deliver(self, command: messages.LeaseCommand) -> None:
        if isinstance(command, messages.StopLease):
            self.stopped_by = command
            self.stop.set()
        else:
            self._commands.put(command)

    def ask(self, message: messages.LeaseMessage, answer: type[_Answer], agent: AgentClient | None = None) -> _Answer:
        """Waits for the loop's answer. Give the `agent` where that may take long: it ends if it hears nothing."""
        self.post(message)
        while True:
            try:
                command = self._commands.get(timeout=_KEEP_ALIVE_SECONDS if agent else None)
            except queue.Empty:
                assert agent
                agent.keep_alive()
                continue
            if isinstance(command, answer):
                return command
            self._commands.put(command)  # it is `ReleaseLease`: the loop has abandoned this worker
            raise Stopped

    def take(self, seconds: float) -> list[messages.LeaseCommand]:
        """All that have come, or that come first within that time."""
        commands: list[messages.LeaseCommand] = []
        with contextlib.suppress(queue.Empty):
            while not isinstance(
                command := self._commands.get(timeout=0 if commands else seconds), messages.ReleaseLease
            ):
                commands.append(command)
            self._commands.put(command)
            raise Stopped
        return commands

    def next_worker(self) -> messages.StartWorker | None:
        """None once the lease is to be released. Answers that the last worker did not wait for are dropped."""
        while not isinstance(command := self._commands.get(), messages.StartWorker | messages.ReleaseLease):
            pass
        return command if isinstance(command, messages.StartWorker) else None
