"""The event and the labels that suites' triggers are held against: from the options, or else from the Actions job."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from accelci.app.workspace import Workspace
from accelci.config.triggers import checked_event
from accelci.errors import AccelciError, MachineError, UsageError
from accelci.github.context import Event, at, in_actions, repository_of
from accelci.model import Selection


class Settled(NamedTuple):
    """A selection with its event and labels."""

    selection: Selection
    ignored: bool = False  # the event is only that of a label which starts no suite


def settle_triggers(
    workspace: Workspace, selection: Selection, warn: Callable[[str], None], *, may_ignore: bool = False
) -> Settled:
    """GitHub is asked only if neither option is given, and the pull request has a label that a trigger names."""
    name = os.environ.get("GITHUB_EVENT_NAME") if in_actions(os.environ) else None
    if selection.event is not None:
        try:
            if selection.event != name:  # GitHub may have a new one
                checked_event(selection.event)
        except ValueError as error:
            raise UsageError(f"--event: {error}") from None
        return Settled(selection)
    selection = replace(selection, event=name or None)
    if selection.labels or workspace.lacks_workflow or not (name or "").startswith("pull_request"):
        return Settled(selection)
    event = Event(os.environ, os.environ.get("GITHUB_REPOSITORY", ""))
    whole = Selection(event=name, changed_since=selection.changed_since)
    named = {label.casefold() for label in workspace.plan(whole).trigger_labels}
    if not named and not os.environ.get("GITHUB_EVENT_PATH"):
        return Settled(selection)
    new = event.field(str, "label", "name") if at(event.payload, "action") == "labeled" else None
    if may_ignore and new and new.casefold() not in named:
        return Settled(selection, ignored=True)
    labels = _counted(event, named, new, warn)
    return Settled(replace(selection, labels=labels), ignored=may_ignore and new not in (None, *labels))


def _counted(event: Event, named: Collection[str], new: str | None, warn: Callable[[str], None]) -> tuple[str, ...]:
    held = [str(at(label, "name")) for label in at(event.payload, "pull_request", "labels") or ()]
    if not (labels := [each for each in dict.fromkeys([*held, new]) if each and each.casefold() in named]):
        return ()
    from accelci.github.client import connect  # `requests` is slow to import
    from accelci.github.labels import NewLabel, counted_labels

    try:
        repository, pull = repository_of(os.environ, None), event.field(int, "pull_request", "number")
        just_now = NewLabel(new, event.field(str, "sender", "login")) if new else None
        return counted_labels(connect(os.environ, repository, warn), repository, pull, labels, warn, just_now)
    except AccelciError as error:
        kind = UsageError if isinstance(error, UsageError) else MachineError
        raise kind(
            f"cannot check who put on the label {labels[0]!r}, which starts a suite: {error} "
            "To go without that check, give --event, and --label for each label that counts."
        ) from None
