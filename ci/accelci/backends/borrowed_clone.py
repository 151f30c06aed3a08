"""A repository of its own at one commit, which reads its objects from the user's. Nothing is written to theirs."""

import os
import shutil
from pathlib import Path

from accelci.git import NO_HOOKS, GitError, git, git_bytes, git_or_none, submodule_commits


def check_out(users_tree: Path, commit: str, tree: Path, *, trusted: bool) -> None:
    """With its submodules, except those that the user has left empty. Raises GitError.

    Unless the commit is `trusted`, nothing is fetched from an address that only its `.gitmodules` names.
    """
    _check_out(_git_folder(users_tree), users_tree, commit, tree, trusted)


def _git_folder(tree: Path) -> Path:
    return (tree / git(tree, "rev-parse", "--git-common-dir")).resolve()


def _check_out(lender: Path, users_tree: Path, commit: str, tree: Path, trusted: bool) -> None:
    _borrow(lender, tree)
    if git_or_none(tree, "cat-file", "-e", f"{commit}^{{commit}}") is None:
        git(tree, *NO_HOOKS, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", commit)
    git(tree, *NO_HOOKS, "checkout", "--quiet", "--no-recurse-submodules", "--detach", commit)
    commits = submodule_commits(tree, commit)
    names = _submodule_names(tree) if commits else {}
    for path, wanted in commits.items():
        theirs = users_tree / path
        kept = lender / "modules" / names.get(path, path)  # also of a submodule that has been removed since
        if (theirs / ".git").exists():
            _check_out(_git_folder(theirs), theirs, wanted, tree / path, trusted)
        elif theirs.is_dir() and not any(theirs.iterdir()):
            continue
        elif (kept / "objects").is_dir() and kept.resolve().is_relative_to(lender):
            _check_out(kept, theirs, wanted, tree / path, trusted)
        elif trusted:
            git(tree, *NO_HOOKS, "submodule", "--quiet", "update", "--init", "--recursive", "--", path)
        else:
            raise GitError(f"your clone lacks its submodule {path}, and an untrusted commit may name any address")


def _submodule_names(tree: Path) -> dict[str, str]:
    """By path."""
    listed = git_or_none(tree, "config", "-z", "--blob", "HEAD:.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    entries = (entry.partition("\n") for entry in (listed or "").split("\0") if entry)
    return {path: key.removeprefix("submodule.").removesuffix(".path") for key, _, path in entries}


def _borrow(lender: Path, tree: Path) -> None:
    """`git clone --shared` would copy a shallow clone, and fail on a partial one."""
    tree.mkdir(parents=True, exist_ok=True)
    theirs, ours = (f"--git-dir={lender}", f"--work-tree={tree}"), tree / ".git"
    hashes = git(tree, *theirs, "rev-parse", "--show-object-format")
    git(tree, "-c", "init.defaultRefFormat=files", "init", "--quiet", "--template=", f"--object-format={hashes}")
    (ours / "objects/info/alternates").write_bytes(os.fsencode(lender / "objects") + b"\n")
    if (lender / "shallow").exists():
        shutil.copyfile(lender / "shallow", ours / "shallow")
    # A build may take its version from `git describe`.
    tags = git_bytes(tree, [*theirs, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"])
    (ours / "packed-refs").write_bytes(tags)
    # Their remotes, logins and filters hold here too. What is set after the include wins over it.
    git(tree, "config", "include.path", str(lender / "config"))
    with (ours / "config").open("a") as config:
        config.write("[core]\n\tbare = false\n\tsparseCheckout = false\n")
    if (lender / "lfs").is_dir():
        (ours / "lfs").symlink_to(lender / "lfs")
