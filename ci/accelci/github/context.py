"""Which commit a result belongs to: by the flags, the event that started the job, or the run itself."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from accelci.errors import UsageError

_REPOSITORY = re.compile(r"[A-Za-z0-9][\w-]*/(?!\.\.?$)[\w.-]+", re.ASCII)
_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
# For these events GITHUB_SHA is a test merge or the default branch, where nobody looks for the result.
_COMMIT_IN_EVENT = {
    "pull_request": ("pull_request", "head", "sha"),
    "pull_request_review": ("pull_request", "head", "sha"),
    "pull_request_review_comment": ("pull_request", "head", "sha"),
    "pull_request_target": ("pull_request", "head", "sha"),
    "merge_group": ("merge_group", "head_sha"),
    "workflow_run": ("workflow_run", "head_sha"),
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Target:
    repository: str
    commit: str


def find_target(
    environ: Mapping[str, str], *, repository: str | None, commit: str | None, tested: str | None
) -> Target:
    """`repository` and `commit` are the user's word; `tested` is the commit that the run recorded."""
    of_job = environ.get("GITHUB_REPOSITORY", "")
    repository = of_job if repository is None else repository
    if not repository:
        raise UsageError("no repository to publish to. Give --repo OWNER/NAME, or set GITHUB_REPOSITORY.")
    if not _REPOSITORY.fullmatch(repository):
        raise UsageError(f"{repository!r} is not a repository. Write it as OWNER/NAME.")
    if commit is None:
        # A job's event says nothing about the commits of another repository.
        commit = _commit_of_job(environ, tested) if of_job.lower() in ("", repository.lower()) else tested
    if commit is None:
        raise UsageError("no commit to publish to: the run records none. Give --sha.")
    if not _COMMIT.fullmatch(commit):
        raise UsageError(f"{commit!r} is not a commit's full id. `git rev-parse HEAD` prints one.")
    return Target(repository=repository, commit=commit.lower())


def _commit_of_job(environ: Mapping[str, str], tested: str | None) -> str | None:
    event, of_job = environ.get("GITHUB_EVENT_NAME", ""), environ.get("GITHUB_SHA") or None
    if keys := _COMMIT_IN_EVENT.get(event):
        return _read_event(environ.get("GITHUB_EVENT_PATH"), event, keys)
    if event == "push":
        return of_job or tested
    # Other jobs may check out any commit. A comment's GITHUB_SHA is never the one that it speaks of.
    return tested or (None if event == "issue_comment" else of_job)


def _read_event(path: str | None, event: str, keys: tuple[str, ...]) -> str:
    if not path:
        raise UsageError(f"GITHUB_EVENT_PATH is not set, so the commit of this {event} event is not known. Give --sha.")
    try:
        value = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the event in {path}: {error.strerror}. Give --sha.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: the event is not JSON: {error}. Give --sha.") from None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, str):
        raise UsageError(f"{path}: this {event} event has no {'.'.join(keys)}. Give --sha.")
    return value


def report_link(environ: Mapping[str, str], given: str | None) -> str | None:
    """Where a status leads: to the address given, or else to the Actions run."""
    if given:
        if not re.fullmatch(r"https?://[^\s/]\S*", given):
            raise UsageError(f"--report-url must be an http:// or https:// address with no spaces, not {given!r}.")
        return given
    server, repository, run = (environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    return f"{server}/{repository}/actions/runs/{run}" if server and repository and run else None
