"""Which commit and pull request a result belongs to: by the flags, the job's event, the API, or the run itself."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from accelci.errors import UsageError
from accelci.github.client import Client
from accelci.github.context import Event, at, commit_id
from accelci.github.pulls import get_pull, pulls_at, stands_for

# For these events GITHUB_SHA is a test merge or the default branch, where nobody looks for the result.
PULL_EVENTS = ("pull_request", "pull_request_target", "pull_request_review", "pull_request_review_comment")


@dataclass(frozen=True, kw_only=True, slots=True)
class Target:
    """The commit, and maybe the pull request, that results are posted to."""

    repository: str
    commit: str
    pull: int | None = None

    def __str__(self) -> str:
        return f"{self.repository} at {self.commit[:12]}"


@dataclass(frozen=True, kw_only=True)
class TargetFinder:
    """Works out the commit and the pull request that a run's result belongs to."""

    event: Event
    repository: str
    tested: str | None  # the commit that the run recorded
    api: Callable[[], Client]  # called only where GitHub must be asked

    def target(self, commit: str | None, pull: int | None) -> Target:
        """`commit` and `pull` are the user's word."""
        commit = None if commit is None else commit_id(commit)
        if self.event.name == "workflow_run":
            return self._of_workflow_run(commit, pull)
        if commit is None:
            pull = pull or self._pull_of_event()
            commit = self._commit(pull)
        elif pull is None:
            with contextlib.suppress(UsageError):  # with --sha, no event is needed
                pull = self._pull_of_event()
        if commit is None:
            raise UsageError("no commit to publish to: the run records none. Give --sha.")
        return Target(repository=self.repository, commit=commit_id(commit), pull=pull)

    def _pull_of_event(self) -> int | None:
        number = None
        if self.event.name in PULL_EVENTS:
            number = at(self.event.payload, "pull_request", "number")
        elif self.event.name == "issue_comment" and at(self.event.payload, "issue", "pull_request") is not None:
            number = at(self.event.payload, "issue", "number")
        return number if isinstance(number, int) else None

    def _commit(self, pull: int | None) -> str | None:
        event = self.event
        if event.name in PULL_EVENTS:
            head = commit_id(event.field(str, "pull_request", "head", "sha"))
            if event.name == "pull_request_target":  # its checkout is the base branch unless told otherwise
                self._insist_on(head)
            return head
        if event.name == "merge_group":
            return event.field(str, "merge_group", "head_sha")
        if event.name == "push":
            return event.sha or self.tested
        # Other jobs may check out any commit.
        if pull is None:
            return self.tested or (None if event.name == "issue_comment" else event.sha)
        head = get_pull(self.api(), self.repository, pull).head
        if event.name == "issue_comment" and self.tested == event.sha:
            self._insist_on(head)
        return head if self._tests(head) else self.tested

    def _of_workflow_run(self, commit: str | None, pull: int | None) -> Target:
        """A fork may have written the run, so only GitHub is believed about where it belongs."""
        path = f"/repos/{self.repository}/actions/runs/{self.event.field(int, 'workflow_run', 'id')}"
        run = self.api().get(path, permission="actions: read")
        head = commit_id(at(run, "head_sha"))
        if commit not in (None, head):
            raise UsageError(f"--sha is {commit}, but the workflow run that started this job was of {head}.")
        self._insist_on(head)
        numbers = []
        if at(run, "event") in PULL_EVENTS and (source := at(run, "head_repository", "full_name")):
            numbers = [p.number for p in pulls_at(self.api(), self.repository, source, at(run, "head_branch"), head)]
        if pull is not None and pull not in numbers:
            raise UsageError(f"pull request #{pull} is not an open one whose head is the workflow run's, {head[:12]}.")
        if at(run, "event") == "pull_request_target" and not numbers:
            raise UsageError(f"no open pull request has the head {head[:12]}, so it may be the base branch's commit.")
        return Target(repository=self.repository, commit=head, pull=pull or next(iter(numbers), None))

    def _tests(self, head: str) -> bool:
        return self.tested in (None, head) or stands_for(self.api(), self.repository, str(self.tested), head)

    def _insist_on(self, head: str) -> None:
        if not self._tests(head):
            raise UsageError(
                f"the run tested {str(self.tested)[:12]}, which is neither the commit of this {self.event.name} event, "
                f"{head[:12]}, nor a merge of it. Check out that commit and run again."
            )
