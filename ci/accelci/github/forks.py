"""What the publisher confirms by itself before a fork gets a pass. The fork can write all of its run's artifact."""

import base64
import contextlib
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from accelci.errors import PublishError, UsageError
from accelci.git import GitError, changed_between, git
from accelci.github.client import Client
from accelci.github.hook import admit
from accelci.github.labels import counted_labels
from accelci.github.pulls import LAST_JOB, Job, Pull, PullRun, WorkflowRun, jobs_of_run, pulls_at
from accelci.github.statuses import Doubt, Target
from accelci.model import Run, RunInfo, Selection
from accelci.names import DEFAULT_WORKFLOW
from accelci.plan.cells import Cell
from accelci.plan.owed import owed_cells
from accelci.plan.trust import TrustedBase
from accelci.report.markdown import block, code

_BASE = "refs/remotes/origin/base"
_HOSTED_GROUP = "GitHub Actions"
_AGAIN = "Comment `/accelci rerun`. If the base branch or the labels have changed since the run, push again."


@dataclass(frozen=True, kw_only=True, slots=True)
class Confirmation:
    """What GitHub confirms of a fork's run."""

    doubt: Doubt | None = None
    cells: frozenset[str] = frozenset()  # those that may have a pass in spite of a doubt


def confirm_upload(
    client: Client, target: Target, upload: WorkflowRun, run: Run, workflow: Path, say: Callable[[str], None]
) -> tuple[Run, Confirmation]:
    """The run comes back with the base's name, and as a whole one. A status counts in each pull request of a commit."""
    pulls = pulls_at(client, target.repository, str(upload.head_repository), upload.head_branch, target.commit)
    if not pulls:
        raise UsageError(f"no open pull request has the head {target.commit[:12]} any longer.")
    for pull in pulls:
        with fetched_base(client, pull) as read:
            try:
                base = read(workflow)
            except UsageError as error:
                raise UsageError(f"{error} If the workflow is another file, name it with --workflow.") from None
            confirmed = _ForkCheck(client, pull, upload.id, base, say).confirm(run.info)
        if confirmed.doubt:
            say(f"No pass for #{pull.number}: {confirmed.doubt.brief}. {confirmed.doubt.advice}")
            break
    selection = Selection(changed_since=run.info.selection.changed_since)
    return replace(run, info=replace(run.info, workflow=base.name, selection=selection)), confirmed


def check_rerun(client: Client, source: PullRun, info: RunInfo, say: Callable[[str], None]) -> None:
    """Refuses to publish a re-run on this machine, of which `info` is the plan, unless it can earn a pass."""
    with fetched_base(client, source.pull) as read:
        base = read(Path(str(info.workflow_file)))
        # The fork's run names the file, and another one of the base may have the same name and fewer cells.
        with contextlib.suppress(UsageError):
            base = usual if (usual := read(DEFAULT_WORKFLOW)).name == base.name else base
        if doubt := _ForkCheck(client, source.pull, source.workflow_run, base, say).confirm(info, source.run).doubt:
            raise UsageError(f"this run could earn no pass, so leave --publish out: {doubt.brief}. {doubt.advice}")


@contextlib.contextmanager
def fetched_base(client: Client, pull: Pull) -> Iterator[Callable[[Path], TrustedBase]]:
    """Yields a reader of the base branch's workflows. The head's history is there too, and nothing is checked out."""
    with tempfile.TemporaryDirectory(prefix="accelci-base-") as scratch:
        top = Path(scratch).resolve()
        login = base64.b64encode(f"x-access-token:{client.login.token()}".encode()).decode()
        try:
            git(top, "init", "--quiet")
            git(top, "remote", "add", "--", "origin", pull.clone_url)
            with (top / ".git/config").open("a") as settings:  # a command line would show the token
                settings.write(f'[http {json.dumps(pull.clone_url)}]\nextraHeader = "Authorization: Basic {login}"\n')
            refs = (f"refs/heads/{pull.base_branch}:{_BASE}", pull.head)
            git(top, "fetch", "--quiet", "--no-tags", "--filter=blob:none", "--", "origin", *refs)
        except GitError as error:
            raise UsageError(f"cannot fetch the base branch of #{pull.number}, to see what it owes: {error}") from None
        yield lambda workflow: TrustedBase(top / workflow, "origin/base")


class _ForkCheck:
    """Owns the questions to GitHub about one workflow run of a fork's pull request."""

    def __init__(self, client: Client, pull: Pull, run_id: int, base: TrustedBase, say: Callable[[str], None]) -> None:
        self._client = client
        self._pull = pull
        self._run_id = run_id
        self._base = base
        self._say = say

    def confirm(self, info: RunInfo, repeated: Run | None = None) -> Confirmation:
        """With `repeated`, `info` is of a run on this machine, which does again what that one has not passed."""
        try:
            starts = git(self._base.top, "merge-base", "--all", self._base.commit, self._pull.head).split()
            if doubt := self._why_not_admitted(starts):
                return Confirmation(doubt=doubt)
            return self._against_jobs(info, self._owed(starts), repeated)
        except (admit.Refused, GitError, PublishError) as error:
            brief = "the run of this fork could not be checked"
            return Confirmation(doubt=Doubt(brief, f"{code(str(error), 1000)} {_AGAIN}", any_verdict=True))

    def _get(self, path: str) -> Any:
        permission = "pull-requests: read` and `contents: read"
        return self._client.find(f"/repos/{self._pull.repository}/{path}", permission=permission)

    def _why_not_admitted(self, starts: Sequence[str]) -> Doubt | None:
        """With workflows of its own, a fork could give any job any name."""
        head = self._pull.head
        if changed := [path for start in starts for path in admit.guarded_changes(self._get, start, head)]:
            brief = "this fork changes .github/, .gitmodules or a submodule. Push it to a branch of the repository"
            return Doubt(brief, f"It changes {code(changed[0])}, which no approval covers.", any_verdict=True)
        if not admit.approver_of(self._get, self._pull.number, head):
            brief = f"no maintainer has approved {head[:12]}"
            advice = "Read that commit, and submit a review with this line. Then comment `/accelci rerun`."
            return Doubt(brief, f"{advice}\n\n{block(admit.approval_text(head))}", any_verdict=True)
        return None

    def _owed(self, starts: Sequence[str]) -> list[Cell]:
        pull, base = self._pull, self._base
        changed = {name for start in starts for name in changed_between(base.top, start, pull.head)}
        named = {label.casefold() for label in base.trigger_labels}
        labels = [label for label in pull.labels if label.casefold() in named]
        counted = counted_labels(self._client, pull.repository, pull.number, labels, self._say)
        return owed_cells(base, changed, "pull_request", counted)

    def _against_jobs(self, info: RunInfo, owed: Sequence[Cell], repeated: Run | None) -> Confirmation:
        held = {cell.name for cell in info.cells if cell.selected}
        if info.workflow != self._base.name:
            return Confirmation(doubt=Doubt("the run is of another workflow than the base branch's", _AGAIN))
        if lacking := [cell.name for cell in owed if cell.name not in held]:
            return Confirmation(
                doubt=Doubt("the run lacks a cell that the base asks for", f"{code(lacking[0])}. {_AGAIN}")
            )
        jobs = jobs_of_run(self._client, self._pull.repository, self._run_id)
        by_runner = defaultdict(list)
        for cell in owed:
            by_runner[cell.info.runner].append(cell)
        unproven = [runner for runner, cells in by_runner.items() if not _is_confirmed(cells, jobs, repeated)]
        proven = frozenset(cell.name for cell in owed if cell.info.runner not in unproven)
        if unproven:
            brief = "GitHub shows no successful job on a runner that the base asks for"
            return Confirmation(doubt=Doubt(brief, f"It is {code(unproven[0])}. {_AGAIN}"), cells=proven)
        if not repeated and any(job.name == LAST_JOB and job.conclusion != "success" for job in jobs):
            return Confirmation(doubt=Doubt(f"the job {LAST_JOB} has not succeeded", _AGAIN), cells=proven)
        return Confirmation()


def _is_confirmed(cells: Sequence[Cell], jobs: Sequence[Job], repeated: Run | None) -> bool:
    """For the cells of one runner. A job is named as `plan` names it, and a called workflow adds `/ run`."""
    named = re.compile(rf"{re.escape(cells[0].info.runner)}(?: \(\d+\))?(?: (\d+/\d+))?(?: / run)?")
    ours = [(found[1], job) for job in jobs if (found := named.fullmatch(job.name))]
    endings = {"success"}
    if repeated:
        results = [result for result in repeated.cells if result.name in {cell.name for cell in cells}]
        if not any(test.attempts or test.outcome != "not_run" for result in results for test in result.tests):
            return all(result.verdict != "passed" for result in results)  # all of them run here
        if any(result.verdict != "passed" for result in results):
            endings |= {"failure", "cancelled", "timed_out"}
    return all(job.conclusion in endings for _, job in ours) and all(
        any(shard == wanted and _ran_where_asked(job, cell) for shard, job in ours)
        for cell in cells
        for wanted in _shards_of(cell)
    )


def _shards_of(cell: Cell) -> list[str | None]:
    count = cell.runner.shards
    return [f"{index}/{count}" for index in range(1, count + 1)] if count > 1 else [None]


def _ran_where_asked(job: Job, cell: Cell) -> bool:
    asked = {label.casefold() for label in cell.runner.labels} <= {label.casefold() for label in job.labels}
    return asked and not (cell.runner.self_hosted and job.runner_group == _HOSTED_GROUP)
