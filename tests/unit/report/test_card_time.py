from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci import events
from accelci.report.card_time import card_spans, card_time_in_words
from support.runs import RunBuilder, attempt

PLACE = {"host": "npu-01", "vendor": "ascend"}


def run_of(attempts, leases, *more):
    """100 seconds on cards 0 and 1."""
    builder = RunBuilder().add(events.DevicesFound(runner="box", devices=(0, 1), **PLACE), *more)
    builder.events[0] = events.RunStarted(info=replace(builder.info, started=0))
    for worker, (start, end) in enumerate(leases):
        builder.add(events.WorkerStarted(at=start, worker=worker, cell="unit/box", devices=(0,), **PLACE))
        builder.add(events.WorkerEnded(at=end, worker=worker))
    return builder.tests(attempts).end().add(events.RunFinished(at=100)).run()


def on_card(outcome, started, seconds):
    return attempt(outcome, started=started, seconds=seconds, devices=(0,))


def test_each_second_of_each_card_has_its_use():
    tests = {"a": on_card("passed", 10, 30), "b": [on_card("failed", 40, 10), on_card("passed", 70, 20)]}
    run = run_of(tests, [(0, 50), (60, 90)], events.CardQuarantined(at=80, device=1, reason="sick", **PLACE))
    assert card_time_in_words(run) == (
        "Card time (2 cards, 3m 20s in all): 30% in tests (10% in retries), "
        "10% set-up, 40% waiting (for a build, a listing or another run), 10% quarantined, 10% idle"
    )


periods = st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=8)


@settings(derandomize=True, deadline=None)
@given(periods, periods)
def test_whatever_overlaps_counts_once(attempts, leases):
    tests = {str(n): on_card("passed", *period) for n, period in enumerate(attempts)}
    cards = card_spans(run_of(tests, [(start, start + length) for start, length in leases]))
    for spans in cards.values():
        assert (spans[0].started, spans[-1].ended) == (0, 100)
        assert all(one.ended == other.started > one.started for one, other in pairwise(spans))
    busy = {second for start, length in attempts for second in range(start, start + length)}
    in_tests = sum(span.ended - span.started for spans in cards.values() for span in spans if span.use == "test")
    assert in_tests == pytest.approx(len(busy))
