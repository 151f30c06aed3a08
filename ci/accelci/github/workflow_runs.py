"""The Actions runs of a pull request's head, and the accelci runs that they uploaded."""

import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelci.errors import UsageError
from accelci.github.archive import MOST_BYTES, unpack
from accelci.github.client import Client
from accelci.github.pulls import Pull
from accelci.github.replies import at

_READ = "actions: read"
_EVENTS = ("pull_request", "pull_request_target", "push", "workflow_dispatch")
_POLL_SECONDS = (1, 60)  # the first wait, and the longest
_MERGED_RUN = re.compile(r"accelci-run-(\d{1,9})")


@dataclass(frozen=True, kw_only=True, slots=True)
class WorkflowRun:
    id: int
    workflow: str  # its name and its file
    status: str
    conclusion: str | None
    attempt: int
    created: str  # ISO 8601, in UTC
    url: str
    by_dependabot: bool


def workflow_run(reply: Any) -> WorkflowRun:
    return WorkflowRun(
        id=at(reply, "id"),
        workflow=f"{at(reply, 'name')} {at(reply, 'path')}",
        status=at(reply, "status"),
        conclusion=at(reply, "conclusion"),
        attempt=at(reply, "run_attempt") or 1,
        created=at(reply, "created_at"),
        url=at(reply, "html_url"),
        by_dependabot=at(reply, "actor", "login") == "dependabot[bot]",
    )


def get_run(client: Client, repository: str, run: int) -> WorkflowRun:
    return workflow_run(client.get(f"/repos/{repository}/actions/runs/{run}", permission=_READ))


def next_attempt(client: Client, repository: str, run: WorkflowRun) -> WorkflowRun:
    """Waits until it has ended. The job's own timeout is the limit."""
    seconds, longest = _POLL_SECONDS
    while (now := get_run(client, repository, run.id)).attempt <= run.attempt or now.status != "completed":
        time.sleep(seconds)
        seconds = min(2 * seconds, longest)
    return now


def runs_of(client: Client, pull: Pull) -> list[WorkflowRun]:
    """Newest first. Another fork can have the same commit, and its runs do not count."""
    path = f"/repos/{pull.repository}/actions/runs"
    ours = (
        workflow_run(run)
        for run in client.pages(path, "workflow_runs", permission=_READ, head_sha=pull.head)
        if at(run, "event") in _EVENTS and at(run, "head_repository", "full_name") == pull.head_repository
    )
    return sorted(ours, key=lambda run: run.id, reverse=True)


def artifacts_of(client: Client, pull: Pull, run: WorkflowRun) -> Iterator[Any]:
    return client.pages(f"/repos/{pull.repository}/actions/runs/{run.id}/artifacts", "artifacts", permission=_READ)


def download_latest(client: Client, pull: Pull, into: Path) -> WorkflowRun:
    """Unpacks the folder of the newest merged run."""
    for run in runs_of(client, pull):
        named = ((_MERGED_RUN.fullmatch(str(at(each, "name"))), each) for each in artifacts_of(client, pull, run))
        if not (merged := {(int(match[1]), at(each, "id")): each for match, each in named if match}):
            continue
        artifact = merged[max(merged)]
        if at(artifact, "expired"):
            raise UsageError(f"the latest run of #{pull.number} has expired on GitHub. Run its workflow again.")
        with tempfile.TemporaryFile(dir=into.parent) as archive:
            path = f"/repos/{pull.repository}/actions/artifacts/{at(artifact, 'id')}/zip"
            client.download(path, archive, MOST_BYTES, permission=_READ)
            unpack(archive, into, f"the artifact {at(artifact, 'name')} of #{pull.number}")
        return run
    raise UsageError(
        f"no workflow run of #{pull.number}'s head, {pull.head[:12]}, has an artifact accelci-run-ATTEMPT. "
        "Wait for one to finish."
    )
