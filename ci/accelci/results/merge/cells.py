"""Which results stand where several runs hold one cell, and how they are brought into a new run."""

import os
import shutil
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from accelci.model import FAILURES, Attempt, CellResult, Run, Share, TestResult
from accelci.results.folder import RunFolder

NO_INPUT = "no input holds this cell's results"
OTHER_TESTS = "other tests"  # stands for those that no input was asked to run
OTHER_SHARDS = "other shards"  # stands for the tests that the shards at hand do not prove to have run
_NAMED = 10


@dataclass(frozen=True)
class CellInput:
    """One run's results for a cell."""

    folder: RunFolder
    run: Run
    cell: CellResult

    @property
    def whole(self) -> bool:
        """Whether it accounts for every test of the cell."""
        return self.unfiltered and not (self.cell.shares and _gap_in(self.cell.shares)) and not self.unproven

    @property
    def unproven(self) -> bool:
        """Whether it is a merge of shards that did not add up."""
        return any(test.step and test.id == OTHER_SHARDS for test in self.cell.tests[-2:])

    @property
    def unfiltered(self) -> bool:
        """Whether it was listed, and no names of tests narrowed it."""
        if not self.run.info.selection.tests:
            return self.cell.listed
        # An earlier merge has marked the cells that its selection narrows.
        return self.cell.listed and not _marked(self.cell) and any(map(_marked, self.run.cells))

    @property
    def complete(self) -> bool:
        return self.unfiltered and all(test.outcome != "not_run" for test in self.cell.tests)

    def repeats(self, other: "CellInput") -> bool:
        """Whether it was asked for all that the other was."""
        if self.whole:
            return True
        shard, ours = other.run.info.selection.shard, self.cell.shares
        if other.cell.shares:
            return set(other.cell.shares) <= set(ours)
        split = shard and other.cell.name in shard.cells
        return bool(shard and split and any((each.index, each.count) == (shard.index, shard.count) for each in ours))


def oldest_first(runs: Iterable[tuple[RunFolder, Run]]) -> list[tuple[RunFolder, Run]]:
    """By the hosts' clocks, but those of one workflow run share their places out by attempt: clocks can be wrong."""
    by_clock = sorted(runs, key=lambda held: held[1].info.started)
    attempts: dict[int | None, deque[tuple[RunFolder, Run]]] = defaultdict(deque)
    for held in sorted(by_clock, key=lambda held: held[1].info.actions_attempt or 0):
        attempts[held[1].info.actions_run].append(held)
    return [attempts[run.info.actions_run].popleft() for _, run in by_clock]


def in_order_of_precedence(inputs: Sequence[CellInput]) -> list[CellInput]:
    """Oldest first, except that where several shards each ran the whole cell, one's pass is no re-run of another."""

    def still_failing(at: int) -> bool:
        held, shard = inputs[at], inputs[at].run.info.selection.shard
        if not shard or held.cell.shares:
            return False
        later = (other.run.info.selection.shard for other in inputs[at + 1 :])
        failed = any(test.outcome in FAILURES and not test.carried_from for test in held.cell.tests)
        return failed and all(other and other.count == shard.count and other.index != shard.index for other in later)

    return [inputs[at] for at in sorted(range(len(inputs)), key=still_failing)]


def shares_of(inputs: Sequence[CellInput]) -> tuple[Share, ...]:
    return tuple(dict.fromkeys(share for held in inputs for share in held.cell.shares))


def shard_gap(inputs: Sequence[CellInput]) -> str | None:
    """Why the shards among them do not prove that every test of the plan is accounted for."""
    shards = [held for held in inputs if held.cell.shares]
    shares = shares_of(shards)
    if gap := _gap_in(shares):
        return gap
    # Untracked files may differ from job to job. That makes the run mixed, as in any merge.
    sources = {(info.commit, info.dirty and info.source_digest) for info in (held.run.info for held in shards)}
    if len(sources) > 1 or any(held.unproven and held.run.info.mixed for held in shards):
        return "the shards are of different plans: they ran different sources"
    found = len({test.id for held in shards for test in held.cell.tests if not test.step})
    return f"the shards hold {found} of the {shares[0].tests} planned tests" if found < shares[0].tests else None


def _marked(cell: CellResult) -> bool:
    return any(test.step and test.id == OTHER_TESTS for test in cell.tests[-1:])


def kept_results(inputs: Sequence[CellInput]) -> list[list[TestResult]]:
    """For each input, oldest first, those of its results that go into the merged cell."""
    # A complete run settles what went wrong around the tests before it, and what earlier runs left undone.
    complete = [(at, given) for at, given in enumerate(inputs) if given.complete]
    settled = {
        at for at, given in enumerate(inputs) if any(later > at and other.repeats(given) for later, other in complete)
    }
    winners: dict[str, tuple[int, TestResult]] = {}

    def offer(at: int, test: TestResult) -> None:
        rival = winners.get(test.id)
        if rival is None or test.outcome != "not_run" or rival[1].outcome == "not_run":
            winners[test.id] = at, test

    for at, given in enumerate(inputs):
        for test in given.cell.tests:
            undone = test.outcome == "not_run"
            if not (test.step and undone) and (at not in settled or not (test.step or undone)):
                offer(at, test)
    # A step that never ended, such as the workers' exit, matters as long as a result of its run is used.
    used = {at for at, test in winners.values() if test.outcome != "not_run"}
    for at, given in enumerate(inputs):
        steps = (test for test in given.cell.tests if test.step and test.id not in (OTHER_TESTS, OTHER_SHARDS))
        unfinished = [test for test in steps if test.outcome == "not_run" and at not in settled]
        others = [other for other in inputs if other is not given]
        if unfinished and (at in used or not (any(other.whole for other in others) or shard_gap(others) is None)):
            for test in unfinished:
                offer(at, test)
    kept: list[list[TestResult]] = [[] for _ in inputs]
    for at, test in winners.values():
        kept[at].append(test)
    return kept


def _gap_in(shares: Collection[Share]) -> str | None:
    """Why they do not, if they do not."""
    if not shares:
        return "no shard has listed its tests"
    if len(counts := sorted({share.count for share in shares})) > 1:
        return f"the shards are of different splits: into {' and into '.join(map(str, counts))}"
    if len({share.listing for share in shares}) > 1:
        return "the shards are of different plans: their listings differ. Give every job the same source and devices"
    if len({share.split for share in shares}) > 1:
        return "the shards are of different splits. Give every job the same --durations and the same selection"
    [count], held = counts, {share.index for share in shares}
    missing = [f"{index}/{count}" for index in range(1, min(count, len(held) + _NAMED) + 1) if index not in held]
    more = count - len(held) - len(missing)
    if not missing:
        return None
    return f"no input lists the tests of shard {', '.join(missing)}{f' and {more} more' if more else ''}"


def carry(
    source: RunFolder, cell: str, tests: Iterable[TestResult], into: RunFolder, *, renamed: str | None = None
) -> tuple[TestResult, ...]:
    """Copies the logs of these results, and their cell's artifacts. Returns the results with their new logs.

    `renamed` is the cell's name in the new run, where that differs.
    """
    copies: dict[Path, str] = {}

    def copied(log: str | None, name: str) -> str | None:
        path = source.log_path(log)
        if path and path not in copies:
            copies[path] = into.write_log(renamed or cell, name, b"")
            shutil.copyfile(path, into.path / copies[path])
        return copies[path] if path else None

    def moved(attempt: Attempt, test: str) -> Attempt:
        cases = tuple(replace(case, log=copied(case.log, f"{test} {case.name}")) for case in attempt.cases)
        return replace(
            attempt, log=copied(attempt.log, test), device_log=copied(attempt.device_log, f"{test} device"), cases=cases
        )

    _copy_artifacts(source, cell, into.artifacts(renamed or cell))
    return tuple(
        replace(test, attempts=tuple(moved(attempt, test.id) for attempt in test.attempts))
        if any(attempt.log or attempt.device_log or attempt.cases for attempt in test.attempts)
        else test
        for test in tests
    )


def _copy_artifacts(source: RunFolder, cell: str, destination: Path) -> None:
    """Plain files only. A link is followed only to a file of the same run, and a later copy replaces an earlier one."""
    top = source.artifacts(cell)
    if not Path(os.path.realpath(top)).is_relative_to(source.path.resolve()):
        return
    for folder, _, names in os.walk(top):
        copy = destination / os.path.relpath(folder, top)
        if copy.is_file():
            copy.unlink()
        copy.mkdir(parents=True, exist_ok=True)
        for name in names:
            found = os.path.abspath(os.path.join(folder, name))
            if os.path.isfile(found) and (path := source.log_path(found)):  # a link that dangles or loops is no file
                if (copy / name).is_dir():
                    shutil.rmtree(copy / name)
                shutil.copyfile(path, copy / name)
                (copy / name).chmod(0o644 | path.stat().st_mode & 0o111)
