"""Where each card's time went."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from accelci.model import FAILURES, Attempt, LeasePeriod, Run
from accelci.report.text import duration, plural

Use = Literal["test", "failed", "retry", "spoiled", "setup", "waiting", "idle", "quarantined", "withheld"]
_Period = tuple[float, float]

_IN_TESTS: tuple[Use, ...] = ("test", "failed", "retry")
_ELSEWHERE: dict[Use, str] = {
    "setup": "set-up",
    "spoiled": "cut short",
    "waiting": "waiting (for a build, a listing or another run)",
    "quarantined": "quarantined",
    "withheld": "sick or busy",
    "idle": "idle",
}


class Card(NamedTuple):
    """One device of one host."""

    host: str
    vendor: str
    device: int


class Span(NamedTuple):
    """A stretch of a card's time, and what it was used for."""

    started: float
    ended: float
    use: Use
    test: int = -1  # its place among all of the run's tests


def card_spans(run: Run) -> dict[Card, list[Span]]:
    """For each card, spans in order that neither overlap nor leave a gap in the time that the run had it."""
    had: dict[Card, list[_Period]] = defaultdict(list)
    held: dict[Card, list[_Period]] = defaultdict(list)
    for cards in (*run.cards, *run.leases):
        for device in cards.devices:
            card = Card(cards.host, cards.vendor, device)
            had[card].append((cards.started, cards.ended))
            if isinstance(cards, LeasePeriod):
                held[card].append((cards.started, cards.ended))
    if not had:
        return {}
    tests = _test_spans(run, had)
    last_start: dict[tuple[str, str], float] = defaultdict(float)
    for card, spans in tests.items():
        last_start[card[:2]] = max(last_start[card[:2]], spans[-1].started)
    quarantined = {Card(each.host, each.vendor, each.device): each.at for each in reversed(run.quarantines)}
    withheld: dict[Card, Use] = {
        card: "quarantined" if each.quarantined else "withheld"
        for each in run.withheld
        # One that ran a test was out of use only for a while.
        if (card := Card(each.host, each.vendor, each.device)) not in tests and card not in quarantined
    }
    found = {}
    for card in sorted(had):
        periods = sorted(had[card])
        start, end = periods[0][0], max(ended for _, ended in periods)
        layers: Sequence[Iterable[Span]] = (
            tests.get(card, ()),
            (Span(*period, "setup") for period in sorted(held[card])),
            [Span(quarantined.get(card, end), end, "quarantined")],
            [Span(start, end, withheld[card])] if card in withheld else (),
            [Span(start, last_start[card[:2]], "waiting")],
            [Span(start, end, "idle")],
        )
        found[card] = _overlaid(
            [(span.started, span.ended) for span in _without_overlap(Span(*p, "idle") for p in periods)], layers
        )
    return found


def _test_spans(run: Run, cards: Iterable[Card]) -> dict[Card, list[Span]]:
    # An attempt names no vendor. Its cell's leases do, unless a merge has renamed the cell.
    vendors = {(lease.cell, lease.host): lease.vendor for lease in run.leases}
    usual = {card.host: card.vendor for card in cards}
    spans: dict[tuple[str, str, int], list[Span]] = defaultdict(list)
    retries = run.info.selection.repeat == 1
    tests = ((result.name, test) for result in run.cells for test in result.tests)
    for number, (cell, test) in enumerate(tests):
        again = False
        for attempt in () if test.step or test.carried_from else test.attempts:
            if attempt.started is not None and attempt.seconds > 0:
                span = Span(attempt.started, attempt.started + attempt.seconds, _use(attempt, again), number)
                for place in attempt.places:
                    vendor = vendors.get((cell, place.host)) or usual.get(place.host, "")
                    for device in place.devices:
                        spans[place.host, vendor, device].append(span)
            again = again or (retries and attempt.outcome in FAILURES)
    return {Card(*card): sorted(found) for card, found in spans.items()}


def _use(attempt: Attempt, again: bool) -> Use:
    if attempt.outcome == "not_run":
        return "spoiled"
    return "retry" if again else "failed" if attempt.outcome in FAILURES else "test"


def _without_overlap(spans: Iterable[Span]) -> Iterator[Span]:
    """Slices of one chip run side by side. The chip's time counts once."""
    reached = float("-inf")
    for span in spans:
        if span.ended > max(reached, span.started):
            yield span if span.started >= reached else span._replace(started=reached)
            reached = span.ended


def _overlaid(free: list[_Period], layers: Iterable[Iterable[Span]]) -> list[Span]:
    """Each layer gets what the ones before it left free."""
    taken = []
    for layer in layers:
        spans = _without_overlap(layer)
        span = next(spans, None)
        left = []
        for start, end in free:
            while span and span.started < end and start < end:
                if span.ended > start:
                    if span.started > start:
                        left.append((start, span.started))
                    taken.append(Span(max(start, span.started), min(end, span.ended), span.use, span.test))
                    start = span.ended
                if span.ended <= end:
                    span = next(spans, None)
            if start < end:
                left.append((start, end))
        free = left
    return sorted(taken)


def seconds_by_use(spans: Iterable[Span]) -> dict[Use, float]:
    seconds: dict[Use, float] = defaultdict(float)
    for started, ended, use, _ in spans:
        seconds[use] += ended - started
    return seconds


def card_time_in_words(run: Run) -> str | None:
    """None where no test ran on a card."""
    cards = card_spans(run)
    seconds = seconds_by_use(span for spans in cards.values() for span in spans)
    if not (in_tests := sum(seconds[use] for use in _IN_TESTS)):
        return None
    total = sum(seconds.values())
    retries = f" ({seconds['retry'] / total:.0%} in retries)" if seconds["retry"] / total >= 0.005 else ""
    rest = [f"{seconds[use] / total:.0%} {words}" for use, words in _ELSEWHERE.items() if seconds[use] / total >= 0.005]
    count = plural(len(cards), "slot" if {card.vendor for card in cards} == {"cpu"} else "card")
    return ", ".join(
        [f"Card time ({count}, {duration(total)} in all): {in_tests / total:.0%} in tests{retries}", *rest]
    )
