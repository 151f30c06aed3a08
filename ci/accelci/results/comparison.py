"""A run, held against its baseline: whose fault each failure is, and what else a change did to the tests."""

import re
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from accelci.model import (
    FAILURES,
    OUTCOMES,
    Baseline,
    CellResult,
    Change,
    ChangeKind,
    Comparison,
    Label,
    NewWarning,
    Run,
    TestResult,
    VersionChange,
)
from accelci.results.absences import Absences
from accelci.results.baseline import (
    RECORD_RUNS,
    BaselineResult,
    BaselineSource,
    CellBaseline,
    Origin,
    baseline_result,
    failed_and_passed,
)
from accelci.results.combine import COLLECTION_OF
from accelci.results.metrics.evidence import test_behind
from accelci.results.selection import left_out_of
from accelci.results.skips import NewSkips, StandingResults, is_unaccepted, remembered, standing_finding
from accelci.results.verdict import CODE_COVERAGE, NEW_SKIPS, is_new_skips, is_whole, may_hide_tests
from accelci.results.warnings import digest_of, digests_of, new_warnings

_SLOWER_TIMES = 2.0
_SLOWER_SECONDS = 2.0
_STILL_HOLDS: dict[ChangeKind, Container[str | None]] = {
    "fixed": ["passed", None],  # a step that passes has no entry
    "slower": ["passed"],
    "added": OUTCOMES,
    "removed": [None],
    "now_blocked": [None],
}
_FIGURES = re.compile(r"0x[0-9a-f]+|\d+")


class RunBaseline:
    """One run. What that run's own labels say of the runs before it is kept, so a chain of baselines has a memory."""

    def __init__(self, run: Run) -> None:
        info = run.info
        self._run = run
        branch = info.lineage.branch if info.lineage else info.branch
        self._baseline = Baseline(source="run", run=info.id, branch=branch, commit=info.commit)
        self._cells = {cell.name: cell for cell in run.cells}
        self._labels = {(label.cell, label.test): label for label in run.comparison.labels}
        self._unaccepted = [change for change in run.comparison.changes if is_unaccepted(change)]

    def __call__(self, cell: CellResult) -> CellBaseline | None:
        held = self._cells.get(cell.name) or self._only_foreign_cell(cell)
        if held is None:
            return None
        info = self._run.info
        unaccepted = dict.fromkeys(change.test for change in self._unaccepted if change.cell == held.name)
        origin = Origin(
            commit=info.commit, fingerprints=info.fingerprints, versions=held.versions, unaccepted=unaccepted
        )
        latest = {test.id: baseline_result(test, origin) for test in held.tests}

        def record(test: str) -> list[BaselineResult]:
            if (result := latest.get(test)) is None or result.outcome == "not_run":
                return []
            if (label := self._labels.get((held.name, test))) is None:
                return [result]
            since = label.commit if label.kind == "already_failing" else None
            earlier = [BaselineResult(outcome, 0, since if outcome in FAILURES else None) for outcome in label.record]
            return [*earlier, result][-RECORD_RUNS:]

        recently_flaky = {test for test in latest if any(result.outcome == "flaky" for result in record(test))}
        at_times = self._run.comparison.skips_at_times.get(held.name, {})
        return CellBaseline(
            self._baseline, latest, is_whole(held), held.versions, record, at_times, recently_flaky, digests_of(held)
        )

    def _only_foreign_cell(self, cell: CellResult) -> CellResult | None:
        """Another tool's cell is named after its file, and `before.xml` is the baseline of `after.xml`."""
        if self._run.info.workflow_file is None and len(self._run.cells) == 1:
            [only] = self._run.cells
            if not {test.id for test in only.tests}.isdisjoint(test.id for test in cell.tests):
                return only
        return None


def compare(run: Run, past: BaselineSource | None) -> Comparison:
    """Without a baseline, only what the run itself proves is labelled: `machine` and `flaky`."""
    new_skips = NewSkips(run.info)
    baseline = None
    labels: list[Label] = []
    changes: list[Change] = []
    versions: list[VersionChange] = []
    warnings: list[NewWarning] = []
    skips_at_times: dict[str, dict[str, int]] = {}
    for cell in run.cells:
        before = past(cell) if past else None
        labels += (_label(cell.name, test, before) for test in cell.tests if _needs_a_label(test, before))
        skips = list(new_skips.of(cell, before)) if before else []
        if any(skip.blocks for skip in skips) or any(map(is_new_skips, cell.tests)):
            labels.append(Label(cell=cell.name, test=NEW_SKIPS, kind="new"))
        if before:
            baseline = baseline or before.baseline
            changes += (*skips, *_changes(cell, before, {skip.test for skip in skips}))
            versions += _version_changes(cell, before)
            warnings += new_warnings(cell, before)
            if tests := remembered(skips, before):
                skips_at_times[cell.name] = tests
    return Comparison(
        baseline=baseline,
        labels=tuple(labels),
        changes=tuple(changes),
        versions=tuple(versions),
        new_warnings=tuple(warnings),
        skips_at_times=skips_at_times,
    )


def inherited(run: Run, own: Comparison, inputs: Sequence[Run], *, chosen: bool) -> Comparison:
    """What the inputs of a merge or a re-run, oldest first, found out where they ran, as far as it still holds.

    Where there is a baseline here too, only their new skips are taken: it may be older, or of other hardware.
    If the user has `chosen` it, it alone judges those of its tests that have just run again.
    """
    if not inputs:
        return own
    new_skips = NewSkips(run.info)
    skips = [skip for earlier in inputs for skip in new_skips.left_from(earlier, run)]
    if chosen and own.baseline and all(earlier.info.started < run.info.started for earlier in inputs):  # no merge is
        added = {(change.cell, change.test) for change in own.changes if change.kind == "added"}
        standing = {cell.name: StandingResults(cell) for cell in run.cells}

        def judged_anew(skip: Change) -> bool:
            now = standing[skip.cell](skip.test)
            return bool(now and now.outcome == "skipped" and not now.carried_from and (skip.cell, now.id) not in added)

        skips = [skip for skip in skips if not (skip.blocks and judged_anew(skip))]
    compared = [earlier.comparison for earlier in inputs if earlier.comparison.baseline]
    return _with_skips(own if own.baseline or not compared else _from_inputs(run, own, compared), skips)


def _from_inputs(run: Run, own: Comparison, compared: Sequence[Comparison]) -> Comparison:
    """All but their new skips."""
    outcomes = {(cell.name, test.id): test.outcome for cell in run.cells for test in cell.tests}
    changes = {
        (change.cell, change.test, change.kind): change
        for comparison in compared
        for change in comparison.changes
        if outcomes.get((change.cell, change.test)) in _STILL_HOLDS.get(change.kind, ())
    }
    earlier = {(label.cell, label.test): label for comparison in compared for label in comparison.labels}
    labels = []
    for label in own.labels:
        found = earlier.get((label.cell, label.test), label)
        labels.append(found if found.retried == label.retried and "machine" not in (found.kind, label.kind) else label)
    skips_at_times: dict[str, dict[str, int]] = {}
    for cell, tests in (pair for comparison in compared for pair in comparison.skips_at_times.items()):
        skips_at_times.setdefault(cell, {}).update(tests)
    warnings = {(each.cell, digest_of(each.message)): each for found in compared for each in found.new_warnings}
    given = {(cell.name, digest) for cell in run.cells if warnings for digest in digests_of(cell) or ()}
    return Comparison(
        baseline=compared[-1].baseline,
        new_warnings=tuple(warning for key, warning in warnings.items() if key in given),
        labels=tuple(labels),
        changes=tuple(changes.values()),
        versions=tuple(dict.fromkeys(change for comparison in compared for change in comparison.versions)),
        skips_at_times=skips_at_times,
    )


def _with_skips(comparison: Comparison, skips: Sequence[Change]) -> Comparison:
    """`skips` are the inputs', oldest first."""
    own = {(change.cell, change.test): change for change in comparison.changes if change.kind == "now_skipped"}
    theirs = {(skip.cell, skip.test): skip for skip in sorted(skips, key=lambda skip: skip.blocks)}
    joined = own | {key: standing_finding(own.get(key), skip) for key, skip in theirs.items()}
    others = (
        change for change in comparison.changes if (change.cell, change.test) not in joined or change.kind == "added"
    )
    red = sorted({skip.cell for skip in joined.values() if skip.blocks})
    labels = (*comparison.labels, *(Label(cell=cell, test=NEW_SKIPS, kind="new") for cell in red))
    return replace(comparison, labels=tuple(dict.fromkeys(labels)), changes=(*joined.values(), *others))


def _flaky_runs(record: Sequence[BaselineResult]) -> list[bool]:
    """For each result, whether it failed on a commit on which the test also passed."""
    passed_on = {result.commit for result in record if result.outcome in ("passed", "flaky")} - {None}
    return [
        result.outcome == "flaky" or (result.outcome in FAILURES and result.commit in passed_on) for result in record
    ]


def _needs_a_label(test: TestResult, past: CellBaseline | None) -> bool:
    if past and test.outcome in ("passed", "skipped") and test.id in past.recently_flaky:
        return True  # no report shows it, but this run may be the next one's baseline
    return (test.outcome in FAILURES or test.outcome == "flaky" or test.reason == "machine") and not is_new_skips(test)


def _label(cell: str, test: TestResult, past: CellBaseline | None) -> Label:
    if test.outcome == "not_run":
        return Label(cell=cell, test=test.id, kind="machine", fault=test.message)
    if test.implied and test_behind(test.id):
        return Label(cell=cell, test=test.id, kind="new")
    record = past.record(test.id) if past and test.id in past.latest else []
    flaky = _flaky_runs(record)
    label = Label(
        cell=cell,
        test=test.id,
        kind="unknown",
        record=tuple(result.outcome for result in record),
        commit=record[-1].commit if record else None,
        flaky_runs=sum(flaky),
        retried=failed_and_passed(test),
    )
    if label.retried:
        return replace(label, kind="flaky")
    if test.outcome in FAILURES and record and record[-1].outcome in FAILURES and not flaky[-1]:
        streak = list(takewhile(lambda result: result.outcome in FAILURES, reversed(record)))
        since = next((result.commit for result in reversed(streak) if result.commit), None)
        other_cause = _FIGURES.sub("", baseline_result(test).cause) != _FIGURES.sub("", record[-1].cause)
        return replace(label, kind="already_failing", commit=since, other_cause=other_cause)
    if label.flaky_runs:
        return replace(label, kind="flaky")
    if record:
        return replace(label, kind="new")
    if past and past.whole and test.id not in past.latest:
        return replace(label, kind="new", commit=past.baseline.commit)
    return label


def _changes(cell: CellResult, past: CellBaseline, now_skipped: Collection[str]) -> Iterator[Change]:
    """A file that is skipped whole is no added test, and its tests are not removed."""
    standing = StandingResults(cell) if now_skipped else None
    skipped_as = {entry.id for test in now_skipped if standing and (entry := standing(test))}
    for test in cell.tests:
        if test.step or test.id in skipped_as:
            continue
        before = past.latest.get(test.id)
        if before is None:
            if past.whole:
                yield Change(cell=cell.name, test=test.id, kind="added")
        elif test.outcome == "passed" and before.outcome in FAILURES:
            if not _flaky_runs(past.record(test.id))[-1]:
                yield Change(cell=cell.name, test=test.id, kind="fixed")
        elif test.outcome == "passed" and before.outcome in ("passed", "flaky") and test.attempts:
            seconds = test.attempts[-1].seconds
            if _much_slower(seconds, before.seconds) and _much_slower(seconds, usual := _usual(past.record(test.id))):
                yield Change(cell=cell.name, test=test.id, kind="slower", seconds_before=usual, seconds=seconds)
    mended = (step for step in _mended_steps(cell, past) if step != NEW_SKIPS or not now_skipped)
    yield from (Change(cell=cell.name, test=step, kind="fixed") for step in mended)
    removed = (test for test in _removed(cell, past) if test not in now_skipped)
    yield from (Change(cell=cell.name, test=test, kind="removed") for test in removed)
    yield from (Change(cell=cell.name, test=test, kind="now_blocked") for test in _blocked(cell, past))


def _mended_steps(cell: CellResult, past: CellBaseline) -> Iterator[str]:
    """Such as a build. A step has an entry only if it fails, so this run must be known to have come past it."""
    if cell.coverage == "part" or may_hide_tests(cell) or cell.verdict not in ("passed", "failed"):
        return
    failing = {test.id for test in cell.tests if test.step}
    for step, before in past.latest.items():
        if before.step and before.outcome in FAILURES and step not in failing:
            reached = cell.coverage == "all" or not step.startswith((COLLECTION_OF, CODE_COVERAGE))
            if reached and not _flaky_runs(past.record(step))[-1]:
                yield step


def _blocked(cell: CellResult, past: CellBaseline) -> Iterator[str]:
    """Those that used to run, and that a failed step now hides."""
    if may_hide_tests(cell):
        absences, present = Absences(cell), {test.id for test in cell.tests}
        for test, before in past.latest.items():
            ran = test not in present and not before.step and before.outcome not in ("skipped", "not_run")
            if ran and (cause := absences.cause_of(test)) and cause.step:
                yield test


def _much_slower(seconds: float, before: float) -> bool:
    return seconds >= max(before * _SLOWER_TIMES, before + _SLOWER_SECONDS)


def _usual(record: Sequence[BaselineResult]) -> float:
    times = sorted(result.seconds for result in record if result.outcome in ("passed", "flaky") and result.seconds)
    return times[len(times) // 2] if times else 0.0


def _removed(cell: CellResult, past: CellBaseline) -> list[str]:
    """Only where the test would have been listed, had it been there."""
    if cell.coverage == "part" or may_hide_tests(cell) or not past.whole:
        return []
    now = {test.id for test in cell.tests}
    gone = [test for test, result in past.latest.items() if test not in now and not result.step]
    if cell.coverage == "all":
        return gone
    files = {test.partition("::")[0] for test in now}  # selection by change leaves out whole files
    left_out = left_out_of(cell)
    return [test for test in gone if test.partition("::")[0] in files and test not in left_out]


def _version_changes(cell: CellResult, past: CellBaseline) -> Iterator[VersionChange]:
    """A host that the baseline did not use is compared with those that it did."""
    for host, versions in cell.versions.items():
        earlier = [past.versions[host]] if host in past.versions else past.versions.values()
        for name, now in versions.items():
            known = sorted({held[name] for held in earlier if name in held})
            if known and now not in known:
                yield VersionChange(cell=cell.name, host=host, name=name, before=", ".join(known), now=now)
