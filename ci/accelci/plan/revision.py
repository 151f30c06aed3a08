"""Which source a run tested: its commit, and what differs from that."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from accelci.backends.source import sha256_of
from accelci.git import GitError, git, git_or_none, top_level

_TOOL_FOLDERS = frozenset({"__pycache__", ".pytest_cache"})


@dataclass(frozen=True)
class Revision:
    """A commit, with any uncommitted edits."""

    commit: str | None
    branch: str | None  # None too on a detached HEAD
    digest: str  # changes with the commit, and with any uncommitted edit
    dirty: bool  # whether a tracked file differs from the commit
    uncommitted: tuple[str, ...] = ()  # the files that do, tracked or not


def describe(source: Path, ignore: Sequence[Path] = ()) -> Revision:
    """In a repository, only the files that differ from the commit are read."""
    source = source.resolve()
    ignored = [path.resolve() for path in ignore]
    top = top_level(source)
    commit = git_or_none(top, "rev-parse", "--verify", "--quiet", "HEAD") if top else None
    branch = git_or_none(top, "symbolic-ref", "--short", "--quiet", "HEAD") if top else None
    base, files = _files(source, top, ignored)
    digest = hashlib.sha256((commit or "").encode())
    names = tuple(str(file.relative_to(base)) for file in files if not any(map(file.is_relative_to, ignored)))
    for name in names:
        digest.update(os.fsencode(f"\0{name}\0{_fingerprint(base / name, ignored)}"))
    dirty = bool(top and commit and git_or_none(top, "status", "--porcelain", "--untracked-files=no"))
    return Revision(commit, branch, digest.hexdigest(), dirty, names)


def is_bare_commit(commit: str, digest: str) -> bool:
    """Whether that source was the commit and nothing more, ignored files aside."""
    return digest == hashlib.sha256(commit.encode()).hexdigest()


def _files(source: Path, top: Path | None, ignored: Sequence[Path]) -> tuple[Path, list[Path]]:
    # git says nothing of a source that the repository around it ignores.
    if top and (top == source or git_or_none(top, "check-ignore", "--quiet", str(source)) is None):
        try:
            return top, [top / name for name in uncommitted(top)]
        except GitError:
            pass  # a damaged index: the files themselves still tell
    return source, sorted(_walk(source, ignored))


def _walk(folder: Path, ignored: Sequence[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        paths = [Path(parent, name) for name in folders if name != ".git"]
        paths = [path for path in paths if path not in ignored and not is_output(path, folder)]
        folders[:] = [path.name for path in paths]
        yield from (path for path in paths if path.is_symlink())
        yield from (Path(parent, name) for name in files)


def _fingerprint(path: Path, ignored: Sequence[Path]) -> str:
    try:
        if path.is_symlink():
            return f"link to {os.readlink(path)}"
        if (path / ".git").exists() and top_level(path) == path:
            return describe(path, ignored).digest
        if not path.is_file():
            return "no file"
        return f"{sha256_of(path)} {path.stat().st_mode & 0o100}"
    except OSError:
        return "unreadable"


def is_output(path: Path, top: Path) -> bool:
    """Whether running tests made this, so that it is no edit. A `reports` further down may well be source."""
    if path.name in _TOOL_FOLDERS or path == top / "reports" or path.parts[-2:] == ("reports", "latest"):
        return True
    return os.path.exists(path / "events.jsonl")


def uncommitted(top: Path) -> list[str]:
    """Edited, staged, deleted and untracked files, from the repository's top. What runs wrote is left out."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    entries = [(entry[:2], entry[3:].removesuffix("/")) for entry in git(top, "status", *options).split("\0") if entry]

    @cache
    def in_output(path: Path) -> bool:
        return path != top and (in_output(path.parent) or is_output(path, top))

    return sorted({name for state, name in entries if state != "??" or not in_output(top / name)})
