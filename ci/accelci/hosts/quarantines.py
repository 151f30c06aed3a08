"""Cards that no run may use, on the host that owns them."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from accelci.hosts.base import Host
from accelci.hosts.locks import LockFolder, Record

_KIND = "quarantine"
_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class Quarantine:
    """Why a card is out of use, since when, and who decided it."""

    reason: str
    since: float
    by: str  # "tool", "probe" or "hand"
    clean_checks: int = 0

    def __str__(self) -> str:
        return f"quarantined since {time.strftime('%Y-%m-%d %H:%M', time.localtime(self.since))}: {self.reason}"


def quarantines_in(records: Iterable[Record]) -> dict[str, Quarantine]:
    """One whose note cannot be read still holds."""
    found = {}
    for record in (record for record in records if record.kind == _KIND):
        match record.note:
            case {"reason": str(why), "since": int(at) | float(at), "by": str(by), "clean_checks": int(n)} if (
                0 < at < 1e11
            ):
                found[record.tag] = Quarantine(reason=why, since=at, by=by, clean_checks=n)
            case _:
                found[record.tag] = Quarantine(reason="its record cannot be read", since=0, by="hand")
    return found


def lift_command(host: Host, vendor: str, device: int) -> str:
    return f"accelci quarantine {device} --vendor {vendor}{f' --host {host.address}' * host.remote} --lift"


class Quarantines:
    """Reads and changes the quarantines in one host's lock folder."""

    def __init__(self, host: Host) -> None:
        self._folder = LockFolder(host)

    def all(self) -> dict[str, Quarantine]:
        return quarantines_in(self._folder.survey())

    def impose(self, name: str, reason: str, by: str) -> None:
        """A run's finding never makes a quarantine easier to lift than it was."""
        if by == "hand":
            self._folder.put(_KIND, name, asdict(Quarantine(reason=reason, since=time.time(), by=by)))
            return
        for _ in range(_TRIES):
            old = self.all().get(name)
            new = Quarantine(reason=reason, since=time.time(), by="probe" if old and old.by == "probe" else by)
            if (old and old.by == "hand") or self.amend(name, old, new):
                return

    def amend(self, name: str, old: Quarantine | None, new: Quarantine | None) -> bool:
        """Does nothing where someone has changed it since `old` was read. None stands for no quarantine."""
        return self._folder.swap(_KIND, name, asdict(old) if old else None, asdict(new) if new else None)

    def lift(self, name: str) -> None:
        self._folder.forget(_KIND, name)
