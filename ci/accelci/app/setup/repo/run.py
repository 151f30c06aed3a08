"""Finds the repository, and runs each check on it."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from accelci.app.doctor import Finding
from accelci.app.setup import findings_of
from accelci.app.setup.repo.api import Repository, answer_in
from accelci.app.setup.repo.permissions import check_actions, check_default_token, check_forks
from accelci.app.setup.repo.required_status import check_required_status
from accelci.app.setup.repo.runners import check_runners
from accelci.app.setup.repo.workflows import actions_used
from accelci.errors import MachineError, PublishError, UsageError
from accelci.git import git_or_none, top_level
from accelci.github.client import Client, Refused, connect
from accelci.github.context import at, repository_of
from accelci.github.statuses import as_context
from accelci.model import Selection
from accelci.plan.load import load_plan
from accelci.results.history.lineage import project_of


def set_up_repository(
    workflow: Path, given: str | None, environ: Mapping[str, str], warn: Callable[[str], None], *, apply: bool
) -> Iterator[str | Finding]:
    """Yields a title, and then the findings."""
    plan = load_plan(workflow, Selection())
    top = top_level(plan.file.parent) or plan.file.parent
    used = actions_used(top)
    name = repository_of(environ, given or environ.get("GITHUB_REPOSITORY") or _origin(top, environ))
    client = connect(environ, name, warn)
    repository = _look_up(client, name)
    yield repository.name
    if not any(top.glob(".github/workflows/accelci*")):
        remedy = "Run `accelci init`. A required status that nothing posts blocks every merge."
        yield Finding("note", "workflows", "there is no .github/workflows/accelci.yml", remedy)
    for check in (
        check_runners(client, repository, plan, used),
        check_actions(client, repository, used),
        check_default_token(client, repository),
        check_forks(client, repository, self_hosted=any(cell.runner.self_hosted for cell in plan.cells)),
        check_required_status(client, repository, as_context(f"accelci/{plan.name}"), plan.timeout),
    ):
        yield from findings_of(check, apply=apply)


def _origin(top: Path, environ: Mapping[str, str]) -> str:
    if not (address := git_or_none(top, "config", "remote.origin.url")):
        raise UsageError("there is no remote `origin`, so name the repository: --repo OWNER/NAME.")
    # A namesake on github.com would be somebody else's, and the token is not for there.
    if not environ.get("GITHUB_API_URL") and not re.match(r"(?i)(\w+://)?([^/]*@)?(ssh\.)?github\.com[:/]", address):
        raise UsageError("`origin` is not on github.com. Give --repo OWNER/NAME, or set GITHUB_API_URL to your server.")
    return project_of(top, environ)


def _look_up(client: Client, name: str) -> Repository:
    try:
        found = client.get(f"/repos/{name}", permission="metadata: read")
    except Refused as refusal:
        remedy = f"Check the name, and that {client.login.source} is valid and covers that repository."
        raise UsageError(f"cannot read {name}: {answer_in(refusal)}. {remedy}") from None
    except PublishError as error:
        raise MachineError(str(error)) from None
    if not at(found, "default_branch"):
        raise UsageError(f"the reply about {name} is not a repository. Check GITHUB_API_URL.")
    return Repository(
        name=found["full_name"],  # the new one, if it has moved
        id=found["id"],
        branch=found["default_branch"],
        public=not found["private"],
        of_organisation=at(found, "owner", "type") == "Organization",
    )
