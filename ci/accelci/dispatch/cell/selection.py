"""From a cell's listing to the tests that this run owes an outcome: by name, by change, by shard and by width."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from accelci import events
from accelci.causes import Cause, Why
from accelci.config.settings import NameList
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.model import SkipReason
from accelci.names import NamePatterns
from accelci.plan.cells import Cell
from accelci.plan.shards import select_shard
from accelci.suites.base import Kind, Test, applies_to


@dataclass(frozen=True, kw_only=True, slots=True)
class SelectedTest:
    """A test of this run, with what the suite's settings say of it."""

    test: Test
    width: int
    muted: bool
    skip: tuple[SkipReason, Cause] | None


def named(tests: Sequence[Test], patterns: Collection[str]) -> set[str]:
    """An exact id means that test alone, even where it holds a `*` or a `?`."""
    ids = {test.id for test in tests}
    loose = NamePatterns(pattern for pattern in patterns if pattern not in ids)
    return ids.intersection(patterns) | {test.id for test in tests if loose.matching(test.id)}


def _patterns_used(tests: Sequence[Test], patterns: Collection[str]) -> set[str]:
    indexed = NamePatterns(patterns)
    return {pattern for test in tests for pattern in indexed.matching(test.id)}


def _with_companions(tests: Sequence[Test], chosen: set[str]) -> list[Test]:
    by_id = {test.id: test for test in tests}
    queue = [test.id for test in tests if (test.brings or test.requires) and test.id in chosen]
    for test_id in queue:
        more = {*by_id[test_id].brings, *by_id[test_id].requires}.intersection(by_id) - chosen
        chosen = chosen | more if more else chosen
        queue += more
    return [test for test in tests if test.id in chosen]


class TestSelector:
    """Owns a cell's listing. Decides which of its tests this run takes, how wide each is, and which are skipped."""

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets, listed: Sequence[Test]) -> None:
        self._run, self.cell, self.kind, self.targets, self._listed = run, cell, kind, targets, listed
        self.partial = False  # other shards have some of its tests
        self._widest, self._widths = targets.widest, NamePatterns(cell.suite.widths)
        self._models = sorted({device.model for at in targets.all for device in at.eligible.devices.values()})
        self._wiring_against = cache(self._find_wiring_against)

    @cached_property
    def asked_for(self) -> set[str]:
        """By the names that the user gave, or else by the change."""
        plan, cell, listed = self._run.plan, self.cell, self._listed
        names, everything = plan.selection.tests, {test.id for test in listed}
        if not names:
            return everything if cell.only is None else self._by_change(cell.only) or everything
        if cell.suite.results and plan.selection.cells:
            names = (*names, "*")  # the names may be those in its result files, which only running it shows
            self._run.names_used.update(names)
        self._run.names_used |= _patterns_used(listed, names)
        return named(listed, names) or (everything if self._is_needed else set())

    @property
    def _is_needed(self) -> bool:
        return any(self.cell.info.suite in other.suite.needs for other in self._run.plan.selected)

    def is_only_needed(self, tests: Sequence[Test]) -> bool:
        """Whether the cell runs because another needs it, and was not asked for itself."""
        asked, info = self._run.plan.selection, self.cell.info
        if not self._is_needed:
            return False
        if asked.tests:
            return not named(tests, asked.tests)
        return bool(asked.suites or asked.cells) and info.suite not in asked.suites and info.name not in asked.cells

    def _by_change(self, names: Sequence[str]) -> set[str] | None:
        """None where `tests_for` cannot be trusted for this change."""
        listed = self._listed
        chosen = named(listed, names) | {test.id for test in listed if self.kind.enabled_by_change(test)}
        if stale := sorted(set(names) - _patterns_used(listed, names)):
            self._warn(Why.TESTS_FOR_STALE(name=repr(stale[0])))
        elif all(entry.skip for entry in self.describe([test for test in listed if test.id in chosen])):
            self._warn(Why.TESTS_FOR_SKIPPED())
        else:
            return chosen
        return None

    def select(self) -> list[SelectedTest]:
        """Those asked for that are in this shard and have no earlier result, with the tests that they need."""
        chosen = self._of_this_shard(self.asked_for).difference(self._run.options.settled.get(self.cell.name, ()))
        entries = self.describe(_with_companions(self._listed, chosen))
        topologies = [target.eligible.reach.topology for target in self.targets.all]
        for width in sorted({entry.width for entry in entries if not entry.skip}):
            if all(topology.granted(width) > width for topology in topologies):
                self._run.notify("info", f"{self.cell.name}: {topologies[0].why(width)}")
        return entries

    def _of_this_shard(self, chosen: set[str]) -> set[str]:
        run, name, shard = self._run, self.cell.name, self._run.plan.selection.shard
        if shard is None:
            return chosen
        if name not in shard.cells:
            run.notify("info", f"{name} runs whole in each shard, since another cell needs it")
            return chosen
        tests = _with_companions(self._listed, chosen)
        ours = select_shard(shard, name, self._listed, tests, run.options.shard_tests.get(name))
        self.partial = len(ours.tests) < ours.share.tests
        run.emit(events.CellSharded(cell=name, shares=(ours.share,)))
        by = "recorded durations" if shard.card_seconds.get(name) else "count"
        held = f"{len(ours.tests):,} of {ours.share.tests:,} tests"
        run.notify("info", f"{name}: shard {shard.index}/{shard.count} has {held}, split by {by}")
        return set(ours.tests)

    def describe(self, tests: Sequence[Test]) -> list[SelectedTest]:
        suite = self.cell.suite
        disabled = self._named_in(suite.disable, self._listed, warn=True)
        muted = self._named_in(suite.mute, self._listed, warn=not suite.results)
        return [self._describe(test, disabled.get(test.id), test.id in muted) for test in tests]

    def is_muted(self, test_id: str) -> bool:
        return bool(self._named_in(self.cell.suite.mute, [Test(id=test_id)], warn=False))

    def leases_at_once(self, width: int) -> int:
        return sum(len(at.eligible.reach.candidates(width)) // max(width, 1) for at in self.targets.all)

    def _describe(self, test: Test, disabled_by: str | None, muted: bool) -> SelectedTest:
        cell, suite, widest, width_known = self.cell, self.cell.suite, self._widest, not self.targets.host_down
        override = suite.widths and self._widths.matching(test.id)
        asked = suite.widths[override[0]] if override else suite.devices if test.width is None else test.width
        width = widest if asked == "all" else asked
        if test.stages and width_known and not override:
            width = max(itertools.takewhile(lambda stage: stage <= widest, test.stages), default=width)
        skip: tuple[SkipReason, Cause] | None = None
        enabled = self._run.options.enabled.get(cell.name, ())
        if disabled_by and test.id not in enabled and not self.kind.enabled_by_change(test):
            cause = Why.DISABLED_BY_SUITE() if disabled_by == "disable" else Why.DISABLED_BY_LIST(list=disabled_by)
            skip = "disabled", cause
        elif width_known and test.result is None:
            if width > widest:
                skip = "too_wide", Why.TOO_WIDE(width=width, runner=cell.info.runner, widest=widest)
            elif wiring := self._wiring_against(width):
                skip = "too_wide", wiring
        return SelectedTest(test=test, width=width, muted=muted, skip=skip)

    def _find_wiring_against(self, width: int) -> Cause | None:
        wirings = [(at.eligible.reach.topology, [*at.eligible.devices]) for at in self.targets.all]
        if any(topology.choose(ids, topology.granted(width)) is not None for topology, ids in wirings):
            return None
        return Why.WIRING(width=width, rule=wirings[0][0].why(width))

    def _named_in(self, lists: Sequence[NameList], tests: Sequence[Test], *, warn: bool) -> dict[str, str]:
        """By test, the list that names it."""
        found: dict[str, str] = {}
        for names in (names for names in lists if applies_to(names, self._models)):
            used: set[str] = set()
            for test in tests:
                if entries := self.kind.entries_for(names, test.id):
                    found[test.id] = names.origin
                    used.update(entries)
            for pattern in names.patterns if warn else ():
                if pattern not in used:
                    self._warn(Why.ENTRY_MATCHES_NOTHING(name=repr(pattern), list=names.origin))
        return found

    def _warn(self, cause: Cause) -> None:
        self._run.notify("warning", Why.IN_CELL(cause, cell=self.cell.name))
