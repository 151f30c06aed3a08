"""Folders that the local backend keeps between runs. Whoever uses one holds a lock on it, which dies with them."""

import atexit
import contextlib
import fcntl
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from accelci.agent.guard import remove_folder
from accelci.backends.kept_locks import kept_locks
from accelci.errors import MachineError
from accelci.results.state import state_folder

CacheKind = Literal["environments", "caches", "layers", "workspaces", "checkouts", "bisections"]

RECORD = "record.json"  # an environment's last file: without it, it does not count
LABEL = "label"  # says what the folder is for, and by its time when it was last used
_NAME = re.compile(r"[0-9a-f]{20}(-[0-9a-f]+)*")


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    """Something that outlives runs, as `accelci clean` sees it."""

    kind: str
    what: str
    size: int
    used: float
    busy: bool
    remove: Callable[[], bool]  # False where a run has taken it meanwhile


def folder_of(name: CacheKind) -> Path:
    return state_folder() / name


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = error.filename or state_folder()
        raise MachineError(
            f"cannot write {where}: {error.strerror}. Make room with `accelci clean`, or set ACCELCI_STATE."
        ) from None


def lock(folder: Path, mode: int) -> int | None:
    """The handle that holds it. None where it is gone, or taken and `mode` does not wait."""
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(handle, mode)
        if os.path.samestat(os.fstat(handle), folder.stat()):
            return handle
    os.close(handle)
    return None


def claim(folder: Path, what: str, *, alone: bool = False) -> int | None:
    """Makes it if need be. None where it is wanted `alone`, and somebody has it."""
    while True:
        folder.mkdir(0o700, parents=True, exist_ok=True)  # the checkout that it comes from may be private
        handle = lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        if handle is not None:
            (folder / LABEL).write_text(what, errors="replace")
            return handle
        if folder.is_symlink():
            raise MachineError(f"{folder} is a link, where accelci keeps a folder. Remove it.")
        if alone and folder.exists():
            return None


def claim_slot(kind: CacheKind, key: str, what: str) -> Path:
    """The first folder for this key that no other run has. It is held until this process ends."""
    folders = (folder_of(kind) / f"{key}-{slot}" for slot in itertools.count())
    return next(folder for folder in folders if kept_locks.keep(claim(folder, what, alone=True)))


def is_cache_link(place: Path) -> bool:
    return os.path.islink(place) and place.readlink().is_relative_to(folder_of("caches"))


def take_cache(key: str, what: str) -> Path:
    """Its files. It is held until this process ends."""
    folder = folder_of("caches") / key
    kept_locks.keep(claim(folder, what))
    (folder / "files").mkdir(exist_ok=True)
    return folder / "files"


def link_cache(place: Path, key: str) -> None:
    """A checkout is often wiped between runs, so the folder lies elsewhere. One that is there already is left alone."""
    ours = is_cache_link(place)
    if os.path.lexists(place) and not ours:
        return
    files = take_cache(key, str(place))
    if ours and place.readlink() != files:
        place.unlink()
    place.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        place.symlink_to(files)
    atexit.register(_unlink_if_last, place, files.parent)


def _unlink_if_last(place: Path, folder: Path) -> None:
    kept_locks.release()
    with contextlib.suppress(OSError):
        if kept_locks.keep(lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)) and is_cache_link(place):
            place.unlink()


def remove(folder: Path) -> bool:
    """Unless somebody uses it."""
    handle = lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if handle is None:
        return False
    try:
        (folder / RECORD).unlink(missing_ok=True)  # first, in case we are killed half-way
        remove_folder(str(folder))
    finally:
        os.close(handle)
    return not folder.exists()


def remove_unfinished(run_tag: str) -> None:
    for folder in folder_of("environments").glob(f"*-{run_tag}-*"):
        with contextlib.suppress(OSError):
            if not (folder / RECORD).exists():
                remove(folder)
                remove(folder.with_name(folder.name.partition("-")[0]))  # its turn to make it
    remove_unused_copies()


def remove_unused_copies() -> None:
    """Of the source. A live run holds its own."""
    for folder in (*folder_of("workspaces").glob("*-*"), *folder_of("checkouts").glob("*-*")):
        with contextlib.suppress(OSError):
            if _NAME.fullmatch(folder.name) and (folder / LABEL).exists():
                remove(folder)


def size_of(folder: Path) -> int:
    size = 0
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return size


def cache_entries() -> Iterator[CacheEntry]:
    for name in get_args(CacheKind):
        for folder in sorted(folder_of(name).glob("*")):
            if not _NAME.fullmatch(folder.name) or folder.is_symlink():
                continue
            try:
                what, used = (folder / LABEL).read_text(errors="replace"), (folder / LABEL).stat().st_mtime
                handle = lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                continue
            if handle is not None:
                os.close(handle)
            # No later run uses what is in a layer, a workspace or an environment that was never finished.
            unfinished = name == "environments" and not (folder / RECORD).exists()
            worthless = unfinished or name in ("layers", "workspaces", "checkouts")
            yield CacheEntry(
                kind="leftover" if worthless else name.removesuffix("s"),
                what=what,
                size=size_of(folder),
                used=used,
                busy=handle is None,
                remove=partial(remove, folder),
            )
