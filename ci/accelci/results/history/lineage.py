"""Which project a run belongs to, which branch it speaks for, and which it is compared with."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from accelci.git import git_or_none
from accelci.masking.mask import MASK
from accelci.model import Lineage, RunInfo

# Under any other event, what is checked out may be a pull request's code, whatever the branch is called.
_BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch")
_REMOTE = re.compile(r"(?:[\w+]+://(?:[^/]*@)?[^/]+/|[^/:]+:(?!//))/*(?P<path>.+?)(?:\.git)?/*")


def lineage_of(info: RunInfo, env: Mapping[str, str] = os.environ) -> Lineage | None:
    """For a run that was started here. None for other tools' results, which belong to no project."""
    if info.lineage or info.workflow_file is None:
        return info.lineage
    folder = Path(info.folder or ".", info.workflow_file).parent
    return Lineage(
        project=project_of(folder, env),
        base_branch=env.get("GITHUB_BASE_REF") or _default_branch(folder, env),
        branch=_own_branch(info, env),
    )


def project_of(folder: Path, env: Mapping[str, str] = os.environ) -> str:
    """`owner/name`, so that every clone shares one history; without a remote, the repository's folder."""
    if remote := _REMOTE.fullmatch(_answer(folder, "config", "remote.origin.url")):
        # An unusual address can have its login where the path should be.
        return MASK.name(remote["path"].rpartition("@")[2].partition("?")[0].removesuffix(".git")).lower()
    if repository := env.get("GITHUB_REPOSITORY"):
        return repository.lower()
    shared = _answer(folder, "rev-parse", "--git-common-dir")  # one for all of its work trees
    return os.fsencode((folder / shared).resolve()).decode(errors="backslashreplace").removesuffix("/.git")


def _own_branch(info: RunInfo, env: Mapping[str, str]) -> str | None:
    event = env.get("GITHUB_EVENT_NAME")
    if env.get("GITHUB_BASE_REF") or (event and event not in _BRANCH_EVENTS):
        return None
    ref = env.get("GITHUB_REF", "")
    if event and ref:  # a job can check out something other than what its event names
        named = ref.startswith("refs/heads/") and env.get("GITHUB_SHA", info.commit) == info.commit
        return ref.removeprefix("refs/heads/") if named else None
    return info.branch


def _default_branch(folder: Path, env: Mapping[str, str]) -> str | None:
    try:
        named = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["repository"]["default_branch"]
    except (OSError, ValueError, KeyError, TypeError):
        named = None
    if named and isinstance(named, str):
        return named
    usual = [f"refs/{place}/{name}" for name in ("main", "master") for place in ("remotes/origin", "heads")]
    listing = _answer(folder, "for-each-ref", "--format=%(refname) %(symref)", "refs/remotes/origin/HEAD", *usual)
    refs = dict(line.partition(" ")[::2] for line in listing.splitlines())
    if default := refs.get("refs/remotes/origin/HEAD"):
        return default.removeprefix("refs/remotes/origin/")
    return next((ref.rpartition("/")[2] for ref in usual if ref in refs), None)


def _answer(folder: Path, *args: str) -> str:
    """Empty where git has no answer. It is stored, so it must be valid text."""
    return os.fsencode(git_or_none(folder, *args) or "").decode(errors="replace").strip()
