"""A pull request can come to owe more with no new commit, by a label or another base. No earlier pass covers that."""

from collections.abc import Callable
from pathlib import Path

from accelci.errors import PublishError
from accelci.github.client import Client
from accelci.github.context import at
from accelci.github.forks import fetched_base
from accelci.github.labels import counted_labels, events_of
from accelci.github.pulls import get_pull
from accelci.github.status_writer import passed_at
from accelci.github.statuses import Doubt, Target
from accelci.model import RunInfo
from accelci.report.markdown import code


def doubt_of_labels(client: Client, target: Target, info: RunInfo, say: Callable[[str], None]) -> Doubt | None:
    """Where a suite of the run has waited for a label that the pull request now has."""
    awaited = {label.casefold() for cell in info.cells for label in cell.awaited_labels}
    if not (awaited and target.pull):
        return None
    try:
        held = get_pull(client, target.repository, target.pull).labels
        named = [label for label in held if label.casefold() in awaited]
        counted = counted_labels(client, target.repository, target.pull, named, say)
    except PublishError as error:
        return Doubt("the pull request's labels could not be checked", f"{code(str(error), 1000)} Publish again.")
    if not counted:
        return None
    advice = f"It is {code(counted[0])}. Re-run the run that it started, or remove it and put it on again."
    return Doubt("a label asks for a suite that this run lacks", advice)


def has_outdated_pass(client: Client, target: Target, context: str, workflow: Path, say: Callable[[str], None]) -> bool:
    """For a fork, since `workflow_run` does not say what has started its run."""
    if not target.pull or not (passed := passed_at(client, target, context)):
        return False
    since = [each for each in events_of(client, target.repository, target.pull) if at(each, "created_at") >= passed]
    if any(at(each, "event") == "base_ref_changed" for each in since):
        return True
    if not (new := {str(at(each, "label", "name")).casefold() for each in since if at(each, "event") == "labeled"}):
        return False
    pull = get_pull(client, target.repository, target.pull)
    with fetched_base(client, pull) as read:
        new &= {label.casefold() for label in read(workflow).trigger_labels}
    named = [label for label in pull.labels if label.casefold() in new]
    return bool(counted_labels(client, pull.repository, pull.number, named, say))
