"""What is posted about a finished run beside its statuses: the check run, and the one comment of a pull request."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from accelci.errors import PublishError
from accelci.github.client import Client, Refused
from accelci.github.context import at
from accelci.github.job import annotation_of, causes_of, path_of
from accelci.github.nightly_issue import NightlyIssue
from accelci.github.pulls import get_pull
from accelci.github.status_writer import CellStatuses, StatusWriter
from accelci.github.statuses import Doubt, Status, Target, as_context, digest_of_name, overall_words
from accelci.model import Run, Verdict
from accelci.report.markdown import as_markdown, code, link_to
from accelci.report.text import plural
from accelci.results.folder import RunFolder

_BODY_BYTES = 65_000
_DOUBT_BYTES = 2_000
_COMMENTS = "pull-requests: write"
# It starts the comment, unseen.
_MARKER = re.compile(
    r"<!-- accelci workflow=(?P<workflow>\w+) commit=(?P<commit>\w+) started=(?P<started>\d{1,12}) -->"
)
# GitHub counts `neutral` as a pass, so a run that proved nothing is a failure.
_CONCLUSIONS: dict[Verdict, str] = {
    "passed": "success",
    "failed": "failure",
    "inconclusive": "failure",
    "cancelled": "cancelled",
}
_SUMMARY_BYTES = 65_000
_PER_REQUEST = 50
_MOST_ANNOTATIONS = 4 * _PER_REQUEST
_CHECKS = "checks: write"


@dataclass(frozen=True, kw_only=True, slots=True)
class _Posted:
    """A comment on the pull request that starts with a marker."""

    id: int
    author: str
    body: str
    marker: re.Match[str]


def result_text(run: Run, folder: RunFolder, target: Target, link: str | None, doubt: Doubt | None = None) -> str:
    if doubt and doubt.outweighs(run.verdict):
        shown = replace(run, verdict="inconclusive")
        text = as_markdown(shown, folder, commit=target.commit, link=link, most_bytes=_BODY_BYTES - _DOUBT_BYTES)
        title, _, rest = text.partition("\n\n")
        return f"{title}\n\n**No pass: {doubt.brief}.** {doubt.advice}\n\n{rest}"
    return as_markdown(run, folder, commit=target.commit, link=link, most_bytes=_BODY_BYTES)


def lost_run_text(workflow: str, target: Target, link: str | None) -> str:
    text = f"## ⚠️ accelci {code(workflow)}: inconclusive\n\nNo results arrived for commit `{target.commit[:12]}`."
    return f"{text} See {link_to('the run', link)}." if link else text


def comment_body(run: Run, folder: RunFolder, target: Target, link: str | None, doubt: Doubt | None = None) -> str:
    # A run that claims to come from the future must not outrank all that follow it.
    started = run.info.started if 0 <= run.info.started <= time.time() else time.time()
    text = result_text(run, folder, target, link, doubt)
    return _marked(text, run.info.workflow, target.commit, 0 if run.verdict == "cancelled" else started)


def lost_run_body(workflow: str, target: Target, link: str | None) -> str:
    return _marked(lost_run_text(workflow, target, link), workflow, target.commit, 0)


def _marked(text: str, workflow: str, commit: str, started: float) -> str:
    """With `started` 0, it replaces what was said of an earlier commit, and yields to any result of this one."""
    return f"<!-- accelci workflow={digest_of_name(workflow)} commit={commit} started={int(started)} -->\n{text}"


class Comment:
    """Owns one text for a pull request, and posts it as a new comment or over our earlier one."""

    def __init__(self, client: Client, repository: str, pull: int, body: str) -> None:
        marker = _MARKER.match(body)
        assert marker
        self._client = client
        self._repository = repository
        self._pull = pull
        self._body = body
        self._marker = marker
        self._issues = f"/repos/{repository}/issues"

    def post(self, *, create: bool) -> str:
        """Returns what it did, in words."""
        author = self._client.login.author(self._client)
        before = self._posted()
        # Asked last, to leave a new push the least time to slip in.
        head = get_pull(self._client, self._repository, self._pull).head
        if head != self._marker["commit"]:
            return f"No comment: the head of #{self._pull} is {head[:12]}, so this result is not its latest."
        if ours := [each for each in before if each.author == author]:
            return self._update(ours[0])
        if not create:
            return f"No comment: #{self._pull} has none by {author} to update."
        return self._create(author)

    def _posted(self) -> list[_Posted]:
        """Those that claim to be this workflow's, oldest first. Anyone can copy a marker."""
        found = []
        for comment in self._client.pages(f"{self._issues}/{self._pull}/comments", permission="pull-requests: read"):
            body = at(comment, "body") or ""
            if (marker := _MARKER.match(body)) and marker["workflow"] == self._marker["workflow"]:
                found.append(
                    _Posted(id=at(comment, "id"), author=at(comment, "user", "login"), body=body, marker=marker)
                )
        return found

    def _create(self, author: str) -> str:
        def find_earlier() -> dict[str, Any] | None:
            ours = [each for each in self._posted() if each.author == author]
            return {"id": ours[0].id, "user": {"login": author}} if ours else None

        path = f"{self._issues}/{self._pull}/comments"
        made = self._client.write("POST", path, {"body": self._body}, permission=_COMMENTS, find_earlier=find_earlier)
        # Another job may have commented at the same moment, and only now is it certain whose the token is.
        ours = [each for each in self._posted() if each.author == at(made, "user", "login")]
        if not ours or ours[0].id == at(made, "id"):
            return f"Commented on #{self._pull}."
        for each in ours[1:]:
            if each.id == at(made, "id") or each.body == self._body:
                self._delete(each)
        return self._update(ours[0])

    def _update(self, posted: _Posted) -> str:
        theirs, ours = posted.marker, self._marker
        if theirs["commit"] == ours["commit"] and int(theirs["started"]) > int(ours["started"]):
            return f"The comment on #{self._pull} shows a later run, and stays."
        if posted.body != self._body:
            path = f"{self._issues}/comments/{posted.id}"
            self._client.write("PATCH", path, {"body": self._body}, permission=_COMMENTS)
        return f"Updated the comment on #{self._pull}."

    def _delete(self, posted: _Posted) -> None:
        try:
            self._client.write("DELETE", f"{self._issues}/comments/{posted.id}", None, permission=_COMMENTS)
        except Refused as refusal:
            if refusal.status != 404:
                raise


@dataclass(frozen=True, kw_only=True, slots=True)
class Check:
    """A check run, in the API's form."""

    body: dict[str, Any]  # without the annotations
    annotations: list[dict[str, Any]]


def check_of(run: Run, folder: RunFolder, target: Target, link: str | None) -> Check:
    causes = causes_of(run)
    shown = [group for group in causes if path_of(group)][:_MOST_ANNOTATIONS]
    summary = as_markdown(run, folder, commit=target.commit, link=link, most_bytes=_SUMMARY_BYTES)
    if left := sum(map(len, causes)) - sum(map(len, shown)):
        summary += f"\n\nThe annotations leave out {plural(left, 'failure')}."
    # A check that shared the required status's name would have to pass too, and only an App can replace one.
    part = ", ".join(cell.name for cell in run.cells) if run.info.selection.narrowed else "report"
    if shard := run.info.selection.shard:
        part += f", shard {shard.index}/{shard.count}"
    if run.info.selection.narrows_tests:
        part = "named tests"
    body = {
        "name": as_context(f"accelci/{run.info.workflow} ({part})"),
        "head_sha": target.commit,
        "status": "completed",
        "conclusion": _CONCLUSIONS[run.verdict],
        "output": {"title": overall_words(run), "summary": summary},
    } | ({"details_url": link} if link else {})
    annotations = [
        {key: value for key, value in asdict(note).items() if value}
        | {"end_line": note.start_line, "annotation_level": "failure"}
        for note in map(annotation_of, shown)
    ]
    digest = hashlib.sha256(json.dumps([run.info.id, body, annotations]).encode()).hexdigest()[:32]
    return Check(body=body | {"external_id": f"accelci-{digest}"}, annotations=annotations)


def post_check(client: Client, target: Target, check: Check) -> str:
    """Updates append, so it goes on from as many annotations as GitHub already has."""
    repository = f"/repos/{target.repository}"

    def holding(annotations: int) -> Any:
        """The newest check run of its name, if that is this one and has so many annotations."""
        path = f"{repository}/commits/{target.commit}/check-runs"
        runs = client.pages(path, "check_runs", permission="checks: read", check_name=check.body["name"], filter="all")
        newest = max(runs, key=lambda each: at(each, "id"), default=None)
        same = at(newest, "external_id") == check.body["external_id"]
        return newest if same and (at(newest, "output", "annotations_count") or 0) >= annotations else None

    def output(start: int) -> dict[str, Any]:
        return {"output": check.body["output"] | {"annotations": check.annotations[start : start + _PER_REQUEST]}}

    def append(path: str, start: int) -> None:
        client.write("PATCH", path, output(start), permission=_CHECKS, find_earlier=lambda: holding(start + 1))

    if made := holding(0):
        have = at(made, "output", "annotations_count") or 0
    else:
        body = check.body | output(0)
        made = client.write(
            "POST", f"{repository}/check-runs", body, permission=_CHECKS, find_earlier=lambda: holding(0)
        )
        have = _PER_REQUEST
    for start in range(have, len(check.annotations), _PER_REQUEST):
        append(f"{repository}/check-runs/{at(made, 'id')}", start)
    return f"Posted the check run {check.body['name']}, with {plural(len(check.annotations), 'annotation')}."


@dataclass(frozen=True, kw_only=True)
class Publication:
    """The statuses, check run, comment and issue of one run, ready to post."""

    target: Target
    link: str | None
    statuses: Sequence[Status]
    check: Check | None = None
    comment: str | None = None
    new_comment: bool = True  # or it only replaces one that is there
    issue: NightlyIssue | None = None
    cells: CellStatuses = "auto"
    large: bool = False  # the workflow has too many cells for each to get a status
    outdated: bool = False  # the run was cancelled or superseded

    def preview(self) -> Iterator[str]:
        if not (self.statuses or self.check or self.comment):
            yield f"Would post nothing to {self.target}."
            return
        yield f"Would post to {self.target}{f', linking to {self.link}' if self.link else ''}:"
        yield from (str(status) for status in self.statuses if status.overall or self.cells != "none")
        if self.large and self.cells == "auto":
            yield "With so many cells, only the first that have not passed get their status."
        if check := self.check:
            yield f"\nThe check run {check.body['name']}: {check.body['conclusion']}\n{check.body['output']['summary']}"
            for note in check.annotations:
                yield f"\n{note['path']}:{note['start_line']}: {note['title']}\n{note['message']}"
        if self.comment:
            which = "The comment" if self.new_comment else "If there is one already, the comment"
            yield f"\n{which} on #{self.target.pull}:\n{self.comment}"
        if self.issue:
            yield f"\nThe nightly run's issue would be {'closed' if self.issue.passed else 'opened or updated'}."

    def post(self, client: Client, say: Callable[[str], None]) -> None:
        """Each part has its own permission, so one that is refused does not hold up the others."""
        writer = StatusWriter(client, self.target, self.link, self.cells, large=self.large)
        overall = [status for status in self.statuses if status.overall]
        cells = [status for status in self.statuses if not status.overall]
        parts: dict[str, Callable[[], str]] = {}
        if overall:
            parts["overall status"] = partial(self._post_overall, writer, *overall)
        if self.check:
            parts["check run"] = partial(post_check, client, self.target, self.check)
        if self.comment and self.target.pull:
            comment = Comment(client, self.target.repository, self.target.pull, self.comment)
            parts["comment"] = partial(comment.post, create=self.new_comment)
        if self.issue:
            parts["issue"] = partial(self.issue.post, client, self.target.repository)
        if cells:  # last, since they can be many
            parts["cells' statuses"] = partial(self._post_cells, writer, cells, say)
        faults = []
        for name, post in parts.items():
            try:
                say(post())
            except PublishError as error:
                faults.append(f"cannot publish the {name} to {self.target}: {error}")
                if not isinstance(error, Refused) or error.status == 401:
                    break
        if faults:
            raise PublishError("\n".join([*faults, "No result is lost, and publishing again doubles nothing."]))

    def _post_overall(self, writer: StatusWriter, status: Status) -> str:
        return str(status) if writer.post(status) else f"{status.context} stays as it is: this run has no result."

    def _post_cells(self, writer: StatusWriter, statuses: Sequence[Status], say: Callable[[str], None]) -> str:
        posted = 0
        for status in statuses:
            try:
                if writer.post(status):
                    posted += 1
                    say(str(status))
            except PublishError as error:
                error.args = (f"{error} {posted} of {len(statuses)} were posted.",)
                raise
        spared = f" {writer.spared:,} more would strain the rate limit: see --cell-statuses." if writer.spared else ""
        return f"Posted {plural(posted, 'status', 'statuses')} of cells to {self.target}.{spared}"
