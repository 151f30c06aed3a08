"""Asking git about a checkout."""

import os
import re
from functools import cache
from pathlib import Path

from accelci.git import GitError, git, git_bytes, git_or_none

_TOOL_FOLDERS = frozenset({"__pycache__", ".pytest_cache"})


def file_at(top: Path, commit: str, path: str) -> bytes:
    """Links are followed as far as they stay within that commit."""
    question = os.fsencode(f"{commit}:{path}\n")
    header, _, rest = git_bytes(top, ("cat-file", "--batch", "--follow-symlinks"), question).partition(b"\n")
    if not (found := re.fullmatch(rb"[0-9a-f]+ blob ([0-9]+)", header)):
        raise GitError("it has no such file")
    return rest[: int(found[1])]


def top_level(folder: Path) -> Path | None:
    top = git_or_none(folder, "rev-parse", "--show-toplevel")
    return Path(top) if top else None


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
