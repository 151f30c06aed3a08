"""Locks that last as long as this process. A large matrix has more of them than a process may have open files."""

import os
import subprocess
import threading

_BATCH = 128


class _KeptLocks:
    """Owns the handles of locked folders, and the small processes that hold full batches of them."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._handles: list[int] = []
        self._holders: list[subprocess.Popen[bytes]] = []
        self._folders: set[tuple[int, int]] = set()

    def keep(self, handle: int | None) -> bool:
        """Whether there is a lock. The caller gives the handle up."""
        if handle is None:
            return False
        status = os.fstat(handle)
        with self._guard:
            if (status.st_dev, status.st_ino) in self._folders:
                os.close(handle)  # one lock on a folder is enough
                return True
            self._folders.add((status.st_dev, status.st_ino))
            self._handles.append(handle)
            if len(self._handles) >= _BATCH:
                # It ends when its input closes, so also when we are killed.
                holder = subprocess.Popen(
                    ["/bin/sh", "-c", "unset TMOUT; exec >/dev/null 2>&1; read -r _"],
                    stdin=subprocess.PIPE,
                    pass_fds=self._handles,
                    start_new_session=True,
                )
                self._holders.append(holder)
                self._close_handles()
        return True

    def release(self) -> None:
        with self._guard:
            self._close_handles()
            self._folders.clear()
            while self._holders:
                self._holders.pop().communicate()

    def _close_handles(self) -> None:
        while self._handles:
            os.close(self._handles.pop())


kept_locks = _KeptLocks()
