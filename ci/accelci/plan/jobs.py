"""A plan as jobs of GitHub Actions."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from accelci.errors import UsageError
from accelci.plan.cells import Cell, Plan

# A workflow of Actions cannot make `needs` at run time, so it has this many matrices, each after the one before.
STAGES = 4
MOST_JOBS = 256  # in one matrix


@dataclass(frozen=True, kw_only=True)
class Job:
    """The cells that one job of Actions runs."""

    name: str
    stage: int  # from 1; it needs results of earlier stages only
    runner: str
    labels: tuple[str, ...]
    cells: list[str]
    shard: str | None = None  # as `run --shard` takes it


class _Where(NamedTuple):
    """Cells can share a job only if they agree in this."""

    runner: str
    labels: tuple[str, ...]
    shards: int


def jobs_of(plan: Plan) -> list[Job]:
    """One per runner and shard, so that its cells share the host's cards. `needs` or varying labels can force more."""
    jobs: dict[tuple[int, _Where], Job] = {}
    by_suite: dict[str, list[tuple[int, _Where]]] = {}
    count: Counter[str] = Counter()
    for cell in plan.selected:
        where = _where(cell)
        needed = [key for suite in cell.suite.needs for key in by_suite.get(suite, ())]
        stage = max((earlier + (there != where) for earlier, there in needed), default=1)
        if (key := (stage, where)) not in jobs:
            runner = where.runner
            count[runner] += 1
            name = runner if count[runner] == 1 else f"{runner} ({count[runner]})"
            jobs[key] = Job(name=name, stage=stage, runner=runner, labels=where.labels, cells=[])
        jobs[key].cells.append(cell.name)
        by_suite.setdefault(cell.info.suite, []).append(key)
    split = (part for (_, where), job in jobs.items() for part in _in_shards(job, where.shards))
    return sorted(split, key=lambda job: job.stage)


def _where(cell: Cell) -> _Where:
    if cell.runner.shards > MOST_JOBS:
        raise UsageError(f"the runner {cell.info.runner!r} has more `shards` than the {MOST_JOBS} jobs of a matrix.")
    return _Where(cell.info.runner, cell.runner.labels, cell.runner.shards)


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
    return "".join(f"stage{stage}={as_matrix(job for job in jobs if job.stage == stage)}\n" for stage in stages)
