"""Issues, as far as the nightly run uses them."""

from support.github import limits
from support.github.messages import Refused, Reply
from support.github.routes import _REPO, _found, _page, route


@route("issues/list-for-repo", "GET", f"{_REPO}/issues", "issues")
def _issues(github, request, **_):
    state, creator = request.query.get("state", "open"), request.query.get("creator")
    found = [each for each in github.issues if each["state"] == state and creator in (None, each["user"]["login"])]
    return _page(github, request, found[::-1])


@route("issues/create", "POST", f"{_REPO}/issues", "issues")
def _create(github, request, **_):
    if not github.has_issues:
        raise Refused(410, "Issues are disabled for this repo")
    limits.issue(request.body)
    return Reply(201, dict(github.add_issue(request.login, **request.body)))


@route("issues/update", "PATCH", f"{_REPO}/issues/{{issue_number}}", "issues")
def _update(github, request, issue_number, **_):
    limits.issue(request.body)
    issue = _found({str(each["number"]): each for each in github.issues}, issue_number)
    issue.update(request.body)
    return Reply(200, dict(issue))
