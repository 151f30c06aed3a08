"""Listing a pytest suite, and splitting it into units."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.protocol.client import AgentClient
from accelci.suites.base import Driver, Kind, Listing, Test
from accelci.suites.context import LeaseContext
from accelci.suites.pytest.collection import CollectionProcess
from accelci.suites.pytest.launcher import PytestLauncher, failed_to_collect
from accelci.suites.pytest.warm import ProcessState, WarmDriver, process_key
from accelci.suites.pytest.xdist import XdistDriver

_LEAST_PATIENCE_SECONDS = 2.0


@dataclass(kw_only=True)
class Pytest(Kind):
    """Owns what a cell's listing collected, and the pytest processes that wait for a driver."""

    plugin: ClassVar[str | None] = None  # a preset's own, in the agent's package
    start_up: ClassVar[str | None] = None  # a folder there with a sitecustomize for every process of the tests
    _collected: dict[str, Message] = field(init=False, default_factory=dict)
    _prewarmed: dict[AgentClient, CollectionProcess] = field(init=False, default_factory=dict)
    _too_late: float = field(init=False, default=math.inf)  # for a head start to be of use

    def __post_init__(self) -> None:
        self.listing = "widest"
        self.takes_batches = not self.suite.workers and set(self.suite.isolate.values()) <= {"none"}
        self.can_prewarm = self.takes_batches

    def test_of(self, test_id: str, found: Message) -> Test:
        """`found` is what the agent's `pytest.items.describe` said."""
        fault = Attempt(outcome="error", message=found["fault"]) if "fault" in found else None
        test = Test(id=test_id, file=found["file"], width=found.get("width"), group=found.get("group"), result=fault)
        return replace(test, group=test.file) if process_key(self.suite, test) == test.file else test

    def _launcher(self, context: LeaseContext) -> PytestLauncher:
        return PytestLauncher(context=context, planned=self._collected, plugin=self.plugin, start_up=self.start_up)

    def warm_up(self, context: LeaseContext) -> None:
        process, deadline = CollectionProcess(self._launcher(context)), time.monotonic() + self.suite.collect_timeout
        process.warm_up(lambda: time.monotonic() > min(deadline, self._too_late))
        if context.agent.busy:
            self._prewarmed[context.agent] = process

    def end_prewarmed(self, context: LeaseContext) -> None:
        process = self._prewarmed.pop(context.agent)
        if self.vendor == "cpu":  # tests are running by now, and the end of its session could overwrite their reports
            context.agent.kill()
        else:
            process.end()
            process.check()

    def _collect(self, context: LeaseContext) -> CollectionProcess:
        process, began = CollectionProcess(self._launcher(context)), time.monotonic()
        process.collect()
        self._too_late = time.monotonic() + max(_LEAST_PATIENCE_SECONDS, time.monotonic() - began)
        if not context.agent.busy:
            return process
        if (
            not self.can_prewarm
            or failed_to_collect(process.said)
            or (process.has_session_hooks and self.vendor == "cpu")
        ):
            process.end()
        else:
            self._prewarmed[context.agent] = process
        return process

    def list(self, context: LeaseContext) -> Listing | None:
        process = self._collect(context)
        if not process.check():
            return None
        said, output = process.said, process.output
        errors = [entry for entry in said["uncollected"] if entry["outcome"] == "error"]
        if self.suite.workers and not said["asked"]["xdist"]:
            message = f"`workers` needs pytest-xdist, and {context.python} does not have it"
            context.record.step_failed("collection", Attempt(outcome="error", message=message))
            return None
        disabled_modules = []
        for entry in errors:
            attempt = Attempt(outcome="error", message=entry["message"], details=entry["details"])
            module = Test(id=entry["id"], result=attempt)
            if any(self.names(pattern, module) for names in self.suite.disable for pattern in names.patterns):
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
        self._collected.update(said["tests"])
        tests = [self.test_of(test_id, found) for test_id, found in said["tests"].items()]
        tests += [
            Test(id=entry["id"], result=Attempt(outcome="skipped", message=entry["message"]))
            for entry in said["uncollected"]
            if entry["outcome"] == "skipped"
        ]
        return Listing(tests=tests + disabled_modules, max_failures=said["asked"]["maxfail"] or None)

    def units(self, tests: Sequence[Test], leases: int) -> Sequence[Sequence[Test]]:
        groups = super().units(tests, leases)
        if not self.suite.workers:
            # The shared process is started once if its tests come in a row.
            return sorted(groups, key=lambda group: process_key(self.suite, group[0]) is not None)
        size = max(self.suite.workers, math.ceil(len(groups) / leases))
        return [[test for group in groups[n : n + size] for test in group] for n in range(0, len(groups), size)]

    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        launcher = self._launcher(context)
        if self.suite.workers:
            return XdistDriver(launcher)
        ready = self._prewarmed.pop(context.agent, None)
        process = ProcessState(None, set(), pid=ready.pid, collected=ready.said) if ready else None
        return WarmDriver(launcher, peers, process)
