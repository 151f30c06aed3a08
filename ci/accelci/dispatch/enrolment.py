"""Which of a cell's listed tests this run takes on: by name, by change, by shard, and by what its hosts can hold."""

from collections.abc import Sequence
from functools import cache

from accelci import events
from accelci.dispatch.cell.affinity import HostAffinity
from accelci.dispatch.cell.selected import Roster, named, patterns_used, with_companions
from accelci.dispatch.context import RunContext
from accelci.dispatch.crew import Crew
from accelci.dispatch.fleet import Fleet
from accelci.dispatch.ledger import Ledger
from accelci.plan.cells import Cell
from accelci.plan.shards import portion_of
from accelci.suites.base import Kind, Listing, Test


class Enrolment:
    def __init__(self, run: RunContext, cell: Cell, kind: Kind, crew: Crew, fleet: Fleet) -> None:
        self._run, self._cell, self._kind, self._crew, self._fleet = run, cell, kind, crew, fleet
        self.host_down = False  # it may be wider than the others
        self.unasked = False  # none of the names that the user gave is in the cell
        self.shared_out = False  # other shards have some of its tests

    @property
    def widest(self) -> int:
        return max(berth.allotment.widest for berth in self._crew.berths.values())

    def _why_not(self, width: int) -> str | None:
        allotments = [berth.allotment for berth in self._crew.berths.values()]
        wirings = [(each.reach.topology, [*each.devices]) for each in allotments]
        if any(topology.choose(ids, topology.granted(width)) is not None for topology, ids in wirings):
            return None
        return f"needs {width} devices, which the wiring does not allow: {wirings[0][0].why(width)}"

    def _choose(self, listed: Sequence[Test]) -> set[str]:
        asked, everything = self._run.plan.selection.tests, {test.id for test in listed}
        chosen = everything
        if asked:
            if self._cell.suite.results and self._run.plan.selection.cells:
                asked = (*asked, "*")  # the names may be those in its result files, which only running it shows
                self._run.names_used.update(asked)
            self._run.names_used |= patterns_used(listed, asked)
            needed = any(self._cell.info.suite in other.suite.needs for other in self._run.plan.selected)
            chosen = named(listed, asked) or (everything if needed else set())
            self.unasked = not chosen and not self._crew.step_failures
        elif self._cell.only is not None:
            chosen = self._by_change(listed, self._cell.only) or everything
        return self._of_this_shard(listed, chosen).difference(self._run.options.settled.get(self._cell.name, ()))

    def _by_change(self, listed: Sequence[Test], names: Sequence[str]) -> set[str] | None:
        """None where `tests_for` cannot vouch for the change."""
        chosen = named(listed, names) | {test.id for test in listed if self._kind.enabled_by_change(test)}
        if stale := sorted(set(names) - patterns_used(listed, names)):
            why = f"names {stale[0]!r}, which matches no test"
        elif all(entry.skip for entry in self.roster().entries(listed, [t for t in listed if t.id in chosen])):
            why = "names only tests that are disabled or too wide"
        else:
            return chosen
        self._run.say_once("warning", f"{self._cell.name}: `tests_for` {why}, so all run")
        return None

    def _of_this_shard(self, listed: Sequence[Test], chosen: set[str]) -> set[str]:
        name, shard = self._cell.name, self._run.plan.selection.shard
        if shard is None or self.unasked:
            return chosen
        if name not in shard.cells:
            self._run.say_once("info", f"{name} runs whole in each shard, since another cell needs it")
            return chosen
        portion = portion_of(shard, name, listed, with_companions(listed, chosen), self._run.options.portions.get(name))
        self.shared_out = len(portion.tests) < portion.share.tests
        self._run.emit(events.CellSharded(cell=name, shares=(portion.share,)))
        by = "recorded durations" if shard.card_seconds.get(name) else "count"
        held = f"{len(portion.tests):,} of {portion.share.tests:,} tests"
        self._run.say_once("info", f"{name}: shard {shard.index}/{shard.count} has {held}, split by {by}")
        return set(portion.tests)

    def roster(self) -> Roster:
        berths = self._crew.berths.values()
        return Roster(
            cell=self._cell,
            kind=self._kind,
            widest=self.widest,
            why_not=cache(self._why_not),
            width_known=not self.host_down,
            enabled=self._run.options.enabled.get(self._cell.name, ()),
            models=sorted({device.model for berth in berths for device in berth.allotment.devices.values()}),
            warn=lambda text: self._run.say_once("warning", text),
        )

    def enrol(self, listing: Listing) -> bool:
        chosen = with_companions(listing.tests, self._choose(listing.tests))
        if self.unasked:
            return False
        roster, reaches = self.roster(), [berth.allotment.reach for berth in self._crew.berths.values()]
        entries = roster.entries(listing.tests, chosen)
        widths = {entry.width for entry in entries}
        leases_at = {width: sum(len(each.candidates(width)) // max(width, 1) for each in reaches) for width in widths}
        for width in sorted({entry.width for entry in entries if not entry.skip}):
            if all(reach.topology.granted(width) > width for reach in reaches):
                self._run.say_once("info", f"{self._cell.name}: {reaches[0].topology.why(width)}")
        self._crew.max_failures = listing.max_failures
        pins = HostAffinity(
            entries if len(reaches) > 1 else (), lambda width: self._fleet.hosts_for(self._crew.usable_berths, width)
        )
        self._crew.ledger = Ledger(self._run, roster, entries, leases_at, pins)
        return True
