"""The settings of one repository and its organisation, and the operations on them that `setup-repo` uses."""

from dataclasses import dataclass, field

from support.github.messages import Refused, Reply
from support.github.routes import _REPO, _by_id, _page, route

REPOSITORY_ID = 42
_GROUPS = "/orgs/{org}/actions/runner-groups"
_CLASSIC = f"{_REPO}/branches/{{branch}}/protection/required_status_checks"


def _default_policies():
    return {
        "": {"enabled": True, "allowed_actions": "all", "sha_pinning_required": False},
        "/selected-actions": {"github_owned_allowed": True, "verified_allowed": True, "patterns_allowed": []},
        "/workflow": {"default_workflow_permissions": "read", "can_approve_pull_request_reviews": False},
        "/fork-pr-contributor-approval": {"approval_policy": "first_time_contributors"},
        "/fork-pr-workflows-private-repos": {
            "run_workflows_from_fork_pull_requests": False,
            "send_write_tokens_to_workflows": False,
            "send_secrets_and_variables": False,
            "require_approval_for_fork_pr_workflows": False,
        },
    }


@dataclass
class Settings:
    branch: str = "main"
    private: bool = False
    owner: str = "User"  # or "Organization"
    free_plan: bool = False
    policies: dict = field(default_factory=_default_policies)  # by the path below actions/permissions
    classic: list | None = None  # the statuses that the branch protection requires
    rulesets: list = field(default_factory=list)
    runners: dict = field(default_factory=dict)  # by the group's id, or None for the repository's own
    groups: list = field(default_factory=list)
    chosen: dict = field(default_factory=dict)  # the ids of repositories, by the group's id

    def add_runner(self, name, labels, group=None, status="online"):
        runner = {"name": name, "status": status, "labels": [{"name": label} for label in labels]}
        self.runners.setdefault(group, []).append(runner)

    def add_group(self, name, repositories=(), **fields):
        self.owner, number = "Organization", len(self.groups) + 1
        usual = {"visibility": "all", "allows_public_repositories": True, "inherited": False}
        self.groups.append({"id": number, "name": name} | usual | fields)
        self.chosen[number] = list(repositories)
        return number


@route("repos/get", "GET", _REPO)
def _repository(github, request, owner, repo):
    settings = github.settings
    facts = {"id": REPOSITORY_ID, "full_name": f"{owner}/{repo}", "default_branch": settings.branch}
    return Reply(200, facts | {"private": settings.private, "owner": {"login": owner, "type": settings.owner}})


@route("actions/list-self-hosted-runners-for-repo", "GET", f"{_REPO}/actions/runners", "administration")
def _own_runners(github, request, **_):
    return _page(github, request, github.settings.runners.get(None, []), "runners")


@route("actions/list-self-hosted-runner-groups-for-org", "GET", _GROUPS, "organization_self_hosted_runners")
def _groups(github, request, org):
    if github.settings.owner != "Organization":
        raise Refused(404, "Not Found")
    return _page(github, request, github.settings.groups, "runner_groups")


@route("actions/list-self-hosted-runners-in-group-for-org", "GET", f"{_GROUPS}/{{runner_group_id}}/runners")
def _runners_of_group(github, request, org, runner_group_id):
    group = _by_id(github.settings.groups, runner_group_id)
    return _page(github, request, github.settings.runners.get(group["id"], []), "runners")


@route(
    "actions/list-repo-access-to-self-hosted-runner-group-in-org", "GET", f"{_GROUPS}/{{runner_group_id}}/repositories"
)
def _repositories_of_group(github, request, org, runner_group_id):
    return _page(
        github, request, [{"id": each} for each in github.settings.chosen[int(runner_group_id)]], "repositories"
    )


def _with_rules(github):
    if github.settings.private and github.settings.free_plan:
        raise Refused(403, "Upgrade to GitHub Pro or make this repository public to enable this feature.")
    return github.settings


@route("repos/get-branch-rules", "GET", f"{_REPO}/rules/branches/{{branch}}")
def _rules(github, request, branch, **_):
    settings = _with_rules(github)
    names = {f"refs/heads/{branch}", *["~DEFAULT_BRANCH"] * (branch == settings.branch)}
    active = (each for each in settings.rulesets if each["enforcement"] == "active")
    rules = [rule for each in active if names & {*each["conditions"]["ref_name"]["include"]} for rule in each["rules"]]
    return _page(github, request, rules)


def _shown_ruleset(ruleset):
    return {key: ruleset[key] for key in ("name", "enforcement")}


@route("repos/get-repo-rulesets", "GET", f"{_REPO}/rulesets")
def _rulesets(github, request, **_):
    return _page(github, request, list(map(_shown_ruleset, _with_rules(github).rulesets)))


@route("repos/create-repo-ruleset", "POST", f"{_REPO}/rulesets", "administration")
def _create_ruleset(github, request, **_):
    if any(each["name"] == request.body["name"] for each in _with_rules(github).rulesets):
        raise Refused(422, "Validation Failed", ["Name must be unique"])
    github.settings.rulesets.append(request.body)
    return Reply(201, _shown_ruleset(request.body))


def _classic(github, branch):
    if _with_rules(github).classic is None or branch != github.settings.branch:
        raise Refused(404, "Branch not protected")
    return github.settings.classic


@route("repos/get-status-checks-protection", "GET", _CLASSIC, "administration")
def _required_statuses(github, request, branch, **_):
    return Reply(200, {"contexts": _classic(github, branch)})


@route("repos/add-status-check-contexts", "POST", f"{_CLASSIC}/contexts", "administration")
def _require_statuses(github, request, branch, **_):
    contexts = _classic(github, branch)
    contexts += [each for each in request.body["contexts"] if each not in contexts]
    return Reply(200, contexts)


def _serve_policy(path, name):
    def policies(github):
        found = github.settings.policies
        if path == "/selected-actions" and found[""].get("allowed_actions") != "selected":
            raise Refused(409, "Conflict")
        return found

    @route(f"actions/get-{name}-repository", "GET", f"{_REPO}/actions/permissions{path}", "administration")
    def read(github, request, **_):
        return Reply(200, policies(github)[path])

    @route(f"actions/set-{name}-repository", "PUT", f"{_REPO}/actions/permissions{path}", "administration")
    def replace(github, request, **_):
        """What a request leaves out is lost, so that a test sees it."""
        policies(github)[path] = request.body
        return Reply(204, b"")


_serve_policy("", "github-actions-permissions")
_serve_policy("/selected-actions", "allowed-actions")
_serve_policy("/workflow", "github-actions-default-workflow-permissions")
_serve_policy("/fork-pr-contributor-approval", "fork-pr-contributor-approval-permissions")
_serve_policy("/fork-pr-workflows-private-repos", "private-repo-fork-pr-workflows-settings")
