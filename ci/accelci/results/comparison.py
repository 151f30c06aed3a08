"""A run, held against its baseline: whose fault each failure is, and what else a change did to the tests."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from accelci.model import (
    FAILURES,
    OUTCOMES,
    Baseline,
    CellResult,
    Change,
    ChangeKind,
    Comparison,
    Label,
    Outcome,
    Run,
    RunInfo,
    Selection,
    TestResult,
    VersionChange,
)
from accelci.results.verdict import NEW_SKIPS, is_new_skips

RECORD_RUNS = 20
_CAUSE_CHARACTERS = 200
_SLOWER_TIMES = 2.0
_SLOWER_SECONDS = 2.0
_STILL_HOLDS: dict[ChangeKind, Container[str | None]] = {
    "now_skipped": ["skipped", "not_run"],  # only a new result clears it
    "fixed": ["passed"],
    "slower": ["passed"],
    "added": OUTCOMES,
    "removed": [None],
}
_FIGURES = re.compile(r"0x[0-9a-f]+|\d+")


class BaselineResult(NamedTuple):
    """A test's result in one run. `not_run` is no result."""

    outcome: Outcome
    seconds: float = 0.0
    commit: str | None = None
    cause: str = ""
    step: bool = False


@dataclass(frozen=True)
class CellBaseline:
    """One cell's results on the base branch."""

    baseline: Baseline
    latest: Mapping[str, BaselineResult]
    whole: bool  # whether a test that `latest` lacks did not exist
    versions: Mapping[str, Mapping[str, str]]
    record: Callable[[str], Sequence[BaselineResult]]  # a test's latest results, oldest first
    recently_flaky: Container[str] = ()  # tests whose flakiness is forgotten unless this run's labels keep it


BaselineSource = Callable[[CellResult], CellBaseline | None]


def failed_and_passed(test: TestResult) -> bool:
    """It both failed and passed: on a retry, or under `--repeat`."""
    return test.outcome == "flaky" or (
        test.outcome in FAILURES and any(attempt.outcome == "passed" for attempt in test.attempts)
    )


def baseline_result(test: TestResult, commit: str | None) -> BaselineResult:
    passes = [attempt.seconds for attempt in test.attempts if attempt.outcome == "passed"]
    seconds = passes[-1] if passes else test.attempts[-1].seconds if test.attempts else 0.0
    if test.outcome == "passed":
        return BaselineResult("passed", seconds, commit, "", test.step)
    cause = test.message.strip().partition("\n")[0][:_CAUSE_CHARACTERS]
    return BaselineResult("flaky" if failed_and_passed(test) else test.outcome, seconds, commit, cause, test.step)


def asks_for_whole_cells(selection: Selection) -> bool:
    return replace(selection, suites=(), runners=(), cells=(), hosted_only=False, repeat=1) == Selection()


def is_whole(cell: CellResult, info: RunInfo) -> bool:
    """Whether it names every test that the cell has. A step that failed, such as collection, may hide some."""
    hidden = any(test.step and test.outcome != "failed" for test in cell.tests)
    return cell.listed and not hidden and asks_for_whole_cells(info.selection)


class RunBaseline:
    """One run. What that run's own labels say of the runs before it is kept, so a chain of baselines has a memory."""

    def __init__(self, run: Run) -> None:
        info = run.info
        self._run = run
        branch = info.lineage.branch if info.lineage else info.branch
        self._baseline = Baseline(source="run", run=info.id, branch=branch, commit=info.commit)
        self._cells = {cell.name: cell for cell in run.cells}
        self._labels = {(label.cell, label.test): label for label in run.comparison.labels}

    def __call__(self, cell: CellResult) -> CellBaseline | None:
        held = self._cells.get(cell.name) or self._only_foreign_cell(cell)
        if held is None:
            return None
        latest = {test.id: baseline_result(test, self._run.info.commit) for test in held.tests}

        def record(test: str) -> list[BaselineResult]:
            if (result := latest.get(test)) is None or result.outcome == "not_run":
                return []
            if (label := self._labels.get((held.name, test))) is None:
                return [result]
            since = label.commit if label.kind == "already_failing" else None
            earlier = [BaselineResult(outcome, 0, since if outcome in FAILURES else None) for outcome in label.record]
            return [*earlier, result][-RECORD_RUNS:]

        recently_flaky = {test for test in latest if any(result.outcome == "flaky" for result in record(test))}
        return CellBaseline(
            self._baseline, latest, is_whole(held, self._run.info), held.versions, record, recently_flaky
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
    strict = {cell.name for cell in run.info.cells if cell.fail_on_new_skips}
    baseline = None
    labels: list[Label] = []
    changes: list[Change] = []
    versions: list[VersionChange] = []
    for cell in run.cells:
        before = past(cell) if past else None
        labels += (_label(cell.name, test, before) for test in cell.tests if _needs_a_label(test, before))
        found = list(_changes(cell, run.info, before)) if before else []
        skips = cell.name in strict and any(change.kind == "now_skipped" for change in found)
        if skips or any(map(is_new_skips, cell.tests)):
            labels.append(Label(cell=cell.name, test=NEW_SKIPS, kind="new"))
        if before:
            baseline = baseline or before.baseline
            changes += found
            versions += _version_changes(cell, before)
    return Comparison(baseline=baseline, labels=tuple(labels), changes=tuple(changes), versions=tuple(versions))


def inherited(run: Run, own: Comparison, inputs: Sequence[Comparison], *, chosen: bool) -> Comparison:
    """What the inputs of a merge or a re-run, oldest first, found out where they ran, as far as it still holds.

    Where there is a baseline here too, only their new skips are taken: it may be older, or of other hardware.
    If the user has `chosen` it, only those of the cells that are still red for them, and of tests that it lacks.
    """
    if not inputs:
        return own
    outcomes = {(cell.name, test.id): test.outcome for cell in run.cells for test in cell.tests}
    changes = {
        (change.cell, change.test, change.kind): change
        for comparison in inputs
        for change in comparison.changes
        if outcomes.get((change.cell, change.test)) in _STILL_HOLDS[change.kind]
    }
    skips = [change for change in changes.values() if change.kind == "now_skipped"]
    skips += (  # it failed there, and skips here
        Change(cell=label.cell, test=label.test, kind="now_skipped")
        for comparison in inputs
        for label in comparison.labels
        if _has_run(label) and outcomes.get((label.cell, label.test)) == "skipped"
    )
    compared = [comparison for comparison in inputs if comparison.baseline]
    if own.baseline:
        cells = {cell.name for cell in run.cells if not chosen or any(map(is_new_skips, cell.tests))}
        added = {(change.cell, change.test) for change in own.changes if change.kind == "added"}
        return _with_skips(run, own, [skip for skip in skips if skip.cell in cells or (skip.cell, skip.test) in added])
    if not compared:
        return _with_skips(run, own, skips)
    earlier = {(label.cell, label.test): label for comparison in compared for label in comparison.labels}
    labels = []
    for label in own.labels:
        found = earlier.get((label.cell, label.test), label)
        labels.append(found if found.retried == label.retried and "machine" not in (found.kind, label.kind) else label)
    versions = dict.fromkeys(change for comparison in compared for change in comparison.versions)
    theirs = Comparison(
        baseline=compared[-1].baseline, labels=tuple(labels), changes=tuple(changes.values()), versions=tuple(versions)
    )
    return _with_skips(run, theirs, skips)


def _has_run(label: Label) -> bool:
    """Not so if a machine lost it. And a test that skips keeps its label, if it has been flaky lately."""
    only_remembered = label.kind == "flaky" and not label.retried and label.record[-1:] == ("skipped",)
    return label.kind != "machine" and not only_remembered


def _with_skips(run: Run, comparison: Comparison, skips: Sequence[Change]) -> Comparison:
    red = {cell.name for cell in run.info.cells if cell.fail_on_new_skips} & {skip.cell for skip in skips}
    labels = (*comparison.labels, *(Label(cell=cell, test=NEW_SKIPS, kind="new") for cell in sorted(red)))
    changes = (*comparison.changes, *skips)
    return replace(comparison, labels=tuple(dict.fromkeys(labels)), changes=tuple(dict.fromkeys(changes)))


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
        other_cause = _FIGURES.sub("", baseline_result(test, None).cause) != _FIGURES.sub("", record[-1].cause)
        return replace(label, kind="already_failing", commit=since, other_cause=other_cause)
    if label.flaky_runs:
        return replace(label, kind="flaky")
    if record:
        return replace(label, kind="new")
    if past and past.whole and test.id not in past.latest:
        return replace(label, kind="new", commit=past.baseline.commit)
    return label


def _changes(cell: CellResult, info: RunInfo, past: CellBaseline) -> Iterator[Change]:
    for test in cell.tests:
        if test.step:
            continue
        before = past.latest.get(test.id)
        if before is None:
            if past.whole:
                yield Change(cell=cell.name, test=test.id, kind="added")
        elif test.outcome == "skipped" and before.outcome not in ("skipped", "not_run"):
            yield Change(cell=cell.name, test=test.id, kind="now_skipped")
        elif test.outcome == "passed" and before.outcome in FAILURES:
            if not _flaky_runs(past.record(test.id))[-1]:
                yield Change(cell=cell.name, test=test.id, kind="fixed")
        elif test.outcome == "passed" and before.outcome in ("passed", "flaky") and test.attempts:
            seconds = test.attempts[-1].seconds
            if _much_slower(seconds, before.seconds) and _much_slower(seconds, usual := _usual(past.record(test.id))):
                yield Change(cell=cell.name, test=test.id, kind="slower", seconds_before=usual, seconds=seconds)
    yield from (Change(cell=cell.name, test=test, kind="removed") for test in _removed(cell, info, past))


def _much_slower(seconds: float, before: float) -> bool:
    return seconds >= max(before * _SLOWER_TIMES, before + _SLOWER_SECONDS)


def _usual(record: Sequence[BaselineResult]) -> float:
    times = sorted(result.seconds for result in record if result.outcome in ("passed", "flaky") and result.seconds)
    return times[len(times) // 2] if times else 0.0


def _removed(cell: CellResult, info: RunInfo, past: CellBaseline) -> list[str]:
    """Only where the test would have been listed, had it been there."""
    selection = info.selection
    hidden = any(test.step and not is_new_skips(test) for test in cell.tests)
    if hidden or not (cell.listed and past.whole and asks_for_whole_cells(replace(selection, changed_since=None))):
        return []
    now = {test.id for test in cell.tests}
    gone = [test for test, result in past.latest.items() if test not in now and not result.step]
    if selection.changed_since is None:
        return gone
    files = {test.partition("::")[0] for test in now}  # selection by change leaves out whole files
    return [test for test in gone if test.partition("::")[0] in files]


def _version_changes(cell: CellResult, past: CellBaseline) -> Iterator[VersionChange]:
    """A host that the baseline did not use is compared with those that it did."""
    for host, versions in cell.versions.items():
        earlier = [past.versions[host]] if host in past.versions else past.versions.values()
        for name, now in versions.items():
            known = sorted({held[name] for held in earlier if name in held})
            if known and now not in known:
                yield VersionChange(cell=cell.name, host=host, name=name, before=", ".join(known), now=now)
