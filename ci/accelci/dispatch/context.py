"""What all parts of one run share. Only the loop's thread changes the run's state; other threads post to it."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Literal, ParamSpec

from accelci.dispatch.keeper import Tags
from accelci.dispatch.options import Options
from accelci.dispatch.recording import Recording
from accelci.dispatch.spoilage import Spoilage
from accelci.events import Notice
from accelci.hosts.locks import new_run_tag
from accelci.plan.cells import Plan
from accelci.scheduler.scheduler import Scheduler

_P = ParamSpec("_P")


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
