"""`tests_for: auto` and `shadow` around a run: finds each cell's record and the change since, and keeps new ones."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from accelci.app.execute import PlannedRun
from accelci.backends.base import digest_of
from accelci.causes import Cause, Why
from accelci.ci_job import ci_job
from accelci.config.notations import filter_matches, path_matches
from accelci.git import GitError, changed_between, git, git_bytes, top_level
from accelci.masking.mask import MASK
from accelci.model import FAILURES, CellResult, Run, Score, TestChoice
from accelci.plan.cells import Cell, changes_since
from accelci.plan.impact.files import ChangedFile
from accelci.plan.impact.graph import UsageGraph
from accelci.plan.impact.selector import Impact, Selector, impact_of
from accelci.plan.revision import uncommitted
from accelci.results.folder import RunFolder, replacing
from accelci.results.history import selections
from accelci.results.history.database import HistoryError, reading
from accelci.results.history.lineage import lineage_of
from accelci.results.selection import selection_in
from accelci.results.usage import DamagedRecord, RecordedTest, UsageRecord, joined, packed, parts_in
from accelci.results.verdict import how_altered
from accelci.suites.narrowing import narrowing_variable
from accelci.suites.usage import UsageWatch

MOST_DAYS = 14
_MOST_BYTES = 8 << 20  # of a Python file
_MOST_FILES = 1_000


@dataclass
class _Past:
    """What earlier runs know of one cell."""

    parts: list[bytes] = field(default_factory=list)
    damaged: bool = False
    score: Score = field(default_factory=Score)
    last_miss: float = 0
    failed: set[str] = field(default_factory=set)


class SourceChange:
    """Owns the difference between a record's commit and the checkout. Raises GitError where the clone lacks that."""

    def __init__(self, top: Path, commit: str) -> None:
        self._top, self._commit = top, commit
        entries = (each.partition("\t") for each in git(top, "ls-tree", "-r", "-z", commit).split("\0") if each)
        self.modes = {path: about[:6] for about, _, path in entries}
        self.paths = dict.fromkeys(sorted({*changed_between(top, commit, "HEAD"), *uncommitted(top)}))
        self.recorded = cache(self._as_recorded)

    def _as_recorded(self, path: str) -> bytes | None:
        if path not in self.paths:
            return self._now(path)
        return git_bytes(self._top, ["cat-file", "blob", f"{self._commit}:{path}"]) if path in self.modes else None

    def _now(self, path: str) -> bytes | None:
        """No link is followed, since a fork chooses where those lead."""
        file = self._top / path
        with contextlib.suppress(OSError, ValueError):
            if file.resolve() == file and file.is_file() and file.stat().st_size < _MOST_BYTES:
                return file.read_bytes()
        return None

    def file(self, path: str, source: Path) -> ChangedFile:
        """The recorder sees nothing outside the suite's `source`."""
        file = self._top / path
        was_plain, is_there = self.modes.get(path, "100").startswith("100"), os.path.lexists(file)
        is_special = is_there and (os.path.islink(file) or not os.path.isfile(file))
        if not was_plain or is_special or not file.is_relative_to(source):
            return ChangedFile(path, None, None, is_plain=False)
        if not path.endswith(".py"):
            return ChangedFile(path, b"" if path in self.modes else None, b"" if is_there else None)
        new = self._now(path)
        return ChangedFile(path, self.recorded(path), new, is_plain=new is not None or not is_there)


class SelectionByUse:
    """Owns the records that one run makes. `planned` is that run, with a selector and a watch for each such cell."""

    def __init__(self, planned: PlannedRun, baseline: Path | None) -> None:
        self._planned, self._info, self._top = planned, planned.info, planned.workspace.top.resolve()
        self._baseline = (folder := RunFolder.open(baseline), folder.load()) if baseline else None
        self._lineage = lineage_of(planned.info)
        self._change_since = cache(lambda commit: SourceChange(self._top, commit))
        selectors, self._watches = {}, {}
        for cell in (cell for cell in planned.plan.selected if cell.suite.selects_by_use):
            # The user has said which tests to run, or how.
            if self._info.selection.narrows_tests or how_altered(self._info) or narrowing_variable(cell.inherited):
                continue
            selectors[cell.name] = selector = self._selector(cell)
            record = UsageRecord(commit=str(self._info.commit), started=self._info.started)
            prefix = os.path.relpath(cell.suite.source.resolve(), self._top)
            self._watches[cell.name] = UsageWatch(record if self._records(cell) else None, prefix, selector.libraries)
        self.planned = replace(planned, options=replace(planned.options, selectors=selectors, usage=self._watches))

    @property
    def _is_of_base(self) -> bool:
        """Whether it tests a commit of a branch that pull requests are compared with."""
        info, lineage, service = self._info, self._lineage, ci_job().service
        if not lineage or not lineage.branch or not info.commit:
            return False
        if service:
            return lineage.branch == lineage.base_branch or not info.selection.changed_since
        has_edits = info.dirty or (info.untracked and info.selection.changed_since)
        return lineage.branch == lineage.base_branch and not has_edits

    def _records(self, cell: Cell) -> bool:
        if self._info.untrusted or self._info.dirty or self._planned.options.lists_only or cell.suite.metrics:
            return False
        return self._is_of_base and top_level(cell.suite.source) == self._top

    def _selector(self, cell: Cell) -> Selector:
        past, asked = self._past(cell), self._info.selection
        is_queued = asked.event == "merge_group" or os.environ.get("CI_MERGE_REQUEST_EVENT_TYPE") == "merge_train"
        narrows = bool(asked.changed_since) and not self._is_of_base and not is_queued
        earlier = [each for run in self._planned.compared for each in run.cells if each.name == cell.name]
        selector = Selector(
            impact=Impact(),
            applies=narrows and cell.suite.selects_by_use == "auto",
            orders=narrows,
            failed_lately=past.failed,
            kept={test.id for each in earlier for test in each.tests},
            settled=self._settled(cell),
            score=past.score,
        )
        if cell.suite.metrics:
            return replace(selector, impact=Impact(why_whole=Why.HAS_METRICS()))
        try:
            record = joined(past.parts)
            if record is None:
                why = Why.RECORD_DAMAGED() if past.damaged else Why.NO_RECORD()
                return replace(selector, impact=Impact(why_whole=why))
            change = self._change_since(record.commit)
            paths = change.paths if len(change.paths) <= _MOST_FILES else ()
            files = [change.file(path, cell.suite.source.resolve()) for path in paths]
            graph = UsageGraph(record, change.modes, change.recorded)
            impact = impact_of(graph, files, _rules(cell, files), builds=bool(cell.suite.build or cell.suite.setup))
        except DamagedRecord:
            return replace(selector, impact=Impact(why_whole=Why.RECORD_DAMAGED()))
        except GitError as error:
            return replace(selector, impact=Impact(why_whole=Why.CHANGE_UNKNOWN(words=error)))
        doubts = self._doubts(cell, record, change, past, applies=selector.applies)
        return replace(
            selector,
            impact=replace(impact, why_whole=next(doubts, impact.why_whole)),
            commit=record.commit,
            recorded=record.tests,
            environment=record.environment,
            libraries=record.libraries,
        )

    def _doubts(
        self, cell: Cell, record: UsageRecord, change: SourceChange, past: _Past, *, applies: bool
    ) -> Iterator[Cause]:
        """Why the cell runs whole, whatever its tests have used."""
        plan, suite, since = self._planned.plan, cell.suite, self._info.selection.changed_since
        if since and (unknown := changes_since(since)(suite.source).unknown):
            yield Why.CHANGE_UNKNOWN(words=unknown)
        if top_level(suite.source) != self._top:
            yield Why.NO_RECORD()
        if time.time() - record.started > MOST_DAYS * 86_400:
            yield Why.RECORD_TOO_OLD(days=MOST_DAYS)
        if past.last_miss >= record.started:
            yield Why.RECORD_HAS_MISSED()
        defining = {*cell.info.files, *(os.path.relpath(file, self._top) for file in suite.requirements)}
        for file in sorted(defining.intersection([*change.paths, *cell.changed])):
            yield Why.BUILD_FILE(file=file)
        if _settings_of(cell) not in record.environment.get("its settings", ()):
            yield Why.ENVIRONMENT_CHANGED(name="its settings")
        if suite.handed_on and any(cell.info.suite in other.suite.needs for other in plan.cells if other.info.due):
            yield Why.MAKES_ARTIFACTS()
        if len(change.paths) > _MOST_FILES:
            yield Why.CHANGE_TOO_LARGE(count=f"{_MOST_FILES:,}")
        if not change.paths and not applies:
            yield Why.NOTHING_CHANGED()

    def _settled(self, cell: Cell) -> TestChoice | None:
        """A re-run of the same source owes what the first run chose, whatever is recorded by now."""
        owed, same = self._planned.options.owed.get(cell.name), self._info.source_digest
        for run in (run for run in self._planned.compared if run.info.source_digest == same and not run.info.mixed):
            sessions = (session for each in run.cells if each.name == cell.name for session in each.sessions)
            if owed and (choices := [session.choice for session in sessions if session.choice]):
                left_out = {test: seconds for choice in choices for test, seconds in choice.left_out.items()}
                applied = bool(owed.scope.changed_since) and all(choice.applied for choice in choices)
                why_whole = None if left_out else choices[-1].why_whole
                return replace(choices[0], applied=applied, why_whole=why_whole, left_out=left_out)
        return None

    def _past(self, cell: Cell) -> _Past:
        past, lineage = _Past(), self._lineage
        try:
            with reading() as database:
                if database and lineage:
                    key = (lineage.project, self._info.workflow, cell.name)
                    past.parts = selections.record_parts(database, key, lineage.base_branch or "")
                    past.score, past.last_miss = selections.score_of(database, key)
                    past.failed = selections.failed_lately(database, key)
        except HistoryError:
            past = _Past(damaged=True)
        if self._baseline:
            _add_baseline(past, cell.name, *self._baseline)
        return past

    def store(self, run: Run, folder: RunFolder) -> Iterator[str]:
        """Writes the records into the run's folder. Yields what went wrong, since no verdict depends on them."""
        cells = {cell.name: cell for cell in self._planned.plan.selected}
        for result in (result for result in run.cells if result.name in self._watches and not run.info.mixed):
            if (record := self._watches[result.name].record) is None:
                continue
            _add_results(record, self._watches[result.name].watched, result, cells[result.name])
            try:
                if record.tests:
                    folder.usage(result.name).mkdir(parents=True, exist_ok=True)
                    with replacing(folder.usage(result.name) / f"{run.info.id}.json.gz") as file:
                        file.write(packed(record))
            except OSError as error:
                yield f"cannot keep what the tests of {result.name} used: {error.strerror}"


def _add_baseline(past: _Past, name: str, folder: RunFolder, run: Run) -> None:
    """Its record goes before the history's, and it knows the score of the runs before it."""
    if run.info.untrusted or run.info.mixed:
        return
    try:
        past.parts = parts_in(folder, name) or past.parts
    except DamagedRecord:
        past.parts, past.damaged = [], True
    labels = (label for label in run.comparison.labels if label.cell == name)
    past.failed.update(label.test for label in labels if {*label.record} & {*FAILURES, "flaky"})
    for result in filter(None, (selection_in(cell) for cell in run.cells if cell.name == name)):
        past.score = max(past.score, result.total, key=lambda score: score.runs)
        past.last_miss = max(past.last_miss, run.info.started if result.missed else 0)


def _add_results(record: UsageRecord, watched: Counter[str], result: CellResult, cell: Cell) -> None:
    """A test counts only if it was watched to its end here, and on each of its nodes."""
    for test in (test for test in result.tests if test.attempts and not test.step and not test.carried_from):
        nodes = len(test.attempts[-1].places)
        if test.outcome != "not_run" and watched[test.id] >= nodes:
            seconds = test.attempts[-1].seconds * max(test.width or 1, 1) * nodes
            record.tests[test.id] = RecordedTest(test.outcome, round(seconds, 4))
    record.add_versions(pair for versions in result.versions.values() for pair in versions.items())
    record.add_versions([("its settings", _settings_of(cell))])


def _settings_of(cell: Cell) -> str:
    """A runner's file need not be in the repository."""
    return digest_of(MASK.record([sorted((cell.runner.env | cell.suite.env).items()), cell.suite.args]))


def _rules(cell: Cell, files: list[ChangedFile]) -> dict[str, list[str]]:
    """The files that the workflow accounts for, each with the names of its tests. `when` may dismiss a file."""
    filters = [when for when in (cell.suite.when, cell.runner.when) if when]
    passing = [{file.path for file in files if filter_matches(when, file.path)} for when in filters]
    # As for written rules alone: where each filter is met by another file, none can be dismissed.
    ours = set.intersection(*passing) or set.union(*passing) if passing else {file.path for file in files}
    rules: dict[str, list[str]] = {file.path: [] for file in files if file.path not in ours}
    for path, (pattern, names) in ((path, rule) for path in ours for rule in cell.suite.tests_for.items()):
        if path_matches(pattern, path):
            rules.setdefault(path, []).extend(names)
    return rules
