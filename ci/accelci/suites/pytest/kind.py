"""Listing a pytest suite, and choosing how its tests are run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from accelci.agent.wire import Message
from accelci.causes import Cause, Why
from accelci.model import Attempt
from accelci.suites.base import Driver, Kind, LeaseContext, Listing, Test
from accelci.suites.narrowing import narrowing_variable
from accelci.suites.pytest.collection import CollectionProcess
from accelci.suites.pytest.controller import PytestController
from accelci.suites.pytest.drivers import SideBySideDriver, WarmDriver, process_key
from accelci.suites.pytest.launcher import Listed, PytestLauncher
from accelci.suites.pytest.reported import warnings_from
from accelci.suites.session import Controller


def _errors(collected: Message) -> list[Message]:
    return [entry for entry in collected["uncollected"] if entry["outcome"] == "error"]


@dataclass(kw_only=True)
class Pytest(Kind):
    """Lists a cell's tests with pytest. Each test's `listed` is one `Listed` for all."""

    listing = "widest"
    has_controller = True
    plugin: ClassVar[str | None] = None  # a preset's own, in the agent's package
    start_up: ClassVar[str | None] = None  # a folder there with a sitecustomize for every process of the tests

    def __post_init__(self) -> None:
        self.takes_batches = not self.suite.workers and set(self.suite.isolate.values()) <= {"none"}
        self.can_prewarm = self.takes_batches and self.suite.nodes == 1

    def test_of(self, test_id: str, found: Message) -> Test:
        """`found` is what the agent's `pytest.records.describe` said."""
        fault = Attempt(outcome="error", message=found["fault"]) if "fault" in found else None
        test = Test(id=test_id, file=found["file"], width=found.get("width"), group=found.get("group"), result=fault)
        if "nodes" in found:
            test = replace(test, nodes=found["nodes"])
        if found.get("widens"):
            return replace(test, widens=True)
        return replace(test, group=test.file) if process_key(self.suite, test) == test.file else test

    def _launcher(self, context: LeaseContext, peers: Sequence[Test] = ()) -> PytestLauncher:
        listed = peers[0].listed if peers else Listed()
        return PytestLauncher(
            context=context, listed=listed, plugin=self.plugin, start_up=self.start_up, only_paths=self.only_paths
        )

    def controller(self, context: LeaseContext) -> Controller:
        return PytestController(self._launcher(context))

    def warm_up(self, context: LeaseContext, safe_imports: Sequence[str]) -> None:
        CollectionProcess(self._launcher(context)).warm_up(safe_imports)

    def resume_prewarmed(self, context: LeaseContext) -> None:
        CollectionProcess(self._launcher(context), context.prewarmed).resume()

    def end_prewarmed(self, context: LeaseContext) -> None:
        process, context.prewarmed = context.prewarmed, None
        CollectionProcess(self._launcher(context), process).dismiss()

    def _collect(self, context: LeaseContext) -> CollectionProcess:
        collection = CollectionProcess(self._launcher(context))
        collection.collect()
        process = collection.process
        if not context.agent.busy:
            return collection
        disturbs_tests = process.has_session_hooks and self.vendor == "cpu"
        in_doubt = process.failed_to_collect or not process.name or self._why_plain(process.collected)
        if not self.can_prewarm or disturbs_tests or in_doubt:
            collection.end()
        else:
            context.prewarmed = process
        return collection

    def _why_plain(self, collected: Message) -> str | None:
        """None where the project or the suite has asked for several processes."""
        spread = self.suite.session or collected["asked"]["processes"] or not self.takes_batches
        return None if spread else collected["why_plain"]

    def list(self, context: LeaseContext) -> Listing | None:
        collection = self._collect(context)
        if refusal := collection.refusal():
            return Listing(tests=[], why_plain=Why.WORKER_NOT_STARTED(words=refusal))
        return self._listing(context, collection) if collection.check() else None

    def list_as_wider(self, context: LeaseContext, width: int, *, beyond_doubt: bool) -> Listing | Cause:
        collection = CollectionProcess(self._launcher(context))
        collection.collect(width)
        if context.agent.busy:
            collection.end()  # its tests would be told the wrong count
        said = collection.process.collected
        if not collection.is_accounted_for or not all(self._is_disabled(entry["id"]) for entry in _errors(said)):
            why = Why.WIDER_LISTING_FAILED()
            context.record.examine_step("collection", Attempt(outcome="error", message=str(why)), collection.output)
            return why
        if question := said["unanswered"] or (beyond_doubt and said["may_count"]):
            return Why.COUNTS_BY_ITSELF(means=question)
        return self._listing(context, collection)

    def _is_disabled(self, module: str) -> bool:
        return any(self.entries_for(names, module) for names in self.suite.disable)

    def _listing(self, context: LeaseContext, collection: CollectionProcess) -> Listing:
        said, output = collection.process.collected, collection.output
        if context.session.identity and (why := self._why_plain(said)):
            return Listing(
                tests=[], why_plain=Why.PLAIN_FOR_BENCHMARKS() if why == "benchmarks" else Why.PLAIN_FOR_ORDER()
            )
        context.record.listing_warned(warnings_from(collection.process.warnings, context))
        disabled_modules = []
        for entry in _errors(said):
            attempt = Attempt(outcome="error", message=entry["message"], details=entry["details"])
            module = Test(id=entry["id"], result=attempt)
            if self._is_disabled(module.id):
                disabled_modules.append(module)  # it stays an error where the list does not hold
            else:
                context.record.step_failed(f"collection: {entry['id'] or '.'}", attempt, output)
        if said["asked"]["processes"]:
            context.record.notice(
                "info",
                f"{self.name}: pytest's own -n is ignored, since accelci spreads the tests over the cards. "
                "Set `workers` to run several processes on each lease.",
            )
        collected = said["tests"]
        listed = Listed(collected, frozenset(said["dropped"]))
        written_in = {file: context.in_repository([file]) for file in {found["file"] for found in collected.values()}}
        tests = [
            replace(self.test_of(test_id, found), listed=listed, written_in=written_in[found["file"]])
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
        safe_imports = (said["safe_imports"] or None) if context.card_nodes else ()
        return Listing(
            tests=tests + disabled_modules,
            max_failures=said["asked"]["maxfail"] or None,
            narrowed_by=narrowed,
            safe_imports=None if said["has_node_hooks"] else safe_imports,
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
        return SideBySideDriver(launcher, peers) if self.suite.workers else WarmDriver(launcher, peers)
