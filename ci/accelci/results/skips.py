"""Tests that used to run and are skipped now: which of them make a cell red, and what excuses the others."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from accelci.model import FAILURES, CellInfo, CellResult, Change, Excuse, Run, RunInfo, TestResult
from accelci.results.baseline import RECORD_RUNS, BaselineResult, CellBaseline, Origin
from accelci.results.fingerprints import ChangedFiles, fingerprints_of, has_uncommitted

_NAMED = 5
_NO_PARAMETERS = "got empty parameter set"  # pytest's words
_BOUNDARY = re.compile(r"::|[/.\[]")


class SkippedEntries:
    """Owns a cell's skipped entries. One can stand for many tests: for a folder, a file or all cases of a function."""

    def __init__(self, messages: Iterable[tuple[str, str]]) -> None:
        self._ids = {_prefix(name, message): name for name, message in messages}

    def entry_for(self, test: str) -> str:
        """The entry that stands for a test which has none of its own. Without one, the test's own id."""
        if not self._ids or "::" not in test:  # CTest's and GoogleTest's names have no such parts
            return test
        parts = (test[: found.start()] for found in _BOUNDARY.finditer(test.partition("[")[0] + "["))
        return next((self._ids[part] for part in (*parts, ".", "") if part in self._ids), test)


def _prefix(entry: str, message: str) -> str:
    """What the ids of its tests start with. pytest 7 names a package after its `__init__.py`."""
    return entry.partition("[")[0] if message.startswith(_NO_PARAMETERS) else entry.removesuffix("/__init__.py")


class StandingResults:
    """Owns a cell's results, and finds the one that stands for a test."""

    def __init__(self, cell: CellResult) -> None:
        self._tests = {test.id: test for test in cell.tests if not test.step}
        idle = (test for test in self._tests.values() if test.outcome == "skipped")
        self._skipped = SkippedEntries((test.id, test.message) for test in idle)

    def __call__(self, test: str) -> TestResult | None:
        return self._tests.get(test) or self._tests.get(self._skipped.entry_for(test))


def files_behind(test: str, skip: TestResult, planned: CellInfo) -> list[str]:
    """A change to one of these asks for the skip. The workflow counts only where it has a say in this test."""
    files = [*skip.skip_files, *(file for attempt in skip.attempts for file in attempt.skip_files)]
    if test.startswith(folder := f"{skip.id}/"):  # ids start at pytest's root, and the folder's conftest shows where
        files += [file.rpartition(folder)[0] + test.partition("::")[0] for file in files if folder in file][:1]
    return [*files, *planned.files] if skip.reason or skip.muted else files


def _asked_for(test: str, skip: TestResult, planned: CellInfo, changed: ChangedFiles) -> bool:
    # A list needs no edit to ask: the baseline may have run the test only because its own change enabled it.
    return skip.reason == "disabled" or changed.any_of(files_behind(test, skip, planned))


def is_unaccepted(change: Change) -> bool:
    return change.blocks and change.excuse is None


def skipped_entries(latest: Mapping[str, BaselineResult]) -> SkippedEntries:
    return SkippedEntries((name, result.cause) for name, result in latest.items() if result.outcome == "skipped")


class NewSkips:
    """Owns the difference between one run's source and each of its baselines', and judges the run's skips by it."""

    def __init__(self, info: RunInfo) -> None:
        self._info = info
        self._planned = {cell.name: cell for cell in info.cells}
        self._changed = cache(self._compare_sources)

    def _compare_sources(self, commit: str | None, fingerprints: str) -> ChangedFiles:
        info = self._info
        if not fingerprints and commit and info.fingerprints:  # the first release recorded none
            fingerprints = fingerprints_of(Path(info.folder or ".", info.workflow_file or "").parent, commit)
        return ChangedFiles(fingerprints, info.fingerprints)

    def _same_source(self, origin: Origin) -> bool:
        info = self._info
        bare = not (info.dirty or has_uncommitted(info.fingerprints))
        same_commit = info.commit is not None and info.commit == origin.commit
        return (same_commit and bare) or self._changed(origin.commit, origin.fingerprints).none

    def of(self, cell: CellResult, past: CellBaseline) -> Iterator[Change]:
        if not any(test.outcome == "skipped" for test in cell.tests):
            return
        standing, skipped_before = StandingResults(cell), skipped_entries(past.latest)
        origins = dict.fromkeys(result.origin for result in past.latest.values())
        for test in dict.fromkeys([*past.latest, *(test for origin in origins for test in origin.unaccepted)]):
            if (skip := standing(test)) is None or skip.outcome != "skipped":
                continue
            before = past.latest.get(test) or past.latest.get(skipped_before.entry_for(test))
            if before is None or before.step or before.outcome == "not_run":
                continue
            if before.outcome != "skipped" or test in before.origin.unaccepted:
                yield self._judged(cell, test, skip, before, past)

    def _judged(
        self, cell: CellResult, test: str, skip: TestResult, before: BaselineResult, past: CellBaseline
    ) -> Change:
        change = Change(cell=cell.name, test=test, kind="now_skipped")
        planned = self._planned_as(cell)
        if planned.fail_on_new_skips is False:
            return change
        changed = self._changed(before.origin.commit, before.origin.fingerprints)
        is_new = before.outcome != "skipped"
        excuse: Excuse | None = None
        if _asked_for(test, skip, planned, changed):
            excuse = "asked_for"
        elif not is_new:  # only its own branch stays red for it
            branch = self._info.lineage and self._info.lineage.branch
            excuse = None if branch and branch == past.baseline.branch else "already_skipped"
        elif _versions_differ(cell, skip, before):
            excuse = "versions_differ"
        elif self._same_source(before.origin):
            excuse = "no_change"
        elif _skips_at_times(test, skip.id, past):
            excuse = "skips_at_times"
        if excuse:
            return replace(change, blocks=is_new and planned.fail_on_new_skips is True, excuse=excuse)
        files = tuple(dict.fromkeys(files_behind(test, skip, planned)))
        return replace(change, blocks=True, skip_files=files, files_unknown=not changed.known)

    def left_from(self, earlier: Run, run: Run) -> Iterator[Change]:
        """The new skips of an earlier run that still stand in this one, which merges or repeats it."""
        known = [change for change in earlier.comparison.changes if change.kind == "now_skipped"]
        results = {cell.name: (cell, StandingResults(cell)) for cell in run.cells}
        for found in (*known, *self._failures_that_skip(earlier, results)):
            # A merge puts the workflow's name before a cell's, where two workflows have such a cell.
            if not (held := results.get(f"{earlier.info.workflow}/{found.cell}") or results.get(found.cell)):
                continue
            cell, standing = held
            change = replace(found, cell=cell.name)
            now, planned = standing(change.test), self._planned_as(cell)
            if not (now.outcome in ("skipped", "not_run") if now else not cell.listed):
                continue
            if planned.fail_on_new_skips is False:
                yield Change(cell=change.cell, test=change.test, kind="now_skipped")
                continue
            changed = self._changed(earlier.info.commit, earlier.info.fingerprints)
            asked_for = changed.any_of(change.skip_files) or (now and _asked_for(change.test, now, planned, changed))
            excuse: Excuse | None = change.excuse or ("asked_for" if asked_for else None)
            blocks = change.blocks and (excuse is None or planned.fail_on_new_skips is True)
            yield replace(change, blocks=blocks, excuse=excuse)

    def _failures_that_skip(
        self, earlier: Run, results: Mapping[str, tuple[CellResult, StandingResults]]
    ) -> Iterator[Change]:
        """Under `fail_on_new_skips: true`, not even an edit may turn a failure into a skip."""
        for cell in (cell for cell in earlier.cells if cell.name in results):
            standing, strict = results[cell.name][1], self._planned_as(cell).fail_on_new_skips
            for test in (test for test in cell.tests if strict and test.outcome in FAILURES and not test.step):
                if (now := standing(test.id)) and now.outcome == "skipped":
                    yield Change(cell=cell.name, test=test.id, kind="now_skipped", blocks=True)

    def _planned_as(self, cell: CellResult) -> CellInfo:
        return self._planned.get(cell.name) or CellInfo(name=cell.name)


def _versions_differ(cell: CellResult, skip: TestResult, before: BaselineResult) -> bool:
    """Between the host where it ran and the one where it skips. Where either is not known, any of the cell's counts."""
    host, then = skip.attempts[-1].host if skip.attempts else "", before.origin.versions
    earlier = [then[before.host]] if before.host in then else then.values()
    for versions in [cell.versions[host]] if host in cell.versions else cell.versions.values():
        for name, now in versions.items():
            if (known := {held[name] for held in earlier if name in held}) and now not in known:
                return True
    return False


def _skips_at_times(test: str, entry: str, past: CellBaseline) -> bool:
    """One stretch of skips is no proof, since a fault that was mended looks the same."""
    record = past.record(test)
    ran_on = {result.commit for result in record if result.outcome != "skipped"} - {None}
    skips = record if entry == test else past.record(entry)
    on_one_commit = any(result.outcome == "skipped" and result.commit in ran_on for result in skips)
    comebacks = sum(first.outcome == "skipped" != second.outcome for first, second in pairwise(record))
    return test in past.skips_at_times or on_one_commit or comebacks > 1


def remembered(changes: Iterable[Change], past: CellBaseline) -> dict[str, int]:
    """A cell's tests that skip at times, for the run that takes this one as its baseline."""
    earlier = {test: runs - 1 for test, runs in past.skips_at_times.items() if runs > 1}
    return earlier | {change.test: RECORD_RUNS for change in changes if change.excuse == "no_change"}


def standing_finding(own: Change | None, earlier: Change) -> Change:
    """Of two findings on one skip. An excuse stands against a block only if it rests on what was not known here."""
    if own is None or (earlier.blocks and not own.blocks):
        return earlier
    knew_more = earlier.excuse == "skips_at_times" or (earlier.excuse and own.files_unknown)
    return earlier if own.blocks and knew_more else own


def new_skips_message(cell: CellResult, planned: CellInfo, blocking: Sequence[Change]) -> str:
    """Why the cell is red, and how to accept the skips."""
    standing, count = StandingResults(cell), len(blocking)
    skips = [*{skip.id: skip for change in blocking if (skip := standing(change.test))}.values()]
    tests = "1 test used to run, and is" if count == 1 else f"{count:,} tests used to run, and are"
    lines = [f"{tests} skipped now: {some(change.test for change in blocking)}"]
    if why := next((skip.message.strip() for skip in skips if skip.outcome == "skipped" and skip.message.strip()), ""):
        lines.append(f"The first reason given: {why.splitlines()[0]}")
    if any(change.files_unknown for change in blocking):
        lines.append("The changed files are not known. Fetch the baseline's commit, or run the base branch again.")
    if planned.fail_on_new_skips:
        lines.append("`fail_on_new_skips: true` allows no new skip. To accept one, take that key out of the suite.")
        return "\n".join(lines)
    files = some(file for skip in skips for file in files_behind(skip.id, skip, planned))
    example = f" ({skips[0].id})" if skips and skips[0].id else ""
    edit = f", or edit the file that skips it ({files})" if files else ""
    lines += [
        f"To accept a skip, name it in the suite's `disable`{example}{edit}.",
        "For a test from a result file, use `mute`. `fail_on_new_skips: false` turns this rule off.",
    ]
    return "\n".join(lines)


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_NAMED]) + (f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else "")
