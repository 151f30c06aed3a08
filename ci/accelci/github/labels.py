"""The labels of a pull request that can trigger a suite: those that someone with write access has put on."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from accelci.errors import PublishError
from accelci.github.client import Client
from accelci.github.context import at
from accelci.github.pulls import has_write_access
from accelci.report.text import one_line


@dataclass(frozen=True)
class NewLabel:
    """What a `labeled` event says, which the list of a pull request's events may not show yet."""

    name: str
    login: str


def events_of(client: Client, repository: str, pull: int) -> Iterator[Any]:
    return client.pages(f"/repos/{repository}/issues/{pull}/events", permission="pull-requests: read")


def counted_labels(
    client: Client,
    repository: str,
    pull: int,
    labels: Iterable[str],
    say: Callable[[str], None],
    new: NewLabel | None = None,
) -> tuple[str, ...]:
    """Triage access is enough to put a label on, so GitHub is asked about whoever did that last."""

    @cache
    def last_put_on() -> Mapping[str, str | None]:
        events = events_of(client, repository, pull)
        labeled = sorted((each for each in events if at(each, "event") == "labeled"), key=lambda each: at(each, "id"))
        return {str(at(each, "label", "name")).casefold(): at(each, "actor", "login") for each in labeled}

    @cache
    def may_write(login: str) -> bool:
        absent = (404,) if login.endswith("[bot]") else ()  # an App need not be a user
        return has_write_access(client, repository, login, absent)

    counted = []
    for label in labels:
        who = {new.name.casefold(): new.login} if new and new.name.casefold() == label.casefold() else last_put_on()
        if label.casefold() not in who:
            raise PublishError(f"GitHub does not say who put on the label {label!r}. Remove it, and put it on again.")
        if (login := who[label.casefold()]) and may_write(login):
            counted.append(label)
        else:
            say(f"the label {label!r} starts nothing: {one_line(login or 'a deleted user')} has no write access")
    return tuple(counted)
