"""A run as commit statuses: which commit they belong to, which it may post, and what each says."""

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from accelci.errors import UsageError
from accelci.github.client import Client
from accelci.github.context import Event, at, commit_id
from accelci.github.pulls import get_pull, pulls_at, stands_for
from accelci.model import CellResult, Run, RunInfo, Verdict
from accelci.report.findings import cell_in_words, run_in_words, why_left_out
from accelci.report.text import one_line, plural, spelled
from accelci.results.verdict import cells_without_runner

# For these events GITHUB_SHA is a test merge or the default branch, where nobody looks for the result.
PULL_EVENTS = ("pull_request", "pull_request_target", "pull_request_review", "pull_request_review_comment")
State = Literal["pending", "success", "failure", "error"]

_STATES: dict[Verdict, State] = {
    "passed": "success",
    "failed": "failure",
    "inconclusive": "error",
    "cancelled": "error",
}
_DESCRIPTION_CHARACTERS = 140
_CONTEXT_CHARACTERS = 255
_FOUR_BYTES = re.compile("[\U00010000-\U0010ffff]")  # GitHub refuses these in a status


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
        else:
            with contextlib.suppress(UsageError):  # with --sha, no event is needed
                pull = pull or self._pull_of_event()
            self._insist_on(commit, "the commit that --sha names")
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
            self._insist_on(head)
            return head
        if event.name in ("merge_group", "push"):
            commit = event.sha if event.name == "push" else event.field(str, "merge_group", "head_sha")
            if commit and self.tested not in (None, commit):
                raise UsageError(
                    f"the run tested {str(self.tested)[:12]}, and this {event.name} event is of {commit[:12]}. "
                    "Check out that commit and run again."
                )
            return commit or self.tested
        # Other jobs may check out any commit.
        if pull is None:
            return self.tested or (None if event.name == "issue_comment" else event.sha)
        try:
            client = self.api()
        except UsageError as error:
            raise UsageError(f"GitHub must be asked for the head of #{pull}, unless --sha gives it: {error}") from None
        head = get_pull(client, self.repository, pull).head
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
        if self.tested in (None, head):
            return True
        # The job's own commit is the test merge, but under `pull_request_target` it is the base branch's.
        merges = self.event.name in PULL_EVENTS and self.event.name != "pull_request_target"
        if merges and self.tested == self.event.sha and at(self.event.payload, "pull_request", "head", "sha") == head:
            return True
        try:
            client = self.api()
        except UsageError as error:
            raise UsageError(
                f"the run tested {str(self.tested)[:12]}, not {head[:12]}, and GitHub cannot be asked whether that is "
                f"a test merge of it: {error}"
            ) from None
        return stands_for(client, self.repository, str(self.tested), head)

    def _insist_on(self, head: str, which: str = "") -> None:
        if not self._tests(head):
            which = which or f"the commit of this {self.event.name} event"
            raise UsageError(
                f"the run tested {str(self.tested)[:12]}, which is neither {which}, {head[:12]}, nor a merge of it. "
                "Check out that commit and run again."
            )


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    """A commit status."""

    context: str
    state: State
    description: str
    overall: bool = False  # that of the whole run, which users require
    provisional: bool = False  # it only says that there is no result yet, or will be none, so it replaces no result

    def __str__(self) -> str:
        return f"{self.state:<8} {self.context}  {self.description}"


@dataclass(frozen=True, slots=True)
class Doubt:
    """Why a run earns no overall pass, whatever its own verdict."""

    brief: str  # it fits a status
    advice: str  # in Markdown
    any_verdict: bool = False  # it also says why a run is inconclusive

    def outweighs(self, verdict: Verdict) -> bool:
        return verdict == "passed" or (verdict == "inconclusive" and self.any_verdict)


def doubt_of(info: RunInfo) -> Doubt | None:
    if not (lacking := cells_without_runner(info)):
        return None
    return Doubt(
        f"{plural(len(lacking), 'cell')} did not run, for lack of a self-hosted runner. "
        "Set the repository's variable ACCELCI_SELF_HOSTED to true",
        "Do that once the repository has its runners, and re-run all jobs. Outside Actions, leave `--hosted-only` out.",
    )


def statuses_of(run: Run, name: str | None = None, doubt: Doubt | None = None) -> list[Status]:
    """In the order to post them: the overall one, which a rate limit must not cut off, and then bad news."""
    contexts = StatusContexts(run.info, name)
    found = [*filter(None, map(contexts.of_result, run.cells)), *contexts.left_out()]
    cells = sorted(found, key=lambda status: status.state == "success")
    if contexts.overall is None:
        return cells
    state, words = _STATES[run.verdict], overall_words(run)
    if (doubt := doubt or doubt_of(run.info)) and doubt.outweighs(run.verdict):
        state, words = "error", _description(f"Inconclusive: {doubt.brief}")
    cancelled = run.verdict == "cancelled"
    return [
        Status(context=contexts.overall, state=state, description=words, overall=True, provisional=cancelled),
        *cells,
    ]


def overall_words(run: Run) -> str:
    return _description(f"{run.verdict.capitalize()}: {run_in_words(run)}")


class StatusContexts:
    """The statuses that a run may post. `name` follows `accelci/` in them, and is by default the workflow's."""

    def __init__(self, info: RunInfo, name: str | None = None) -> None:
        self._info = info
        self._name = name or info.workflow
        # To GitHub, contexts that differ only in case are one, and the last to be posted would win.
        self._spellings = Counter(cell.name.casefold() for cell in info.cells)
        # Some of a cell's tests can show that it fails, and nothing else.
        self._whole_cells = not (info.selection.narrows_tests or info.selection.shard)
        self.overall = None if info.selection.narrowed else as_context(f"accelci/{self._name}")

    def pending(self) -> list[Status]:
        cells = [self.of_cell(cell.name) for cell in self._info.cells if cell.selected and self._whole_cells]
        return [
            Status(context=each, state="pending", description="Running", overall=each == self.overall, provisional=True)
            for each in ([self.overall, *cells] if self.overall else cells)
        ]

    def of_result(self, result: CellResult) -> Status | None:
        if not self._whole_cells and result.verdict != "failed":
            return None
        return Status(
            context=self.of_cell(result.name),
            state=_STATES[result.verdict],
            description=_description(f"{result.verdict.capitalize()}: {cell_in_words(result)}"),
            provisional=result.verdict == "cancelled",
        )

    def left_out(self) -> Iterator[Status]:
        """A cell that waits for a trigger has none."""
        lacking = {cell.name for cell in cells_without_runner(self._info)}
        for cell in self._info.cells:
            if self._whole_cells and (cell.unaffected or cell.name in lacking):
                yield Status(
                    context=self.of_cell(cell.name),
                    state="error" if cell.name in lacking else "success",
                    description=_description(f"Left out: {why_left_out(cell)}"),
                )

    def of_cell(self, cell: str) -> str:
        return as_context(f"accelci/{self._name}/{cell}", ambiguous=self._spellings[cell.casefold()] > 1)


def status_of_lost_run(name: str) -> Status:
    description = "Inconclusive: no results arrived; the job was lost, cancelled or skipped"
    return Status(context=as_context(f"accelci/{name}"), state="error", description=description, overall=True)


def digest_of_name(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]


def _description(text: str) -> str:
    return one_line(_FOUR_BYTES.sub("?", text), _DESCRIPTION_CHARACTERS)


def as_context(name: str, *, ambiguous: bool = False) -> str:
    """The name itself where GitHub can take it; otherwise as much as fits, and a digest that keeps it distinct."""
    fit = _FOUR_BYTES.sub("?", spelled(name))
    if fit == name and len(name) <= _CONTEXT_CHARACTERS and not ambiguous:
        return name
    digest = digest_of_name(name)[:8]
    return f"{fit[: _CONTEXT_CHARACTERS - len(digest) - 1]}~{digest}"
