"""Which of a cell's listed tests a change selects, each with the reason."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.causes import Cause, Why
from accelci.masking.mask import MASK
from accelci.model import Score, TestChoice
from accelci.names import NamePatterns
from accelci.plan.impact.files import CHANGED_TEST, DIRECT, FAILED_LATELY, INDIRECT, OTHER, ChangedFile, effects_of
from accelci.plan.impact.graph import UsageGraph
from accelci.plan.impact.state import earlier_writers, later_readers
from accelci.results.usage import RecordedTest, bits_in
from accelci.suites.base import Test


class Reason(NamedTuple):
    """Why a test runs. Those of a lower rank are likelier to fail."""

    rank: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Impact:
    """What a change means for the tests of a record."""

    why_whole: Cause | None = None
    reasons: Mapping[str, Reason] = field(default_factory=dict)  # by test
    rules: Mapping[str, str] = field(default_factory=dict)  # each name that a written rule gives, with the file
    importers: Mapping[str, Collection[str]] = field(default_factory=dict)  # by changed module: the tests that load it
    writers: Mapping[str, Collection[str]] = field(default_factory=dict)  # by test: earlier ones that it may need


def impact_of(
    graph: UsageGraph, files: Sequence[ChangedFile], rules: Mapping[str, Sequence[str]], *, builds: bool = False
) -> Impact:
    """`rules` has the files that the suite's own rules account for, each with the names of its tests."""
    causes, reasons, importers, touched = [], dict[str, Reason](), {}, 0

    def select(tests: Iterable[str], reason: Reason) -> None:
        reasons.update((test, reason) for test in tests if test not in reasons or reason.rank < reasons[test].rank)

    users = graph.tests_using
    for file in files:
        for effect in effects_of(file, graph, builds=builds):
            if not isinstance(effect, Cause):
                tests = users(effect.bits, effect.unless, while_running=effect.while_running)
                select(tests, Reason(effect.rank, effect.reason))
                touched |= 0 if effect.unless or effect.while_running else effect.bits
            elif file.path not in rules:
                causes.append(effect)
        # Such as a doctest, or a check of the file's style.
        ran = graph.bits(file.path, "function")
        own = (test for test in users(graph.bits(file.path, "own")) if not graph.tests[test] & ran)
        select(own, Reason(CHANGED_TEST, "its file has changed"))
        importers[file.path] = users(graph.bits(file.path, "module"))
    if any(file.path not in rules for file in files):
        for program in graph.paths("blind"):
            select(users(graph.bits(program, "blind")), Reason(OTHER, f"it starts {program}, which cannot be watched"))
        # A module's import runs once, but what it got from such a program stays.
        for number in bits_in(graph.all_of("blind")):
            for module in graph.with_importers(graph.imported_with(1 << number)):
                reason = Reason(OTHER, f"an import starts {graph.uses[number].path}, which cannot be watched")
                select(users(graph.bits_of_modules([module])), reason)
    for test, state in later_readers(graph, [*reasons], touched):
        reasons[test] = Reason(INDIRECT, f"it may read what another test leaves in {state.name}")
    named = {name: path for path, names in rules.items() for name in names}
    why_whole, writers = next(iter(causes), None), earlier_writers(graph)
    return Impact(why_whole=why_whole, reasons=reasons, rules=named, importers=importers, writers=writers)


@dataclass(frozen=True, kw_only=True)
class Selector:
    """All that is known of a cell before its listing."""

    impact: Impact
    applies: bool  # False where all tests run, and the choice is only scored
    orders: bool = False  # whether likely failures go first
    commit: str | None = None  # the record's
    recorded: Mapping[str, RecordedTest] = field(default_factory=dict)
    environment: Mapping[str, Collection[str]] = field(default_factory=dict)
    libraries: Mapping[str, Collection[int]] = field(default_factory=dict)
    failed_lately: Collection[str] = ()
    kept: Collection[str] = ()  # the tests of the run that this one repeats
    settled: TestChoice | None = None  # that run's choice, where the source is the same
    score: Score = field(default_factory=Score)

    def choose(
        self,
        tests: Sequence[Test],
        listed: Sequence[Test],
        found: Iterable[tuple[str, str]],
        libraries: Mapping[str, int],
        skipped: Collection[str] = (),
        enabled: Collection[str] = (),
    ) -> tuple[TestChoice, dict[str, Reason]]:
        """Of `tests`, which are this shard's. `found` are the versions here, and `skipped` tests cannot run."""
        names = {test.id: MASK.name(test.id) for test in tests}
        if self.settled:
            left = (test for test, name in names.items() if name not in self.settled.left_out or name in self.kept)
            return self.settled, dict.fromkeys(left, Reason(OTHER, "the earlier run chose it"))
        ruled, why_whole = self._by_rules(listed, skipped)
        why_whole = self.impact.why_whole or self._why_other_environment(found, libraries) or why_whole
        reasons = {test: reason for test, name in names.items() if (reason := self._reason(name) or ruled.get(test))}
        reasons = dict.fromkeys(names.keys() & enabled, Reason(CHANGED_TEST, "the change touches it")) | reasons
        self._add_witnesses(names, reasons, skipped)
        self._add_writers(names, reasons)
        _add_related(tests, reasons)
        left_out = (
            {} if why_whole else {name: self.recorded[name] for test, name in names.items() if test not in reasons}
        )
        choice = TestChoice(
            applied=self.applies,
            commit=self.commit,
            why_whole=why_whole,
            left_out={name: each.card_seconds for name, each in left_out.items()},
            earlier=self.score,
        )
        return choice, reasons

    def _reason(self, name: str) -> Reason | None:
        recorded = self.recorded.get(name)
        if name in self.failed_lately or (recorded and recorded.outcome not in ("passed", "skipped")):
            return Reason(FAILED_LATELY, "it has failed lately")
        if not recorded:
            return Reason(CHANGED_TEST, "it is new, or not in the record")
        return self.impact.reasons.get(name) or (Reason(OTHER, "the earlier run had it") if name in self.kept else None)

    def _by_rules(self, listed: Sequence[Test], skipped: Collection[str]) -> tuple[dict[str, Reason], Cause | None]:
        rules = self.impact.rules
        patterns = NamePatterns(rules)
        matched = {test.id: names for test in listed if rules and (names := patterns.matching(test.id))}
        why = Why.TESTS_FOR_SKIPPED() if matched and all(test in skipped for test in matched) else None
        if stale := sorted(rules.keys() - {name for names in matched.values() for name in names}):
            why = Why.TESTS_FOR_STALE(name=repr(stale[0]))
        return {test: Reason(DIRECT, f"a rule names it for {rules[names[0]]}") for test, names in matched.items()}, why

    def _why_other_environment(self, found: Iterable[tuple[str, str]], libraries: Mapping[str, int]) -> Cause | None:
        for name, version in found:
            if MASK.name(version) not in self.environment.get(name, ()):
                return Why.ENVIRONMENT_CHANGED(name=name)
        changed = (path for path, size in libraries.items() if size not in self.libraries.get(path, [size]))
        return next((Why.ENVIRONMENT_CHANGED(name=path) for path in changed), None)

    def _add_writers(self, names: Mapping[str, str], reasons: dict[str, Reason]) -> None:
        """A test may need what an earlier one leaves. With no later rank, that one still runs first."""
        tests = {name: test for test, name in names.items()}
        for test in (test for test in reversed([*names]) if test in reasons):
            for writer in (tests[name] for name in self.impact.writers.get(names[test], ()) if name in tests):
                if writer not in reasons or reasons[writer].rank > reasons[test].rank:
                    text = reasons[writer].text if writer in reasons else f"it leaves something for {test}"
                    reasons[writer] = Reason(reasons[test].rank, text)

    def _add_witnesses(self, names: Mapping[str, str], reasons: dict[str, Reason], skipped: Collection[str]) -> None:
        """A cell needs a test that passes, and a changed module one that imports it with the tests' own Python."""
        passed = {
            name: test
            for test, name in names.items()
            if name in self.recorded and self.recorded[name].outcome == "passed" and test not in skipped
        }
        groups = {f"it is the quickest that imports {path}": tests for path, tests in self.impact.importers.items()}
        for text, group in (groups | {"it is the quickest, and a cell needs a test": passed}).items():
            able = [name for name in group if name in passed]
            if able and not any(passed[name] in reasons for name in able):
                reasons[passed[min(able, key=lambda name: self.recorded[name].card_seconds)]] = Reason(OTHER, text)


def _add_related(tests: Sequence[Test], reasons: dict[str, Reason]) -> None:
    """First the tests that may get something from a selected one, and then those that a selected one needs."""
    by_id, groups, followers = {test.id: test for test in tests}, defaultdict(list), defaultdict(list)
    for test in tests:
        groups[test.group].append(test.id)
        for other in (*test.after, *test.requires):
            followers[other].append(test.id)
    groups.pop(None, None)
    for forwards in (True, False):
        queue = [*reasons]
        for test in map(by_id.__getitem__, queue):  # grows as it goes
            related = followers[test.id] if forwards else (*test.after, *test.requires, *test.brings)
            for other in (*related, *groups.pop(test.group, ())):
                if other in by_id and other not in reasons:
                    reasons[other] = Reason(INDIRECT, f"it goes with {test.id}")
                    queue.append(other)
