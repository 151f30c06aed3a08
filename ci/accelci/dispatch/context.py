"""What all parts of one run share. Only the loop's thread changes the run's state; other threads post to it."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, ParamSpec

from accelci.dispatch.keeper import Tags
from accelci.dispatch.recording import Recording
from accelci.dispatch.scheduler import Scheduler
from accelci.dispatch.spoilage import Spoilage
from accelci.events import Notice
from accelci.hosts.locks import new_run_tag
from accelci.plan.cells import Plan
from accelci.plan.shards import Portion
from accelci.suites.site import Site

_P = ParamSpec("_P")


@dataclass(frozen=True)
class Visit:
    """A job that takes the place of a cell's tests, on a lease like that of the first."""

    cell: str
    job: Callable[[Site], None]
    host: str | None = None  # by preference


@dataclass(frozen=True, kw_only=True)
class Options:
    visit: Visit | None = None
    max_failures: int | None = None
    expected: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by cell and test, in seconds
    untrusted: bool = False
    low_priority: bool = False  # it gives its cards to any other run that wants them
    enabled: Mapping[str, Collection[str]] = field(default_factory=dict)  # by cell: tests that `disable` does not hold
    settled: Mapping[str, Collection[str]] = field(default_factory=dict)  # by cell: tests that an earlier run answered
    portions: Mapping[str, Portion] = field(default_factory=dict)  # by cell: what this shard held in that run


class RunContext:
    def __init__(self, run_id: str, plan: Plan, options: Options, recording: Recording) -> None:
        self.id = run_id
        self.began = time.time()
        self.plan = plan
        self.options = options
        self.recording = recording
        self.emit = recording.emit
        self.tags = Tags(new_run_tag())
        self.scheduler = Scheduler(self.tags.run, low_priority=options.low_priority)
        self.inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.changed = True  # whether cells and the scheduler have something new to act on
        self.failures = 0
        self.names_used: set[str] = set()  # of those that the user asked for
        self.standbys: Counter[str] = Counter()  # by host, those that hold no device
        self.quarantined: set[tuple[str, str]] = set()  # by this run: the host and the card. Any thread may add
        self.spoilage = Spoilage()
        self._said: set[str] = set()

    def post(self, handler: Callable[_P, None], *args: _P.args, **kwargs: _P.kwargs) -> None:
        self.inbox.put(lambda: handler(*args, **kwargs))

    def posting(self, handler: Callable[_P, None]) -> Callable[_P, None]:
        """The handler, made safe to call from another thread."""
        return lambda *args, **kwargs: self.post(handler, *args, **kwargs)

    def in_thread(self, job: Callable[[], None]) -> None:
        """A bug in the thread is raised in the loop, which would otherwise wait for it for ever."""

        def guarded() -> None:
            try:
                job()
            except BaseException as bug:
                self.post(_raise, bug)

        threading.Thread(target=guarded, daemon=True).start()

    def say_once(self, level: Literal["info", "warning"], text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.emit(Notice(level=level, text=text))

    def keep_log(self, cell: str, name: str, output: bytes) -> str | None:
        """From any thread."""
        mask = self.recording.mask
        try:
            return self.recording.folder.write_log(cell, mask.event(name), mask.output(output)) if output else None
        except OSError as error:
            self.post(self.recording.failed, error)
            return None


def _raise(bug: BaseException) -> None:
    raise bug
