"""The operations that accelci uses, by their ids and paths in GitHub's description."""

from urllib.parse import urlencode

from support.github import limits
from support.github.messages import Refused, Reply
from support.github.state import user

ROUTES = []
_REPO = "/repos/{owner}/{repo}"


def route(operation, method, template, permission=None):
    def add(handler):
        ROUTES.append((operation, method, template, permission, handler))
        return handler

    return add


def _found(things, key):
    if key not in things:
        raise Refused(404, "Not Found")
    return things[key]


def _by_id(things, wanted):
    return _found({str(thing["id"]): thing for thing in things}, wanted)


def _page(github, request, items, key=None):
    size, number = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    page = items[size * (number - 1) : size * number]
    following = f"{github.origin}{request.path}?{urlencode(request.query | {'page': number + 1})}"
    headers = {"Link": f'<{following}>; rel="next"'} if size * number < len(items) else {}
    return Reply(200, {"total_count": len(items), key: page} if key else page, headers)


@route("users/get-authenticated", "GET", "/user")
def _user(github, request):
    if request.login.endswith("[bot]"):
        raise Refused(403, "Resource not accessible by integration")
    return Reply(200, user(request.login))


@route("apps/get-authenticated", "GET", "/app", "app")
def _app(github, request):
    return Reply(200, {"id": github.app["id"], "slug": github.app["slug"]})


@route("apps/get-repo-installation", "GET", f"{_REPO}/installation", "app")
def _installation(github, request, owner, repo):
    return Reply(200, {"id": 77, "app_slug": github.app["slug"]})


@route("apps/create-installation-access-token", "POST", "/app/installations/{installation_id}/access_tokens", "app")
def _access_token(github, request, installation_id):
    token = f"ghs_installation-{next(github.ids)}"
    github.tokens[token] = f"{github.app['slug']}[bot]"
    return Reply(201, {"token": token})


@route("repos/create-commit-status", "POST", f"{_REPO}/statuses/{{sha}}", "statuses")
def _create_status(github, request, owner, repo, sha):
    limits.status(request.body)
    github.status_counts[sha, request.body["context"].lower()] += 1
    if github.status_counts[sha, request.body["context"].lower()] > 1000:
        raise Refused(422, "Validation Failed", ["This SHA and context has reached the maximum number of statuses."])
    github.statuses.setdefault((f"{owner}/{repo}", sha), {})[request.body["context"].lower()] = request.body
    return Reply(201, request.body)


@route("repos/get-combined-status-for-ref", "GET", f"{_REPO}/commits/{{ref}}/status", "statuses")
def _statuses(github, request, owner, repo, ref):
    return _page(github, request, list(github.statuses.get((f"{owner}/{repo}", ref), {}).values()), "statuses")


def _shown_check(check):
    output = {"annotations_count": len(check["annotations"])}
    return {key: check[key] for key in ("id", "name", "head_sha", "external_id", "conclusion")} | {"output": output}


def _write_check(check, request):
    if not request.login.endswith("[bot]"):
        raise Refused(403, "You must authenticate via a GitHub App.")
    limits.check_run(request.body)
    check.update(request.body)
    check["annotations"] += request.body.get("output", {}).get("annotations", [])
    return _shown_check(check)


@route("checks/create", "POST", f"{_REPO}/check-runs", "checks")
def _create_check(github, request, owner, repo):
    check = {"id": next(github.ids), "external_id": None, "conclusion": None, "annotations": [], "by": request.login}
    shown = _write_check(check, request)
    github.checks.append(check)
    return Reply(201, shown)


@route("checks/update", "PATCH", f"{_REPO}/check-runs/{{check_run_id}}", "checks")
def _update_check(github, request, owner, repo, check_run_id):
    return Reply(200, _write_check(_by_id(github.checks, check_run_id), request))


@route("checks/list-for-ref", "GET", f"{_REPO}/commits/{{ref}}/check-runs", "checks")
def _checks(github, request, owner, repo, ref):
    named = [each for each in github.checks if each["name"] == request.query.get("check_name", each["name"])]
    return _page(github, request, [_shown_check(each) for each in named[::-1] if each["head_sha"] == ref], "check_runs")


def _shown_comment(comment):
    return {key: comment[key] for key in ("id", "user", "body")}


@route("issues/list-comments", "GET", f"{_REPO}/issues/{{issue_number}}/comments", "pull_requests")
def _comments(github, request, owner, repo, issue_number):
    return _page(github, request, [_shown_comment(c) for c in github.comments if c["number"] == int(issue_number)])


@route("issues/create-comment", "POST", f"{_REPO}/issues/{{issue_number}}/comments", "pull_requests")
def _create_comment(github, request, owner, repo, issue_number):
    _found(github.pulls, int(issue_number))
    limits.comment(request.body)
    return Reply(201, _shown_comment(github.add_comment(int(issue_number), request.login, request.body["body"])))


@route("issues/update-comment", "PATCH", f"{_REPO}/issues/comments/{{comment_id}}", "pull_requests")
def _update_comment(github, request, owner, repo, comment_id):
    """Whoever may write can edit anyone's comment."""
    limits.comment(request.body)
    comment = _by_id(github.comments, comment_id)
    comment["body"] = request.body["body"]
    return Reply(200, _shown_comment(comment))


@route("issues/delete-comment", "DELETE", f"{_REPO}/issues/comments/{{comment_id}}", "pull_requests")
def _delete_comment(github, request, owner, repo, comment_id):
    github.comments.remove(_by_id(github.comments, comment_id))
    return Reply(204, b"")


@route(
    "reactions/create-for-issue-comment", "POST", f"{_REPO}/issues/comments/{{comment_id}}/reactions", "pull_requests"
)
def _react(github, request, owner, repo, comment_id):
    github.reactions.append([int(comment_id), request.body["content"]])
    return Reply(201, request.body)


@route("pulls/get", "GET", f"{_REPO}/pulls/{{pull_number}}", "pull_requests")
def _pull(github, request, owner, repo, pull_number):
    return Reply(200, _found(github.pulls, int(pull_number)))


@route("pulls/list", "GET", f"{_REPO}/pulls", "pull_requests")
def _pulls(github, request, owner, repo):
    def label(head):
        return f"{head['repo']['full_name'].partition('/')[0]}:{head['ref']}"

    return _page(github, request, [p for p in github.pulls.values() if label(p["head"]) == request.query["head"]])


@route("pulls/list-reviews", "GET", f"{_REPO}/pulls/{{pull_number}}/reviews", "pull_requests")
def _reviews(github, request, **_):
    return _page(github, request, github.reviews)


@route("repos/get-collaborator-permission-level", "GET", f"{_REPO}/collaborators/{{username}}/permission")
def _permission(github, request, owner, repo, username):
    role = github.roles.get(username, "read")
    return Reply(200, {"permission": {"maintain": "write", "triage": "read"}.get(role, role), "role_name": role})


@route("actions/list-workflow-runs-for-repo", "GET", f"{_REPO}/actions/runs", "actions")
def _runs(github, request, owner, repo):
    runs = [run for run in github.runs.values() if run["head_sha"] == request.query["head_sha"]]
    return _page(github, request, runs[::-1], "workflow_runs")


@route("actions/list-workflow-runs", "GET", f"{_REPO}/actions/workflows/{{workflow_id}}/runs", "actions")
def _runs_of_workflow(github, request, workflow_id, **_):
    asked = (f".github/workflows/{workflow_id}", *(request.query[key] for key in ("branch", "event", "status")))
    keys = ("path", "head_branch", "event", "status")
    runs = [run for run in github.runs.values() if tuple(run[key] for key in keys) == asked]
    return _page(github, request, runs[::-1], "workflow_runs")


@route("actions/get-workflow-run", "GET", f"{_REPO}/actions/runs/{{run_id}}", "actions")
def _run(github, request, owner, repo, run_id):
    run = _found(github.runs, int(run_id))
    seen = dict(run)
    if run["status"] != "completed" and run["id"] in github.endings:
        run.update(status="completed", conclusion=github.endings.pop(run["id"]))
    return Reply(200, seen)


@route("actions/list-jobs-for-workflow-run", "GET", f"{_REPO}/actions/runs/{{run_id}}/jobs", "actions")
def _jobs(github, request, owner, repo, run_id):
    jobs, attempt = _found(github.jobs, int(run_id)), github.runs[int(run_id)]["run_attempt"]
    shown = [job for job in jobs if request.query.get("filter") == "all" or job["run_attempt"] == attempt]
    return _page(github, request, shown, "jobs")


@route("actions/list-workflow-run-artifacts", "GET", f"{_REPO}/actions/runs/{{run_id}}/artifacts", "actions")
def _artifacts(github, request, owner, repo, run_id):
    return _page(github, request, _found(github.artifacts, int(run_id)), "artifacts")


@route("actions/download-artifact", "GET", f"{_REPO}/actions/artifacts/{{artifact_id}}/{{archive_format}}", "actions")
def _download(github, request, owner, repo, artifact_id, archive_format):
    return Reply(302, b"", {"Location": f"{github.storage}/_archives/{artifact_id}?signature=signed-for-a-minute"})


def _start_again(github, run, what):
    if run["status"] != "completed":
        raise Refused(403, "This workflow is already running")
    run.update(status="queued", conclusion=None, run_attempt=run["run_attempt"] + 1)
    github.reruns.append([run["id"], what])
    return Reply(201)


@route("actions/re-run-workflow-failed-jobs", "POST", f"{_REPO}/actions/runs/{{run_id}}/rerun-failed-jobs", "actions")
def _rerun_failed(github, request, owner, repo, run_id):
    return _start_again(github, _found(github.runs, int(run_id)), "failed jobs")


@route("actions/re-run-job-for-workflow-run", "POST", f"{_REPO}/actions/jobs/{{job_id}}/rerun", "actions")
def _rerun_job(github, request, owner, repo, job_id):
    job = _by_id([job for jobs in github.jobs.values() for job in jobs], job_id)
    return _start_again(github, github.runs[job["run_id"]], job["name"])
