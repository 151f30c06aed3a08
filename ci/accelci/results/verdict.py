"""The one judge: from the evidence that stands to each verdict, and to what a cell still owes."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from accelci.causes import Cause, Why
from accelci.model import (
    ARGUMENTS,
    FAILURES,
    Attempt,
    CellInfo,
    CellResult,
    Change,
    Coverage,
    Outcome,
    Run,
    RunInfo,
    Scope,
    Share,
    TestResult,
    Verdict,
)
from accelci.results.code_coverage import misses_target, percent_covered
from accelci.results.combine import COLLECTION_OF, covers, has_shared_failure, skipped_itself
from accelci.results.metrics import evidence as metrics
from accelci.results.skips import StandingResults, new_skips_message, some

_WORST_FIRST: tuple[Verdict, ...] = ("failed", "inconclusive")
_OUTCOMES_WORST_FIRST: tuple[Outcome, ...] = ("error", "failed", "not_run", "flaky", "passed", "skipped")
_EXIT_STATUS: dict[Verdict, int] = {"passed": 0, "failed": 1, "inconclusive": 3}
_SIGKILL = 9
_MOST_SHARDS = 1_000  # a stored count may be any number

# The entries that the judge adds to a cell.
NEW_SKIPS = "new skips"
OTHER_TESTS = "other tests"
OTHER_SHARDS = "other shards"
OTHER_SOURCE = "other source"
DOUBTFUL_SKIPS = "doubtful skips"
CODE_COVERAGE = "coverage"


def outcome_of(attempts: Sequence[Attempt], *, repeated: bool = False) -> tuple[Outcome, str]:
    """A test's outcome and its cause. Only a pass on a retry softens a failure: a skip or a repetition does not."""
    if len(attempts) == 1:
        return attempts[0].outcome, attempts[0].message
    counted = [attempt for attempt in attempts if attempt.outcome != "not_run"]
    if not counted:
        return "not_run", attempts[-1].message if attempts else ""
    last = next((attempt for attempt in reversed(counted) if attempt.outcome != "skipped"), counted[-1])
    if not (failures := [attempt for attempt in counted if attempt.outcome in FAILURES]):
        return last.outcome, last.message
    if last.outcome == "passed" and not repeated and not any(each.shared_teardown for each in failures):
        return "flaky", failures[-1].message
    return failures[-1].outcome, failures[-1].message


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=_OUTCOMES_WORST_FIRST.index)


def worst_result(tests: Iterable[TestResult]) -> TestResult:
    return min(tests, key=lambda test: _OUTCOMES_WORST_FIRST.index(test.outcome))


def blocks(test: TestResult, *, fail_on_flaky: bool = False) -> bool:
    return not test.muted and (test.outcome in FAILURES or (fail_on_flaky and test.outcome == "flaky"))


def exit_status(run: Run) -> int:
    return 128 + (run.signal or _SIGKILL) if run.verdict == "cancelled" else _EXIT_STATUS[run.verdict]


def is_new_skips(test: TestResult) -> bool:
    return test.step and test.id == NEW_SKIPS


def may_hide_tests(cell: CellResult) -> bool:
    """A step that failed, such as collection, may have."""
    return any(test.step and not test.implied for test in cell.tests)


def is_whole(cell: CellResult) -> bool:
    """Whether it names every test that the cell has, so that it can be a branch's whole record."""
    return cell.coverage == "all" and not may_hide_tests(cell)


def how_altered(info: RunInfo) -> str | None:
    """How its tests did not run as the workflow has them. Such results say nothing about other runs."""
    if info.debugged:
        return "used --pdb, and a debugger can change what a test does"
    if info.altering_args:
        return "had arguments after --, which can change what a test does"
    if info.altering_addopts:
        return f"had {info.altering_addopts[0]} in PYTEST_ADDOPTS, which can change what a test does"
    return None


def why_not_publishable(info: RunInfo) -> str | None:
    """Why a run does not speak for the commit that it records.

    A job's own steps may edit its checkout before the run, and they are part of the commit.
    """
    if how := how_altered(info):
        return f"the run {how}. Publish a run without that."
    if info.mixed:
        return (
            "the run is mixed: the source changed while it ran or between its results, so it speaks "
            "for no commit. Publish a run of one source."
        )
    if info.dirty and info.actions_run is None:
        return "a run of uncommitted edits speaks for no commit. Commit them, and run again."
    if info.untracked:
        return (
            f"the run's source has untracked files, which the commit lacks: {', '.join(info.untracked)}. "
            "Commit, remove or ignore what `git status` shows, and run again."
        )
    return None


def cells_without_runner(info: RunInfo) -> list[CellInfo]:
    """Those that only `--hosted-only` left out. With any, a pass does not stand for the whole workflow."""
    # Earlier releases stored these as unaffected, and only their reason tells them apart.
    return [
        cell
        for cell in info.cells
        if cell.lacks_runner or (cell.unaffected and cell.why.endswith("self-hosted runner"))
    ]


def judge(run: Run, *, published: bool = False) -> Run:
    """Sets every verdict. What is owed and has no entry gets an `implied` one, so that each report shows it.

    A `published` verdict speaks for whole cells, so it also owes what an inherited variable left out.
    """
    planned = {cell.name: cell for cell in run.info.cells}
    skips: dict[str, list[Change]] = {}
    for change in (change for change in run.comparison.changes if change.blocks):
        skips.setdefault(change.cell, []).append(change)
    cells: list[CellResult] = []
    for cell in run.cells:
        info = planned.get(cell.name) or CellInfo(name=cell.name)
        more = [] if cells else [*_unmatched_names(run)]
        if blocking := _still_skipped(cell, skips.get(cell.name, ())):
            message = new_skips_message(cell, info, blocking)
            more.append(TestResult(id=NEW_SKIPS, outcome="failed", message=message, step=True, implied=True))
        cells.append(judge_cell(cell, info, run.info, more, published=published))
    # Results that a cancel cut short in another run only leave this one open.
    verdicts = {"inconclusive" if cell.verdict == "cancelled" else cell.verdict for cell in cells}
    verdict: Verdict = next((each for each in _WORST_FIRST if each in verdicts), "passed")
    compared = tuple(each for cell in cells for each in metrics.standing_comparisons(cell))
    run = replace(run, comparison=replace(run.comparison, metrics=compared))
    return replace(run, cells=tuple(cells), verdict="cancelled" if run.verdict == "cancelled" else verdict)


def _still_skipped(cell: CellResult, skips: Sequence[Change]) -> list[Change]:
    """A run that was killed has only the findings of its inputs, and may have run those tests since."""
    if not skips:
        return []
    standing = StandingResults(cell)
    return [skip for skip in skips if not (now := standing(skip.test)) or now.outcome in ("skipped", "not_run")]


def judge_cell(
    cell: CellResult, info: CellInfo, run: RunInfo, more: Iterable[TestResult] = (), *, published: bool = False
) -> CellResult:
    """`more` are the entries that only the whole run can tell."""
    coverage = _coverage(cell)
    shares = tuple(dict.fromkeys(share for session in cell.sessions for share in session.shares))
    cell = replace(
        cell,
        tests=tuple(test for test in cell.tests if not test.implied),
        listed=any(session.listed for session in cell.sessions),
        coverage=coverage,
        shares=() if run.merged and coverage != "part" else shares,
    )
    missing = _missing_from_merge(cell, info, run) if run.merged else _left_out_by_variable(cell) if published else ()
    tests = (*cell.tests, *_doubtful_skips(cell), *missing, *metrics.comparison_entries(cell), *more)
    # Whether anything ran is for the merge to say, which has the other shards.
    may_be_empty = not run.merged and any(session.partial for session in cell.sessions)
    verdict = _verdict(tests, cell.duplicates, info, may_be_empty)
    if verdict == "passed" and coverage == "all" and (shortfall := _shortfall(cell, info)):
        tests = (*tests, shortfall)
        verdict = _verdict(tests, cell.duplicates, info, may_be_empty)
    return replace(cell, tests=tests, verdict=verdict)


def _verdict(
    tests: Sequence[TestResult], duplicates: Sequence[TestResult], info: CellInfo, may_be_empty: bool
) -> Verdict:
    notable = [test for test in (*tests, *duplicates) if test.outcome not in ("passed", "skipped")]
    if any(blocks(test, fail_on_flaky=info.fail_on_flaky) for test in notable):
        return "failed"
    unrun = {test.reason for test in notable if test.outcome == "not_run"}
    if "cancelled" in unrun:
        return "cancelled"
    if unrun or (all(test.outcome == "skipped" for test in tests) and not may_be_empty):
        return "inconclusive"
    return "passed"


def _coverage(cell: CellResult) -> Coverage:
    for since in dict.fromkeys([None, *(session.scope.changed_since for session in cell.sessions)]):
        if covers(cell.sessions, Scope(changed_since=since)):
            return "change" if since else "all"
    return "part"


def _owing(name: str, cause: Cause) -> TestResult:
    return TestResult(
        id=name, outcome="not_run", reason="stopped", message=str(cause), cause=cause, step=True, implied=True
    )


def _shortfall(cell: CellResult, info: CellInfo) -> TestResult | None:
    """What only all of a cell's tests together can show."""
    return metrics.missing_metrics(cell, info) or _code_coverage(cell)


def _code_coverage(cell: CellResult) -> TestResult | None:
    """The project's target holds for all of a cell's tests together, in however many sessions they ran."""
    measured = [session.code_coverage for session in cell.sessions if session.code_coverage]
    if not measured or not misses_target(percent := percent_covered(measured), measured[-1]):
        return None
    facts = {"percent": f"{math.floor(percent * 100) / 100:g}", "target": f"{measured[-1].target:g}"}
    with_results = {test.session for test in cell.tests if test.attempts}
    standing = (session.code_coverage for session in cell.sessions if session.run in with_results)
    if not all(each and not each.partial for each in standing):
        return _owing(CODE_COVERAGE, Why.COVERAGE_LOST(**facts))
    return replace(_owing(CODE_COVERAGE, Why.COVERAGE_MISSED(**facts)), outcome="failed", reason=None)


def _unmatched_names(run: Run) -> Iterator[TestResult]:
    """A cell whose tests are not all known may still have such a test."""
    names = () if run.info.merged else run.info.selection.tests
    if not names or any(map(may_hide_tests, run.cells)):
        return
    matched = {name for cell in run.cells for session in cell.sessions for name in session.matched}
    said = {
        cause.facts["name"]: cause for cause in run.warning_causes.values() if cause.kind is Why.NAME_MATCHES_NOTHING
    }
    for name in dict.fromkeys(names):
        if name not in matched:
            yield _owing(name, said.get(repr(name)) or Why.NAME_MATCHES_NOTHING(name=repr(name)))


def _doubtful_skips(cell: CellResult) -> Iterator[TestResult]:
    if len(cell.sessions) < 2:
        return
    passing = {test.id for test in cell.tests if test.outcome in ("passed", "flaky")}
    mended = {each.run: test for each in cell.sessions for test in each.unpassed if test in passing}
    cut_short = {each.run for each in cell.sessions if each.cut_short}
    skips = [test for test in cell.tests if skipped_itself(test)]
    if beside := [test for test in skips if test.session in mended]:
        cause = Why.SKIPPED_BESIDE_FAILURE(tests=some(test.id for test in beside), test=mended[beside[0].session or ""])
        yield _owing(DOUBTFUL_SKIPS, cause)
    elif unchecked := [test.id for test in skips if test.session in cut_short]:
        yield _owing(DOUBTFUL_SKIPS, Why.SKIPPED_BEFORE_STOP(tests=some(unchecked)))


def _missing_from_merge(cell: CellResult, info: CellInfo, run: RunInfo) -> Iterator[TestResult]:
    if not cell.sessions:
        yield _owing(info.suite or info.name, Why.NO_INPUT())
    elif cell.listed and cell.coverage == "part":
        if gap := _shard_gap(cell.shares):
            yield _owing(OTHER_SHARDS, gap)
        else:
            yield from _left_out_by_variable(cell) or [_owing(OTHER_TESTS, Why.ONLY_NAMED())]
    if run.mixed:
        yield _owing(OTHER_SOURCE, Why.DIFFERENT_SOURCES())


def _left_out_by_variable(cell: CellResult) -> list[TestResult]:
    variable = next((each.scope.variable for each in cell.sessions if each.scope.variable), None)
    if variable and cell.listed and cell.coverage == "part":
        why = Why.NARROWED_BY_ARGUMENTS() if variable == ARGUMENTS else Why.NARROWED_BY_VARIABLE(variable=variable)
        return [_owing(OTHER_TESTS, why)]
    return []


def _shard_gap(shares: Collection[Share]) -> Cause | None:
    """Why they do not add up, if they do not."""
    if len(counts := sorted({share.count for share in shares})) > 1:
        return Why.SHARD_COUNTS_DIFFER(counts=", ".join(map(str, counts)))
    if len({share.listing for share in shares}) > 1:
        return Why.SHARD_LISTINGS_DIFFER()
    if len({share.split for share in shares}) > 1:
        return Why.SHARD_SPLITS_DIFFER()
    held = {share.index for share in shares}
    missing = [
        f"{index}/{count}" for count in counts for index in range(1, min(count, _MOST_SHARDS) + 1) if index not in held
    ]
    return Why.SHARDS_MISSING(shards=some(missing)) if missing else None


@dataclass(frozen=True, kw_only=True)
class Owed:
    """What a further session must do, so that a cell that has not passed can."""

    scope: Scope  # the narrowest that includes those of all its sessions, shards aside
    has_tests: bool = False
    settled: frozenset[str] = frozenset()  # tests that need not run again
    failed: frozenset[str] = frozenset()  # tests and steps
    muted: frozenset[str] = frozenset()  # those whose failure does not count
    skipped: frozenset[str] = frozenset()  # tests that skipped themselves, though all of that scope were with them
    lacked: frozenset[str] = frozenset()  # tests that had not passed when those skipped, and do not fail now


def owed(cell: CellResult, info: CellInfo, run: RunInfo) -> Owed:
    scopes = [session.scope for session in cell.sessions]
    named = not run.merged and all(scope.names and {*scope.names} <= {*run.selection.tests} for scope in scopes)
    by_change = all(scope.changed_since == run.selection.changed_since for scope in scopes)
    by_change &= run.merged or not run.selection.tests  # the named tests may lie outside the change
    scope = Scope(
        names=run.selection.tests if named else (), changed_since=run.selection.changed_since if by_change else None
    )
    entries = (*cell.tests, *cell.duplicates)
    failed = {test.id for test in entries if blocks(test, fail_on_flaky=info.fail_on_flaky)}
    unrun = {test.id for test in entries if test.outcome == "not_run"}
    # A worker that died at exit casts doubt on every test that it ran. A file that could not be collected does not.
    in_doubt = not {NEW_SKIPS, CODE_COVERAGE, metrics.MISSING_METRICS}.isdisjoint(failed | unrun) or any(
        has_shared_failure(test) or (test.step and not test.implied and not test.id.startswith(COLLECTION_OF))
        for test in entries
    )
    # Any of these may have skipped for lack of a test that is owed.
    skips = {test.id: test.session for test in entries if skipped_itself(test)}
    again = metrics.tests_to_compare_again(cell)
    settled = {test.id for test in cell.tests}.difference(failed, unrun, skips, again) if failed or unrun else ()
    with_skips, failing = set(skips.values()), {test.id for test in entries if test.outcome in FAILURES}
    unsplit = (replace(each, scope=replace(each.scope, shard=None)) for each in cell.sessions if not each.cut_short)
    trusted = {each.run for each in unsplit if covers([each], scope)}
    return Owed(
        scope=scope,
        has_tests=not all(test.step for test in entries),
        settled=frozenset(() if in_doubt else settled),
        failed=frozenset(failed),
        muted=frozenset(failing - failed),
        skipped=frozenset(test for test, session in skips.items() if session in trusted),
        lacked=frozenset(test for each in cell.sessions if each.run in with_skips for test in each.unpassed) - failing,
    )
