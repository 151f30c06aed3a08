"""A test may skip itself because one that it depends on failed, or ran in another process. Finds those to run again."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from accelci.model import FAILURES, Attempt, Outcome
from accelci.results.verdict import Owed
from accelci.suites.base import Test

_ACROSS_FILES = "tests that name one another"


def _family(test: Test) -> str:
    """Tests of one family can pass things on inside their process."""
    return test.group or test.file


class DoubtfulSkips:
    """Owns the order in which a cell's tests skipped, failed and passed. Times here only count attempts."""

    def __init__(self, listed: Sequence[Test], asked_for: Collection[str], owed: Owed, *, repeated: bool) -> None:
        self._listed, self._asked_for, self._owed, self._repeated = listed, asked_for, owed, repeated
        self._clock = itertools.count(1)
        self._outcomes: dict[str, Outcome] = {}  # of each test's last attempt
        self._skips: dict[str, int] = {}  # tests that skipped themselves last, and when that attempt began
        self._reasons: dict[str, str] = {}  # of each test's latest skip, even if it has passed since
        self._started: dict[str, int] = {}
        self._setbacks = dict.fromkeys(owed.failed | owed.muted, 0)  # when a test last failed or was cut short
        self._passed: set[str] = set()  # since their last setback
        self._muted_crashes: set[str] = set()
        self._mended = 0  # when a test last passed after a setback
        self._checked: dict[str, int] = {}  # when a test was last sent to run after those that it may need
        self._checked_with: dict[str, set[str]] = {}  # the named tests among those

    def note_start(self, test: str) -> None:
        self._started[test] = next(self._clock)

    def note(self, test: str, attempt: Attempt, *, muted: bool) -> None:
        now, outcome = next(self._clock), attempt.outcome
        before, self._outcomes[test] = self._outcomes.get(test), outcome
        self._skips.pop(test, None)
        if outcome == "skipped" and not attempt.by_mark:
            self._reasons[test] = attempt.message
            if test not in self._passed:
                self._skips[test] = self._started.get(test, now)
        elif outcome == "passed":
            self._passed.add(test)
            if before != "passed" and (test in self._setbacks or test in self._taken_away):
                self._mended = now
        elif outcome in (*FAILURES, "not_run"):
            self._setbacks[test] = now
            self._passed.discard(test)
            if muted and outcome == "error":
                self._muted_crashes.add(test)

    def take(self) -> dict[str, str | None]:
        """The tests to run again. Those with the same group must share a process, in the order of the listing."""
        if not self._skips:
            return {}
        now, again = next(self._clock), dict[str, str | None]()
        needing: dict[str, list[str]] = {}
        for test, setback in self._latest_setbacks():
            checked, named = self._checked.get(test.id, -1), self._needed_by(test)
            tried = self._checked_with.setdefault(test.id, set())
            outdated = self._skips[test.id] < self._mended
            # One that has needed other tests before it needs them each time.
            if setback > checked or not tried.issuperset(named) or (self._repeated if checked < 0 else outdated):
                earlier = sorted(tried.intersection(self._passed).difference(named))
                self._checked[test.id], needing[test.id] = now, [*named, *earlier]
                tried.update(named)
            elif outdated:
                again[test.id] = None
            if outdated:  # only once, even if no host is left to run it
                self._skips[test.id] = now
        return again | self._with_earlier_tests(needing)

    def _latest_setbacks(self) -> Iterator[tuple[Test, int]]:
        """For each test that skipped itself, the latest setback that may be the cause, or -1."""
        of_family: dict[str, int] = {}
        for test in self._listed:
            if test.id in self._skips:
                awaited = map(self._setback_of, test.after)
                yield test, max(self._setback_of(test.id), of_family.get(_family(test), -1), *awaited)
            if family := _family(test):
                of_family[family] = max(of_family.get(family, -1), self._setback_of(test.id))

    def _setback_of(self, test: str) -> int:
        """A test that still fails is the right cause of a skip, unless it took its process with it."""
        if self._outcomes.get(test) in ("passed", "skipped") or test in self._muted_crashes:
            return self._setbacks.get(test, 0 if test in self._taken_away else -1)
        return -1

    @cached_property
    def _taken_away(self) -> set[str]:
        """In a re-run, the tests that now come without some that were before them."""
        owed, found = self._owed, set[str]()
        thinned, lacking = set[str](), set[str]()  # families
        for test in self._listed if owed.settled else ():
            family = _family(test)
            # A skip that it made among all those tests needs no second proof.
            proven = test.id in owed.skipped and family not in lacking and owed.lacked.isdisjoint(test.after)
            if test.id in owed.settled:
                thinned.update(filter(None, [family]))
            elif not proven and (family in thinned or owed.settled.intersection(test.after)):
                found.add(test.id)
            if family and test.id in owed.lacked:
                lacking.add(family)
        return found

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[str]]:
        """By file and by each name that a test of that file might call it. Whole ids stand under no file."""
        names: dict[tuple[str, str], list[str]] = {}
        for test in self._listed:
            short = test.id.rpartition("::")[2]
            for key in (
                {("", test.id), (test.file, test.id.partition("::")[2]), (test.file, short)} if test.file else ()
            ):
                names.setdefault(key, []).append(test.id)
        return names

    @cached_property
    def _by_id(self) -> dict[str, Test]:
        return {test.id: test for test in self._listed}

    def _needed_by(self, test: Test) -> list[str]:
        """Those that its skip names, those that their skips have named, and so on."""
        found, queue = {test.id}, [test.id]
        for each in queue:  # grows as it goes
            queue += (more := sorted({*self._named_by(self._by_id[each])} - found))
            found.update(more)
        return queue[1:]

    def _named_by(self, test: Test) -> list[str]:
        """The other tests that a skip's reason names, where they give it no right to skip."""
        words = re.findall(r"[\w/.:-]*\w(?:\[\S*\])?", self._reasons.get(test.id, ""))
        found = (other for word in words for file in ("", test.file) for other in self._by_name.get((file, word), ()))
        return [other for other in found if other in self._passed or other not in self._outcomes]

    def _with_earlier_tests(self, needing: dict[str, list[str]]) -> dict[str, str | None]:
        by_id = self._by_id
        wanted = [*needing, *(other for named in needing.values() for other in named)]
        crossing = {
            _family(by_id[each])
            for test, named in needing.items()
            for other in named
            if _family(by_id[other]) != _family(by_id[test])
            for each in (test, other)
        }
        found = set(wanted)
        for test_id in wanted:  # grows as it goes
            awaited = [other for other in by_id[test_id].after if other in by_id and other not in found]
            found.update(awaited)
            wanted += awaited
        again: dict[str, str | None] = {}
        reached: set[str] = set()  # families
        for test in reversed(self._listed) if found else ():
            family = _family(test)
            if test.id in found or (family in reached and test.id in self._asked_for):
                reached.update(filter(None, [family]))
                if self._outcomes.get(test.id) not in (*FAILURES, "not_run"):
                    # An isolated file among them would end the process that the others share.
                    crosses = family in crossing and test.group != test.file
                    again[test.id] = _ACROSS_FILES if crosses else family or None
        return again
