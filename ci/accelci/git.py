"""Running git."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

# Inside a hook, these would point git at that hook's repository whatever the folder.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
# A relative core.hooksPath or core.fsmonitor would name a program in the tree, which may be a fork's.
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_REMOTE = re.compile(r"(?:[\w+]+://(?:[^/]*@)?[^/]+/|[^/:]+:(?!//))/*(?P<path>.+?)(?:\.git)?/*")


class GitError(Exception):
    """git gave no answer."""


class GitMissing(GitError):
    """It could not even be started."""


def git_bytes(folder: Path, args: Sequence[str], given: bytes = b"") -> bytes:
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    command = ["git", "--no-optional-locks", "-C", str(folder), *args]
    try:
        done = subprocess.run(command, env=env, input=given, capture_output=True)
    except OSError as error:
        raise GitMissing(f"cannot run git: {error.strerror}") from None
    except ValueError as error:  # a NUL in a path or a ref
        raise GitError(str(error)) from None
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: "))
    return done.stdout


def git(folder: Path, *args: str) -> str:
    return os.fsdecode(git_bytes(folder, args)).removesuffix("\n")


def git_or_none(folder: Path, *args: str) -> str | None:
    try:
        return git(folder, *args)
    except GitError:
        return None


def remote_path(folder: Path, remote: str = "origin") -> str | None:
    """Its address without the server, such as `owner/name`. None for a local one."""
    found = _REMOTE.fullmatch((git_or_none(folder, "config", f"remote.{remote}.url") or "").strip())
    # An unusual address can have its login where the path should be.
    return found["path"].rpartition("@")[2].partition("?")[0].removesuffix(".git") if found else None


def file_at(top: Path, commit: str, path: str) -> bytes:
    """Links are followed as far as they stay within that commit."""
    question = os.fsencode(f"{commit}:{path}\n")
    header, _, rest = git_bytes(top, ("cat-file", "--batch", "--follow-symlinks"), question).partition(b"\n")
    if not (found := re.fullmatch(rb"[0-9a-f]+ blob ([0-9]+)", header)):
        raise GitError("it has no such file")
    return rest[: int(found[1])]


def submodule_commits(repository: Path, commit: str) -> dict[str, str]:
    """By path."""
    entries = (entry.partition("\t") for entry in git(repository, "ls-tree", "-r", "-z", commit).split("\0"))
    return {path: about.split()[2] for about, _, path in entries if about.startswith("160000 ")}


def changed_between(top: Path, older: str, newer: str) -> set[str]:
    """From the repository's top. A rename counts under both names, and a moved submodule as a file."""
    listing = git(top, "diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", older, newer)
    return set(listing.split("\0")) - {""}


def top_level(folder: Path) -> Path | None:
    top = git_or_none(folder, "rev-parse", "--show-toplevel")
    return Path(top) if top else None
