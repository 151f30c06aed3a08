"""Listing a pytest suite and running its tests: in a process that is handed one after another, or with xdist."""

import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from accelci.agent.wire import Message
from accelci.config.settings import Suite
from accelci.model import Attempt
from accelci.names import first_match
from accelci.protocol.client import Exit, JobMessage
from accelci.suites.base import Driver, Kind, LeaseContext, Listing, Order, Test
from accelci.suites.endings import Ending, ending_of, read_hang, status_in_words
from accelci.suites.narrowing import narrowing_variable
from accelci.suites.pytest.launcher import (
    CollectionProcess,
    PytestLauncher,
    SessionResults,
    failed_to_collect,
)
from accelci.suites.pytest.reported import warnings_from

_LEAST_PATIENCE_SECONDS = 2.0
_BATCH_SECONDS = 0.25  # a batch must not keep tests from idle cards for longer
_AFTER_A_CRASH = (2, 3)  # of a worker, xdist can end as interrupted or with an internal error
_FATAL = re.compile(rb"Fatal Python error: ([^\n]{1,100})")


@dataclass(kw_only=True)
class Pytest(Kind):
    """Lists a cell's tests with pytest. Each test's `listed` is all that was collected, selected or not."""

    listing = "widest"
    plugin: ClassVar[str | None] = None  # a preset's own, in the agent's package
    start_up: ClassVar[str | None] = None  # a folder there with a sitecustomize for every process of the tests
    # When a head start is no longer of use. The listing's thread sets it, and those that warm up only read it.
    _too_late: float = field(init=False, default=math.inf)

    def __post_init__(self) -> None:
        self.takes_batches = not self.suite.workers and set(self.suite.isolate.values()) <= {"none"}
        self.can_prewarm = self.takes_batches

    def test_of(self, test_id: str, found: Message) -> Test:
        """`found` is what the agent's `pytest.records.describe` said."""
        fault = Attempt(outcome="error", message=found["fault"]) if "fault" in found else None
        test = Test(id=test_id, file=found["file"], width=found.get("width"), group=found.get("group"), result=fault)
        return replace(test, group=test.file) if process_key(self.suite, test) == test.file else test

    def _launcher(self, context: LeaseContext, peers: Sequence[Test] = ()) -> PytestLauncher:
        planned = peers[0].listed if peers else {}
        return PytestLauncher(context=context, planned=planned, plugin=self.plugin, start_up=self.start_up)

    def warm_up(self, context: LeaseContext) -> None:
        CollectionProcess(self._launcher(context)).warm_up(lambda: time.monotonic() > self._too_late)

    def end_prewarmed(self, context: LeaseContext) -> None:
        if self.vendor == "cpu":  # tests are running by now, and the end of its session could overwrite their reports
            context.agent.kill()
        elif context.prewarmed:
            process = CollectionProcess(self._launcher(context), context.prewarmed)
            process.end()
            process.check()

    def _collect(self, context: LeaseContext) -> CollectionProcess:
        process, began = CollectionProcess(self._launcher(context)), time.monotonic()
        process.collect()
        self._too_late = time.monotonic() + max(_LEAST_PATIENCE_SECONDS, time.monotonic() - began)
        if not context.agent.busy:
            return process
        disturbs_tests = process.has_session_hooks and self.vendor == "cpu"
        if not self.can_prewarm or disturbs_tests or failed_to_collect(process.collected.body):
            process.end()
        else:
            context.prewarmed = process.collected
        return process

    def list(self, context: LeaseContext) -> Listing | None:
        process = self._collect(context)
        if not process.check():
            return None
        said, output = process.collected.body, process.output
        context.record.listing_warned(warnings_from(process.warnings, context))
        errors = [entry for entry in said["uncollected"] if entry["outcome"] == "error"]
        if self.suite.workers and not said["asked"]["xdist"]:
            message = f"`workers` needs pytest-xdist, and {context.python} does not have it"
            context.record.step_failed("collection", Attempt(outcome="error", message=message))
            return None
        disabled_modules = []
        for entry in errors:
            attempt = Attempt(outcome="error", message=entry["message"], details=entry["details"])
            module = Test(id=entry["id"], result=attempt)
            if any(self.entries_for(names, module.id) for names in self.suite.disable):
                disabled_modules.append(module)  # it stays an error where the list does not hold
            else:
                context.record.step_failed(f"collection: {entry['id'] or '.'}", attempt, output)
        if said["asked"]["processes"]:
            context.record.notice(
                "info",
                f"{self.name}: pytest's own -n is ignored, since accelci spreads the tests over the cards. "
                "Set `workers` to run pytest-xdist inside each lease.",
            )
        if said["asked"]["coverage"]:
            context.record.notice(
                "warning",
                f"{self.name}: each worker holds only its own tests against the coverage target, and may miss it. "
                "Check coverage in a suite of kind `command`, and give this one `--cov-fail-under=0`.",
            )
        collected = said["tests"]
        written_in = {file: context.in_repository([file]) for file in {found["file"] for found in collected.values()}}
        tests = [
            replace(self.test_of(test_id, found), listed=collected, written_in=written_in[found["file"]])
            for test_id, found in collected.items()
        ]
        tests += [
            Test(
                id=entry["id"],
                written_in=context.in_repository(entry["files"]),
                result=Attempt(outcome="skipped", message=entry["message"]),
            )
            for entry in said["uncollected"]
            if entry["outcome"] == "skipped"
        ]
        narrowed = narrowing_variable({"PYTEST_ADDOPTS": self.inherited.get("PYTEST_ADDOPTS", "")})
        return Listing(
            tests=tests + disabled_modules, max_failures=said["asked"]["maxfail"] or None, narrowed_by=narrowed
        )

    def units(self, tests: Sequence[Test], leases: int) -> Sequence[Sequence[Test]]:
        groups = super().units(tests, leases)
        if not self.suite.workers:
            # The shared process is started once if its tests come in a row.
            return sorted(groups, key=lambda group: process_key(self.suite, group[0]) is not None)
        size = max(self.suite.workers, math.ceil(len(groups) / leases))
        return [[test for group in groups[n : n + size] for test in group] for n in range(0, len(groups), size)]

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        launcher = self._launcher(context, peers)
        return XdistDriver(context, launcher) if self.suite.workers else WarmDriver(launcher, peers)


def process_key(suite: Suite, test: Test) -> str | None:
    """Tests of one key share a process; None is the worker's common one."""
    pattern = suite.isolate and first_match(suite.isolate, test.id)
    return {"none": None, "file": test.file, "test": test.id}[suite.isolate[pattern]] if pattern else None


@dataclass
class _Process:
    """What one running pytest process has collected, and which test it is in."""

    key: str | None
    files: set[str]
    pid: int = 0
    collected: Message = field(default_factory=dict)
    results: SessionResults = field(default_factory=SessionResults)
    running: str | None = None
    open_teardowns: int = 0  # of shared fixtures: begun under the running test, and not seen to end well
    unstarted: dict[str, None] = field(default_factory=dict)
    batch: int = 0
    interruption: str | None = None


class WarmDriver(Driver):
    """Owns one pytest process at a time, and sends it tests for as long as they may share it."""

    def __init__(self, launcher: PytestLauncher, peers: Sequence[Test]) -> None:
        super().__init__(launcher.context)
        self._launcher = launcher
        self._peers = peers
        self._process: _Process | None = None
        if ready := self.context.prewarmed:  # it has collected every file already
            self.context.prewarmed = None
            files = {peer.file for peer in peers}
            self._process = _Process(None, files, ready.pid, ready.body)
            launcher.check_for_unlisted(name for name, found in ready.body["tests"].items() if found["file"] in files)

    def run(self, order: Order) -> None:
        if order.batch:
            process = self._process
            if process and not any(self._launcher.mismatch(test, process.collected) for test in order.tests):
                self._run_tests(process, order.tests, order.upcoming)
                return
            self.context.record.hand_back([test.id for test in order.tests[1:]])
            order = Order(tests=order.tests[:1], upcoming=order.tests[1])
        for test, upcoming in zip(order.tests, [*order.tests[1:], order.upcoming], strict=True):
            key = test.id if order.fresh else process_key(self.context.suite, test)
            process = self._process
            if process is None or process.key != key or test.file not in process.files:
                self.close()
                process = self._process = self._start(key, test)
                if process is None:
                    return
            if mismatch := self._launcher.mismatch(test, process.collected):
                self.context.record.finished(test.id, mismatch)
                continue
            stays = upcoming and not order.fresh and process_key(self.context.suite, upcoming) == key
            self._run_tests(process, [test], upcoming if stays else None)
            if key == test.id:
                self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            self.context.agent.tell(process.pid, {})
            ending = self.context.wait(self._launcher.timeout, lambda message: self._on_message(process, message))
            self._launcher.check_exit(ending, process.results)

    def _start(self, key: str | None, test: Test) -> _Process | None:
        suite = self.context.suite
        tests = [test, *(peer for peer in self._peers if key is None and process_key(suite, peer) is None)]
        process = _Process(key, {each.file for each in tests})
        self._launcher.spawn("serve", tests)
        if ending := self._read_until(process, suite.collect_timeout, until=None):
            self.context.record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
            return None
        self._launcher.check_for_unlisted(process.collected["tests"])
        return process

    def _run_tests(self, process: _Process, tests: Sequence[Test], upcoming: Test | None) -> None:
        process.unstarted, process.batch = dict.fromkeys(test.id for test in tests), process.batch + 1
        process.results.ran = True
        order: Message = {"run": [*process.unstarted], "next": upcoming and upcoming.id}
        if len(tests) > 1:
            order |= {"batch": process.batch, "seconds": _BATCH_SECONDS}
        self.context.agent.tell(process.pid, order)
        ending = self._read_until(process, self._launcher.timeout, until=tests[-1].id)
        if ending is None:
            return
        self._process = None
        if process.running:
            attempt = replace(ending.as_error("the test's process"), shared_teardown=process.open_teardowns > 0)
            if process.interruption:
                attempt = replace(attempt, message=f"the test ended pytest's session: {process.interruption}")
            elif ending.exit.status is not None and ending.exit.status >= 0 and not ending.hang:
                attempt = replace(attempt, message=f"{attempt.message} (before the test had finished)")
            self.context.record.finished(process.running, attempt, ending.exit.output)
        else:
            self.context.record.step_failed("worker exit", ending.as_error("between tests, pytest"), ending.exit.output)

    def _read_until(self, process: _Process, timeout: float, until: str | None) -> Ending | None:
        """Until that test has finished, or the plugin waits for an order. Returns the ending if that comes first."""
        agent, began, between_tests = self.context.agent, time.monotonic(), timeout
        while isinstance(received := agent.receive(began + timeout), JobMessage):
            self._on_message(process, received)
            said = received.body
            timeout = self._launcher.timeout_of(process.running) if process.running else between_tests
            if said.get("op") == "finished":
                if said["test"] == until and not said["again"]:
                    return None
                began = time.monotonic()
            elif said.get("op") in ("collected", "paused"):
                return None
        # Where the time is up, a result that came in meanwhile does not count. Its output does.
        late: list[JobMessage] = []
        ending = ending_of(agent, received, began, timeout, late.append)
        output = b"".join(message.output for message in late) + ending.exit.output
        return replace(ending, exit=replace(ending.exit, output=output))

    def _on_message(self, process: _Process, message: JobMessage) -> None:
        pid, said, output = message
        match said.get("op"):
            case "collected":
                process.pid, process.collected = pid, said
                process.results.excused = failed_to_collect(said)
            case "started":
                process.running, process.open_teardowns = said["test"], 0
                self.context.record.started(said["test"])
                process.unstarted.pop(said["test"], None)
            case "expired" if said["batch"] == process.batch and process.running:
                self.context.record.hand_back([*process.unstarted])
            case "paused" if process.running:  # announced, but then too late
                self.context.record.withdrawn(process.running)
                process.running = None
            case "finished":
                process.running = None
                self._launcher.record_finished(said, output, process.open_teardowns)
            case "shared_teardown":
                process.open_teardowns += said["change"]
            case "interrupted":
                process.interruption = said["message"]
            case "session_failed":
                process.results.session_failed = True
            case "teardown_failed":
                attempt = Attempt(outcome="error", message=said["message"], details=said["details"])
                self.context.record.step_failed("teardown", attempt, output)


@dataclass
class XdistDriver(Driver):
    """Runs each unit in a pytest-xdist session of its own."""

    launcher: PytestLauncher

    def run(self, order: Order) -> None:
        _XdistSession(self.launcher, {test.id: test for test in order.tests}).run()


@dataclass
class _XdistSession:
    """Owns one pytest-xdist session, and knows which test each of its workers is in."""

    launcher: PytestLauncher
    unfinished: dict[str, Test]
    running: dict[int, tuple[str, float]] = field(default_factory=dict)  # by pid: the test, and its start
    open_teardowns: Counter[int] = field(default_factory=Counter)  # by pid, as in `_Process`
    crashed: set[int] = field(default_factory=set)
    collected: bool = False
    results: SessionResults = field(default_factory=SessionResults)

    def run(self) -> None:
        context = self.launcher.context
        workers = min(context.suite.workers or 1, len(self.unfinished))
        # A crashed worker is not replaced there: what is left comes back to the queue, for a fresh process.
        self.launcher.spawn("xdist", self.unfinished.values(), f"--numprocesses={workers}", "--max-worker-restart=0")
        began = heard = time.monotonic()
        while True:
            due = {pid: start + self.launcher.timeout_of(test) for pid, (test, start) in self.running.items()}
            oldest = min(due, key=due.__getitem__, default=None)
            limit = self.launcher.timeout if self.collected else context.suite.collect_timeout
            limit = limit if oldest is None else self.launcher.timeout_of(self.running[oldest][0])
            deadline = heard + limit if oldest is None else due[oldest]
            received = context.agent.receive(deadline) if time.monotonic() < deadline else None
            if received is None:
                return self._end_hang(oldest, limit)
            if isinstance(received, Exit):
                return self._check_exit(Ending(exit=received, seconds=time.monotonic() - began))
            self._on_message(received)
            heard = time.monotonic()

    def _end_hang(self, pid: int | None, limit: float) -> None:
        context = self.launcher.context
        hang = read_hang(context.agent.stacks(), limit, below=pid)
        ended, earlier = context.agent.kill()
        outputs = [message.output for message in earlier if message.pid == pid]
        attempt = Ending(exit=ended, seconds=limit, hang=hang).as_error("pytest")
        if pid is None:
            context.record.step_failed("worker exit" if self.collected else "worker start", attempt, ended.output)
        else:
            self._cut_short(pid, attempt, b"".join(outputs))
        abandoned = Attempt(outcome="not_run", message="it was ended together with a test that hung")
        for bystander, _ in self.running.values():
            context.record.finished(bystander, abandoned)

    def _cut_short(self, pid: int, attempt: Attempt, output: bytes) -> None:
        attempt = replace(attempt, shared_teardown=self.open_teardowns[pid] > 0)
        self.launcher.context.record.finished(self.running.pop(pid)[0], attempt, output)

    def _check_exit(self, ending: Ending) -> None:
        record = self.launcher.context.record
        if not self.collected:
            record.step_failed("worker start", ending.as_error("pytest"), ending.exit.output)
        elif not (self.crashed and ending.exit.status in _AFTER_A_CRASH) or self.results.session_failed:
            self.launcher.check_exit(ending, self.results)

    def _on_message(self, message: JobMessage) -> None:
        pid, said, output = message
        record = self.launcher.context.record
        match said["op"]:
            case "collected":
                self._check_collection(said)
            case "started" if said["test"] in self.unfinished:
                self.running[pid] = said["test"], time.monotonic()
                self.open_teardowns[pid] = 0
                record.started(said["test"])
            case "finished" if self.running.pop(pid, None):
                self.results.ran = True
                self.launcher.record_finished(said, output, self.open_teardowns[pid])
            case "shared_teardown":
                self.open_teardowns[pid] += said["change"]
            case "session_failed":
                self.results.session_failed = True
            case "peer_closed" if pid in self.running:
                self.crashed.add(pid)
                fatal = _FATAL.findall(output)
                cause = f": {fatal[-1].decode(errors='replace')}" if fatal else ""
                attempt = Attempt(outcome="error", message=f"its xdist worker crashed{cause}")
                self._cut_short(pid, replace(attempt, seconds=time.monotonic() - self.running[pid][1]), output)
            case "xdist_worker_exited" if said["pid"] not in self.crashed:
                cause = f"outside any test, an xdist worker {status_in_words(said['status'])}"
                record.step_failed("worker exit", Attempt(outcome="error", message=cause))

    def _check_collection(self, collected: Message) -> None:
        if not self.collected:  # xdist itself sees to it that its workers agree
            self.collected, self.results.excused = True, failed_to_collect(collected)
            self.launcher.check_for_unlisted(collected["tests"])
            for test in [*self.unfinished.values()]:
                if mismatch := self.launcher.mismatch(test, collected):
                    self.launcher.context.record.finished(self.unfinished.pop(test.id).id, mismatch)
