"""A pull request's latest run, fetched from GitHub, beside a work tree of the commit that it tested."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from accelci.app.publish import Destination
from accelci.app.rerun import PreviousRun
from accelci.errors import UsageError
from accelci.git import GitError, git, git_or_none, top_level
from accelci.github.archive import load_as_data
from accelci.github.context import commit_id
from accelci.github.pulls import Pull, download_latest, get_pull
from accelci.github.target import Target
from accelci.model import RunInfo
from accelci.results.folder import RunFolder

# A relative core.hooksPath or core.fsmonitor would name a program in the tree, which may be a fork's.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_REMOTE = re.compile(r"(?:\w+://[^/]+/|[^/:]+:)([^/]+/[^/]+?)(?:\.git)?/?")


@contextlib.contextmanager
def fetched(repo: str | None, number: int, say: Callable[[str], None]) -> Iterator[PreviousRun]:
    top = top_level(Path.cwd())
    if top is None:
        raise UsageError("--pr needs a clone of the repository. Start accelci in one.")
    remotes = _remotes(top)
    repo = repo or os.environ.get("GITHUB_REPOSITORY") or remotes.get("upstream") or remotes.get("origin")
    with tempfile.TemporaryDirectory(prefix="accelci-pr-", ignore_cleanup_errors=True) as scratch:
        tree = Path(scratch).resolve() / "tree"
        try:
            yield _prepare(Destination(repo, say), number, top, tree)
        finally:
            git_or_none(top, "worktree", "remove", "--force", "--force", str(tree))


def _prepare(github: Destination, number: int, top: Path, tree: Path) -> PreviousRun:
    pull = get_pull(github.api(), github.repository, number)
    upload = download_latest(github.api(), pull, tree.with_name("run"))
    folder = RunFolder.open(tree.with_name("run"))
    run = load_as_data(folder)
    untrusted = pull.from_fork or run.info.untrusted
    whose = ", which is untrusted" if untrusted else ""
    github.say(f"Fetched run {run.info.id[:80]} of #{number}{whose}, from workflow run {upload.id}.")
    if run.info.commit is None or run.info.workflow_file is None:
        raise UsageError(f"the run of #{number} records no commit or no workflow, so it cannot be repeated.")
    try:
        base = _check_out(pull, commit_id(run.info.commit), top, tree, github.say)
    except GitError as error:
        raise UsageError(
            f"cannot check out {run.info.commit[:12]}, which the run of #{number} tested: {error}"
        ) from None
    return PreviousRun(
        folder=folder,
        run=replace(run, info=replace(run.info, untrusted=untrusted, trusted_ref=base if untrusted else None)),
        workflow=_workflow(run.info, tree),
        target=Target(repository=pull.repository, commit=pull.head, pull=number),
    )


def _remotes(top: Path) -> dict[str, str]:
    """The repository that each stands for."""
    urls = {name: git_or_none(top, "config", f"remote.{name}.url") for name in git(top, "remote").split()}
    return {name: match[1] for name, url in urls.items() if (match := _REMOTE.fullmatch(url or ""))}


def _check_out(pull: Pull, commit: str, top: Path, tree: Path, say: Callable[[str], None]) -> str:
    """Returns the tip of the base branch."""
    named = [name for name, repository in _remotes(top).items() if repository.lower() == pull.repository.lower()]
    source = named[0] if named else pull.clone_url  # a remote of the user's comes with their way to log in

    def fetch(ref: str) -> str:
        git(top, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", source, ref)
        return git(top, "rev-parse", "--verify", "FETCH_HEAD^{commit}")

    base = fetch(f"refs/heads/{pull.base_branch}")
    if git_or_none(top, "cat-file", "-e", f"{commit}^{{commit}}") is None:
        fetch(commit)
    if commit != pull.head and not _is_test_merge(top, commit, base, pull.head):
        raise UsageError(
            f"the run of #{pull.number} tested {commit[:12]}, which is neither its head nor a merge of that "
            f"into {pull.base_branch}. Run its workflow again."
        )
    git(top, *_NO_HOOKS, "worktree", "add", "--quiet", "--detach", str(tree), commit)
    modules = git_or_none(top, "rev-parse", f"{commit}:.gitmodules")
    if modules and pull.from_fork and modules != git_or_none(top, "rev-parse", f"{base}:.gitmodules"):
        say("warning: the fork's .gitmodules is not the base's, so no submodule is fetched")
    elif modules:
        deeper = [] if pull.from_fork else ["--recursive"]
        git(tree, *_NO_HOOKS, "submodule", "--quiet", "update", "--init", *deeper)
    return base


def _is_test_merge(top: Path, commit: str, base: str, head: str) -> bool:
    header = git(top, "cat-file", "commit", commit).partition("\n\n")[0]  # a shallow clone hides parents elsewhere
    parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    return parents[1:] == [head] and git_or_none(top, "merge-base", "--is-ancestor", parents[0], base) is not None


def _workflow(info: RunInfo, tree: Path) -> Path:
    """The run knows where it was on another machine, and not where the repository began there."""
    typed = PurePosixPath(info.workflow_file or "")
    parts = PurePosixPath(os.path.normpath(PurePosixPath("/", info.folder or "") / typed)).parts[1:]
    for start in range(len(parts)):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = tree.joinpath(*parts[start:])
            if path.is_file() and path.resolve().is_relative_to(tree):
                return path
    raise UsageError(f"the commit that the run tested does not hold its workflow, {str(typed)[:200]!r}.")
