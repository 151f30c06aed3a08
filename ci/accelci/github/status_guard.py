"""Posts the last statuses of a run when accelci ends before it could, even by SIGKILL, so that none stays pending."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import asdict

from accelci.cleanup.exit_guard import ExitGuard
from accelci.errors import AccelciError
from accelci.github.login import connect
from accelci.github.statuses import Status, post_status
from accelci.github.target import Target

_SETTLE_SECONDS = 0.5  # a `pending` that was under way at the kill must arrive first


class PendingStatusGuard:
    """Owns a nameless file of the statuses still to post, and the process that posts them if accelci ends first."""

    def __init__(self, target: Target, link: str | None) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives until close()
        descriptor = self._file.fileno()
        args = (str(descriptor), target.repository, target.commit, link or "")
        self._guard = ExitGuard(__name__, *args, pass_fds=[descriptor])

    def add(self, status: Status) -> None:
        self._note(status.context, status)

    def remove(self, context: str) -> None:
        self._note(context, None)

    def _note(self, context: str, status: Status | None) -> None:
        with contextlib.suppress(OSError, ValueError):  # a full disk must not cost the run
            self._file.write(f"{json.dumps([context, status and asdict(status)])}\n".encode())

    def close(self, *, dismissed: bool) -> None:
        """One that is not dismissed starts when this process has ended, and can send nothing more."""
        self._file.close()
        if dismissed:
            self._guard.dismiss()


def _unposted(lines: Iterable[bytes]) -> list[Status]:
    latest = {}
    for line in lines:
        with contextlib.suppress(ValueError):  # torn by the kill
            context, status = json.loads(line)
            latest[context] = status
    return sorted((Status(**status) for status in latest.values() if status), key=lambda each: each.state == "success")


def _post(descriptor: str, repository: str, commit: str, link: str) -> None:
    time.sleep(_SETTLE_SECONDS)
    with open(int(descriptor), "rb") as file, contextlib.suppress(AccelciError):
        file.seek(0)
        client = connect(os.environ, repository, print)
        client.paced = False
        for status in _unposted(file):
            post_status(client, Target(repository=repository, commit=commit), status, link or None)


if __name__ == "__main__":
    _post(*sys.argv[1:])
