"""What all parts of the loop share."""

import itertools
from collections import Counter
from typing import Literal, Protocol

from accelci.causes import Cause
from accelci.dispatch.health.budget import FaultBudget
from accelci.dispatch.messages import Command, Emit, HostSurveyed
from accelci.dispatch.options import Options
from accelci.dispatch.pairing import BaseCell
from accelci.events import Event, Notice
from accelci.plan.cells import Plan
from accelci.scheduler.scheduler import Scheduler


class Clock(Protocol):
    """The `time` module is one."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


class RunState:
    """Owns what the cells of a run have in common, and the commands that wait to be handed to the executor."""

    def __init__(self, plan: Plan, options: Options, run_tag: str, clock: Clock) -> None:
        self.plan, self.options, self.clock = plan, options, clock
        self.began = clock.time()
        self.scheduler = Scheduler(run_tag, low_priority=options.low_priority)
        self.fault_budget = FaultBudget()
        self.surveys: dict[str, HostSurveyed] = {}  # the latest of each host
        self.away: dict[str, float] = {}  # each lost host, and until when on the monotonic clock it is waited for
        self.bases: dict[str, BaseCell] = {}  # by cell, once its base is ready or has failed
        self.failures = 0
        self.names_used = set(options.names_used)  # of the test names that the user gave
        self.tests_listed: set[str] = set()  # only where the user gave names
        self.prewarmed_waiting: Counter[str] = (
            Counter()
        )  # by host, the processes that wait for tests and hold no device
        self.prewarmed_starting: Counter[str] = Counter()  # by host, those of them that are still starting
        self.controllers: Counter[tuple[str, str]] = Counter()  # by runner and its first host
        self.worker_numbers: set[int] = set()  # in use by any cell, since tests derive ports and folders from them
        self.gang_numbers = itertools.count()
        self.tag = run_tag
        self._commands: list[Command] = []
        self._notified: set[str] = set()

    def send(self, command: Command) -> None:
        self._commands.append(command)

    def take_commands(self) -> list[Command]:
        commands, self._commands = self._commands, []
        return commands

    def emit(self, event: Event) -> None:
        object.__setattr__(event, "at", self.clock.time())  # nobody else has it yet, and a copy for each test is slow
        self._commands.append(Emit(event))

    def notify(self, level: Literal["info", "warning"], what: str | Cause) -> None:
        """Tells the user, but each thing only once."""
        if (text := str(what)) not in self._notified:
            self._notified.add(text)
            self.emit(Notice(level=level, text=text, cause=what if isinstance(what, Cause) else None))
