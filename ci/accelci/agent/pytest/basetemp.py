"""`--basetemp`. pytest empties that folder as it starts, so each session here takes one of its own inside it."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import shutil

import pytest

_IN_USE = ".accelci-lock"


def take_own_basetemp(config: pytest.Config) -> None:
    """Removes those of earlier runs that have ended, as pytest would have."""
    if not (top := config.option.basetemp):
        return
    lease = os.environ["ACCELCI_LEASE"]
    os.makedirs(top, exist_ok=True)
    own = config.option.basetemp = os.path.join(top, lease)
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(own + _IN_USE, os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_SH)  # until this process ends
    for lock in glob.glob(os.path.join(glob.escape(os.fspath(top)), f"*{_IN_USE}")):
        if not os.path.basename(lock).startswith(lease.rpartition("-")[0]):
            with contextlib.suppress(OSError), open(lock, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(lock[: -len(_IN_USE)], ignore_errors=True)
                os.remove(lock)
