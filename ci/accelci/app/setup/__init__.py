"""`accelci setup-repo` and `accelci setup-host`: checks, and the changes that mend what they find."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from accelci.app.doctor import Finding


@dataclass(frozen=True)
class Change:
    """Something that is not as it should be, and the call that makes it so."""

    check: str
    text: str
    make: Callable[[], object]


Check = Iterator[Finding | Change]


class Stopped(Exception):
    """A check cannot go on. The other checks still run."""

    def __init__(self, check: str, text: str, remedy: str = "") -> None:
        super().__init__(text)
        self.finding = Finding("problem", check, text, remedy)


def findings_of(check: Check, *, apply: bool) -> Iterator[Finding]:
    """With `apply`, each change is made before the check goes on, so that it sees the result."""
    try:
        for found in check:
            if isinstance(found, Finding):
                yield found
            elif apply:
                found.make()
                yield Finding("done", found.check, found.text)
            else:
                yield Finding("to do", found.check, found.text)
    except Stopped as stop:
        yield stop.finding
