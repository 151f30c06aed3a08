"""The events that a suite's `trigger` can name: those that start a workflow of GitHub Actions."""

from accelci.names import did_you_mean

_USUAL = ("pull_request", "merge_group", "push", "schedule", "workflow_dispatch", "release")
_EVENTS = (
    *_USUAL,
    *("branch_protection_rule", "check_run", "check_suite", "create", "delete", "deployment", "deployment_status"),
    *("discussion", "discussion_comment", "fork", "gollum", "image_version", "issue_comment", "issues", "label"),
    *("milestone", "page_build", "public", "pull_request_review", "pull_request_review_comment"),
    *("pull_request_target", "registry_package", "repository_dispatch", "status", "watch", "workflow_run"),
)


def checked_event(name: str) -> str:
    """A suite would wait forever for a misspelt one."""
    if name not in _EVENTS:
        hint = did_you_mean(name, _EVENTS)
        hint = hint if hint.endswith("?") else f"Use a name of GitHub Actions, such as {', '.join(_USUAL)}."
        raise ValueError(f"unknown event {name!r}. {hint}")
    return name
