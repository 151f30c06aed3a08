"""Starts several pytest processes as one job, for a suite with `workers`, and says how each has exited."""

from __future__ import annotations

import os
import subprocess

from ..connection import AgentConnection, job_spec


def main() -> None:
    spec, agent = job_spec(), AgentConnection()
    processes = [subprocess.Popen(spec["argv"], env={**os.environ, **own}) for own in spec["variables"]]
    running = {process.pid: process for process in processes}
    while running:
        pid = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_pid  # type: ignore[union-attr]
        agent.send({"op": "process_exited", "pid": pid, "status": running.pop(pid).wait()})
