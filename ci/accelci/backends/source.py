"""The source tree as a container gets it: tracked and unignored files, with git data that works there."""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from accelci.backends.base import StepError
from accelci.backends.credentials import git_config_without_credentials
from accelci.config.settings import Suite
from accelci.errors import MachineError
from accelci.git import GitError, GitMissing, git, git_or_none
from accelci.model import Attempt

_PLACE_BOUND = re.compile(rb"(?im)^[ \t]*(worktree|bare)[ \t]*=.*\n?")
_GIT_FOLDERS = ("--git-dir", "--git-common-dir")
_NOT_SOURCE = {"__pycache__", ".pytest_cache"}


def _listed(folder: Path, *options: str) -> list[str] | None:
    """None outside a repository, and without git."""
    try:
        return [*filter(None, git(folder, "ls-files", "-z", *options).split("\0"))]
    except GitError as error:
        if not isinstance(error, GitMissing) and (folder / ".git").exists():
            raise MachineError(f"git cannot list the files of {folder}: {error}") from None
        return None


def _everything(folder: Path) -> Iterator[Path]:
    yield folder
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_SOURCE]
        yield from (Path(parent, name) for name in folders + files)


def _unignored(folder: Path) -> Iterator[Path]:
    listed = _listed(folder, "--cached", "--others", "--exclude-standard")
    if listed is None or _is_ignored(folder):
        yield from _everything(folder)
        return
    for path in (folder / name for name in listed if _NOT_SOURCE.isdisjoint(name.split("/"))):
        yield path
        if not path.is_symlink() and (path / ".git").exists():  # a submodule, or a repository of its own
            yield from _unignored(path)
            yield from _everything(path / ".git")


def _is_ignored(folder: Path) -> bool:
    return not (folder / ".git").exists() and git_or_none(folder, "check-ignore", ".") is not None


def _git_data(source: Path) -> dict[Path, Path]:
    """One self-contained `.git`, also where the checkout is a worktree or a submodule, or borrows its objects."""
    if not (source / ".git").exists():
        return {}
    own, common = (source / (git_or_none(source, "rev-parse", flag) or ".git") for flag in _GIT_FOLDERS)
    alternates = common / "objects/info/alternates"
    lenders = alternates.read_text().splitlines() if alternates.is_file() else []
    layers = [*((common / "objects" / lender, ".git/objects") for lender in lenders), (common, ".git"), (own, ".git")]
    data = {source / to / path.relative_to(origin): path for origin, to in layers for path in _everything(origin)}
    left_out = [source / ".git" / name for name in ("commondir", "gitdir", "worktrees", "objects/info/alternates")]
    return {target: path for target, path in data.items() if not any(map(target.is_relative_to, left_out))}


def tops_of(source: Path, root: Path) -> list[Path]:
    return [source] if root.is_relative_to(source) else [source, root]


def _holds_tracked_files(source: Path, folder: Path) -> bool:
    """A `.gitignore` or `.gitkeep` that only holds the folder's place does not count."""
    listed = _listed(source, "--", f":(literal){folder}") if folder.is_relative_to(source) else None
    return any(not Path(name).name.startswith(".git") for name in listed or ())


def files_of(source: Path, leave_out: Collection[Path]) -> dict[Path, Path]:
    """By where each goes: where it comes from."""
    leave_out = [folder for folder in leave_out if not source.is_relative_to(folder)]
    files = {path: path for path in _unignored(source) if not any(map(path.is_relative_to, leave_out))}
    return files | _git_data(source)


def ignored_root(source: Path, root: Path) -> dict[Path, Path]:
    """A suite's `root` travels even where git ignores it, as a build folder usually is."""
    return {path: path for path in _everything(root)} if root != source and root.is_dir() and _is_ignored(root) else {}


def entries_of(files: dict[Path, Path], top: Path) -> Iterator[tuple[tarfile.TarInfo, Path | bytes]]:
    """Each with its content, folders first. Names are relative to the root folder, so that `top` itself is one."""
    folders = {parent for path in files for parent in path.parents if parent.is_relative_to(top)} | {top}
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as describer:
        for target, path in sorted(({folder: folder for folder in folders} | files).items()):
            try:
                entry = describer.gettarinfo(path, str(target))
            except FileNotFoundError:
                continue  # tracked, but deleted since
            if entry is None or not (entry.isfile() or entry.isdir() or entry.issym() or entry.islnk()):
                continue
            if entry.isdir():
                entry.mode |= 0o700
            if entry.isfile() and target.name in ("config", "config.worktree") and ".git" in target.parts:
                config = git_config_without_credentials(path.read_bytes())
                config = _PLACE_BOUND.sub(b"", config) if target.parent == top / ".git" else config
                entry.size = len(config)
                yield entry, config
            else:
                yield entry, path


def write_tar(files: dict[Path, Path], top: Path, owner: tuple[int, int], into: IO[bytes]) -> None:
    with tarfile.open(fileobj=into, mode="w") as archive:
        for entry, content in entries_of(files, top):
            (entry.uid, entry.gid), entry.uname, entry.gname = owner, "", ""
            if entry.isfile():
                with opened(content) as file:
                    archive.addfile(entry, file)
            else:
                archive.addfile(entry)


def opened(content: Path | bytes) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def sha256_of(content: Path | bytes) -> str:
    digest = hashlib.sha256()
    with opened(content) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def cache_targets(suite: Suite, home: Path) -> list[Path]:
    targets = []
    for written in suite.caches:
        place = home / written[2:] if written == "~" or written.startswith("~/") else suite.root / written
        target = Path(os.path.normpath(place))
        if suite.source.is_relative_to(target) or _holds_tracked_files(suite.source, target):
            message = f"the cache {written} would hide files of the source behind older ones. Name another folder."
            raise StepError("setup", Attempt(outcome="error", message=message))
        targets.append(target)
    return list(dict.fromkeys(targets))
