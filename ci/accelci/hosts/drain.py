"""A drained host grants no new lease. The drain lies in the lock folder, so it holds for every run and release."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from accelci.hosts.locks import Record


@dataclass(frozen=True, kw_only=True)
class Drain:
    """Who has drained a host, when and why."""

    reason: str = ""
    since: float = 0.0
    user: str = "?"
    cards: Mapping[str, int] = field(default_factory=dict)  # by vendor, as it began: its tool may not work now

    def __str__(self) -> str:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.since))
        return f"drained by {self.user} since {when}" + (f": {self.reason}" if self.reason else "")


def drain_in(records: Iterable[Record]) -> Drain | None:
    """One whose note cannot be read still holds."""
    for record in (record for record in records if record.kind == "drain"):
        cards = record.field("cards", dict) or {}
        return Drain(
            reason=record.field("reason", str) or "",
            since=record.moment("since") or 0.0,
            user=record.field("user", str) or "?",
            cards={vendor: count for vendor, count in cards.items() if isinstance(count, int)},
        )
    return None
