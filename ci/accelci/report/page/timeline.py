"""The data of the page's timeline: for each card, bars that are wide enough to see."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from accelci.model import Run
from accelci.report.card_time import Span, card_spans, seconds_by_use
from accelci.report.text import spelled

_BARS_IN_ALL = 12_000
_LEAST_BARS_A_CARD, _MOST_BARS_A_CARD = 50, 1_000
_NOTABLE = ("failed", "retry", "spoiled")

_Bar = tuple[int, int, str, int, int]  # from and for how long in ms, its use, its first test, how many tests


def timeline_data(run: Run) -> dict[str, Any] | None:
    cards = {card: spans for card, spans in card_spans(run).items() if spans}
    if not cards:
        return None
    start = min(spans[0].started for spans in cards.values())
    length = max(spans[-1].ended for spans in cards.values()) - start
    grain = length / max(_LEAST_BARS_A_CARD, min(_MOST_BARS_A_CARD, _BARS_IN_ALL // len(cards)))
    return {
        "ms": round(length * 1000),
        "cards": [
            {
                "host": spelled(card.host),
                "vendor": spelled(card.vendor),
                "device": card.device,
                "seconds": {use: round(seconds, 4) for use, seconds in seconds_by_use(spans).items()},
                "bars": _joined(_bar(group, start) for group in _groups(spans, grain)),
            }
            for card, spans in cards.items()
        ],
    }


def _groups(spans: Sequence[Span], grain: float) -> Iterator[list[Span]]:
    """Neighbours that are too thin to see become one bar."""
    group: list[Span] = []
    for span in spans:
        if group and span.ended - group[0].started > grain:
            yield group
            group = []
        group.append(span)
    yield group


def _joined(bars: Iterable[_Bar]) -> list[_Bar]:
    """One stretch of set-up or of waiting is one bar."""
    joined: list[_Bar] = []
    for bar in bars:
        started, length, use, test, _ = bar
        if joined and joined[-1][2:4] == (use, test) and joined[-1][0] + joined[-1][1] == started:
            earlier = joined.pop()
            bar = (earlier[0], earlier[1] + length, *earlier[2:])
        joined.append(bar)
    return joined


def _bar(group: Sequence[Span], start: float) -> _Bar:
    """A failure among them stays in sight. Otherwise the bar is whatever took most of its time."""
    seconds = seconds_by_use(group)
    use = max(seconds, key=lambda use: (use in _NOTABLE, seconds[use]))
    tests = [span.test for span in group if span.use == use]
    started, ended = round((group[0].started - start) * 1000), round((group[-1].ended - start) * 1000)
    return started, ended - started, use, tests[0], len(tests)
