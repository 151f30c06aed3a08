"""What the flags and the Actions job say, before GitHub is asked anything."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from accelci.errors import UsageError

_T = TypeVar("_T")

_REPOSITORY = re.compile(r"[A-Za-z0-9][\w-]*/(?!\.\.?$)[\w.-]+", re.ASCII)
_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")


def at(value: Any, *keys: str) -> Any:
    """A field of a reply or an event, or None: many that are usually there can be null."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def in_actions(environ: Mapping[str, str]) -> bool:
    return environ.get("GITHUB_ACTIONS") == "true"


def job_number(environ: Mapping[str, str], variable: str) -> int | None:
    text = environ.get(variable, "")
    return int(text) if in_actions(environ) and re.fullmatch(r"[0-9]{1,18}", text) else None


def repository_of(environ: Mapping[str, str], given: str | None) -> str:
    repository = environ.get("GITHUB_REPOSITORY", "") if given is None else given
    if not repository:
        raise UsageError(
            "no repository is named. Set GITHUB_REPOSITORY to OWNER/NAME, or give `publish` or `rerun` --repo."
        )
    if not _REPOSITORY.fullmatch(repository):
        raise UsageError(f"{repository!r} is not a repository. Write it as OWNER/NAME.")
    return repository


def commit_id(text: object) -> str:
    if not isinstance(text, str) or not _COMMIT.fullmatch(text):
        raise UsageError(f"{str(text)[:80]!r} is not a commit's full id. `git rev-parse HEAD` prints one.")
    return text.lower()


class Event:
    """What started the job. It says nothing about another repository than the job's own."""

    def __init__(self, environ: Mapping[str, str], repository: str) -> None:
        ours = environ.get("GITHUB_REPOSITORY", "").lower() in ("", repository.lower())
        self.name = environ.get("GITHUB_EVENT_NAME", "") if ours else ""
        self.sha = environ.get("GITHUB_SHA") or None if ours else None
        self._path = environ.get("GITHUB_EVENT_PATH")

    @cached_property
    def payload(self) -> Any:
        if not self._path:
            raise UsageError(f"GITHUB_EVENT_PATH is not set, so this {self.name} event cannot be read.")
        try:
            return json.loads(Path(self._path).read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read the event in {self._path}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self._path}: the event is not JSON: {error}.") from None

    def field(self, kind: type[_T], *keys: str) -> _T:
        value = at(self.payload, *keys)
        if not isinstance(value, kind):
            raise UsageError(f"{self._path}: this {self.name} event has no {'.'.join(keys)}.")
        return value


def report_link(environ: Mapping[str, str], given: str | None) -> str | None:
    """Where a status leads: to the address given, or else to the Actions run."""
    if given:
        if not re.fullmatch(r"https?://[^\s/]\S{0,2000}", given):
            raise UsageError(f"--report-url must be an http:// or https:// address with no spaces, not {given!r}.")
        return given
    return run_link(environ, environ.get("GITHUB_RUN_ID"))


def run_link(environ: Mapping[str, str], run: object) -> str | None:
    server, repository = environ.get("GITHUB_SERVER_URL"), environ.get("GITHUB_REPOSITORY")
    return f"{server}/{repository}/actions/runs/{run}" if server and repository and run else None
