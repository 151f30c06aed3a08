"""Several workflow runs can test one commit, and the latest status of a name wins. This says which may post it."""

from dataclasses import dataclass

from accelci.github.client import Client
from accelci.github.pulls import LAST_JOB, WorkflowRun, has_results, jobs_of_run, runs_at

NIGHTLY = "nightly"
# The merge queue's commit is then pushed, and a branch can be run by hand. Those runs may have fewer suites.
_RANKS = {"pull_request": 2, "merge_group": 2, "push": 1}
_WORDS = {"schedule": NIGHTLY, "workflow_dispatch": "manual"}


@dataclass(frozen=True, kw_only=True, slots=True)
class Standing:
    """How a workflow run stands beside the other runs of its workflow for the same commit."""

    suffix: str = ""  # it has a status of its own, and leaves the required one alone
    superseded_by: int | None = None  # the workflow run whose result counts instead
    cancelled: bool = False
    shared: bool = False  # it is a fork's, and a run from elsewhere has that commit too

    def name(self, workflow: str) -> str:
        """What follows `accelci/` in its statuses."""
        return f"{workflow} ({self.suffix})" if self.suffix and self.suffix != workflow else workflow


def standing_of(client: Client, repository: str, commit: str, run_id: int, *, incomplete: bool) -> Standing:
    """Only a run whose results are `incomplete` counts as cancelled. The last job starts after a cancel too."""
    runs = runs_at(client, repository, commit)
    if (own := next((run for run in runs if run.id == run_id), None)) is None:
        return Standing()
    cancelled = incomplete and _was_cancelled(client, repository, own)
    others = [run for run in runs if run.workflow == own.workflow and run.id != own.id]
    beside = [run for run in others if run.head_repository == own.head_repository]
    outranked = any(_RANKS.get(run.event, 0) > _RANKS.get(own.event, 0) for run in beside)
    suffix = _WORDS.get(own.event, own.event) if outranked or own.event == "schedule" else ""

    def counts(run: WorkflowRun) -> bool:
        """A label that starts nothing has a run too, with one job and no results."""
        if run.conclusion == "skipped":
            return False
        jobs = jobs_of_run(client, repository, run.id)
        endings = {job.conclusion for job in jobs if job.name != LAST_JOB}
        # Of two runs that start together, the older one can cancel the newer one's jobs.
        if "cancelled" in (run.conclusion, *endings) and "failure" not in endings:
            return False
        under_way = run.status != "completed" and sum(job.conclusion != "skipped" for job in jobs) > 1
        return under_way or has_results(client, repository, run)

    rivals = [run for run in beside if run.event == own.event and run.id > own.id]
    from_fork = own.head_repository != repository
    if from_fork:  # anyone can open a pull request with a commit of the repository itself
        rivals += [run for run in others if run.head_repository == repository and run.event in _RANKS]
    return Standing(
        suffix=suffix,
        superseded_by=next((run.id for run in rivals if counts(run)), None),
        cancelled=cancelled,
        shared=from_fork and beside != others,
    )


def _was_cancelled(client: Client, repository: str, run: WorkflowRun) -> bool:
    return run.conclusion == "cancelled" or any(
        job.conclusion == "cancelled" for job in jobs_of_run(client, repository, run.id)
    )
