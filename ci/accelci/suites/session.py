"""A cell's session: how its workers reach its controller. What they tell each other is the kind's own affair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from accelci.agent.wire import Message


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Who the processes of one lease are in their session."""

    uid: str  # the session's
    count: int  # more than any number that is in use
    numbers: tuple[int, ...] = ()  # one for each process that the lease runs at once


class SessionLink(Protocol):
    """One lease's way to its cell's session. An entry has an `op`, and the `node` that names a process."""

    identity: Identity | None  # None in a plain session, which has no controller
    contained: bool  # whether the lease may lack files that the controller has

    def new_node(self) -> str: ...

    def join(self, entry: Message) -> Message:
        """Waits for the controller's `answer`, or in a plain session for the `earlier` entries."""

    def tell(self, entry: Message) -> None: ...

    def stop(self, why: str) -> None:
        """A plugin has stopped the session, so no more tests of the cell may run."""

    def keep(self, ended: Message) -> None:
        """Takes the `outputs` and the `coverage` of a process that has written the session's reports."""


class Controller(Protocol):
    """Owns the controller's process. A method that returns nothing true has found it gone."""

    def start(self) -> bool:
        """It reports no failure, since a plain session will meet the same or take its place."""

    @property
    def last_words(self) -> str:
        """Why it did not start."""

    def tell(self, entries: Sequence[Message]) -> Mapping[str, str] | None:
        """Returns its answers, by node."""

    def is_alive(self) -> bool: ...

    def end(self, *, reports: bool, cut_short: bool) -> None:
        """Without `reports`, another session takes its place, or no test was due."""
