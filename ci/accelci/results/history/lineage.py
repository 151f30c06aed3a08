"""Which project a run belongs to, which branch it speaks for, and which it is compared with."""

import os
from collections.abc import Mapping
from pathlib import Path

from accelci.ci_job import CIJob, ci_job
from accelci.git import git_or_none, remote_path
from accelci.masking.mask import MASK
from accelci.model import Lineage, RunInfo


def lineage_of(info: RunInfo, env: Mapping[str, str] = os.environ) -> Lineage | None:
    """For a run that was started here. None for other tools' results, which belong to no project."""
    if info.lineage or info.workflow_file is None:
        return info.lineage
    folder, job = Path(info.folder or ".", info.workflow_file).parent, ci_job(env)
    return Lineage(
        project=project_of(folder, env),
        base_branch=job.base_branch or job.default_branch or default_branch(folder),
        branch=_own_branch(info, job, folder),
    )


def project_of(folder: Path, env: Mapping[str, str] = os.environ) -> str:
    """`owner/name`, so that every clone shares one history; without a remote, the repository's folder."""
    if path := remote_path(folder):
        return MASK.name(os.fsencode(path).decode(errors="replace")).lower()
    if repository := ci_job(env).repository:
        return repository.lower()
    shared = _answer(folder, "rev-parse", "--git-common-dir")  # one for all of its work trees
    return os.fsencode((folder / shared).resolve()).decode(errors="backslashreplace").removesuffix("/.git")


def _own_branch(info: RunInfo, job: CIJob, folder: Path) -> str | None:
    if info.pull_request or not job.tests_branch:
        return None
    branch = job.branch_of(info.commit) if job.branch else info.branch
    if job.branch_in_doubt and _answer(folder, "rev-list", "-1", f"refs/remotes/origin/{branch}..{info.commit}"):
        return None  # the branch lacks this commit
    return branch


def default_branch(folder: Path) -> str | None:
    usual = [f"refs/{place}/{name}" for name in ("main", "master") for place in ("remotes/origin", "heads")]
    listing = _answer(folder, "for-each-ref", "--format=%(refname) %(symref)", "refs/remotes/origin/HEAD", *usual)
    refs = dict(line.partition(" ")[::2] for line in listing.splitlines())
    if default := refs.get("refs/remotes/origin/HEAD"):
        return default.removeprefix("refs/remotes/origin/")
    return next((ref.rpartition("/")[2] for ref in usual if ref in refs), None)


def _answer(folder: Path, *args: str) -> str:
    """Empty where git has no answer. It is stored, so it must be valid text."""
    return os.fsencode(git_or_none(folder, *args) or "").decode(errors="replace").strip()
