"""Removes the checkouts of other revisions after accelci was killed, also where no run was under way."""

import time

from accelci.backends.folder_cache import remove_unused_copies
from accelci.cleanup.exit_guard import ExitGuard

_WAITS = (0, 2, 8)  # seconds: git or a test may still be writing there


def guard_copies() -> ExitGuard:
    return ExitGuard(__name__)


if __name__ == "__main__":
    for seconds in _WAITS:
        time.sleep(seconds)
        remove_unused_copies()
