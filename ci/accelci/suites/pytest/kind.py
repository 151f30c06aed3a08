"""Listing a pytest suite, and splitting it into units."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.suites.base import Driver, Kind, LeaseContext, Listing, Test
from accelci.suites.pytest.drivers import WarmDriver, XdistDriver, process_key
from accelci.suites.pytest.launcher import CollectionProcess, PytestLauncher, failed_to_collect

_LEAST_PATIENCE_SECONDS = 2.0


@dataclass(kw_only=True)
class Pytest(Kind):
    """Lists a cell's tests with pytest. Each test's `listed` is all that was collected, selected or not."""

    plugin: ClassVar[str | None] = None  # a preset's own, in the agent's package
    start_up: ClassVar[str | None] = None  # a folder there with a sitecustomize for every process of the tests
    # When a head start is no longer of use. The listing's thread sets it, and those that warm up only read it.
    _too_late: float = field(init=False, default=math.inf)

    def __post_init__(self) -> None:
        self.listing = "widest"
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
        collected = said["tests"]
        tests = [replace(self.test_of(test_id, found), listed=collected) for test_id, found in collected.items()]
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
        launcher = self._launcher(context, peers)
        return XdistDriver(context, launcher) if self.suite.workers else WarmDriver(launcher, peers)
