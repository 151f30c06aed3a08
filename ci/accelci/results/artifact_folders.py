"""Folders among artifacts. They keep their mode and time, and so may be read-only."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


def stamp_folder(folder: Path, mode: int, modified_ns: int) -> None:
    """Its owner can always read it, or it could not be uploaded or handed on."""
    folder.chmod(mode | stat.S_IRUSR | stat.S_IXUSR)
    os.utime(folder, ns=(modified_ns, modified_ns))


@contextlib.contextmanager
def changing(path: Path) -> Iterator[None]:
    """Meanwhile `path` can be made or removed. The nearest folder above it then has its mode and time again."""
    folder = next(parent for parent in path.parents if os.path.isdir(parent))
    before = folder.stat()
    with contextlib.suppress(PermissionError):  # it is another user's
        folder.chmod(before.st_mode | stat.S_IWUSR)
    try:
        yield
    finally:
        with contextlib.suppress(PermissionError):
            stamp_folder(folder, before.st_mode, before.st_mtime_ns)
