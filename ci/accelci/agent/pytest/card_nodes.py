"""Sees a card being opened, whichever library or child process does it."""

from __future__ import annotations

import contextlib
import os
import select

_IN_OPEN = 0x20


def _watch(paths: list[str]) -> int:
    """An inotify handle that is readable once any of them has been opened."""
    import ctypes  # an interpreter may be built without it

    libc = ctypes.CDLL(None)
    handle: int = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
    if handle < 0 or any(libc.inotify_add_watch(handle, os.fsencode(path), _IN_OPEN) < 0 for path in paths):
        raise OSError("the files cannot be watched")
    return handle


def _open_files() -> set[str]:
    return {os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")}


class CardNodes:
    """Owns the watch on the files in /dev through which a lease's cards are reached."""

    def __init__(self, own: list[str], shared: list[str]) -> None:
        """Other leases open the `shared` ones too, so one of those counts only while this process has it open."""
        self._paths, self._opened = {*own, *shared}, True
        self.exist = any(map(os.path.exists, self._paths))
        self._handles: list[int] = []
        with contextlib.suppress(ImportError, OSError):
            self._handles += (_watch([*filter(os.path.exists, paths)]) for paths in (own, shared))
            self._opened = not self._paths or not self._paths.isdisjoint(_open_files())

    @property
    def opened(self) -> bool:
        """Also true where the files cannot be watched, or the vendor names none."""
        for handle in () if self._opened else select.select(self._handles, [], [], 0)[0]:
            os.read(handle, 65536)
            self._opened |= handle == self._handles[0] or not self._paths.isdisjoint(_open_files())
        return self._opened

    def close(self) -> None:
        self._opened = True
        while self._handles:
            os.close(self._handles.pop())
