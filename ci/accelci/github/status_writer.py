"""Posts statuses, and spares those that would hide a result or use up the rate limit."""

import contextlib
from typing import Literal, NamedTuple

from accelci.errors import PublishError
from accelci.github.client import Client
from accelci.github.context import at
from accelci.github.statuses import Status, Target

CellStatuses = Literal["auto", "all", "none"]

MOST_CELLS = 50  # in a larger workflow, only cells that have not passed get a status
_MOST_NOT_PASSED = 20
# A repository's workflows share 1,000 requests an hour, and 500 of them may create something.
_RESERVED_REQUESTS = 600


class Posted(NamedTuple):
    """The latest status of a context."""

    context: str
    state: str
    description: str
    link: str | None


def posted_statuses(client: Client, target: Target) -> list[Posted]:
    path = f"/repos/{target.repository}/commits/{target.commit}/status"
    return [
        Posted(str(at(each, "context")), str(at(each, "state")), at(each, "description"), at(each, "target_url"))
        for each in client.pages(path, "statuses", permission="statuses: read")
    ]


class StatusWriter:
    """Owns what is known of one commit's statuses, and the count of what it has posted. `large` is for the workflow."""

    def __init__(
        self, client: Client, target: Target, link: str | None, cells: CellStatuses = "auto", *, large: bool = False
    ) -> None:
        self.stale = True  # other runs may have posted since it last looked
        self.spared = 0
        self._client = client
        self._target = target
        self._link = link
        self._cells = cells
        self._large = large
        self._optional = 0
        self._known: dict[str, Posted] = {}

    def post(self, status: Status) -> bool:
        """Whether it was sent. Repeating one is harmless: the latest of a context is the one that counts."""
        posted = Posted(status.context, status.state, status.description, self._link)
        if (status.provisional or not status.overall) and not self._is_wanted(status, posted):
            return False
        body = {"context": status.context, "state": status.state, "description": status.description}
        path = f"/repos/{self._target.repository}/statuses/{self._target.commit}"
        self.stale, stale = True, self.stale  # if this fails, GitHub may hold either
        link = {"target_url": self._link} if self._link else {}
        self._client.write("POST", path, body | link, permission="statuses: write")
        self.stale = stale
        self._known[status.context.lower()] = posted
        return True

    def _is_wanted(self, status: Status, posted: Posted) -> bool:
        if self.stale:
            self.stale = False
            with contextlib.suppress(PublishError):  # the write that follows says what is wrong
                self._known |= {each.context.lower(): each for each in posted_statuses(self._client, self._target)}
        before = self._known.get(status.context.lower())
        if before == posted or (status.provisional and before and before.state != "pending"):
            return False
        if status.overall or self._cells == "all" or (before and before.state != status.state):
            return True
        affordable = self._client.remaining is None or self._client.remaining > _RESERVED_REQUESTS
        notable = not self._large or (status.state in ("failure", "error") and self._optional < _MOST_NOT_PASSED)
        wanted = self._cells == "auto" and affordable and notable
        self._optional += wanted
        self.spared += not wanted and not before and self._cells == "auto"
        return wanted
