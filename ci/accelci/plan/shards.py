"""Splitting a plan into jobs of GitHub Actions, and a cell's tests into shards.

Each job works the whole split of a cell out alone, so nothing of its machine may enter it.
"""

import hashlib
import heapq
import json
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from accelci.errors import UsageError
from accelci.masking.mask import MASK
from accelci.model import Run, Shard, Share
from accelci.plan.cells import Plan
from accelci.results.history.queries import seconds_in
from accelci.suites.base import Test

# A workflow of Actions cannot make `needs` at run time, so it has this many matrices, each after the one before.
STAGES = 4
MOST_JOBS = 256  # in one matrix
_LEAST_WEIGHT = 0.001  # so that tests which took no time are spread too


@dataclass(frozen=True, kw_only=True)
class Job:
    """The cells that one job of Actions runs."""

    name: str
    stage: int  # from 1; it needs results of earlier stages only
    runner: str
    labels: tuple[str, ...]
    runs_on: tuple[str, ...] | dict[str, object]  # as `runs-on` takes it: the labels, or `group` and `labels`
    cells: list[str]
    shard: str | None = None  # as `run --shard` takes it
    event: str | None = None  # as `run --event` takes it, so that all jobs hold the triggers against the same
    event_labels: tuple[str, ...] | None = None  # likewise for `--label`
    needs_baseline: bool | None = None  # for the records of what its tests use


class _Where(NamedTuple):
    """Cells can share a job only if they agree in this."""

    runner: str
    labels: tuple[str, ...]
    group: str | None
    shards: int

    @property
    def runs_on(self) -> tuple[str, ...] | dict[str, object]:
        return {"group": self.group, "labels": self.labels} if self.group else self.labels


def jobs_of(plan: Plan) -> list[Job]:
    """One per runner and shard, so that its cells share the host's cards. `needs` or varying labels can force more."""
    jobs: dict[tuple[int, _Where], Job] = {}
    by_suite: dict[str, list[tuple[int, _Where]]] = {}
    count: Counter[str] = Counter()
    for cell in plan.selected:
        where = _Where(cell.info.runner, cell.runner.labels, cell.runner.group, cell.runner.shards)
        if where.shards > MOST_JOBS:
            raise UsageError(f"the runner {where.runner!r} has more `shards` than the {MOST_JOBS} jobs of a matrix.")
        needed = [key for suite in cell.suite.needs for key in by_suite.get(suite, ())]
        stage = max((earlier + (there != where) for earlier, there in needed), default=1)
        if (key := (stage, where)) not in jobs:
            runner = where.runner
            count[runner] += 1
            name = runner if count[runner] == 1 else f"{runner} ({count[runner]})"
            jobs[key] = Job(name=name, stage=stage, runner=runner, labels=where.labels, runs_on=where.runs_on, cells=[])
        jobs[key].cells.append(cell.name)
        if cell.suite.selects_by_use:
            jobs[key] = replace(jobs[key], needs_baseline=True)
        by_suite.setdefault(cell.info.suite, []).append(key)
    split = (part for (_, where), job in jobs.items() for part in _in_shards(job, where.shards))
    event, labels = plan.selection.event, plan.selection.labels
    settled = (replace(job, event=event, event_labels=labels if event else None) for job in split)
    return sorted(settled, key=lambda job: job.stage)


def _in_shards(job: Job, count: int) -> list[Job]:
    shards = [f"{index}/{count}" for index in range(1, count + 1)]
    return [replace(job, name=f"{job.name} {shard}", shard=shard) for shard in shards] if count > 1 else [job]


def as_matrix(jobs: Iterable[Job]) -> str:
    entries = [{key: value for key, value in asdict(job).items() if value is not None} for job in jobs]
    return json.dumps({"include": entries}, separators=(",", ":"))


def as_step_outputs(plan: Plan) -> str:
    """`stage1` and so on, each a matrix. A stage without jobs is left out, as Actions refuses that."""
    jobs = jobs_of(plan)
    if late := [job for job in jobs if job.stage > STAGES]:
        raise UsageError(
            f"{late[0].cells[0]} comes after {STAGES} jobs that each wait for another runner, and a workflow has only "
            f"{STAGES} stages. Shorten its chain of `needs`, or put more of it on one runner."
        )
    stages = Counter(job.stage for job in jobs)
    if (most := max(stages.values(), default=0)) > MOST_JOBS:
        raise UsageError(f"{most} jobs would start together, and a matrix can have {MOST_JOBS}. Use fewer `shards`.")
    outputs = {f"stage{stage}": as_matrix(job for job in jobs if job.stage == stage) for stage in stages}
    if plan.selection.event:
        outputs |= {"event": plan.selection.event, "event_labels": json.dumps(plan.selection.labels)}
    return "".join(f"{name}={value}\n" for name, value in outputs.items())


@dataclass(frozen=True)
class ShardTests:
    """The tests of a cell that one shard runs."""

    share: Share | None  # None for a part of them, from an earlier source
    tests: frozenset[str]


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_JOBS:
        raise UsageError(f"--shard: {text!r} is not I/N, such as 2/4, with I from 1 to N and N at most {MOST_JOBS}.")
    return Shard(index=int(found[1]), count=int(found[2]))


def sharded(plan: Plan, shard: Shard, record: Run | None) -> Plan:
    """A cell that another one needs stays whole, since a part of it could not tell whether it passes."""
    needed = {suite for cell in plan.selected for suite in cell.suite.needs}
    cells = tuple(cell.name for cell in plan.selected if cell.info.suite not in needed)
    weights = {name: tests for name, tests in (_card_seconds(record) if record else {}).items() if name in cells}
    return replace(plan, selection=replace(plan.selection, shard=replace(shard, cells=cells, card_seconds=weights)))


def _card_seconds(record: Run) -> dict[str, dict[str, float]]:
    passes = seconds_in(record)
    weights = {}
    for cell in record.cells:
        seconds = {test.id: 0.0 for test in cell.tests if test.outcome == "skipped"} | passes[cell.name]
        weights[cell.name] = {
            test.id: round(seconds[test.id] * max(test.width or 1, 1), 3) for test in cell.tests if test.id in seconds
        }
    return weights


def select_shard(
    shard: Shard, cell: str, listed: Sequence[Test], chosen: Sequence[Test], earlier: ShardTests | None = None
) -> tuple[Share, frozenset[str]]:
    """This shard's part of `chosen`. `earlier` is what it held in the run that is being repeated."""
    ids = {test.id for test in listed}
    # By masked ids: a digest of a secret would let anyone check a guess, and jobs may have different values.
    listing = _digest(sorted(map(MASK.name, ids)))
    if earlier and earlier.share and earlier.share.listing == listing:
        return earlier.share, earlier.tests & ids
    parts = split(MASK.record(list(chosen)), shard.count, MASK.record(shard.card_seconds.get(cell, {})))
    # Cells of one unit, such as commands, would otherwise all fall to the first job.
    turn = int(_digest(cell), 16) % shard.count
    parts = parts[turn:] + parts[:turn]
    share = Share(index=shard.index, count=shard.count, listing=listing, split=_digest(parts), tests=len(chosen))
    part = set(parts[shard.index - 1])
    ours = frozenset(test.id for test in chosen if MASK.name(test.id) in part)
    # A failure must not pass by moving to another shard.
    return share, ours | (earlier.tests & ids if earlier else frozenset())


def split(tests: Sequence[Test], count: int, card_seconds: Mapping[str, float]) -> list[list[str]]:
    """The heaviest unit first, each to the lightest part. The order of `tests` has no effect."""
    known = [card_seconds[test.id] for test in tests if card_seconds.get(test.id, 0) > 0]
    typical = statistics.median(known) if known else 1.0
    weighed = [
        (-sum(max(card_seconds.get(test, typical), _LEAST_WEIGHT) for test in unit), unit) for unit in _units(tests)
    ]
    parts: list[list[str]] = [[] for _ in range(count)]
    loads = [(0.0, at) for at in range(count)]
    for minus_weight, unit in sorted(weighed):
        load, at = loads[0]
        heapq.heapreplace(loads, (load - minus_weight, at))
        parts[at] += unit
    return [sorted(part) for part in parts]


def _units(tests: Sequence[Test]) -> Iterable[list[str]]:
    """The sets of tests that cannot be parted: those of a group, and those that wait for or bring one another."""
    unit_of = {test.id: [test.id] for test in tests}
    first_of_group: dict[str, str] = {}
    for test in tests:
        fellow = first_of_group.setdefault(test.group, test.id) if test.group else test.id
        for other in (fellow, *test.after, *test.requires, *test.brings):
            if other in unit_of and unit_of[other] is not unit_of[test.id]:
                smaller, larger = sorted((unit_of[other], unit_of[test.id]), key=len)
                larger += smaller
                unit_of.update(dict.fromkeys(smaller, larger))
    return (sorted(unit) for test_id, unit in unit_of.items() if unit[0] == test_id)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
