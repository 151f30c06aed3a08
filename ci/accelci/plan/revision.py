"""Which source a run tested: its commit, and what differs from that. What runs have made is no part of it."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from accelci.backends.source import sha256_of
from accelci.git import GitError, git, git_bytes, git_or_none, top_level
from accelci.results.folder import file_name, is_latest_link, replacing
from accelci.results.state import state_folder

_TOOL_FOLDERS = frozenset({"__pycache__", ".pytest_cache"})


@dataclass(frozen=True)
class Revision:
    """A commit, with any uncommitted edits."""

    top: Path = field(compare=False)  # the paths below are relative to it
    commit: str | None
    branch: str | None  # None too on a detached HEAD
    digest: str  # changes with the commit, and with any uncommitted edit
    edited: dict[str, str]  # the tracked files that differ from the commit, each with a fingerprint
    added: dict[str, str]  # the untracked ones. Outside git, that is every file
    # What the commit lacks: those, and the files that were there before a run wrote to them.
    untracked: tuple[str, ...]

    @property
    def dirty(self) -> bool:
        return bool(self.commit and self.edited)

    @property
    def uncommitted(self) -> tuple[str, ...]:
        return tuple(sorted(self.edited | self.added))


class Outputs:
    """Owns the record of the files that runs wrote in one checkout. A file that has changed since is the user's."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._file = state_folder() / "outputs" / f"{file_name(str(top))}.json"
        self._known: dict[str, tuple[list[int] | None, bool]] = {}  # its stamp, and whether a run also created it
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # then they count as source
            self._known = {name: (at, made) for name, (at, made) in json.loads(self._file.read_bytes()).items()}

    def __contains__(self, name: str) -> bool:
        return name in self._known and self._known[name][0] in (None, stamp_of(self._top / name))

    def created(self, name: str) -> bool:
        return name in self._known and self._known[name][1]

    def add(self, created: Mapping[str, bool]) -> None:
        """By name, whether the run created it. accelci's own output is still being written, so it gets no stamp."""
        known = {name: entry for name, entry in self._known.items() if os.path.lexists(self._top / name)}
        for name, made in created.items():
            known[name] = None if is_own_output(self._top / name) else stamp_of(self._top / name), made
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._file) as file:
                file.write(json.dumps(known).encode())


def stamp_of(path: Path | str) -> list[int]:
    """Changes when the file does. Empty where there is none."""
    try:
        status = os.lstat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def is_own_output(path: Path) -> bool:
    """As in `accelci run > log`."""
    with contextlib.suppress(OSError):
        return any(os.path.samestat(os.lstat(path), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def describe(source: Path, ignore: Sequence[Path] = ()) -> Revision:
    """In a repository, only the files that differ from the commit are read."""
    source = source.resolve()
    ignored = [path.resolve() for path in ignore]
    top = top_level(source)
    commit = git_or_none(top, "rev-parse", "--verify", "--quiet", "HEAD") if top else None
    branch = git_or_none(top, "symbolic-ref", "--short", "--quiet", "HEAD") if top else None
    base, tracked, others = differences(source, top, ignored)
    outputs = Outputs(base)
    others = [name for name in others if not is_own_output(base / name)]
    edited = {name: fingerprint(base / name) for name in tracked}
    added = {name: fingerprint(base / name) for name in others if name not in outputs}
    digest = hashlib.sha256((commit or "").encode())
    for name, content in sorted((edited | added).items()):
        digest.update(os.fsencode(f"\0{name}\0{content}"))
    untracked = tuple(name for name in others if name in added or not outputs.created(name)) if commit else ()
    return Revision(base, commit, branch, digest.hexdigest(), edited, added, untracked)


def differences(source: Path, top: Path | None, ignored: Sequence[Path]) -> tuple[Path, list[str], list[str]]:
    """A folder, and below it the tracked files that differ from the commit, and the untracked ones."""
    # git says nothing of a source that the repository around it ignores.
    if top and (top == source or git_or_none(top, "check-ignore", "--quiet", str(source)) is None):
        try:
            files = sorted(_status_with_submodules(top))
            files = [
                (name, new) for name, new in files if not new or not any(map((top / name).is_relative_to, ignored))
            ]
            return top, [name for name, new in files if not new], [name for name, new in files if new]
        except GitError:
            pass  # a damaged index: the files themselves still tell
    return source, [], sorted(str(path.relative_to(source)) for path in _walk(source, ignored))


def _walk(folder: Path, ignored: Sequence[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        paths = [Path(parent, name) for name in folders if name != ".git"]
        paths = [path for path in paths if path not in ignored and not _is_output(path)]
        folders[:] = [path.name for path in paths]
        yield from (path for path in paths if path.is_symlink())
        yield from (path for name in files if not is_latest_link(path := Path(parent, name)))


def fingerprint(path: Path) -> str:
    try:
        if path.is_symlink():
            return f"link to {os.readlink(path)}"
        if _is_repository(path):
            return describe(path).digest
        if not path.is_file():
            return "no file"
        return f"{sha256_of(path)} {path.stat().st_mode & 0o100}"
    except OSError:
        return "unreadable"


def _is_repository(path: Path) -> bool:
    return not path.is_symlink() and os.path.exists(path / ".git") and top_level(path) == path


def _is_output(path: Path) -> bool:
    """A cache of the tools, or a run's folder. All else in `reports/` may well be source."""
    if path.name in _TOOL_FOLDERS or is_latest_link(path):
        return True
    with contextlib.suppress(OSError):
        if (path / "events.jsonl").is_file():
            with (path / "events.jsonl").open("rb") as journal:
                return b'"run_started"' in journal.read(4096) or (path / "logs").is_dir()
    return False


def _status(top: Path) -> list[tuple[str, bool]]:
    """Edited, staged, deleted and untracked files, each with whether it is untracked."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    entries = [entry.removesuffix("/") for entry in git(top, "status", *options).split("\0") if entry]

    @cache
    def in_output(path: Path) -> bool:
        return path != top and (in_output(path.parent) or _is_output(path))

    found = [(entry[3:], entry[:2] == "??") for entry in entries if entry[:2] != "??" or not in_output(top / entry[3:])]
    return found + [(name, False) for name in _hidden_edits(top)]


def _hidden_edits(top: Path) -> list[str]:
    """`git status` does not look at a file that is marked `assume-unchanged` or `skip-worktree`."""
    listed = git(top, "ls-files", "-z", "-v", "--stage")
    marked = {name: blob for blob, name in re.findall(r"(?:^|\0)[a-zS] 100\d+ (\w+) 0\t([^\0]+)", listed)}
    names = [name for name in marked if os.path.isfile(top / name) and name.isprintable()]
    now = git_bytes(top, ["hash-object", "--stdin-paths"], os.fsencode("\n".join(names))).split() if names else []
    return [name for name, blob in zip(names, now, strict=True) if blob.decode() != marked[name]]


def _status_with_submodules(top: Path) -> Iterator[tuple[str, bool]]:
    """A submodule itself differs only if it is at another commit."""
    for name, untracked in _status(top):
        if not untracked and _is_repository(top / name):
            yield from ((f"{name}/{inner}", new) for inner, new in _status_with_submodules(top / name))
            if git_or_none(top, "rev-parse", f"HEAD:{name}") == git_or_none(top / name, "rev-parse", "HEAD"):
                continue
        yield name, untracked


def uncommitted(top: Path) -> list[str]:
    """From the repository's top, with a submodule as one file."""
    outputs = Outputs(top)
    return sorted({name for name, new in _status(top) if not (new and (name in outputs or is_own_output(top / name)))})
