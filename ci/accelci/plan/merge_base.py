"""Where a change starts, in a checkout as a CI service makes it: detached, and often shallow."""

from pathlib import Path

from accelci.ci_job import ci_job
from accelci.errors import UsageError
from accelci.git import GitError, git, git_or_none

AUTO = "auto"


def merge_base(folder: Path, since: str) -> str:
    """Of `since` and HEAD. Raises GitError where the clone does not prove it."""
    shallow = git(folder, "rev-parse", "--is-shallow-repository") == "true"
    advice = f"check it out with {ci_job().fetch_advice}"
    # A job's checkout has its branches only under `origin/`.
    names = () if since.startswith(("-", "^")) else (since, f"refs/remotes/origin/{since}")
    commits = (git_or_none(folder, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}") for name in names)
    if not (commit := next(filter(None, commits), None)):
        raise GitError(f"the base {since!r} is not in this repository ({advice})")
    bases = (git_or_none(folder, "merge-base", "--all", commit, "HEAD") or "").split()
    # Where the history is cut between the two, a later commit that both have may be hidden.
    if (
        shallow
        and bases != [commit]
        and (len(bases) != 1 or git(folder, "rev-list", "--max-parents=0", f"{commit}..."))
    ):
        raise GitError(f"the clone is shallow, and lacks the history since {since!r} ({advice})")
    if not bases:
        raise GitError(f"{since!r} and HEAD have no commit in common")
    return bases[0]


def changed_since_of(typed: str | None, folder: Path) -> str | None:
    """`auto` is the base of the job's pull request. Outside one it is nothing, so that all tests run."""
    job = ci_job()
    if typed != AUTO or not job.base_ref:
        return None if typed == AUTO else typed
    base = job.base_commit or job.base_ref
    try:
        merge_base(folder, base)
    except GitError as error:
        raise UsageError(f"--changed-since {AUTO}: {error}. Without the option, all tests run.") from None
    return base
