"""Which results stand where several sessions have run one cell. `rerun`, `merge`, shards and `--with` all ask here."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from accelci.model import FAILURES, CellResult, Outcome, RunInfo, Scope, Session, Share, TestResult

_Item = TypeVar("_Item")

COLLECTION_OF = "collection: "  # how the step of a file that could not be collected is named

# A skip goes before a pass, since it can be a new skip.
_SHOWN_FIRST: tuple[Outcome, ...] = ("error", "failed", "not_run", "flaky", "skipped", "passed")


def oldest_first(items: Iterable[_Item], start_of: Callable[[_Item], RunInfo | Session]) -> list[_Item]:
    """By the hosts' clocks, but those of one workflow run share their places out by attempt: clocks can be wrong."""
    by_clock = sorted(items, key=lambda item: start_of(item).started)
    attempts: dict[int | None, deque[_Item]] = defaultdict(deque)
    for item in sorted(by_clock, key=lambda item: start_of(item).actions_attempt or 0):
        attempts[start_of(item).actions_run].append(item)
    return [attempts[start_of(item).actions_run].popleft() for item in by_clock]


def _includes(wide: Scope, narrow: Scope) -> bool:
    """Shards aside."""
    return (
        (not wide.names or bool(narrow.names and set(narrow.names) <= set(wide.names)))
        and wide.changed_since in (None, narrow.changed_since)
        and (not wide.variable or (wide.variable, wide.value) == (narrow.variable, narrow.value))
    )


def _is_wider(wide: Scope, narrow: Scope) -> bool:
    return _includes(wide, narrow) and not _includes(narrow, wide)


def _has_whole_split(shares: Iterable[Share]) -> bool:
    indexes: dict[Share, set[int]] = defaultdict(set)
    for share in shares:
        indexes[replace(share, index=0)].add(share.index)
    return any(len(held) == split.count for split, held in indexes.items())


def covers(sessions: Iterable[Session], scope: Scope) -> bool:
    """Whether these sessions together have listed every test of that scope."""
    wide = [session for session in sessions if session.listed and _includes(session.scope, scope)]
    if any(session.scope.shard in (None, scope.shard) for session in wide):
        return True
    return _has_whole_split(share for session in wide for share in session.shares)


def skipped_itself(test: TestResult) -> bool:
    """As it ran, so that another test may be the cause."""
    return test.outcome == "skipped" and any(not attempt.by_mark for attempt in test.attempts[-1:])


def has_shared_failure(test: TestResult) -> bool:
    return test.outcome in FAILURES and any(attempt.shared_teardown for attempt in test.attempts)


def evidence_of(cell: CellResult) -> Iterator[TestResult]:
    """All that a further `combine` needs."""
    return (test for test in (*cell.tests, *cell.duplicates, *cell.replaced) if not test.implied)


def combine(inputs: Sequence[CellResult]) -> CellResult:
    """The evidence of all inputs, sorted into what stands and what does not. It has no verdict until it is judged.

    It drops only what can never matter again, so a chain of merges agrees with one merge.
    """
    copies = sorted((session for cell in inputs for session in cell.sessions), key=lambda each: each.listed)
    sessions = _Sessions(oldest_first({session.run: session for session in copies}.values(), lambda each: each))
    by_id: dict[tuple[bool, str], dict[str | None, TestResult]] = defaultdict(dict)
    for test in (test for cell in inputs for test in evidence_of(cell)):
        rivals = by_id[test.step, test.id]
        if test.session not in rivals or rivals[test.session].outcome == "not_run":
            rivals[test.session] = test
    standing = {key: sessions.standing(rivals.values()) for key, rivals in by_id.items() if not key[0]}
    sessions.note_results(test for tests in standing.values() for test in tests)
    replaced = [
        test
        for key, left in standing.items()
        if len(left) < len(by_id[key])
        for test in by_id[key].values()
        if test not in left and not any(sessions.outdates(new, test) for new in by_id[key].values())
    ]
    still_matter = {test.session for test in replaced}
    shown: list[TestResult] = []
    duplicates: list[TestResult] = []
    for key, rivals in by_id.items():
        left = [step for step in rivals.values() if not sessions.settle(step)] if key[0] else standing[key]
        if key[0]:
            replaced += (step for step in rivals.values() if step not in left and step.session in still_matter)
        if len(left) > 1:
            left = sorted(left, key=lambda test: (_SHOWN_FIRST.index(test.outcome), -sessions.place_of(test)))
        shown += left[:1]
        duplicates += left[1:]
    versions: dict[str, dict[str, str]] = {}
    for host, found in (pair for cell in inputs for pair in cell.versions.items()):
        versions[host] = versions.get(host, {}) | found
    return CellResult(
        name=inputs[-1].name,
        tests=tuple(shown),
        duplicates=tuple(duplicates),
        replaced=tuple(replaced),
        sessions=tuple(sessions.all),
        versions=versions,
    )


class _Sessions:
    """Owns the sessions of one cell, oldest first, and decides what each may replace or clear of another."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        self.all = sessions
        self._places: dict[str | None, int] = {session.run: place for place, session in enumerate(sessions)}
        self._listed_scopes = {session.scope for session in sessions if session.listed}
        self._after = cache(self._find_later)
        self._with_results: set[int] = set()
        self._with_passes: set[int] = set()

    def place_of(self, test: TestResult) -> int:
        return self._places.get(test.session, len(self.all) - 1)

    def _find_later(self, place: int) -> dict[int, Session]:
        """Those that may overrule it, by place. Two shards of one run are no second try of each other."""
        job = self.all[place].job
        return {
            at: later
            for at, later in enumerate(self.all)
            if at > place and not (job and later.job and later.job != job and later.job[1] == job[1])
        }

    def standing(self, rivals: Collection[TestResult]) -> list[TestResult]:
        """Of one test's results."""
        if len(rivals) == 1:
            return [*rivals]
        results = [test for test in rivals if test.outcome != "not_run"]
        if not (counted := [test for test in results if not self._lacked_context(test)]):
            unrun = (test for test in rivals if test.outcome == "not_run")
            if owed := [test for test in unrun if not any(self._answers(skip, test) for skip in results)]:
                return [max(owed, key=self.place_of)]
        results = counted or results
        return [old for old in results if not any(self._replaces(new, old) for new in results)]

    def _scope_of(self, test: TestResult) -> Scope:
        return self.all[self.place_of(test)].scope

    def _lacked_context(self, test: TestResult) -> bool:
        """It skipped itself among fewer tests than another session had, so it may only have missed one of them."""
        return skipped_itself(test) and any(_is_wider(other, self._scope_of(test)) for other in self._listed_scopes)

    def _answers(self, result: TestResult, unrun: TestResult) -> bool:
        return not (skipped_itself(result) and _is_wider(self._scope_of(unrun), self._scope_of(result)))

    def _replaces(self, new: TestResult, old: TestResult) -> bool:
        if self.place_of(new) not in self._after(self.place_of(old)):
            return False
        if new.outcome == "skipped":
            return old.outcome in ("passed", "skipped")
        return not has_shared_failure(old) or self._ran_again(self.place_of(old))

    def outdates(self, new: TestResult, old: TestResult) -> bool:
        """Whether `old` can never stand again, nor replace anything that `new` does not, whatever is merged later."""
        if new.outcome == "not_run":
            return False
        as_wide = _includes(self._scope_of(new), self._scope_of(old))
        if old.outcome == "not_run":
            return as_wide or not skipped_itself(new)
        as_strong = new.outcome != "skipped" or (old.outcome == "skipped" and not skipped_itself(new))
        as_strong |= as_wide and skipped_itself(old)
        same_job = self.all[self.place_of(new)].job in (None, self.all[self.place_of(old)].job)
        return as_strong and same_job and self._replaces(new, old)

    def _ran_again(self, place: int) -> bool:
        return covers((session for session in self._after(place).values() if session.complete), self.all[place].scope)

    def note_results(self, standing: Iterable[TestResult]) -> None:
        for test in standing:
            if test.outcome != "not_run":
                self._with_results.add(self.place_of(test))
            if test.outcome in ("passed", "flaky"):
                self._with_passes.add(self.place_of(test))

    def settle(self, step: TestResult) -> bool:
        """Whether other sessions have made up for a step that failed, or that nobody saw end."""
        place = self.place_of(step)
        session = self.all[place]
        if step.outcome == "not_run" and place not in self._with_results:
            return covers((other for other in self.all if other is not session), session.scope)
        if not session.listed or step.id.startswith(COLLECTION_OF):
            return covers(self._after(place).values(), session.scope)
        return self._ran_again(place) and place not in self._with_passes
