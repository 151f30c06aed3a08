"""Whose fault each failure is, and what else a change did to the tests."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from accelci.model import (
    FAILURES,
    OUTCOMES,
    CellResult,
    Change,
    ChangeKind,
    Comparison,
    Label,
    Run,
    RunInfo,
    TestResult,
    VersionChange,
)
from accelci.results.compare.baseline import (
    BaselineResult,
    BaselineSource,
    CellBaseline,
    asks_for_whole_cells,
    baseline_result,
    failed_and_passed,
)
from accelci.results.compare.new_skips import NEW_SKIPS, is_new_skips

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


def compare(run: Run, past: BaselineSource | None) -> Comparison:
    """Without a baseline, only what the run itself proves is labelled: `machine` and `flaky`."""
    strict = {cell.name for cell in run.info.cells if cell.fail_on_new_skips}
    baseline = None
    labels: list[Label] = []
    changes: list[Change] = []
    versions: list[VersionChange] = []
    for cell in run.cells:
        before = past.cell(cell) if past else None
        labels += (_label(cell.name, test, before) for test in cell.tests if _needs_a_label(test, before))
        found = list(_changes(cell, run.info, before)) if before else []
        if any(map(is_new_skips, cell.tests)) or (
            cell.name in strict and any(change.kind == "now_skipped" for change in found)
        ):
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
    labels = (
        found
        if (found := earlier.get((label.cell, label.test)))
        and found.retried == label.retried
        and "machine" not in (found.kind, label.kind)
        else label
        for label in own.labels
    )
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


def flaky_runs(record: Sequence[BaselineResult]) -> list[bool]:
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
    flaky = flaky_runs(record)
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
            if not flaky_runs(past.record(test.id))[-1]:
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
