"""The source tree as a workspace gets it: tracked and unignored files, with git data that works there."""

import hashlib
import io
import os
import tarfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO

from accelci.backends.base import StepError
from accelci.backends.folder_cache import is_cache_link
from accelci.backends.git_data import tracked, without_logins
from accelci.config.settings import Suite
from accelci.errors import MachineError
from accelci.git import GitError, GitMissing, git, git_or_none
from accelci.model import Attempt
from accelci.results.folder import LATEST, REPORTS, RunFolder, is_own_ignore_file

# They lead to other places. Each submodule gets a `.git` of its own.
_ELSEWHERE = ("commondir", "gitdir", "worktrees", "modules", "objects/info/alternates")
_GIT_FOLDERS = ("--git-dir", "--git-common-dir")
_DEEPEST_LENDER = 6  # as for git itself
NOT_SOURCE = {"__pycache__", ".pytest_cache"}


def _listed(folder: Path, *options: str) -> list[str] | None:
    """None outside a repository, and without git."""
    try:
        return [*filter(None, git(folder, "ls-files", "-z", *options).split("\0"))]
    except GitError as error:
        if not isinstance(error, GitMissing) and (folder / ".git").exists():
            raise MachineError(f"git cannot list the files of {folder}: {error}") from None
        return None


def _everything(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise MachineError(f"the source could not be copied: {error.filename}: {error.strerror}")

    yield folder
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name not in NOT_SOURCE]
        yield from (Path(parent, name) for name in folders + files)


def unignored(folder: Path) -> Iterator[Path]:
    caches = (f"--exclude={name}" for name in NOT_SOURCE)  # unless they are tracked
    listed = _listed(folder, "--cached", "--others", "--exclude-standard", *caches)
    if listed is None or _is_ignored(folder):
        yield from _everything(folder)
        return
    for path in (folder / name for name in listed):
        yield path
        if not path.is_symlink() and (path / ".git").exists():  # a submodule, or a repository of its own
            yield from unignored(path)
            yield path / ".git"


def _is_ignored(folder: Path) -> bool:
    return not (folder / ".git").exists() and git_or_none(folder, "check-ignore", ".") is not None


def _lenders(objects: Path, depth: int = _DEEPEST_LENDER) -> Iterator[Path]:
    """The stores that a clone made with `--reference` or `--shared` borrows from. They may borrow too."""
    alternates = objects / "info/alternates"
    for line in os.fsdecode(alternates.read_bytes()).splitlines() if depth and alternates.is_file() else ():
        if line and not line.startswith("#"):
            yield from _lenders(objects / line, depth - 1)
            yield objects / line


def _git_data(source: Path) -> dict[Path, Path]:
    """One self-contained `.git`, also where the checkout is a worktree or a submodule, or borrows its objects."""
    if not (source / ".git").exists():
        return {}
    own, common = (source / (git_or_none(source, "rev-parse", flag) or ".git") for flag in _GIT_FOLDERS)
    own, common = own.resolve(), common.resolve()
    layers = [*((lender, ".git/objects") for lender in _lenders(common / "objects")), (common, ".git"), (own, ".git")]
    data = {source / to / path.relative_to(origin): path for origin, to in layers for path in _everything(origin)}
    left_out = [source / ".git" / name for name in _ELSEWHERE]
    return {target: path for target, path in data.items() if not any(map(target.is_relative_to, left_out))}


def tops_of(source: Path, root: Path) -> list[Path]:
    return [source] if root.is_relative_to(source) else [source, root]


def _holds_tracked_files(source: Path, folder: Path) -> bool:
    """A `.gitignore` or `.gitkeep` that only holds the folder's place does not count."""
    return folder.is_relative_to(source) and any(not file.name.startswith(".git") for file in tracked(source, folder))


def run_outputs(run_folders: Collection[Path]) -> Iterator[Path]:
    """`reports/` may be a folder of the project too, so only the runs in it count."""
    for folder in run_folders:
        if folder != REPORTS.resolve():
            yield folder
            continue
        for run in map(RunFolder, folder.glob("*")):
            if os.path.exists(run.journal) or (os.path.exists(run.results) and os.path.exists(run.page)):
                yield run.path
        yield from filter(Path.is_symlink, [folder / LATEST.name])
        yield from filter(is_own_ignore_file, [folder / ".gitignore"])  # git warns of a link to one


def _without(files: dict[Path, Path], top: Path, folders: Iterable[Path]) -> dict[Path, Path]:
    """What git tracks in these folders stays."""
    inside = tuple(f"{folder}/" for folder in folders if not top.is_relative_to(folder))
    found = {path for path in files if f"{path}/".startswith(inside)}
    found -= tracked(top, top) if found else set()
    return {target: origin for target, origin in files.items() if target not in found}


def files_of(source: Path, run_folders: Collection[Path]) -> dict[Path, Path]:
    """By where each goes: where it comes from."""
    files = {path: path for path in unignored(source) if not is_cache_link(path)}
    files = _without(files, source, run_outputs(run_folders))
    for repository in {source, *(path.parent for path in files if path.name == ".git")}:
        files |= _git_data(repository)
    return files


def ignored_files(source: Path, folder: Path) -> dict[Path, Path]:
    """All that is in a folder which git ignores. Nothing for any other folder."""
    ignored = folder != source and folder.is_dir() and _is_ignored(folder)
    return {path: path for path in _everything(folder)} if ignored else {}


def for_suite(files: dict[Path, Path], top: Path, suite: Suite) -> dict[Path, Path]:
    """A prebuilt `root` travels even where git ignores it. A `build` starts without the folders of earlier ones."""
    root = suite.root
    if root != top and root.is_relative_to(top):
        if (root / ".git").exists() and root not in files:  # another project's checkout, which git ignores
            files = files | {root: root} | files_of(root, ())
        elif not suite.build:
            files = files | ignored_files(top, root)
    if not suite.build:
        return files
    configured = [path.parent for path in files if path.name == "CMakeCache.txt"]
    built = [folder for folder in configured if folder / "CMakeLists.txt" not in files]
    return {} if top in built else _without(files, top, [*built, *(folder / "CMakeCache.txt" for folder in configured)])


def entries_of(files: dict[Path, Path], top: Path) -> Iterator[tuple[tarfile.TarInfo, Path | bytes]]:
    """For a container: each with its content, folders first. Names are relative to `/`, so that `top` is one."""
    contents = without_logins(files, top)
    folders = {parent for path in contents for parent in path.parents if parent.is_relative_to(top)} | {top}
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as describer:
        for target in sorted(folders | contents.keys()):
            content = contents.get(target, files.get(target, target))
            try:
                entry = describer.gettarinfo(files.get(target, target), str(target))
            except FileNotFoundError:
                continue  # tracked, but deleted since
            if entry is None or not (entry.isfile() or entry.isdir() or entry.issym() or entry.islnk()):
                continue
            if entry.isdir():
                entry.mode |= 0o700
            if isinstance(content, bytes):
                entry.type, entry.size, entry.linkname = tarfile.REGTYPE, len(content), ""
            yield entry, content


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
