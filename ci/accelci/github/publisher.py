"""All that there is to post about a finished run, its check run included, and the posting of it."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from accelci.errors import PublishError
from accelci.github.client import Client, Refused
from accelci.github.comment import Comment
from accelci.github.context import at
from accelci.github.job import annotation_of, causes_of, path_of
from accelci.github.statuses import Status, as_context, overall_words, post_status
from accelci.github.target import Target
from accelci.model import Run, Verdict
from accelci.report.markdown import as_markdown
from accelci.report.text import plural
from accelci.results.folder import RunFolder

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
_WRITE = "checks: write"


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
    body = {
        "name": as_context(f"accelci/{run.info.workflow} ({'named tests' if run.info.selection.tests else part})"),
        "head_sha": target.commit,
        "status": "completed",
        "conclusion": _CONCLUSIONS[run.verdict],
        "output": {"title": overall_words(run), "summary": summary},
    } | ({"details_url": link} if link else {})
    annotations = [
        {
            "path": note.path,
            "start_line": note.line,
            "end_line": note.line,
            "annotation_level": "failure",
            "title": note.title,
            "message": note.message,
            **({"raw_details": note.details} if note.details else {}),
        }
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
        return newest if same and _count(newest) >= annotations else None

    def output(start: int) -> dict[str, Any]:
        return {"output": check.body["output"] | {"annotations": check.annotations[start : start + _PER_REQUEST]}}

    def append(path: str, start: int) -> None:
        client.write("PATCH", path, output(start), permission=_WRITE, find_earlier=lambda: holding(start + 1))

    if made := holding(0):
        have = _count(made)
    else:
        body = check.body | output(0)
        made = client.write(
            "POST", f"{repository}/check-runs", body, permission=_WRITE, find_earlier=lambda: holding(0)
        )
        have = _PER_REQUEST
    for start in range(have, len(check.annotations), _PER_REQUEST):
        append(f"{repository}/check-runs/{at(made, 'id')}", start)
    return f"Posted the check run {check.body['name']}, with {plural(len(check.annotations), 'annotation')}."


def _count(check_run: Any) -> int:
    return at(check_run, "output", "annotations_count") or 0


@dataclass(frozen=True, kw_only=True)
class Publication:
    """The statuses, check run and comment of one run, ready to post."""

    target: Target
    link: str | None
    statuses: Sequence[Status]
    check: Check | None = None
    comment: str | None = None
    new_comment: bool = True  # or it only replaces one that is there

    def preview(self) -> Iterator[str]:
        yield f"Would post to {self.target}{f', linking to {self.link}' if self.link else ''}:"
        yield from map(str, self.statuses)
        if check := self.check:
            yield f"\nThe check run {check.body['name']}: {check.body['conclusion']}\n{check.body['output']['summary']}"
            for note in check.annotations:
                yield f"\n{note['path']}:{note['start_line']}: {note['title']}\n{note['message']}"
        if self.comment:
            which = "The comment" if self.new_comment else "If there is one already, the comment"
            yield f"\n{which} on #{self.target.pull}:\n{self.comment}"

    def post(self, client: Client, say: Callable[[str], None]) -> None:
        """Each part has its own permission, so one that is refused does not hold up the others."""
        parts: dict[str, Callable[[], str]] = {"statuses": partial(self._post_statuses, client, say)}
        if self.check:
            parts["check run"] = partial(post_check, client, self.target, self.check)
        if self.comment and self.target.pull:
            comment = Comment(client, self.target.repository, self.target.pull, self.comment)
            parts["comment"] = partial(comment.post, create=self.new_comment)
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

    def _post_statuses(self, client: Client, say: Callable[[str], None]) -> str:
        for posted, status in enumerate(self.statuses):
            try:
                post_status(client, self.target, status, self.link)
            except PublishError as error:
                error.args = (f"{error} {posted} of {len(self.statuses)} statuses were posted.",)
                raise
            say(str(status))
        return f"Posted {plural(len(self.statuses), 'status', 'statuses')} to {self.target}."
