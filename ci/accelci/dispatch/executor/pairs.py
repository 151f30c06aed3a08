"""Measures the base and the change in turn, on one lease, for as long as a metric is undecided."""

import random
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import asdict, replace

from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.executor.mailbox import Mailbox
from accelci.dispatch.executor.recorder import WorkerRecorder
from accelci.dispatch.executor.samples import Sample, tests_to_run
from accelci.dispatch.pairing import MeasurePairs, PairsMeasured, Revision
from accelci.dispatch.providers.base import Lease
from accelci.events import Notice
from accelci.model import Attempt, MetricComparison
from accelci.results.metrics.paired import LOOKS, weigh
from accelci.suites.base import LeaseContext

_BASE_FAILURES = 2  # of one test, that only cost a pair each

_Key = tuple[str, str]  # a test and a metric


class PairRunner:
    """Owns the pairs of one lease. They count only if it returns, so those of a card that turns sick are all dropped.

    Each sample has new processes and a new container. An Ascend container keeps its cards until it exits, and a
    process keeps its luck, such as the layout of its memory.
    """

    def __init__(
        self,
        step: MeasurePairs,
        lease: Lease,
        mailbox: Mailbox,
        recorder: WorkerRecorder,
        switch_to: Callable[[Revision], LeaseContext],
    ) -> None:
        self._step, self._lease, self._mailbox = step, lease, mailbox
        self._recorder, self._switch_to = recorder, switch_to
        self._cell, self._suite = mailbox.lease.cell, step.change.kind.suite
        self._open: dict[_Key, MetricComparison] = {}
        self._closed: list[MetricComparison] = []
        self._failures: Counter[tuple[str, bool]] = Counter()  # by test, and whether it was the base's
        self._pair_seconds = 0.0  # of card time, for the latest
        self._examined = False  # since the latest sample

    def run(self) -> PairsMeasured:
        if self._suite.exclusive:
            self._lease.take_host(self._mailbox.stop)
        self._say("warms up")
        self._begin(self._sample(self._step.base, self._step.tests))
        if self._open:
            self._sample(self._step.change, self._tests)
        spent, rounds = 0.0, 0
        while self._open and (not spent or spent + self._pair_seconds <= self._step.card_seconds):
            rounds += 1
            if rounds in LOOKS or rounds == 1:
                self._say(f"measures pair {rounds}, for {len(self._open):,} undecided metric(s)")
            self._measure_pair()
            spent += self._pair_seconds
        for key in [*self._open]:
            self._weigh(key, last=True)
        self._examine("its pairs were measured")
        return PairsMeasured(compared=self._closed, card_seconds=spent)

    @property
    def _tests(self) -> list[str]:
        return [*dict.fromkeys(test for test, _ in self._open)]

    def _say(self, what: str) -> None:
        self._mailbox.post(messages.Reported(Notice(level="progress", text=f"{self._cell} {what}")))

    def _sample(self, revision: Revision, tests: Collection[str]) -> Sample:
        self._examined = False
        return Sample(revision, self._switch_to(revision), tests_to_run(revision, tests, self._step))

    def _examine(self, when: str) -> None:
        """Raises CardFault, and the step then starts again on other cards."""
        if not self._examined:
            self._recorder.examine_step(self._step.name, Attempt(outcome="error", message=when))
            self._examined = True

    def _begin(self, warm_up: Sample) -> None:
        """The base's warm-up runs every test, since it also shows the metrics that the change has lost."""
        for test, metrics in self._step.tests.items():
            given = warm_up.attempts[test][0].metrics if test in warm_up.attempts else ()
            for metric in metrics:
                self._open[test, metric.name] = MetricComparison(
                    cell=self._cell,
                    test=test,
                    metric=metric.name,
                    better=metric.better,
                    tolerance=metric.tolerance,
                    host=self._lease.node,
                    devices=tuple(device.id for device in self._lease.devices),
                    model=metric.model,
                )
            if metrics and (fault := self._fault_of_base(warm_up, test)):
                self._close_test(test, fault)
            for metric in (metric for metric in metrics if (test, metric.name) in self._open):
                if not self._open[test, metric.name].better:
                    self._close((test, metric.name), cause=Why.NO_DIRECTION())
                elif all(metric.name != each.name for each in given):
                    self._close((test, metric.name), cause=Why.NO_BASE_METRIC())
            # Of the many that one glob matches, some may go on purpose, as tests do.
            before, now = ({name for metric in each for name in metric.declared} for each in (given, metrics))
            for name in sorted(before - now):
                lost = Why.METRIC_VANISHED(metric=name)
                self._closed.append(MetricComparison(cell=self._cell, test=test, metric=name, cause=lost))

    def _failure(self, sample: Sample, test: str, side: str) -> dict[str, str] | None:
        """What a cause says of it, unless it passed."""
        attempt, output = sample.attempts.get(test, sample.failed_step)
        if attempt.outcome == "passed":
            return None
        self._examine(attempt.message)
        log = self._recorder.keep_log(f"{test} {side}", f"{attempt.details}\n".encode(errors="replace") + output)
        return {"words": attempt.message or attempt.outcome, "log": log or ""}

    def _fault_of_base(self, sample: Sample, test: str) -> Cause | None:
        if test not in sample.attempts and self._suite.results and sample.attempts:
            return Why.NO_BASE()
        if not (facts := self._failure(sample, test, "base")):
            return None
        if test in sample.attempts:
            return Why.BASE_TEST_FAILS(**facts)
        return Why.BASE_UNUSABLE(Why.BASE_STEP(step=test, words=facts["words"]))

    def _measure_pair(self) -> None:
        began, tests, step = time.monotonic(), self._tests, self._step
        if random.SystemRandom().getrandbits(1):
            base, change = self._sample(step.base, tests), self._sample(step.change, tests)
        else:
            change, base = self._sample(step.change, tests), self._sample(step.base, tests)
        self._pair_seconds = (time.monotonic() - began) * max(1, len(self._lease.devices))
        for test in tests:
            if facts := self._failure(change, test, "change"):
                self._count_failure(test, Why.FAILED_IN_PAIR(**facts), of_base=False)
            elif fault := self._fault_of_base(base, test):
                self._count_failure(test, fault, of_base=True)
            else:
                self._add(test, base.attempts[test][0], change.attempts[test][0])

    def _count_failure(self, test: str, cause: Cause, *, of_base: bool) -> None:
        """A failure of the change is one of the run, so only the suite's `retries` excuse it."""
        self._failures[test, of_base] += 1
        if self._failures[test, of_base] > (_BASE_FAILURES if of_base else self._suite.retries):
            self._close_test(test, cause)

    def _add(self, test: str, base: Attempt, change: Attempt) -> None:
        before, now = ({each.name: each.value for each in attempt.metrics} for attempt in (base, change))
        for key in [(test, each.name) for each in self._step.tests[test] if (test, each.name) in self._open]:
            if key[1] not in now:
                self._close(key, cause=Why.METRIC_VANISHED(metric=key[1]))
            elif key[1] not in before:
                self._close(key, cause=Why.NO_BASE_METRIC())
            else:
                values = (*self._open[key].values, (before[key[1]], now[key[1]]))
                self._open[key] = replace(self._open[key], values=values, pairs=len(values))
                if len(values) in LOOKS:
                    self._weigh(key, last=len(values) == LOOKS[-1])

    def _weigh(self, key: _Key, *, last: bool) -> None:
        so_far = self._open[key]
        assert so_far.better
        if not so_far.values:  # a test failed in each pair that there was time for
            self._close(key, more_pairs=LOOKS[0], more_seconds=LOOKS[0] * self._pair_seconds)
            return
        self._examine("its pairs were measured")
        found = weigh(so_far.values, so_far.better, so_far.tolerance, among=self._step.among, last=last)
        if last or found.verdict != "undecided":
            self._close(key, **asdict(found), more_seconds=found.more_pairs and found.more_pairs * self._pair_seconds)

    def _close_test(self, test: str, cause: Cause) -> None:
        for key in [key for key in self._open if key[0] == test]:
            self._close(key, cause=cause)

    def _close(self, key: _Key, **found: object) -> None:
        self._closed.append(replace(self._open.pop(key), **found))  # type: ignore[arg-type]
