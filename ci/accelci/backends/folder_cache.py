"""Folders that the local backend keeps between runs. Whoever uses one holds a lock on it, which dies with them."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from accelci.agent.guard import remove_folder
from accelci.backends.shared import CacheEntry
from accelci.errors import MachineError
from accelci.results.state import state_folder

CacheKind = Literal["environments", "caches", "layers"]

RECORD = "record.json"  # an environment's last file: without it, it does not count
_LABEL = "label"  # says what the folder is for, and by its time when it was last used
_NAME = re.compile(r"[0-9a-f]{20}(-[0-9a-f]+)*")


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
        folder.mkdir(parents=True, exist_ok=True)
        handle = lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        if handle is not None:
            (folder / _LABEL).write_text(what, errors="replace")
            return handle
        if folder.is_symlink():
            raise MachineError(f"{folder} is a link, where accelci keeps a folder. Remove it.")
        if alone and folder.exists():
            return None


def mark_used(folder: Path) -> None:
    (folder / _LABEL).touch()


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
                what, used = (folder / _LABEL).read_text(errors="replace"), (folder / _LABEL).stat().st_mtime
                handle = lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                continue
            if handle is not None:
                os.close(handle)
            # No later run uses what is in a layer, or in an environment that was never finished.
            worthless = name == "layers" or (name == "environments" and not (folder / RECORD).exists())
            yield CacheEntry(
                kind="leftover" if worthless else name.removesuffix("s"),
                what=what,
                size=size_of(folder),
                used=used,
                busy=handle is None,
                remove=partial(remove, folder),
            )
