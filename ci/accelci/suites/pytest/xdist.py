"""`workers`: each unit is one run of pytest-xdist inside the lease."""

import re
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.protocol.client import Frame
from accelci.suites.base import Order, Test
from accelci.suites.endings import Ending, status_in_words
from accelci.suites.pytest.process import Recipe, failed_for_good, failed_to_collect

_FATAL = re.compile(rb"Fatal Python error: ([^\n]{1,100})")


@dataclass
class XdistDriver:
    recipe: Recipe

    def run(self, order: Order) -> None:
        _Session(self.recipe, {test.id: test for test in order.tests}).run()

    def close(self) -> None:
        pass


@dataclass
class _Session:
    recipe: Recipe
    unfinished: dict[str, Test]
    running: dict[int, tuple[str, float]] = field(default_factory=dict)  # by lane: the test, and its start
    open_teardowns: Counter[int] = field(default_factory=Counter)  # by lane, as in `warm.Process`
    crashed: set[int] = field(default_factory=set)
    collected: bool = False
    ran: bool = False
    excused: bool = False
    session_failed: bool = False  # by a plugin or a conftest, whatever its tests did

    def run(self) -> None:
        context = self.recipe.context
        workers = min(context.suite.workers or 1, len(self.unfinished))
        # A crashed worker is not replaced there: what is left comes back to the queue, for a fresh process.
        self.recipe.spawn("xdist", self.unfinished.values(), f"--numprocesses={workers}", "--max-worker-restart=0")
        began = heard = time.monotonic()
        while True:
            limit = self.recipe.timeout if self.collected else context.suite.collect_timeout
            oldest = min(self.running, key=lambda lane: self.running[lane][1], default=None)
            deadline = (heard if oldest is None else self.running[oldest][1]) + limit
            frame = context.agent.receive(deadline) if time.monotonic() < deadline else None
            if frame is None:
                return self._end_hang(oldest, limit)
            if frame[0]["op"] == "exited":
                return self._check_exit(Ending(exit=context.agent.exit_of(frame), seconds=time.monotonic() - began))
            self._hear(frame)
            heard = time.monotonic()

    def _end_hang(self, lane: int | None, limit: float) -> None:
        context = self.recipe.context
        hang = context.hang(limit, below=lane)
        ended, earlier = context.agent.kill()
        outputs = [payload for message, payload in earlier if message.get("lane") == lane]
        attempt = Ending(exit=ended, seconds=limit, hang=hang).as_error("pytest")
        if lane is None:
            context.record.step_failed("worker exit" if self.collected else "worker start", attempt, ended.output)
        else:
            self._cut_short(lane, attempt, b"".join(outputs))
        for bystander, _ in self.running.values():
            context.record.abandoned(bystander)

    def _cut_short(self, lane: int, attempt: Attempt, output: bytes) -> None:
        attempt = replace(attempt, shared_teardown=self.open_teardowns[lane] > 0)
        self.recipe.context.record.finished(self.running.pop(lane)[0], attempt, output)

    def _check_exit(self, ending: Ending) -> None:
        record = self.recipe.context.record
        if not self.collected:
            record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
        elif (
            not self.crashed or ending.crashed or self.session_failed
        ):  # after a worker's crash, xdist's own status says nothing new
            self.recipe.check_exit(ending, ran=self.ran, excused=self.excused and not self.session_failed)

    def _hear(self, frame: Frame) -> None:
        (message, output), record = frame, self.recipe.context.record
        lane, said = message["lane"], message.get("body", {"op": "lane_closed"})
        match said["op"]:
            case "collected":
                self._check_collection(said)
            case "started" if said["test"] in self.unfinished:
                self.running[lane] = said["test"], time.monotonic()
                self.open_teardowns[lane] = 0
                record.started(said["test"])
            case "finished" if self.running.pop(lane, None):
                self.ran = True
                self.excused |= failed_for_good(said)
                self.recipe.record_finished(said, output, self.open_teardowns[lane])
            case "finished":
                self.excused = True  # a test that was not as planned: it has its error already
            case "shared_teardown":
                self.open_teardowns[lane] += said["change"]
            case "session_failed":
                self.session_failed = True
            case "lane_closed" if lane in self.running:
                self.crashed.add(lane)
                fatal = _FATAL.findall(output)
                cause = f": {fatal[-1].decode(errors='replace')}" if fatal else ""
                attempt = Attempt(outcome="error", message=f"its xdist worker crashed{cause}")
                self._cut_short(lane, replace(attempt, seconds=time.monotonic() - self.running[lane][1]), output)
            case "xdist_worker_exited" if said["lane"] not in self.crashed:
                cause = f"outside any test, an xdist worker {status_in_words(said['status'])}"
                record.step_failed("worker exit", Attempt(outcome="error", message=cause))

    def _check_collection(self, collected: Message) -> None:
        if not self.collected:  # xdist itself sees to it that its workers agree
            self.collected, self.excused = True, failed_to_collect(collected)
            self.recipe.check_for_strangers(collected["tests"])
            for test in [*self.unfinished.values()]:
                if mismatch := self.recipe.mismatch(test, collected):
                    self.recipe.context.record.finished(self.unfinished.pop(test.id).id, mismatch)
