"""Sets a repository up. A file that exists is never touched."""

import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from accelci.app.init.actions import checked_action, github_workflows, installed_action
from accelci.app.init.detect import SuggestedWorkflow, cards_here, default_branch, first_workflow, has_submodules
from accelci.config.files import shown
from accelci.config.workflow import read_workflow
from accelci.errors import UsageError
from accelci.git import git_or_none
from accelci.names import DEFAULT_WORKFLOW
from accelci.plan.git import top_level

_NAME = "ci"
_HEADER = "# `accelci plan` shows the cells, `accelci run` runs them, and `accelci schema` describes every key.\n"


def set_up(action: str | None, image: str | None) -> Iterator[str]:
    """Yields what to tell the user."""
    action = installed_action() if action is None else checked_action(action)
    top = top_level(Path.cwd()) or Path.cwd()
    workflow, name, advice = top / DEFAULT_WORKFLOW, _NAME, list[str]()
    text = ""
    if os.path.lexists(workflow):
        name = read_workflow(workflow).name
    else:
        cards = cards_here()
        draft = first_workflow(top, cards, image)
        yield "This host has " + ("; ".join(f"{vendor}: {what}" for vendor, what in cards.items()) or "no card") + "."
        for suite, its in draft.keys["suites"].items() if draft.recognised else ():
            yield f"Found a {its.get('preset') or its['kind']} suite, and named it '{suite}'."
        advice += _advice(draft)
        text = _HEADER + yaml.safe_dump({"name": name, **draft.keys}, sort_keys=False, allow_unicode=True, width=120)
    github = github_workflows(
        workflow=str(DEFAULT_WORKFLOW),
        name=name,
        branch=default_branch(top),
        action=action,
        submodules=has_submodules(top),
    )
    for path, content in {str(DEFAULT_WORKFLOW): text, **github}.items():
        yield _create(top / path, content)
    if git_or_none(top, "check-ignore", "reports/latest") is None:
        advice.append("Add /reports/ to .gitignore: runs land there.")
    if action is None:
        advice.append(
            "Tell Actions where accelci is: set the repository's variables ACCELCI_REPOSITORY (OWNER/NAME) and "
            "ACCELCI_REF (a commit). A fork's jobs see no variable, so for those give init --action instead."
        )
    yield "\nNext:"
    yield from (f"  - {line}" for line in ["Try `accelci run`.", *advice, f"Require the status accelci/{name}."])


def _advice(draft: SuggestedWorkflow) -> Iterator[str]:
    yield from draft.advice
    if not draft.recognised:
        yield f"No tests were found, so the suite in {DEFAULT_WORKFLOW} is a guess: say there what to run."
    for name, runner in draft.keys["runners"].items():
        if "self-hosted" in runner["labels"]:
            yield f"Register an Actions runner labelled '{name}', and set the variable ACCELCI_SELF_HOSTED to true."
            if runner["backend"] == "local":
                yield f"To test forks on '{name}', give it `backend: docker` and an `image`."
        elif len(draft.keys["runners"]) > 1:
            image = ", which must be able to pull the image" if "image" in runner else ""
            yield f"The runner '{name}' is for GitHub's own machines{image}. Remove it if your tests need cards."


def _create(path: Path, text: str) -> str:
    if os.path.lexists(path):
        return f"Kept  {shown(path)}, which exists"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {shown(path)}: {error.strerror}. Run init again once that is mended.") from None
    return f"Wrote {shown(path)}"
