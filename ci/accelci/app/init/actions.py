"""The workflows for GitHub Actions, and where they get accelci from."""

import json
import re
from importlib import metadata

import jinja2

from accelci.errors import UsageError
from accelci.plan.jobs import STAGES

_FILES = ("accelci.yml", "accelci-job.yml", "accelci-publish.yml", "accelci-rerun.yml")
_REPOSITORY = r"[A-Za-z0-9][\w-]*/[\w.-]+?"


def checked_action(action: str) -> str:
    if not re.fullmatch(rf"{_REPOSITORY}@\w[\w./-]*", action, re.ASCII):
        raise UsageError(f"--action: {action!r} is not an action. Write OWNER/REPOSITORY@REF, best with a commit's id.")
    return action


def installed_action() -> str | None:
    """Known where pip installed accelci from a repository on GitHub."""
    try:
        origin = json.loads(metadata.distribution("accelci").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    found = re.fullmatch(rf"\w+://(?:[^/]*@)?github\.com/({_REPOSITORY})(?:\.git)?/?", origin.get("url", ""), re.ASCII)
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{found[1]}@{commit}" if found and commit else None


def github_workflows(
    *,
    workflow: str,
    name: str,
    branch: str,
    action: str | None,
    nightly: tuple[str, str] | None = None,
    own: bool = False,
    submodules: bool = False,
) -> dict[str, str]:
    """By path. `nightly` is another file and name for the schedule. `own` is for accelci's own repository."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        # The usual braces are those of Actions.
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    nightly_workflow, nightly_name = nightly or (workflow, name)
    templates.globals.update(workflow=workflow, name=name, nightly_workflow=nightly_workflow, nightly_name=nightly_name)
    templates.globals.update(branch=branch, action=action, own=own, submodules=submodules, stages=range(1, STAGES + 1))
    return {f".github/workflows/{file}": templates.get_template(f"{file}.jinja").render() for file in _FILES}
