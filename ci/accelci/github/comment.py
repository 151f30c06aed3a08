"""The one comment of a pull request and workflow."""

import hashlib
import re
import time
from dataclasses import dataclass
from typing import Any

from accelci.github.client import Client, Refused
from accelci.github.context import at
from accelci.github.pulls import get_pull
from accelci.github.target import Target
from accelci.model import Run
from accelci.report.markdown import as_markdown, code, link_to
from accelci.results.folder import RunFolder

_BODY_BYTES = 65_000
_WRITE = "pull-requests: write"
# It starts the comment, unseen.
_MARKER = re.compile(
    r"<!-- accelci workflow=(?P<workflow>\w+) commit=(?P<commit>\w+) started=(?P<started>\d{1,12}) -->"
)


@dataclass(frozen=True, kw_only=True, slots=True)
class _Posted:
    """A comment on the pull request that starts with a marker."""

    id: int
    author: str
    body: str
    marker: re.Match[str]


def comment_body(run: Run, folder: RunFolder, target: Target, link: str | None) -> str:
    text = as_markdown(run, folder, commit=target.commit, link=link, most_bytes=_BODY_BYTES)
    # A run that claims to come from the future must not outrank all that follow it.
    started = run.info.started if 0 <= run.info.started <= time.time() else time.time()
    return _marked(text, run.info.workflow, target.commit, started)


def lost_run_body(workflow: str, target: Target, link: str | None) -> str:
    """Replaces what was said of an earlier commit, and yields to any result of this one."""
    text = f"## ⚠️ accelci {code(workflow)}: inconclusive\n\nNo results arrived for commit `{target.commit[:12]}`."
    return _marked(f"{text} See {link_to('the run', link)}." if link else text, workflow, target.commit, 0)


def _marked(text: str, workflow: str, commit: str, started: float) -> str:
    digest = hashlib.sha256(workflow.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"<!-- accelci workflow={digest} commit={commit} started={int(started)} -->\n{text}"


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
            for each in self._posted():
                if each.author == author:
                    return {"id": each.id, "user": {"login": author}}
            return None

        path = f"{self._issues}/{self._pull}/comments"
        made = self._client.write("POST", path, {"body": self._body}, permission=_WRITE, find_earlier=find_earlier)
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
            self._client.write("PATCH", f"{self._issues}/comments/{posted.id}", {"body": self._body}, permission=_WRITE)
        return f"Updated the comment on #{self._pull}."

    def _delete(self, posted: _Posted) -> None:
        try:
            self._client.write("DELETE", f"{self._issues}/comments/{posted.id}", None, permission=_WRITE)
        except Refused as refusal:
            if refusal.status != 404:
                raise
