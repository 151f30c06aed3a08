"""Ending a lease's processes from outside, when its agent can no longer do it."""

import os
import signal
import time

from accelci.agent import tree
from accelci.agent.wire import Message
from accelci.hosts.processes import OwnProcesses, Process, Processes

_ASK_SECONDS = 2.0
_HERE = OwnProcesses()


def note_on(agent_pid: int) -> Message:
    """What lets any user of the host tell whether this agent's session has ended."""
    process = tree.inspect(agent_pid)
    return {"session": [_HERE.boot(), os.getuid(), agent_pid, process.started if process else 0]}


def _in_session(note: Message, living: list[Process], processes: Processes) -> set[int]:
    match note.get("session"):
        case [str(boot), int(uid), int(leader), int(started)] if boot == processes.boot():
            if all(process.started == started for process in living if process.pid == leader):
                return {p.pid for p in living if p.session == leader and p.owner == uid}
    return set()


def _with_descendants(roots: set[int], living: list[Process]) -> set[int]:
    while children := {process.pid for process in living if process.parent in roots} - roots:
        roots = roots | children
    return roots


def end(tag: str, note: Message, *, ours: bool, processes: Processes = _HERE) -> str | None:
    """A run's tag covers all its leases.

    Anyone can write a note, so for another run's lease only the tag in a process's environment gets it killed.
    """
    began = time.monotonic()
    victims: set[tuple[int, int]] = set()
    killed = False
    while True:
        living = processes.living(tag)
        session = _in_session(note, living, processes)
        roots = {p.pid for p in living if (p.pid, p.started) in victims or p.tagged}
        doomed = _with_descendants(roots | session if ours else roots, living)
        left = [process for process in living if process.pid in doomed | session]
        waited = time.monotonic() - began
        if not left:
            break
        if waited > _ASK_SECONDS + tree.KILL_SECONDS and (killed or not doomed):
            return ", ".join(processes.describe(process.pid) for process in left[:5])
        if not victims:  # an agent that is asked ends its own tree, and can follow it better than we can
            processes.send(doomed, signal.SIGTERM, signal.SIGCONT)
        elif waited > _ASK_SECONDS:
            processes.send(doomed, signal.SIGKILL)
            killed = True
        victims |= {(process.pid, process.started) for process in left if process.pid in doomed}
        time.sleep(0.05)
    processes.remove_scratch(tag)
    return None
