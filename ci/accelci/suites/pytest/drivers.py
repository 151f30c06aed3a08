"""Running a pytest suite's tests on a lease: in one process at a time, or with `workers` in several."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelci.config.settings import Suite
from accelci.model import Attempt
from accelci.names import first_match
from accelci.protocol.client import Exit, JobMessage
from accelci.suites.base import Driver, Order, Test
from accelci.suites.endings import Ending, ending_of, read_hang
from accelci.suites.pytest.launcher import PytestLauncher
from accelci.suites.pytest.process import PytestProcess

_BATCH_SECONDS = 0.25  # a batch must not keep tests from idle cards for longer


def process_key(suite: Suite, test: Test) -> str | None:
    """Tests of one key share a process; None is the worker's common one."""
    pattern = suite.isolate and first_match(suite.isolate, test.id)
    return {"none": None, "file": test.file, "test": test.id}[suite.isolate[pattern]] if pattern else None


class WarmDriver(Driver):
    """Owns one pytest process at a time, and sends it tests for as long as they may share it."""

    def __init__(self, launcher: PytestLauncher, peers: Sequence[Test]) -> None:
        super().__init__(launcher.context)
        self._launcher, self._peers = launcher, peers
        self._key: str | None = None
        self._whole_fails = False  # a file that holds none of its tests cannot be imported on this lease
        self._files_differ = False  # a file gives other tests alone than among all
        self._process: PytestProcess | None = self.context.prewarmed
        self.context.prewarmed = None
        if self._process and launcher.may_be_disturbed(self._process.collected, peers):
            self._process.end(launcher.timeout)
            self._process = None
        if self._process:
            launcher.check_for_unlisted(self._process.collected, peers)

    def run(self, order: Order) -> None:
        if order.batch:
            process = self._process
            if process and all(self._fits(test, process) for test in order.tests):
                self._run_tests(process, order.tests, order.upcoming)
                return
            self.context.record.hand_back([test.id for test in order.tests[1:]])
            order = Order(tests=order.tests[:1], upcoming=order.tests[1])
        for test, upcoming in zip(order.tests, [*order.tests[1:], order.upcoming], strict=True):
            key = test.id if order.fresh else process_key(self.context.suite, test)
            process = self._process
            if process is None or self._key != key or not process.can_run(test):
                self.close()
                self._key, self._process = key, (process := self._start(key, test))
                if process is None:
                    return
            if mismatch := self._launcher.mismatch(test, process.collected):
                self.context.record.finished(test.id, mismatch)
                continue
            stays = upcoming and not order.fresh and process_key(self.context.suite, upcoming) == key
            self._run_tests(process, [test], upcoming if stays else None)
            if key == test.id:
                self.close()
            if process.stopped:
                return

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.check_exit(process.end(self._launcher.timeout))

    def _fits(self, test: Test, process: PytestProcess) -> bool:
        return process.can_run(test) and not self._launcher.mismatch(test, process.collected)

    def _start(self, key: str | None, test: Test) -> PytestProcess | None:
        """A common process collects all that plain pytest would. One for a few tests tries their file first."""
        launcher, suite = self._launcher, self.context.suite
        tests = [test, *(peer for peer in self._peers if key is None and process_key(suite, peer) is None)]
        own = launcher.with_namesakes({each.file for each in tests})
        narrow = self._whole_fails or (key is not None and not self._files_differ)
        process = PytestProcess(self.context, own if narrow else set())
        launcher.spawn("serve", process)
        ending = self._read_until(process, suite.collect_timeout, until=None)
        if ending and not narrow and not self._files_differ and launcher.has_other_files(own):
            self._whole_fails = True
            return self._start(key, test)
        if ending:
            self.context.record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
            return None
        if narrow and not self._whole_fails and not launcher.agrees_with_listing(process):
            self._files_differ = True
            process.end(suite.collect_timeout)
            return self._start(key, test)
        launcher.check_for_unlisted(process.collected, tests)
        return process

    def _run_tests(self, process: PytestProcess, tests: Sequence[Test], upcoming: Test | None) -> None:
        process.run(tests, upcoming, _BATCH_SECONDS)
        if ending := self._read_until(process, self._launcher.timeout, until=tests[-1].id):
            self._process = None
            process.report_early_end(ending)

    def _read_until(self, process: PytestProcess, timeout: float, until: str | None) -> Ending | None:
        """Until that test has finished, or the plugin waits for an order. Returns the ending if that comes first."""
        agent, began, between_tests = self.context.agent, time.monotonic(), timeout
        while isinstance(received := agent.receive(began + timeout), JobMessage):
            process.on_message(received)
            said = received.body
            timeout = self._launcher.timeout_of(process.running) if process.running else between_tests
            if said.get("op") in ("collected", "paused"):
                return None
            if said.get("op") == "finished" and said["test"] == until and not said["again"]:
                return None
            if said.get("op") in ("finished", "hello", "input"):
                began = time.monotonic()
        # Where the time is up, a result that came in meanwhile does not count. Its output does.
        late: list[JobMessage] = []
        ending = ending_of(agent, received, began, timeout, late.append)
        output = b"".join(message.output for message in late) + ending.exit.output
        return replace(ending, exit=replace(ending.exit, output=output))


@dataclass(eq=False)
class _Busy:
    """One of a lease's processes, with the tests that it has taken."""

    process: PytestProcess
    since: float  # when its time limit began
    tests: deque[Test] = field(default_factory=deque)
    status: int | None = None
    output: bytes | None = None  # its last, once its connection has closed


class SideBySideDriver(Driver):
    """Runs each unit in up to `workers` processes at once. One that crashes is not replaced: the others go on."""

    def __init__(self, launcher: PytestLauncher, peers: Sequence[Test]) -> None:
        super().__init__(launcher.context)
        self._launcher = launcher
        self._group_of = {peer.id: peer.group for peer in peers}
        self._tests: Sequence[Test] = ()
        self._groups: deque[list[Test]] = deque()
        self._busy: dict[int, _Busy] = {}  # by pid
        self._checked = False

    def run(self, order: Order) -> None:
        groups: dict[object, list[Test]] = {}
        for test in order.tests:
            groups.setdefault(self._group_of.get(test.id) or (test.id,), []).append(test)
        self._tests, self._groups, self._busy, self._checked = order.tests, deque(groups.values()), {}, False
        unnamed = [
            PytestProcess(self.context, set(), n) for n in range(min(self.context.suite.workers or 1, len(groups)))
        ]
        self._launcher.spawn_side_by_side(unnamed)
        agent, began = self.context.agent, time.monotonic()
        while True:
            late = min(self._busy.values(), key=self._deadline, default=None)
            deadline = self._deadline(late) if late else time.monotonic() + self.context.suite.collect_timeout
            received = agent.receive(deadline) if time.monotonic() < deadline else None
            if received is None:
                return self._end_hang(late)
            if isinstance(received, Exit):
                return self._check_exit(Ending(exit=received, seconds=time.monotonic() - began))
            if received.body["op"] == "hello":
                self._busy[received.pid] = _Busy(unnamed[received.body["index"]], time.monotonic())
            self._on_message(received)

    def _limit(self, busy: _Busy | None) -> float:
        if busy and busy.process.collected:
            return self._launcher.timeout_of(busy.process.running)
        return self.context.suite.collect_timeout

    def _deadline(self, busy: _Busy) -> float:
        return busy.since + self._limit(busy)

    def _on_message(self, message: JobMessage) -> None:
        said = message.body
        if (busy := self._busy.get(pid := said.get("pid", message.pid))) is None:
            return
        process = busy.process
        process.on_message(message)
        if said["op"] == "collected" and not self._checked:
            self._checked = True
            self._launcher.check_for_unlisted(said, self._tests)
        if said["op"] in ("hello", "collected", "finished"):
            busy.since = time.monotonic()
        if said["op"] == "collected" or (said["op"] == "finished" and not said["again"]):
            self._run_next(busy)
        busy.status = said["status"] if said["op"] == "process_exited" else busy.status
        busy.output = message.output if said["op"] == "peer_closed" else busy.output
        if busy.status is not None and busy.output is not None:
            del self._busy[pid]
            self._on_exit(busy, Ending(exit=Exit(status=busy.status, output=busy.output), seconds=self._seconds(busy)))

    def _seconds(self, busy: _Busy) -> float:
        return time.monotonic() - busy.since

    def _run_next(self, busy: _Busy) -> None:
        while busy.tests or self._groups:
            busy.tests += [] if busy.tests else self._groups.popleft()
            test = busy.tests.popleft()
            if mismatch := self._launcher.mismatch(test, busy.process.collected):
                self.context.record.finished(test.id, mismatch)
                continue
            upcoming = busy.tests[0] if busy.tests else self._groups[0][0] if self._groups else None
            busy.process.run([test], upcoming, 0)
            return
        busy.process.dismiss()

    def _on_exit(self, busy: _Busy, ending: Ending) -> None:
        process = busy.process
        if not process.collected:
            self.context.record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
        elif process.dismissed:
            process.check_exit(ending)
        else:
            process.report_early_end(ending)

    def _check_exit(self, ending: Ending) -> None:
        if (not self._checked and ending.exit.output) or not ending.clean:
            self.context.record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
        self.context.report_leaks(ending, "")

    def _end_hang(self, late: _Busy | None) -> None:
        agent, limit, pid = self.context.agent, self._limit(late), late.process.pid if late else None
        hang = read_hang(agent.stacks(), limit, below=pid)
        ended, earlier = agent.kill()
        output = b"".join(message.output for message in earlier if message.pid == pid)
        ending = Ending(exit=replace(ended, output=output or ended.output), seconds=limit, hang=hang)
        self._on_exit(late or _Busy(PytestProcess(self.context, set()), 0), ending)
        abandoned = Attempt(outcome="not_run", message="it was ended together with a test that hung")
        for bystander in (busy.process for busy in self._busy.values() if busy is not late):
            if bystander.running:
                self.context.record.finished(bystander.running, abandoned)
