"""A plan as jobs of GitHub Actions."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from accelci.errors import UsageError
from accelci.plan.cells import Plan

# A workflow of Actions cannot make `needs` at run time, so it has this many matrices, each after the one before.
STAGES = 4


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    stage: int  # from 1; it needs results of earlier stages only
    runner: str
    labels: tuple[str, ...]
    cells: list[str]


def jobs_of(plan: Plan) -> list[Job]:
    """One per runner, so that its cells share the host's cards. It splits where labels vary, or `needs` force it."""
    jobs: dict[tuple[int, str, tuple[str, ...]], Job] = {}
    by_suite: dict[str, list[Job]] = {}
    count: Counter[str] = Counter()
    for cell in plan.selected:
        runner, labels = cell.info.runner, cell.runner.labels
        needed = [job for suite in cell.suite.needs for job in by_suite.get(suite, ())]
        stage = max((job.stage + ((job.runner, job.labels) != (runner, labels)) for job in needed), default=1)
        if (key := (stage, runner, labels)) not in jobs:
            count[runner] += 1
            name = runner if count[runner] == 1 else f"{runner} ({count[runner]})"
            jobs[key] = Job(name=name, stage=stage, runner=runner, labels=labels, cells=[])
        jobs[key].cells.append(cell.name)
        by_suite.setdefault(cell.info.suite, []).append(jobs[key])
    return sorted(jobs.values(), key=lambda job: job.stage)


def as_matrix(jobs: Iterable[Job]) -> str:
    return json.dumps({"include": [asdict(job) for job in jobs]}, separators=(",", ":"))


def as_step_outputs(plan: Plan) -> str:
    """`stage1` and so on, each a matrix. A stage without jobs is left out, as Actions refuses that."""
    jobs = jobs_of(plan)
    if late := [job for job in jobs if job.stage > STAGES]:
        raise UsageError(
            f"{late[0].cells[0]} comes after {STAGES} jobs that each wait for another runner, and a workflow has only "
            f"{STAGES} stages. Shorten its chain of `needs`, or put more of it on one runner."
        )
    stages = sorted({job.stage for job in jobs})
    return "".join(f"stage{stage}={as_matrix(job for job in jobs if job.stage == stage)}\n" for stage in stages)
