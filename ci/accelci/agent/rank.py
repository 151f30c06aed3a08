"""Stands between torchrun and one rank: gives it a log of its own, and reports its exit as it happens."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys

from .connection import AgentConnection, job_spec

_GRACE_SECONDS = 2  # the rank that caused the trouble may still be on its way out


def main() -> None:
    process: subprocess.Popen[bytes] | None = None
    sent: list[int] = []

    def stop(*_: object) -> None:
        if process:
            sent.append(signal.SIGKILL if sent else signal.SIGTERM)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, sent[-1])
        signal.alarm(_GRACE_SECONDS)

    # First of all: a rank that has said that it started must also say how it ended.
    signal.signal(signal.SIGALRM, stop)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_GRACE_SECONDS))
    agent, command = AgentConnection(own_output=True), job_spec()["command"]
    agent.send({"op": "rank_started", "rank": int(os.environ["RANK"])})
    try:
        # In a session of its own, it gets torchrun's signal only from here.
        process = subprocess.Popen(command, start_new_session=True)
        status = process.wait()
    except OSError as error:
        print(f"{command[0]}: {error.strerror}")
        status = 127  # as from a shell
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    agent.send_with_output({"op": "rank_ended", "status": status, "stopped": bool(sent)})
    sys.exit(128 - status if status < 0 else status)
