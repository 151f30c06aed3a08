"""From a cell's listing to the tests that this run owes an outcome: selection, widths, disabled and muted tests."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from accelci.config.settings import NameList
from accelci.model import SkipReason
from accelci.names import first_match, matches
from accelci.plan.cells import Cell
from accelci.suites.base import Kind, Test, holds_on


@dataclass(frozen=True, kw_only=True, slots=True)
class SelectedTest:
    test: Test
    width: int
    muted: bool
    skip: tuple[SkipReason, str] | None


def named(tests: Sequence[Test], patterns: Collection[str]) -> set[str]:
    """An exact id means that test alone, even where it holds a `*` or a `?`."""
    ids = {test.id for test in tests}
    loose = [pattern for pattern in patterns if pattern not in ids]
    return ids.intersection(patterns) | {test.id for test in tests if first_match(loose, test.id)}


def patterns_used(tests: Sequence[Test], patterns: Collection[str]) -> set[str]:
    return {pattern for pattern in patterns if any(matches(pattern, test.id) for test in tests)}


def with_companions(tests: Sequence[Test], chosen: set[str]) -> list[Test]:
    by_id = {test.id: test for test in tests}
    queue = [test.id for test in tests if (test.brings or test.requires) and test.id in chosen]
    for test_id in queue:
        more = {*by_id[test_id].brings, *by_id[test_id].requires}.intersection(by_id) - chosen
        chosen = chosen | more if more else chosen
        queue += more
    return [test for test in tests if test.id in chosen]


@dataclass(frozen=True, kw_only=True)
class Roster:
    cell: Cell
    kind: Kind
    widest: int  # counts sick and busy cards
    why_not: Callable[[int], str | None]  # the wiring's reason against a width that the count would allow
    width_known: bool  # False where a host is down, which may be wider
    enabled: Collection[str]  # whatever `disable` says
    models: Sequence[str]
    warn: Callable[[str], None]

    def entries(self, listed: Sequence[Test], chosen: Sequence[Test]) -> list[SelectedTest]:
        disabled = self._listed_in(self.cell.suite.disable, listed, warn=True)
        muted = self._listed_in(self.cell.suite.mute, listed, warn=not self.cell.suite.results)
        return [self._entry(test, disabled.get(test.id), test.id in muted) for test in chosen]

    def is_muted(self, test_id: str) -> bool:
        return bool(self._listed_in(self.cell.suite.mute, [Test(id=test_id)], warn=False))

    def _entry(self, test: Test, disabled_by: str | None, muted: bool) -> SelectedTest:
        suite = self.cell.suite
        override = suite.widths and first_match(suite.widths, test.id)
        asked = suite.widths[override] if override else suite.devices if test.width is None else test.width
        width = self.widest if asked == "all" else asked
        if test.stages and self.width_known and not override:
            width = max(itertools.takewhile(lambda stage: stage <= self.widest, test.stages), default=width)
        skip: tuple[SkipReason, str] | None = None
        if disabled_by and test.id not in self.enabled and not self.kind.enabled_by_change(test):
            skip = "disabled", f"disabled by {'the suite' if disabled_by == 'disable' else disabled_by}"
        elif width > self.widest and self.width_known and test.result is None:
            skip = "too_wide", f"needs {width} devices, and runner {self.cell.info.runner} has {self.widest}"
        elif self.width_known and test.result is None and (why := self.why_not(width)):
            skip = "too_wide", why
        return SelectedTest(test=replace(test, width=width), width=width, muted=muted, skip=skip)

    def _listed_in(self, lists: Sequence[NameList], tests: Sequence[Test], *, warn: bool) -> dict[str, str]:
        """By test, the list that names it."""
        found: dict[str, str] = {}
        for names in lists:
            for pattern in names.patterns if holds_on(names, self.models) else ():
                matched = [test.id for test in tests if self.kind.names(pattern, test)]
                found.update(dict.fromkeys(matched, names.origin))
                if warn and not matched:
                    self.warn(f"{self.cell.name}: the entry {pattern!r} of {names.origin} matches no test")
        return found
