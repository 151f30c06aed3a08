"""For how long runs have held a host's cards. Each run adds its own share to a log in the lock folder."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from accelci.agent.wire import Message
from accelci.hosts.locks import LockFolder

WEEK_SECONDS = 7 * 86400


class UsageMeter:
    """Owns the card time of one run on one host, until that is in the log. Any thread may use it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._leases: dict[Hashable, tuple[str, float]] = {}  # the vendor, and how many cards
        self._seconds: dict[str, float] = {}
        self._counted_to = clock()

    def hold(self, lease: Hashable, vendor: str, cards: float) -> None:
        with self._lock:
            self._count()
            self._leases[lease] = vendor, cards

    def release(self, lease: Hashable) -> None:
        with self._lock:
            self._count()
            self._leases.pop(lease, None)

    def take(self) -> dict[str, float]:
        """By vendor, the card-seconds since the last call."""
        with self._lock:
            self._count()
            seconds, self._seconds = self._seconds, {}
        return {vendor: round(each, 2) for vendor, each in seconds.items()}

    def _count(self) -> None:
        since, self._counted_to = self._counted_to, self._clock()
        for vendor, cards in self._leases.values():
            self._seconds[vendor] = self._seconds.get(vendor, 0.0) + cards * (self._counted_to - since)


@dataclass(frozen=True, kw_only=True)
class CardUse:
    """A week of one vendor's cards, as `status --json` prints it."""

    vendor: str
    cards: int
    card_seconds: float
    share: float  # of all that the cards could have given
    by_project: dict[str, float]


def card_use(entries: Iterable[Message], now: float) -> list[CardUse]:
    """Any user of the host can write the log, so an entry of another form is left out."""
    projects: dict[str, Counter[str]] = {}
    counts: Counter[str] = Counter()
    for entry in entries:
        match entry:
            case {
                "at": int(at) | float(at),
                "project": str(project),
                "vendor": str(vendor),
                "cards": int(cards),
                "seconds": int(seconds) | float(seconds),
            } if now - WEEK_SECONDS <= at and 0 < cards < 1e6 and 0 <= seconds <= cards * WEEK_SECONDS:
                projects.setdefault(vendor, Counter()).update({project: seconds})
                counts[vendor] = max(counts[vendor], cards)
    return [
        CardUse(
            vendor=vendor,
            cards=counts[vendor],
            card_seconds=round(seconds.total(), 1),
            share=round(seconds.total() / (counts[vendor] * WEEK_SECONDS), 6),
            by_project={project: round(each, 1) for project, each in seconds.most_common()},
        )
        for vendor, seconds in sorted(projects.items())
    ]


def last_week(folder: LockFolder) -> list[CardUse]:
    return card_use(folder.usage(), time.time())
