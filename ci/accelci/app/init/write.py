"""Writes accelci.yaml and the workflows for GitHub Actions. A file that exists is never touched."""

import json
import os
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import jinja2
import yaml

from accelci.app.init.detect import Suggestion, cards_here, default_branch, first_workflow, mentions
from accelci.config.document import shown
from accelci.config.workflow import read_workflow
from accelci.errors import UsageError
from accelci.git import remote_path, top_level
from accelci.names import DEFAULT_WORKFLOW
from accelci.plan.shards import STAGES
from accelci.report.text import plural

_FILES = ("accelci.yml", "accelci-publish.yml")
_FORMER_FILES = (".github/workflows/accelci-job.yml", ".github/workflows/accelci-rerun.yml")
_REPOSITORY = r"[A-Za-z0-9][\w-]*/[\w.-]+?"
_NAME = "ci"
_HEADER = "# `accelci plan` shows the cells, `accelci run` runs them, and `accelci schema` describes every key.\n"


def set_up(action: str | None, image: str | None) -> Iterator[str]:
    """Yields what to tell the user."""
    if action is not None and not re.fullmatch(rf"{_REPOSITORY}@\w[\w./-]*", action, re.ASCII):
        raise UsageError(f"--action: {action!r} is not an action. Write OWNER/REPOSITORY@REF, best with a commit's id.")
    typed_action, action = action, action or installed_action()
    top = top_level(Path.cwd()) or Path.cwd()
    workflow, name, advice = top / DEFAULT_WORKFLOW, _NAME, list[str]()
    text = ""
    if os.path.lexists(workflow):
        name = read_workflow(workflow).name
        if image:
            yield f"--image is ignored, since {shown(workflow)} exists. Set `backend: docker` and `image` there."
    else:
        cards = cards_here()
        draft = first_workflow(top, cards, image)
        yield "This host has " + ("; ".join(f"{vendor}: {what}" for vendor, what in cards.items()) or "no card") + "."
        for suite, its in draft.keys["suites"].items() if draft.recognised else ():
            yield f"Found a {its.get('preset') or its['kind']} suite, and named it '{suite}'."
        advice += _advice(draft)
        text = _HEADER + yaml.safe_dump({"name": name, **draft.keys}, sort_keys=False, allow_unicode=True, width=120)
    github = {}
    if action:
        github = github_workflows(
            workflow=str(DEFAULT_WORKFLOW),
            name=name,
            branch=default_branch(top),
            action=action,
            repository=_repository_here(top),
            submodules=mentions(top / ".gitmodules", r"\[submodule"),
        )
    if typed_action and (kept := [path for path in github if os.path.lexists(top / path)]):
        yield f"--action is ignored for what exists already: {plural(len(kept), 'workflow')}."
    for path, content in {str(DEFAULT_WORKFLOW): text, **github}.items():
        yield _create(top / path, content)
    if action is None:
        yield (
            "Wrote no workflow for GitHub, since it is not known where accelci is there. To get them, run "
            "`accelci init --action OWNER/REPOSITORY@COMMIT` with accelci's own repository."
        )
    else:
        if former := [path for path in _FORMER_FILES if os.path.lexists(top / path)]:
            advice.append(f"Remove {' and '.join(former)} once the other two workflows are new.")
        advice.append(f"Commit and push. Require the status accelci/{name}: `accelci setup-repo --apply` does that.")
    yield "\nNext:"
    yield from (f"  - {line}" for line in ["Try `accelci run`.", *advice])


def _advice(draft: Suggestion) -> Iterator[str]:
    yield from draft.advice
    if not draft.recognised:
        yield f"No tests were found, so the suite in {DEFAULT_WORKFLOW} is a guess: say there what to run."
    for name, runner in draft.keys["runners"].items():
        if "self-hosted" in runner["labels"]:
            yield f"Register an Actions runner labelled '{name}', and run `accelci setup-host` on its host."
            if runner["backend"] == "local":
                yield f"To test forks on '{name}', give it `backend: docker` and an `image`."
        elif len(draft.keys["runners"]) > 1:
            yield f"The runner '{name}' is for GitHub's own machines. Remove it if your tests need cards."


def _create(path: Path, text: str) -> str:
    if os.path.lexists(path):
        differs = text and path.is_file() and path.read_bytes() != text.encode()
        return f"Kept  {shown(path)}, which exists{'. It differs: remove it to get a new one' if differs else ''}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {shown(path)}: {error.strerror}. Fix that, and run init again.") from None
    return f"Wrote {shown(path)}"


def _repository_here(top: Path) -> str | None:
    """OWNER/NAME, by the remote `origin`."""
    path = remote_path(top)
    return path if path and re.fullmatch(_REPOSITORY, path) else None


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
    repository: str | None = None,
    nightly: tuple[str, str] | None = None,
    submodules: bool = False,
) -> dict[str, str]:
    """By path. `nightly` is another file and name for the schedule. With no `action`, they are accelci's own."""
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
    templates.globals.update(branch=branch, action=action, repository=repository, submodules=submodules)
    templates.globals.update(stages=range(1, STAGES + 1))
    return {f".github/workflows/{file}": templates.get_template(f"{file}.jinja").render() for file in _FILES}
