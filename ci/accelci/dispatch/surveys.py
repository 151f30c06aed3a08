"""What the loop knows of other users of its hosts, and what it tells them."""

import logging
from collections.abc import Mapping, Sequence

from accelci.causes import Why
from accelci.dispatch.messages import CardsTurnedSick, HostSurveyed, PostClaims
from accelci.dispatch.state import RunState
from accelci.events import CardWithheld, Notice
from accelci.model import Withheld
from accelci.scheduler.resources import chip_of, id_of, vendor_of
from accelci.scheduler.shapes import Claim, Shape
from accelci.vendors import VENDORS

_log = logging.getLogger(__name__)


class HostSurveys:
    """Owns the surveys of the run's hosts and the claims that it has posted there. Tells the user of both."""

    def __init__(self, run: RunState, hosts_of: Mapping[str, Sequence[str]]) -> None:
        self._run, self._hosts_of = run, hosts_of
        self._quarantined: set[tuple[str, str]] = set()  # by this run, which has reported them: the host and the card
        self._posted: dict[str, frozenset[Claim]] = {}
        self._told_waits: set[tuple[Shape, frozenset[str]]] = set()

    def on_cards_sick(self, message: CardsTurnedSick) -> None:
        self._quarantined.update((message.host, card) for card in message.cards)

    def on_survey(self, survey: HostSurveyed) -> None:
        run, host = self._run, survey.host
        before, run.surveys[host] = run.surveys.get(host), survey
        run.scheduler.add_host(host, survey.cores)
        run.scheduler.observe(host, survey.view)
        for name in sorted(survey.view.withheld):
            known = before and name in before.view.withheld and before.holders[name] == survey.holders[name]
            if not known and self._may_use(host, name) and (host, name) not in self._quarantined:
                self._report_withheld(survey, name)
        if survey.drain:
            run.notify("info", survey.drain)
        for name in sorted(survey.view.busy):
            run.notify("info", Why.CARD_BUSY(card=name, host=host, holder=survey.holders[name]))

    def _report_withheld(self, survey: HostSurveyed, name: str) -> None:
        self._run.notify("warning", Why.CARD_NOT_USED(card=name, host=survey.host, state=survey.holders[name]))
        if (vendor := vendor_of(name)) in VENDORS:
            card = Withheld(host=survey.host, vendor=vendor, device=id_of(name), quarantined=name in survey.quarantined)
            self._run.emit(CardWithheld(card=card))

    def _may_use(self, host: str, name: str) -> bool:
        """Whether it is a named lock, or a card that one of the run's runners has."""
        runners = (cell.runner for cell in self._run.plan.selected if host in self._hosts_of[cell.name])
        return vendor_of(name) not in VENDORS or any(each.may_use(vendor_of(name), id_of(name)) for each in runners)

    def post_claims(self) -> None:
        for host, survey in self._run.surveys.items():
            claims = self._run.scheduler.claims(host)
            if (wanted := frozenset(claims.values())) != self._posted.get(host, frozenset()):
                self._posted[host] = wanted
                waiting = ", ".join(f"{shape.width} device(s) for {shape.cell}" for shape in claims)
                _log.debug("%s: this run waits for %s", host, waiting or "nothing")
                self._run.send(PostClaims(host, wanted))
            for shape, claim in claims.items():
                if claim.held == 0:
                    self._report_wait(survey, shape, claim)

    def _report_wait(self, survey: HostSurveyed, shape: Shape, claim: Claim) -> None:
        by_holder: dict[str, list[str]] = {}
        for name in sorted(name for name in survey.view.taken if chip_of(name) in claim.candidates | claim.locks):
            by_holder.setdefault(survey.holders[name], []).append(chip_of(name))
        if by_holder and (wait := (shape, frozenset(by_holder))) not in self._told_waits:
            self._told_waits.add(wait)
            wanted = " and ".join([f"{shape.width} device(s)"] * bool(shape.width) + sorted(claim.locks))
            who = "; ".join(f"{' '.join(names)} held by {holder}" for holder, names in by_holder.items())
            self._run.emit(Notice(level="info", text=f"{shape.cell} waits for {wanted} on {survey.host}: {who}"))
