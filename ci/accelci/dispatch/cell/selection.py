"""From a cell's listing to the tests that this run owes an outcome: by name, by change, by shard and by width."""

import hashlib
import itertools
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import PurePath

from accelci import events
from accelci.causes import Cause, Why
from accelci.config.settings import NameList
from accelci.dispatch.cell.by_use import ChoiceByUse
from accelci.dispatch.cell.node_rules import NodeRules
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.model import ARGUMENTS, Attempt, Scope, Shard, SkipReason
from accelci.names import NamePatterns, path_in
from accelci.plan.cells import Cell
from accelci.plan.shards import select_shard
from accelci.results.verdict import Owed
from accelci.suites.base import Kind, Listing, Test, applies_to
from accelci.suites.narrowing import narrowing_variable


@dataclass(frozen=True, kw_only=True, slots=True)
class SelectedTest:
    """A test of this run, with what the suite's settings say of it."""

    test: Test
    width: int
    muted: bool
    skip: tuple[SkipReason, Cause] | None
    nodes: int = 1


def named(tests: Sequence[Test], patterns: Collection[str]) -> set[str]:
    """An exact id means that test alone, even where it holds a `*` or a `?`."""
    ids = {test.id for test in tests}
    loose = NamePatterns(pattern for pattern in patterns if pattern not in ids)
    return ids.intersection(patterns) | {test.id for test in tests if loose.matching(test.id)}


def _patterns_used(tests: Sequence[Test], patterns: Collection[str]) -> set[str]:
    indexed = NamePatterns(patterns)
    return {pattern for test in tests for pattern in indexed.matching(test.id)}


def _with_companions(tests: Sequence[Test], chosen: Collection[str], *, earlier: bool = False) -> list[Test]:
    """With `earlier`, also the tests that they only wait for."""
    by_id, found = {test.id: test for test in tests}, set(chosen)
    queue = [test for test in tests if (test.brings or test.requires or test.after) and test.id in found]
    for test in queue:  # grows as it goes
        more = {*test.brings, *test.requires, *(test.after if earlier else ())}.intersection(by_id) - found
        found |= more
        queue += map(by_id.__getitem__, more)
    return [test for test in tests if test.id in found]


def _owed(run: RunState, cell: Cell) -> Owed:
    asked = run.plan.selection
    return run.options.owed.get(cell.name) or Owed(scope=Scope(names=asked.tests, changed_since=asked.changed_since))


def scope_of(cell: Cell, asked: Scope, shard: Shard | None, variable: str) -> Scope:
    value = "\0".join([cell.inherited.get(variable, ""), *cell.typed_args]).encode(errors="surrogateescape")
    variable = ARGUMENTS if cell.typed_args else variable
    return Scope(
        names=asked.names,
        changed_since=None if asked.names else asked.changed_since,
        shard=(shard.index, shard.count) if shard and cell.name in shard.cells else None,
        variable=variable,
        value=hashlib.sha256(value).hexdigest()[:16] if variable else "",
    )


def announce_scope(run: RunState, cell: Cell) -> None:
    """Where the command line does not tell it. A session that never gets to its listing owes this, and no more."""
    if (variable := narrowing_variable(cell.inherited)) or cell.typed_args or cell.name in run.options.owed:
        scope = scope_of(cell, _owed(run, cell).scope, run.plan.selection.shard, variable)
        run.emit(events.CellScoped(cell=cell.name, scope=scope))


def only_paths(run: RunState, cell: Cell) -> list[str]:
    """All that need be collected, where each name that the cell is asked for has a path."""
    names = _owed(run, cell).scope.names
    if _is_needed(run, cell) or not all(name in cell.named_paths for name in names):
        return []
    return sorted({path for name in names for path in cell.named_paths[name]})


def _is_needed(run: RunState, cell: Cell) -> bool:
    others = (other for other in run.plan.cells if other.info.selected or other.name in run.options.put_off)
    return any(cell.info.suite in other.suite.needs for other in others)


class TestSelector:
    """Owns a cell's listing. Decides which of its tests this run takes, how wide each is, and which are skipped."""

    def __init__(self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets, listing: Listing) -> None:
        self._run, self.cell, self.kind, self.targets, self.listed = run, cell, kind, targets, listing.tests
        self._narrowed_by = listing.narrowed_by
        self.owed = _owed(run, cell)
        self.by_use = ChoiceByUse(run, cell, kind, targets, listing)
        self.partial = False  # other shards have some of its tests
        self._widest, self._widths = targets.widest, NamePatterns(cell.suite.widths)
        self._models = sorted({device.model for at in targets.all for device in at.eligible.devices.values()})
        self._wiring_against = cache(self._find_wiring_against)
        self._node_rules = NodeRules(cell, targets, listing.tests)
        if run.options.in_order and not _is_needed(run, cell):
            self.listed = self._in_order(self.owed.scope.names)

    def _in_order(self, names: Sequence[str]) -> list[Test]:
        """The listing, with the named tests first and as one group."""
        left, first = {test.id: test for test in self.listed}, list[Test]()
        for name in names:
            chosen = [name] if name in left else [*filter(self.named([name]).__contains__, left)]
            first += (replace(left.pop(test), group="in order", widens=True) for test in chosen)
        return [*first, *left.values()]

    @cached_property
    def matched(self) -> set[str]:
        """Those of the user's names that match any of its tests."""
        asked = self._run.plan.selection
        if self.cell.suite.results and asked.cells:
            return set(asked.tests)  # the names may be those in its result files, which only running it shows
        by_path = (name for name, ids in self._as_ids.items() if _patterns_used(self.listed, ids))
        return _patterns_used(self.listed, asked.tests).union(by_path)

    @cached_property
    def asked_for(self) -> set[str]:
        """By the names that the user gave, or else by the change."""
        run, cell, scope = self._run, self.cell, self.owed.scope
        everything = {test.id for test in self.listed}
        if run.plan.selection.tests:
            run.names_used |= self.matched
            run.tests_listed |= everything
        if not scope.names:
            return self._by_change(cell.only) or everything if scope.changed_since and cell.only else everything
        if cell.suite.results and self.matched:
            return everything
        return self.named(scope.names) or (everything if _is_needed(self._run, self.cell) else set())

    @cached_property
    def _as_ids(self) -> dict[str, list[str]]:
        """By name, what it is among the ids. Those start at pytest's root folder, which need not be the user's."""
        files = {test.file: test.id.partition("::")[0] for test in self.listed if test.file and self.cell.named_paths}
        within = {PurePath(posixpath.relpath(file, self.kind.suite.source)): start for file, start in files.items()}
        return {
            name: [
                start + name.removeprefix(path_in(name))
                for file, start in within.items()
                if any(file.is_relative_to(path) or path == "." for path in paths)
            ]
            for name, paths in self.cell.named_paths.items()
        }

    def named(self, names: Collection[str]) -> set[str]:
        return named(self.listed, {*names, *(each for name in names for each in self._as_ids.get(name, ()))})

    def is_only_needed(self) -> bool:
        """Whether the cell runs because another needs it, and was not asked for itself."""
        asked, info = self._run.plan.selection, self.cell.info
        if not _is_needed(self._run, self.cell):
            return False
        if asked.tests:
            return not self.named(asked.tests)
        return bool(asked.suites or asked.cells) and info.suite not in asked.suites and info.name not in asked.cells

    def _by_change(self, names: Sequence[str]) -> set[str] | None:
        """None where `tests_for` cannot be trusted for this change."""
        listed = self.listed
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
        # The shards are split first, so that they fit together even where their jobs have different records.
        ours = self.by_use.narrow(self._of_this_shard(self.asked_for), self._skipped)
        # The tests in a result file can run again only through their command.
        chosen = ours if self.cell.suite.results else ours - self.owed.settled
        matched, carries = tuple(sorted(self.matched)), len(chosen) < len(ours)
        self._run.emit(events.CellScoped(cell=self.cell.name, scope=self._scope(), matched=matched, carries=carries))
        entries = self.describe(_with_companions(self.listed, chosen))
        topologies = [target.eligible.reach.topology for target in self.targets.all]
        for width in sorted({entry.width for entry in entries if not entry.skip}):
            if all(topology.granted(width) > width for topology in topologies):
                self._run.notify("info", f"{self.cell.name}: {topologies[0].why(width)}")
        return entries

    def _skipped(self) -> set[str]:
        return {entry.test.id for entry in self.describe(self.listed) if entry.skip}

    def _scope(self) -> Scope:
        is_all = 0 < len(self.listed) == len(self.asked_for) and not self.kind.only_paths and not self.by_use.left_out
        asked = Scope() if is_all else self.owed.scope
        if paths := self._run.plan.paths:  # no workflow says what the whole is
            asked = replace(self.owed.scope, names=self.owed.scope.names or paths)
        return scope_of(self.cell, asked, self._run.plan.selection.shard, self._narrowed_by)

    def with_companions(self, names: Collection[str], *, earlier: bool = False) -> list[Test]:
        return _with_companions(self.listed, names, earlier=earlier)

    def _of_this_shard(self, chosen: set[str]) -> set[str]:
        run, name, shard = self._run, self.cell.name, self._run.plan.selection.shard
        if shard is None:
            return chosen
        if name not in shard.cells:
            run.notify("info", f"{name} runs whole in each shard, since another cell needs it")
            return chosen
        tests = _with_companions(self.listed, chosen)
        share, ours = select_shard(shard, name, self.listed, tests, run.options.shard_tests.get(name))
        self.partial = len(ours) < share.tests
        run.emit(events.CellSharded(cell=name, shares=(share,), partial=self.partial))
        by = "recorded durations" if shard.card_seconds.get(name) else "count"
        held = f"{len(ours):,} of {share.tests:,} tests"
        if share.tests:
            run.notify("info", f"{name}: shard {shard.index}/{shard.count} has {held}, split by {by}")
        return set(ours)

    def describe(self, tests: Sequence[Test]) -> list[SelectedTest]:
        suite = self.cell.suite
        disabled = self._named_in(suite.disable, self.listed, warn=True)
        muted = self._named_in(suite.mute, self.listed, warn=not suite.results)
        return [self._describe(test, disabled.get(test.id), test.id in muted) for test in tests]

    def is_muted(self, test_id: str) -> bool:
        return bool(self._named_in(self.cell.suite.mute, [Test(id=test_id)], warn=False))

    def leases_at_once(self, width: int) -> int:
        return sum(len(at.eligible.reach.candidates(width)) // max(width, 1) for at in self.targets.all)

    def _own_width(self, test: Test) -> int:
        suite, widest, width_known = self.cell.suite, self._widest, not self.targets.host_down
        if (nodes := test.nodes or suite.nodes) > 1:
            widest = self._node_rules.widest(nodes)
        override = suite.widths and self._widths.matching(test.id)
        asked = suite.widths[override[0]] if override else suite.devices if test.width is None else test.width
        width = widest if asked == "all" else asked
        if test.stages and width_known and not override:
            width = max(itertools.takewhile(lambda stage: stage <= widest, test.stages), default=width)
        return width

    def _fits(self, width: int) -> bool:
        return width <= self._widest and not self._wiring_against(width)

    @cached_property
    def _group_widths(self) -> dict[str | None, int]:
        """Of each group that is not parted by width, that of its widest test that can run."""
        widths: dict[str | None, int] = {}
        for test in self.listed:
            if test.widens and not test.result and self._fits(width := self._own_width(test)):
                widths[test.group] = max(widths.get(test.group, 0), width)
        return widths

    def _describe(self, test: Test, disabled_by: str | None, muted: bool) -> SelectedTest:
        cell, widest, width_known = self.cell, self._widest, not self.targets.host_down
        width = self._own_width(test)
        if test.widens and self._fits(width):
            width = self._group_widths.get(test.group, width)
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
        entry = SelectedTest(test=test, width=width, muted=muted, skip=skip)
        return entry if (nodes := test.nodes or cell.suite.nodes) == 1 else self._on_several_hosts(entry, nodes)

    def _on_several_hosts(self, entry: SelectedTest, nodes: int) -> SelectedTest:
        rules, test = self._node_rules, entry.test
        entry = replace(entry, nodes=nodes, width=rules.width(entry.width))
        if entry.skip or test.result:
            return entry
        if cause := rules.why_too_large(nodes, entry.width):
            return replace(entry, skip=("too_wide", cause))
        if why := rules.why_refused(test):
            return replace(entry, test=replace(test, result=Attempt(outcome="error", message=why)))
        return entry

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
            for pattern in names.patterns if warn and not (self.kind.only_paths or self.cell.typed_args) else ():
                if pattern not in used:
                    self._warn(Why.ENTRY_MATCHES_NOTHING(name=repr(pattern), list=names.origin))
        return found

    def _warn(self, cause: Cause) -> None:
        self._run.notify("warning", Why.IN_CELL(cause, cell=self.cell.name))
