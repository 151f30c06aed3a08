"""Who put which label on a pull request."""

from support.github.routes import _REPO, _found, _page, route
from support.github.state import user


def put_label(github, number, name, login, event="labeled"):
    entry = {"id": next(github.ids), "event": event, "actor": user(login), "label": {"name": name}}
    github.issue_events.append((number, entry | {"created_at": github.tick()}))


@route("issues/list-events", "GET", f"{_REPO}/issues/{{issue_number}}/events", "pull_requests")
def _events(github, request, owner, repo, issue_number):
    number = _found(github.pulls, int(issue_number))["number"]
    return _page(github, request, [entry for of, entry in github.issue_events if of == number])
