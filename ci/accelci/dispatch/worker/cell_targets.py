"""Where a cell can run now."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from accelci.causes import Cause, Why
from accelci.dispatch.state import RunState
from accelci.dispatch.targets import Target, Toolkit
from accelci.events import CardWithheld
from accelci.model import Withheld
from accelci.plan.cells import Cell
from accelci.scheduler.resources import chip_of, device_name
from accelci.scheduler.shapes import Reach, Worker

_log = logging.getLogger(__name__)

_START_DELAYS = (0.0, 1.0, 4.0)  # before each try on a host that has been failing; after the last it is given up


@dataclass
class TargetState:
    """Owns what the workers of a cell have found out about one target."""

    target: Target
    widest_listing: int  # the widest lease that is worth waiting for, only to list tests
    usable: bool = True  # False once its host is lost, or workers keep failing there
    toolkit: Toolkit | None = None
    probed: dict[int, float] = field(default_factory=dict)  # the cards that have passed the probe
    set_aside: dict[str, str] = field(default_factory=dict)  # those that have failed it, with what it said
    failures: int = 0  # of workers, in a row
    failed_at: float = 0.0

    @property
    def start_delay(self) -> float:
        return _START_DELAYS[self.failures]

    @property
    def reach(self) -> Reach:
        """The eligible devices, without those that are set aside."""
        whole = self.target.eligible.reach
        devices = [name for name in whole.devices if name not in self.set_aside]
        singles = whole.singles and [name for name in whole.singles if chip_of(name) not in self.set_aside]
        return replace(whole, devices=devices, singles=singles)

    def forget_failures(self) -> None:
        self.failures, self.failed_at = 0, 0.0


class CellTargets:
    """Owns the targets of one cell, and tells the scheduler which it may use. Decides when to give a host up."""

    def __init__(self, run: RunState, cell: Cell) -> None:
        self._run, self._cell = run, cell
        self.by_host: dict[str, TargetState] = {}
        self.lost: set[str] = set()  # hosts, prepared or not
        self.last_fault: Cause | None = None  # the latest of any machine
        self.down: set[str] = set()  # hosts that could not be used before the tests began
        self.rejoining: set[str] = set()  # hosts that are back, and take only steps so far
        self.spared: set[str] = set()  # drained hosts that the cell went on without

    @property
    def host_down(self) -> bool:
        """Whether one of the runner's hosts could not be used. It may be the widest."""
        return bool(self.down)

    @property
    def returned(self) -> list[str]:
        """The lost hosts that could be prepared again."""
        return sorted(self.lost - self._run.away.keys())

    @property
    def given_up(self) -> set[str]:
        """The lost hosts that are not worth waiting for."""
        return {host for host in self.lost if self._run.away.get(host, math.inf) <= self._run.clock.monotonic()}

    def awaits_host(self) -> bool:
        """Whether work that fits no host now should wait for a lost one. Tells the user so."""
        for host in sorted(awaited := self.lost - self.given_up):
            if host in self._run.away:
                self._run.notify("info", f"{self._cell.name} waits for {host} to come back")
        return bool(awaited or self.rejoining)

    @property
    def all(self) -> list[Target]:
        return [state.target for state in self.by_host.values()]

    def add(self, target: Target) -> None:
        widest, usable = target.widest_node or target.eligible.widest, target.host not in self.rejoining
        self.by_host[target.host] = TargetState(target, widest, usable)
        self._allow(target.host)

    def admit(self, host: str) -> None:
        """A rejoining host is ready for tests."""
        self.rejoining.remove(host)
        self.by_host[host].usable = True
        self._allow(host)

    def _allow(self, host: str) -> None:
        reach = self.by_host[host].reach
        self._run.scheduler.allow(self._cell.name, host, replace(reach, only_steps=host in self.rejoining))

    def remove(self, host: str) -> None:
        self._run.scheduler.bar(self._cell.name, host)
        del self.by_host[host]

    def is_drained(self, host: str) -> bool:
        return self._run.surveys[host].view.drained

    def can_spare(self, host: str | None) -> bool:
        """Whether it is drained, and hosts that are not can hold every test that it could."""
        if host is None or not self.is_drained(host):
            return False
        others = (each for name, each in self.by_host.items() if each.usable and not self.is_drained(name))
        return sum(each.target.eligible.widest >= self._widest_on(host) for each in others) >= self._cell.suite.nodes

    def recall_spared(self) -> None:
        """A mark asks for more nodes than the suite. They rejoin as lost hosts do, once their drain is lifted."""
        self.lost |= self.spared - self.by_host.keys() - self.rejoining
        self.spared.clear()

    def _widest_on(self, drained: str) -> float:
        """One that was drained before it had a target is known only by the runner and by its drain."""
        if drained in self.by_host:
            return self.by_host[drained].target.eligible.widest
        runner = self._cell.runner
        named = len(runner.devices) if isinstance(runner.devices, tuple) else runner.devices
        return named or self._run.surveys[drained].cards_at_drain.get(runner.vendor, math.inf)

    def give_up(self, host: str, why: str) -> None:
        _log.debug("%s: no more workers start on %s, since %s", self._cell.name, host, why)
        self.rejoining.discard(host)
        if host in self.by_host:
            self.by_host[host].usable = False
        self._run.scheduler.bar(self._cell.name, host)

    def report_fault(self, cause: Cause) -> None:
        self.last_fault = cause
        self._run.notify("warning", Why.IN_CELL(cause, cell=self._cell.name))

    def count_failure(self, worker: Worker, cause: Cause) -> None:
        """The machine has failed under a worker. The next ones there start later, and in the end not at all."""
        self.report_fault(cause)
        state = self.by_host[worker.host]
        if worker.started < state.failed_at:
            return  # it began before the last failure was known, so it tells nothing new
        if state.failures + 1 < len(_START_DELAYS):
            state.failures, state.failed_at = state.failures + 1, self._run.clock.time()
        else:
            self.give_up(worker.host, f"{len(_START_DELAYS)} workers in a row failed there")

    def set_aside(self, host: str, cards: Mapping[int, str]) -> None:
        """They failed the probe before any test, so the cell's own environment may be at fault."""
        run, cell, state = self._run, self._cell, self.by_host[host]
        for card, output in cards.items():
            state.set_aside[name := device_name(cell.runner.vendor, card)] = output
            run.notify("warning", Why.CELL_AVOIDS_CARD(cell=cell.name, card=name, host=host, output=output))
            run.emit(CardWithheld(card=Withheld(host=host, vendor=cell.runner.vendor, device=card, quarantined=False)))
        if cards and (state.usable or host in self.rejoining):
            self._allow(host)

    @property
    def widest(self) -> int:
        """Sick and busy cards count."""
        return max(target.eligible.widest for target in self.all)

    def listing_width(self) -> int:
        """The widest lease that needs no sick or busy card; or else 1, where a busy one is worth waiting for."""
        widths = [0]
        for host, state in self.by_host.items():
            view, reach = self._run.surveys[host].view, state.reach
            width = reach.widest(view.withheld | view.busy) or min(1, reach.widest(view.withheld))
            widths += [min(width, state.widest_listing)] if state.usable else []
        return max(widths)

    def hosts_for(self, width: int) -> dict[str, int]:
        """Those that can hold a lease of that width without a withheld card, each with its number of devices."""
        reaches = {host: state.reach for host, state in self.by_host.items() if state.usable}
        return {
            host: len(reach.devices)
            for host, reach in reaches.items()
            if reach.widest(self._run.surveys[host].view.withheld) >= width
        }

    def card_problems(self) -> list[Cause]:
        """Why each device that cannot be leased cannot."""
        causes = []
        for host, state in self.by_host.items():
            survey, eligible = self._run.surveys[host], state.target.eligible
            for name in (device_name(self._cell.runner.vendor, device) for device in eligible.devices):
                if name in survey.view.withheld:
                    causes.append(Why.CARD_WITHHELD(card=name, host=host, state=survey.holders[name]))
                elif name in survey.view.busy:
                    causes.append(Why.CARD_BUSY(card=name, host=host, holder=survey.holders[name]))
                elif name not in eligible.reach.devices and name not in survey.holders:
                    causes.append(Why.CARD_SPLIT(card=name, host=host))
            causes += [Why.CARD_FAILED_PROBE(card=name, host=host, output=o) for name, o in state.set_aside.items()]
        return causes

    def problems(self) -> list[Cause]:
        """All that is known to be wrong with the cards and the machines."""
        return [*self.card_problems(), *filter(None, [self.last_fault])]
