"""One execution of some tests for their metrics alone. Nothing of it reaches the cell's results or its session."""

import graphlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from accelci.agent.wire import Message
from accelci.dispatch.pairing import MeasurePairs, Revision
from accelci.model import Attempt, TestWarning
from accelci.suites.base import LeaseContext, Order, Test
from accelci.suites.metrics import take_written, with_metrics
from accelci.suites.session import Identity


def tests_to_run(revision: Revision, wanted: Collection[str], step: MeasurePairs) -> list[Test]:
    """With those that they may need, each after what it waits for."""
    by_id = {test.id: test for test in revision.listed}
    chosen = {name for name in wanted if name in by_id} if not revision.kind.suite.results else {*by_id}
    groups = {by_id[name].group for name in chosen if step.keeps_groups} - {None}
    chosen |= {test.id for test in revision.listed if test.group in groups and test.id in step.passed}
    queue = [*chosen]
    for name in queue:  # grows as it goes
        more = {*by_id[name].brings, *by_id[name].requires}.intersection(by_id) - chosen
        chosen |= more
        queue += more
    tests = [test for test in revision.listed if test.id in chosen]
    waits = {test.id: chosen.intersection((*test.after, *test.requires)) for test in tests}
    try:
        return [by_id[name] for name in graphlib.TopologicalSorter(waits).static_order()]
    except graphlib.CycleError:
        return tests


class _OwnSession:
    """A plain session that nothing came before. See `suites.session.SessionLink`."""

    identity: Identity | None = None
    contained = False

    def new_node(self) -> str:
        return "sample"

    def join(self, entry: Message) -> Message:
        return {"earlier": []}

    def tell(self, entry: Message) -> None: ...

    def stop(self, why: str) -> None: ...

    def keep(self, ended: Message) -> None: ...


class Sample:
    """Owns the attempts of one such execution. Its drivers take it for a `suites.base.Recorder`."""

    session = _OwnSession()

    def __init__(self, revision: Revision, context: LeaseContext, tests: Sequence[Test]) -> None:
        """Runs them."""
        self._context, self._running = replace(context, record=self, debugs=False), set[str]()
        self.attempts: dict[str, tuple[Attempt, bytes]] = {}  # by test, with its output
        self.failed_step = (Attempt(outcome="error", message="it had no result"), b"")
        driver = revision.kind.driver(self._context, tests)
        set_ups = {name for test in tests for name in (*test.requires, *test.cleans_up)}
        for unit in [tests] if context.suite.kind == "pytest" else [[test] for test in tests]:
            driver.run(Order(tests=unit, sets_up=unit[0].id in set_ups))
        driver.close()

    def started(self, test: str) -> None:
        self._running.add(test)

    def finished(
        self,
        test: str,
        attempt: Attempt,
        output: bytes = b"",
        *,
        again: bool = False,
        reports: Message | None = None,
        of_ranks: Sequence[bytes] = (),
    ) -> None:
        written, rules = take_written(self._context) if test in self._running else b"", self._context.suite.metrics
        attempt = with_metrics(attempt, rules, test, written=written, outputs=of_ranks or [output], gates=False)
        self.attempts[test] = attempt, output

    def step_failed(self, step: str, attempt: Attempt, output: bytes = b"") -> None:
        self.failed_step = attempt, output

    def examine_step(self, step: str, attempt: Attempt, output: bytes = b"") -> Attempt:
        return attempt

    def keep_log(self, name: str, output: bytes) -> str | None:
        return None

    def read_line(self, test: str, output: bytes) -> str:
        return ""

    def withdrawn(self, test: str) -> None: ...

    def hand_back(self, tests: Sequence[str]) -> None: ...

    def listing_warned(self, warnings: Sequence[TestWarning]) -> None: ...

    def leaked(self, test: str, process: str) -> None: ...

    def notice(self, level: Literal["info", "warning"], text: str) -> None: ...
