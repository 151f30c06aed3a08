"""The one issue that is open while a workflow's nightly run does not pass."""

import re
from dataclasses import dataclass
from typing import Any

from accelci.github.client import Client, Refused
from accelci.github.context import at
from accelci.github.statuses import digest_of_name
from accelci.report.text import one_line

_ISSUES = "issues: write"
_MARKER = re.compile(r"<!-- accelci nightly=(?P<workflow>\w+) run=(?P<run>\d{1,18}) -->")


@dataclass(frozen=True, kw_only=True)
class NightlyIssue:
    """What one night has to say in that issue."""

    workflow: str
    run: int  # the workflow run, or 0
    passed: bool
    text: str  # in Markdown

    def post(self, client: Client, repository: str) -> str:
        """Returns what it did, in words. A repository that allows no issue costs only a warning."""
        try:
            return self._post(client, f"/repos/{repository}/issues")
        except Refused as refusal:
            if refusal.status not in (403, 404, 410):
                raise
            return (
                f"warning: no issue is kept for the nightly run. That needs issues to be on, and `{_ISSUES}`: {refusal}"
            )

    def _post(self, client: Client, path: str) -> str:
        author, digest = client.login.author(client), digest_of_name(self.workflow)

        def find() -> Any:
            """Anyone can copy a marker, so the author counts too."""
            for issue in client.pages(path, permission=_ISSUES, state="open", creator=author):
                marker = _MARKER.match(at(issue, "body") or "")
                if marker and marker["workflow"] == digest and at(issue, "user", "login") == author:
                    return issue | {"run": int(marker["run"])}
            return None

        body = f"<!-- accelci nightly={digest} run={self.run} -->\n{self.text}"
        if (issue := find()) is None:
            if self.passed:
                return "The nightly run has no open issue."
            title = f"accelci: the nightly run of {one_line(self.workflow, 100)} does not pass"
            made = client.write("POST", path, {"title": title, "body": body}, permission=_ISSUES, find_earlier=find)
            return f"Opened the issue #{at(made, 'number')}."
        number = at(issue, "number")
        if 0 < self.run < issue["run"]:
            return f"The issue #{number} shows a later night, and stays."
        closed = {"state": "closed", "state_reason": "completed"} if self.passed else {}
        client.write("PATCH", f"{path}/{number}", {"body": body, **closed}, permission=_ISSUES)
        return f"{'Closed' if self.passed else 'Updated'} the issue #{number}."
