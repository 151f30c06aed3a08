"""The part of a run's events that is about its cards: which it had, who held them, and which fell sick."""

from accelci import events
from accelci.model import Cards, LeasePeriod, Quarantine, Withheld


class CardFold:
    def __init__(self) -> None:
        self.quarantines: list[Quarantine] = []
        self.withheld: list[Withheld] = []
        self._found: dict[tuple[str, str], set[int]] = {}
        self._imported: list[Cards] = []
        self._held: dict[int, events.WorkerStarted] = {}
        self._released: list[LeasePeriod] = []

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.WorkerStarted():
                self._held[event.worker] = event
            case events.WorkerEnded() if event.worker in self._held:
                self._released.append(_tenure(self._held.pop(event.worker), event.at))
            case events.DevicesFound():
                self._found.setdefault((event.host, event.vendor), set()).update(event.devices)
            case events.CardQuarantined(host=host, vendor=vendor, device=device, reason=reason, advice=advice):
                self.quarantines.append(
                    Quarantine(host=host, vendor=vendor, device=device, reason=reason, at=event.at, advice=advice)
                )
            case events.CardWithheld() if event.card not in self.withheld:
                self.withheld.append(event.card)
            case events.CardsImported():
                self.withheld += event.withheld
                self._imported += event.cards
                self._released += event.leases
                self.quarantines += event.quarantines

    def cards(self, started: float, ended: float) -> tuple[Cards, ...]:
        own = (
            Cards(host=host, vendor=vendor, devices=tuple(sorted(devices)), started=started, ended=ended)
            for (host, vendor), devices in self._found.items()
        )
        return (*self._imported, *own)

    def leases(self, now: float) -> tuple[LeasePeriod, ...]:
        return (*self._released, *(_tenure(lease, now) for lease in self._held.values()))


def _tenure(lease: events.WorkerStarted, ended: float) -> LeasePeriod:
    return LeasePeriod(
        host=lease.host,
        vendor=lease.vendor,
        devices=lease.devices,
        started=lease.at,
        ended=ended,
        cell=lease.cell,
        job=lease.job,
    )
