"""Starting pytest with our plugin, letting it collect, and holding what it says against the plan."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from accelci.agent.wire import Message
from accelci.masking.mask import MASK
from accelci.model import FAILURES, Attempt
from accelci.protocol.client import Exit, JobMessage
from accelci.suites.base import DEFAULT_TIMEOUT, LeaseContext, Test
from accelci.suites.endings import Ending, ending_of
from accelci.suites.pytest.reported import attempt_from, timeout_of

_TESTS_FAILED = 1
NO_TESTS = 5
_NUMBER = re.compile(r" #\d+$")
_LOOK_SECONDS = 0.2
_NOTHING = JobMessage(0, {}, b"")


@dataclass
class SessionResults:
    """What a pytest session has reported, as far as its exit status must agree with it."""

    ran: bool = False
    excused: bool = False  # a module that it could not collect accounts for a failure
    session_failed: bool = False  # by a plugin or a conftest, whatever its tests did


@dataclass(frozen=True, kw_only=True)
class PytestLauncher:
    """Starts pytest on a lease, and checks what it collects and how it exits against the listing."""

    context: LeaseContext
    planned: Mapping[str, Message]  # everything that the listing collected, selected or not
    plugin: str | None = None
    start_up: str | None = None

    @property
    def timeout(self) -> float:
        return self.context.suite.timeout or DEFAULT_TIMEOUT

    def timeout_of(self, test: str | None) -> float:
        return timeout_of(self.planned.get(test or "", {}), self.context.suite)

    def spawn(self, mode: str, tests: Iterable[Test] = (), *options: str) -> None:
        context, suite, tests = self.context, self.context.suite, list(tests)
        spec = {"mode": mode, "files": sorted(self._with_namesakes({test.file for test in tests}))}
        if mode == "xdist":
            spec["tests"] = [test.id for test in tests]
        # pytest's capture would hold output without bounds, and lose it in a crash.
        ours = ["-p", "accelci_agent.pytest.plugin", "-p", "accelci_agent.pytest.imports", "--capture=no", *options]
        ours += ["-p", f"accelci_agent.presets.{self.plugin}"] if self.plugin else []
        path = [*context.env["PYTHONPATH"].split(os.pathsep), context.agent.folder]
        if self.start_up:  # behind the agent's own sitecustomize, and ahead of the user's
            path.insert(1, f"{context.agent.folder}/accelci_agent/presets/{self.start_up}")
        env = {"PYTHONPATH": os.pathsep.join(path)}
        context.spawn([*pytest_command(context), *suite.args, *ours, *suite.paths], env=env, spec=spec)

    def _with_namesakes(self, files: set[str]) -> set[str]:
        """A worker numbers a repeated id as the listing did only if it collects every file that has it."""
        if not any(" #" in test_id for test_id in self.planned):
            return files
        homes = [(_NUMBER.sub("", test_id), found["file"]) for test_id, found in self.planned.items()]
        names = {name for name, file in homes if file in files}
        return files | {file for name, file in homes if name in names}

    def record_finished(self, said: Message, output: bytes, open_teardowns: int) -> None:
        shared = open_teardowns > 0 and said["attempt"]["outcome"] in FAILURES
        attempt = attempt_from(said["attempt"] | {"shared_teardown": shared}, self.context)
        self.context.record.finished(said["test"], attempt, output, again=said["again"])

    def check_for_unlisted(self, collected: Iterable[str]) -> None:
        if unlisted := [test_id for test_id in collected if test_id not in self.planned]:
            message = f"{self._a_worker} collected {len(unlisted)} test(s) that the listing did not: {unlisted[0]}"
            details = "\n".join([*unlisted[:100], "", _WHY_IDS_DIFFER])
            self.context.record.step_failed("collection", Attempt(outcome="error", message=message, details=details))

    def mismatch(self, test: Test, collected: Message) -> Attempt | None:
        """Why this worker cannot run the test as it was planned."""
        found = collected["tests"].get(test.id)
        if found is None:
            causes = [entry for entry in collected["uncollected"] if test.id.startswith(entry["id"])]
            cause = f": {causes[0]['message']}" if causes else ""
            details = (causes[0].get("details") if causes else None) or _WHY_IDS_DIFFER
            return Attempt(outcome="error", message=f"{self._a_worker} did not collect it{cause}", details=details)
        if (width := found.get("width")) != (planned := self.planned[test.id].get("width")):
            message = f"its width changed from {planned} in the listing to {width} in {self._a_worker}"
            return Attempt(outcome="error", message=message)
        return None

    @property
    def _a_worker(self) -> str:
        return f"a worker with {self.context.width} device(s)"

    def check_exit(self, ending: Ending, results: SessionResults) -> None:
        allowed = {0} if results.ran else {0, NO_TESTS}
        if results.excused and not results.session_failed:
            allowed = {0, _TESTS_FAILED, NO_TESTS}
        if ending.hang or ending.exit.status not in allowed:
            attempt = ending.as_error("after its tests, pytest")
            if cause := stated_cause(ending, "ERROR: |INTERNALERROR> "):
                attempt = replace(attempt, message=f"after its tests, pytest failed: {cause}")
            self.context.record.step_failed("worker exit", attempt, ending.exit.output)
        self.context.report_leaks(ending, "")


def pytest_command(context: LeaseContext) -> list[str]:
    imports = {"built": bool(context.suite.build), "image_path": context.image_path.split(os.pathsep)}
    return [context.python, "-m", "accelci_agent.pytest", json.dumps(imports)]


def failed_to_collect(collected: Message) -> bool:
    return any(entry["outcome"] == "error" for entry in collected["uncollected"])


def stated_cause(ending: Ending, mark: str) -> str:
    """pytest's last line is seldom the cause: it is a count, or the root folder."""
    lines = [] if ending.crashed else ending.exit.output.decode(errors="replace").splitlines()
    causes = [line for line in lines if re.match(mark, line)]
    return MASK.text(causes[-1]).removeprefix("E ").strip()[:300] if causes else ""


_WHY_IDS_DIFFER = (
    "A test's id must be the same in every process. Ids that hold the device count, a random number, an address "
    "or the time are not. Give such parameters fixed `ids`, or mark each with the `devices` that it needs."
)


@dataclass(eq=False)
class CollectionProcess:
    """Owns one pytest process that collects every file, until it ends or a driver takes it over."""

    launcher: PytestLauncher
    collected: JobMessage = _NOTHING
    has_session_hooks: bool | None = None  # known once it is ready: whether the project acts as its session ends
    warnings: Iterable[Message] = ()
    ending: Ending | None = None

    def collect(self) -> None:
        """Returns once the process is ready for tests, or has ended."""
        context, began = self.launcher.context, time.monotonic()
        timeout = context.suite.collect_timeout
        self.launcher.spawn("list")
        if not self._await_ready(began, began + timeout):
            self.ending = ending_of(context.agent, None, began, timeout, self._on_message)

    def warm_up(self, too_late: Callable[[], bool]) -> None:
        """The same, but it ends a process that has met any trouble."""
        context, began = self.launcher.context, time.monotonic()
        self.launcher.spawn("warm")
        while not self._await_ready(began, time.monotonic() + _LOOK_SECONDS):
            if too_late() or time.monotonic() - began > context.suite.collect_timeout:
                break
        if self.has_session_hooks is False and not failed_to_collect(self.collected.body):
            context.prewarmed = self.collected
        elif context.agent.busy:
            context.agent.kill()

    def _await_ready(self, began: float, deadline: float) -> bool:
        while self.has_session_hooks is None:
            received = self.launcher.context.agent.receive(deadline)
            if received is None:
                return False
            if isinstance(received, Exit):
                self.ending = Ending(exit=received, seconds=time.monotonic() - began)
                break
            self._on_message(received)
        return True

    def _on_message(self, message: JobMessage) -> None:
        match message.body:
            case {"op": "collected"}:
                self.collected = message
            case {"op": "ready", "has_session_hooks": has_session_hooks}:
                self.has_session_hooks, self.warnings = has_session_hooks, message.body["warnings"]

    def end(self) -> None:
        context = self.launcher.context
        context.agent.tell(self.collected.pid, {})
        self.ending = context.wait(context.suite.collect_timeout)

    @property
    def output(self) -> bytes:
        return self.collected.output + (self.ending.exit.output if self.ending else b"")

    def check(self) -> bool:
        """Reports an ending that what it collected does not account for."""
        context, ending, said = self.launcher.context, self.ending, self.collected.body
        if ending is None:
            return True
        if said and not ending.hang and (failed_to_collect(said) or ending.exit.status in (0, NO_TESTS)):
            return True
        attempt = ending.as_error("pytest")
        if b"No module named pytest" in ending.exit.output:
            attempt = replace(attempt, message=context.lacks("pytest"))
        elif cause := stated_cause(ending, "E |ERROR: |INTERNALERROR> |.*: error: "):
            attempt = replace(attempt, message=f"pytest could not collect: {cause}")
        context.record.step_failed("collection", attempt, self.output)
        return False
