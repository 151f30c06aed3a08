"""Ending a lease's processes from outside, when its agent can no longer do it."""

import contextlib
import os
import re
import signal
import tempfile
import time
from pathlib import Path

from accelci.agent import tree
from accelci.agent.guard import remove_folder
from accelci.agent.wire import Message
from accelci.link import LEASE_VARIABLE

_ASK_SECONDS = 2.0


def _boot() -> str:
    return tree.read_proc("sys", "kernel/random/boot_id").decode().strip()


def note_on(agent_pid: int) -> Message:
    """What lets any user of the host tell whether this agent's session has ended."""
    process = tree.inspect(agent_pid)
    return {"session": [_boot(), os.getuid(), agent_pid, process.started if process else 0]}


def _in_session(note: Message, processes: list[tree.Process]) -> set[int]:
    match note.get("session"):
        case [str(boot), int(uid), int(leader), int(started)] if boot == _boot():
            if all(process.started == started for process in processes if process.pid == leader):
                return {p.pid for p in processes if p.session == leader and _owner(p.pid) == uid}
    return set()


def _owner(pid: int) -> int | None:
    found = re.search(rb"Uid:\s*(\d+)", tree.read_proc(pid, "status"))
    return int(found[1]) if found else None


def end(tag: str, note: Message, *, ours: bool) -> str | None:
    """A run's tag covers all its leases.

    Anyone can write a note, so for another run's lease only the tag in a process's environment gets it killed.
    """
    tagged = re.compile(rf"(^|\0){LEASE_VARIABLE}={re.escape(tag)}(-\d+)?\0".encode())
    began = time.monotonic()
    victims: set[tuple[int, int]] = set()
    while True:
        living = [process for process in tree.everyone() if process.alive and process.pid != os.getpid()]
        session = _in_session(note, living)
        roots = {p.pid for p in living if (p.pid, p.started) in victims or tagged.search(_environ(p.pid))}
        roots |= session if ours else set()
        doomed = roots.union(tree.descendants(roots))
        left = [process for process in living if process.pid in doomed | session]
        waited = time.monotonic() - began
        if not left:
            break
        if waited > _ASK_SECONDS + tree.KILL_SECONDS:
            return ", ".join(tree.describe(process.pid) for process in left[:5])
        if not victims:  # an agent that is asked ends its own tree, and can follow it better than we can
            tree.signal_all(doomed, signal.SIGTERM, signal.SIGCONT)
        elif waited > _ASK_SECONDS:
            tree.signal_all(doomed, signal.SIGKILL)
        victims |= {(process.pid, process.started) for process in left if process.pid in doomed}
        time.sleep(0.05)
    for pattern in (f"accelci-{tag}", f"accelci-{tag}-*"):
        for scratch in Path(tempfile.gettempdir()).glob(pattern):
            with contextlib.suppress(OSError):
                if not scratch.is_symlink() and scratch.stat().st_uid == os.getuid():
                    remove_folder(str(scratch))
    return None


def _environ(pid: int) -> bytes:
    return tree.read_proc(pid, "environ")
