"""The comment `/accelci rerun [CELL]`. GitHub does the re-running, so the workflow's own guards still hold."""

import re
from collections.abc import Callable

from accelci.errors import PublishError, UsageError
from accelci.github.client import Client, Refused
from accelci.github.context import Event, at
from accelci.github.pulls import (
    Job,
    Pull,
    WorkflowRun,
    get_pull,
    get_run,
    has_results,
    has_write_access,
    jobs_of_run,
    runs_of,
)
from accelci.github.status_writer import posted_statuses
from accelci.github.statuses import Target
from accelci.report.markdown import code

_COMMAND = re.compile(r"/accelci[ \t]+rerun(?:[ \t]+(\S.*))?")
_OUR_FILE = re.compile(r"[ /]accelci\.ya?ml(@|$)")
_WRITE = "pull-requests: write"


class _Declined(Exception):
    """Why nothing is re-run, in Markdown."""


def answer_comment(
    event: Event, repository: str, api: Callable[[], Client], say: Callable[[str], None]
) -> tuple[int, int] | None:
    """For a fork, whose own jobs cannot publish, returns the workflow run and the attempt to publish."""
    if event.name != "issue_comment":
        raise UsageError("--from-comment is for a job that the event issue_comment started.")
    command = _COMMAND.fullmatch(event.field(str, "comment", "body").strip().partition("\n")[0].strip())
    on_pull = at(event.payload, "issue", "pull_request") is not None
    # Someone else can edit a comment, and it keeps its author.
    if not command or not on_pull or at(event.payload, "action") != "created":
        say("This is not a new comment `/accelci rerun` on a pull request, so there is nothing to do.")
        return None
    request = _Request(api(), repository, event, say)
    login = event.field(str, "comment", "user", "login")
    if not has_write_access(api(), repository, login):
        say(f"{login} has no write access to {repository}, so nothing is re-run.")
        request.react("-1")
        return None
    try:
        pull, run, attempt = request.rerun(command[1] and command[1].strip("`"))
    except _Declined as declined:
        say(f"Nothing is re-run: {declined}")
        request.reply(f"Nothing is re-run: {declined}")
        return None
    request.react("rocket")
    return (run, attempt) if pull.from_fork else None


class _Request:
    """Owns the API calls for one comment: its checks, the re-run and the answer."""

    def __init__(self, client: Client, repository: str, event: Event, say: Callable[[str], None]) -> None:
        self._client = client
        self._repository = repository
        self._path = f"/repos/{repository}"
        self._event = event
        self._number = event.field(int, "issue", "number")
        self._comment = event.field(int, "comment", "id")
        self._say = say

    def rerun(self, cell: str | None) -> tuple[Pull, int, int]:
        pull = get_pull(self._client, self._repository, self._number)
        run = self._latest(pull)
        if run.created > self._event.field(str, "comment", "created_at"):
            raise _Declined("a new run has started since that comment. Look at it, and ask again.")
        if run.status != "completed":
            raise _Declined("the latest run has not finished.")
        if run.conclusion == "action_required":  # a re-run would be an approval that nobody meant to give
            raise _Declined("the latest run is waiting for a maintainer's approval.")
        if run.conclusion == "success" and pull.from_fork and not cell:  # its approval may have come later
            self._say(f"No job of workflow run {run.id} failed, so it is only published again.")
            return pull, run.id, run.attempt
        if run.conclusion in ("success", "skipped"):
            raise _Declined("no job of the latest run failed.")
        job = self._job_of(cell, pull, run) if cell else None
        what = f"jobs/{job.id}/rerun" if job else f"runs/{run.id}/rerun-failed-jobs"

        def started() -> bool:
            return get_run(self._client, self._repository, run.id).attempt > run.attempt

        self._client.write(
            "POST", f"{self._path}/actions/{what}", None, permission="actions: write", find_earlier=started
        )
        which = f"the job {job.name}" if job else "the failed jobs"
        self._say(f"GitHub re-runs {which} of workflow run {run.id}.")
        return pull, run.id, run.attempt + 1

    def _latest(self, pull: Pull) -> WorkflowRun:
        for run in runs_of(self._client, pull):
            # A label that starts nothing has a run too, which succeeds with no results. A new title's is skipped.
            is_ours = _OUR_FILE.search(run.workflow) and run.conclusion not in ("success", "skipped")
            if is_ours or has_results(self._client, self._repository, run):
                return run
        raise _Declined(f"the head of this pull request, {pull.head[:12]}, has no accelci run.")

    def _job_of(self, cell: str, pull: Pull, run: WorkflowRun) -> Job | None:
        """None where several failed jobs may hold it: GitHub re-runs one job, or all that failed."""
        runner = cell.partition("/")[2].partition("/")[0]
        known = self._cell_states(pull)
        if known.get(cell) == "success":
            raise _Declined(f"{code(cell)} did not fail.")
        jobs = jobs_of_run(self._client, self._repository, run.id) if runner else []
        if failed := [job for job in jobs if job.conclusion not in ("success", "skipped") and _names(job, runner)]:
            return failed[0] if len(failed) == 1 else None
        if not runner or (known and cell not in known):
            failing = [code(name) for name, state in known.items() if state != "success"][:10]
            hint = f"These did not pass: {', '.join(failing)}." if failing else "Write it as `suite/runner`."
            raise _Declined(f"there is no cell {code(cell)}. {hint}")
        raise _Declined(f"no failed job is named after the runner {code(runner)}. Ask again without a cell.")

    def _cell_states(self, pull: Pull) -> dict[str, str]:
        """Empty for a token that may not read statuses: they only make the answer more exact."""
        try:
            posted = posted_statuses(self._client, Target(repository=self._repository, commit=pull.head))
        except Refused:
            return {}
        return {each.context.split("/", 2)[2]: each.state for each in posted if re.match("accelci/.+?/", each.context)}

    def react(self, content: str) -> None:
        self._answer(f"{self._path}/issues/comments/{self._comment}/reactions", {"content": content}, None)

    def reply(self, text: str) -> None:
        path, marker = f"{self._path}/issues/{self._number}/comments", f"<!-- accelci answers={self._comment} -->"

        def find_earlier() -> bool:
            return any(str(at(each, "body")).startswith(marker) for each in self._client.pages(path, permission=_WRITE))

        self._answer(path, {"body": f"{marker}\n{text}"}, find_earlier)

    def _answer(self, path: str, body: dict[str, str], find_earlier: Callable[[], bool] | None) -> None:
        try:
            self._client.write("POST", path, body, permission=_WRITE, find_earlier=find_earlier)
        except PublishError as error:
            self._say(f"warning: cannot answer the comment: {error}")


def _names(job: Job, word: str) -> bool:
    """As a whole word, so that `ascend` is not found in `ascend-a3`."""
    return re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w.-])", job.name) is not None
