"""Whether the default branch requires the workflow's status. A change only adds, and rewrites no rule."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from accelci.app.doctor import Finding
from accelci.app.setup import Change, Check, Stopped
from accelci.app.setup.repo.api import Repository, SettingsApi
from accelci.github.client import Client
from accelci.github.context import at
from accelci.report.text import duration

_CHECK = "status"
# GitHub answers 404 with these where nothing is set, and with "Not Found" to a token that may not look.
_NOT_SET = ("Branch not protected", "Branch not found", "Required status checks not enabled")


def check_required_status(client: Client, repository: Repository, context: str, timeout: float) -> Check:
    """`timeout` is the workflow's, in seconds."""
    api, branch = SettingsApi(client, _CHECK), quote(repository.branch, safe="")
    rules = api.pages(f"{repository.path}/rules/branches/{branch}", None, f"the rules of {repository.branch}")
    for minutes in filter(None, (at(rule, "parameters", "check_response_timeout_minutes") for rule in rules)):
        if minutes * 60 < timeout:
            text = (
                f"the merge queue drops a pull request after {minutes} minutes, and a run may take {duration(timeout)}"
            )
            yield Finding("note", _CHECK, text, "Raise its timeout in Settings > Rules above your longest run.")
    checks = (check for rule in rules for check in at(rule, "parameters", "required_status_checks") or ())
    if _has(context, (check["context"] for check in checks)):
        yield Finding("ok", _CHECK, f"a ruleset requires {context} on {repository.branch}")
        return
    path, what = f"{repository.path}/branches/{branch}/protection/required_status_checks", "the branch protection"
    try:
        classic = api.get(path, what)
    except Stopped as stop:
        if not any(message in str(stop) for message in _NOT_SET):
            raise
        yield _new_ruleset(api, repository, context)
        return
    if _has(context, classic["contexts"]):
        yield Finding("ok", _CHECK, f"the branch protection requires {context} on {repository.branch}")
    else:
        text = f"add {context} to the statuses that the branch protection of {repository.branch} requires"
        yield Change(_CHECK, text, lambda: api.write("POST", f"{path}/contexts", {"contexts": [context]}, what))


def _has(context: str, names: Iterable[str]) -> bool:
    return context.lower() in map(str.lower, names)


def _new_ruleset(api: SettingsApi, repository: Repository, context: str) -> Change:
    path, what = f"{repository.path}/rulesets", "the rulesets"

    def namesake() -> Any:
        return next((each for each in api.pages(path, None, what) if _has(context, [each["name"]])), None)

    if namesake():  # somebody has turned it off or edited it, perhaps for a reason
        text = f"the ruleset '{context}' exists, but does not require that status on {repository.branch}"
        raise Stopped(_CHECK, text, "Make it active for that branch in Settings > Rules, or delete it and try again.")
    parameters = {
        "required_status_checks": [{"context": context}],
        "strict_required_status_checks_policy": False,
        "do_not_enforce_on_create": True,  # the first push to an empty repository can have no status
    }
    ruleset = {
        "name": context,
        "target": "branch",
        "enforcement": "active",
        "conditions": {"ref_name": {"include": ["~DEFAULT_BRANCH"], "exclude": []}},
        "rules": [{"type": "required_status_checks", "parameters": parameters}],
    }
    text = f"add a ruleset that requires {context} on {repository.branch}, also of a direct push"
    return Change(_CHECK, text, lambda: api.write("POST", path, ruleset, what, namesake))
