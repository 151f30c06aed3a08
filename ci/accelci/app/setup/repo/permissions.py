"""What the repository allows Actions: to run at all, to call actions, to write, and to run forks' workflows."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

from accelci.app.doctor import Finding
from accelci.app.setup import Change, Check
from accelci.app.setup.repo.api import Repository, SettingsApi
from accelci.app.setup.repo.workflows import CALLED_BY_OUR_ACTION
from accelci.github.client import Client

_ON_THE_PAGE = "in Settings > Actions > General"
_NONE_ALLOWED: dict[str, Any] = {"github_owned_allowed": False, "verified_allowed": False, "patterns_allowed": []}
_ALL_FORKS = "all_external_contributors"


def check_actions(client: Client, repository: Repository, used: Collection[str]) -> Check:
    api, path, what = SettingsApi(client, "actions"), f"{repository.path}/actions/permissions", "the policy for Actions"
    policy = api.get(path, what)

    def change(**keys: Any) -> None:
        nonlocal policy
        kept = {key: policy[key] for key in ("enabled", "allowed_actions", "sha_pinning_required") if key in policy}
        api.write("PUT", path, kept | keys, what)
        policy = api.get(path, what)

    if policy["enabled"]:
        yield Finding("ok", api.check, "Actions is enabled")
    else:
        yield Change(api.check, "enable Actions, and then allow accelci's actions", lambda: change(enabled=True))
    if policy.get("sha_pinning_required"):
        for action in used:
            if "/.github/workflows/" not in action and not re.search(r"@[0-9a-f]{40}$", action):
                text = f"the repository refuses {action}, which is not pinned to a commit"
                yield Finding("problem", api.check, text, "Write a commit's whole id after the @.")
    limit, path_of_list = policy.get("allowed_actions"), f"{path}/selected-actions"
    if limit not in ("local_only", "selected"):
        return
    allowed = api.get(path_of_list, "the allowed actions") if limit == "selected" else _NONE_ALLOWED
    refused = []
    for action in sorted({*used, *CALLED_BY_OUR_ACTION}):
        if _is_listed(action, allowed, "!"):
            yield Finding("problem", api.check, f"{action} is blocked", f"Remove its `!` pattern {_ON_THE_PAGE}.")
        elif action.partition("/")[0].lower() != repository.owner.lower() and not _is_allowed(action, allowed):
            refused.append(action)
    if not refused:
        yield Finding("ok", api.check, "the list of allowed actions covers accelci's workflows")
        return
    # With any commit, so that an upgrade is only a change of the pin.
    patterns = list(dict.fromkeys(f"{action.partition('@')[0]}@*" for action in refused))
    widened = allowed | {"patterns_allowed": [*allowed.get("patterns_allowed", ()), *patterns]}

    def allow() -> None:
        if limit == "local_only":
            change(allowed_actions="selected")
        api.write("PUT", path_of_list, widened, "the allowed actions")

    yield Change(api.check, f"also allow the actions {', '.join(patterns)}", allow)
    if not repository.public:
        text = "in a private repository, GitHub applies such patterns only on an Enterprise plan"
        yield Finding("note", api.check, text, f"On another plan, allow all actions {_ON_THE_PAGE}.")


def _is_allowed(action: str, allowed: Any) -> bool:
    of_github = action.lower().startswith(("actions/", "github/"))
    return bool(of_github and allowed.get("github_owned_allowed")) or _is_listed(action, allowed, "")


def _is_listed(action: str, allowed: Any, mark: str) -> bool:
    return any(fnmatchcase(mark + action.lower(), each.lower()) for each in _patterns(allowed, blocking=bool(mark)))


def _patterns(allowed: Any, *, blocking: bool) -> list[str]:
    return [each.strip() for each in allowed.get("patterns_allowed", ()) if each.strip().startswith("!") == blocking]


def check_default_token(client: Client, repository: Repository) -> Check:
    """Our workflows name their own permissions. To lower the default could break the repository's other workflows."""
    api = SettingsApi(client, "token")
    found = api.get(f"{repository.path}/actions/permissions/workflow", "the default permissions of jobs")
    if found["default_workflow_permissions"] == "read":
        yield Finding("ok", api.check, "a job's token only reads, unless its workflow asks for more")
    else:
        text = "a job's token can write by default, so any of your workflows could post the required status"
        yield Finding("note", api.check, text, f"accelci needs only the default `read`: choose it {_ON_THE_PAGE}.")


def check_forks(client: Client, repository: Repository, *, self_hosted: bool) -> Check:
    """A fork can edit its workflows, and so reach any Actions runner that lacks the hook."""
    api, what = SettingsApi(client, "forks"), "the policy for forks"
    if repository.public:
        path = f"{repository.path}/actions/permissions/fork-pr-contributor-approval"
    else:
        path = f"{repository.path}/actions/permissions/fork-pr-workflows-private-repos"
    if (policy := api.get(path, what, absent=(404, 422))) is None:
        yield Finding("note", api.check, f"GitHub does not show {what}", f"Check it {_ON_THE_PAGE}.")
        return
    approval = "let a fork's workflows start only once a maintainer allows them"
    wanted: list[tuple[str, object, str]] = []
    if repository.public and self_hosted:
        wanted.append(("approval_policy", _ALL_FORKS, approval))
    elif policy.get("run_workflows_from_fork_pull_requests"):
        wanted.append(("send_write_tokens_to_workflows", False, "give forks no token that could post the status"))
        wanted.append(("send_secrets_and_variables", False, "give forks no secrets"))
        wanted += [("require_approval_for_fork_pr_workflows", True, approval)] * self_hosted
    if unmet := [(key, value, text) for key, value, text in wanted if policy[key] != value]:
        body = policy | {key: value for key, value, _ in unmet}
        yield Change(api.check, "; ".join(text for *_, text in unmet), lambda: api.write("PUT", path, body, what))
    else:
        yield Finding("ok", api.check, "no fork gets a write token or one of your machines by itself")
