"""Ending a lease's processes from outside, when its agent can no longer do it."""

import contextlib
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.agent import tree
from accelci.agent.guard import remove_folder
from accelci.agent.wire import Message
from accelci.protocol.client import LEASE_VARIABLE

_ASK_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class Process:
    """A living process, and whether its environment has the lease's tag."""

    pid: int
    parent: int
    session: int
    started: int
    owner: int | None
    tagged: bool


class LocalProcesses:
    """Lists and signals the processes of this machine."""

    def boot(self) -> str:
        return tree.read_proc("sys", "kernel/random/boot_id").decode().strip()

    def living(self, tag: str) -> list[Process]:
        """A run's tag covers all its leases."""
        tagged = re.compile(rf"(^|\0){LEASE_VARIABLE}={re.escape(tag)}(-\d+)?\0".encode())
        return [
            Process(
                pid=each.pid,
                parent=each.parent,
                session=each.session,
                started=each.started,
                owner=int(uid[1]) if (uid := re.search(rb"Uid:\s*(\d+)", tree.read_proc(each.pid, "status"))) else None,
                tagged=bool(tagged.search(tree.read_proc(each.pid, "environ"))),
            )
            for each in tree.all_processes()
            if each.alive and each.pid != os.getpid()
        ]

    def describe(self, pid: int) -> str:
        return tree.describe(pid)

    def send(self, pids: Collection[int], *signals: signal.Signals) -> None:
        tree.signal_all(pids, *signals)

    def remove_scratch(self, tag: str) -> None:
        for pattern in (f"accelci-{tag}", f"accelci-{tag}-*"):
            for scratch in Path(tempfile.gettempdir()).glob(pattern):
                with contextlib.suppress(OSError):
                    if not scratch.is_symlink() and scratch.stat().st_uid == os.getuid():
                        remove_folder(str(scratch))


# A process's name may hold anything, so its `stat` is read from the last bracket on. No environment leaves the host.
_LIVING = r"""
wanted=$1
for process in /proc/[0-9]*; do
  stat= owner=- tagged=0
  while read -r line; do stat=$line; done <"$process/stat"
  set -- ${stat##*) }
  if [ $# -lt 20 ] || [ "$2" = 2 -a "$4" = 0 ] || [ "$1" = Z -a "${18}" = 1 ]; then continue; fi
  while read -r key uid _; do [ "$key" != Uid: ] || { owner=$uid; break; }; done <"$process/status"
  if [ -r "$process/environ" ]; then
    case "|$(tr '|\0' '?|' <"$process/environ")" in *"|$wanted|"* | *"|$wanted-"[0-9]*) tagged=1 ;; esac
  fi
  echo "${process#/proc/} $2 $4 ${20} $owner $tagged"
done 2>/dev/null
"""
_SEND = 'signals=$1; shift; for signal in $signals; do kill -s "$signal" "$@"; done 2>/dev/null; :'
_REMOVE_SCRATCH = """
for scratch in "${TMPDIR:-/tmp}/accelci-$1" "${TMPDIR:-/tmp}/accelci-$1"-*; do
  if [ -O "$scratch" ] && [ ! -L "$scratch" ]; then chmod -R u+rwX "$scratch"; rm -rf "$scratch"; fi
done 2>/dev/null; :
"""


@dataclass
class RemoteProcesses:
    """Lists and signals the processes of another machine, through its shell."""

    ask: Callable[[str, Sequence[str]], str]  # runs a script with these arguments

    def boot(self) -> str:
        return self.ask("cat /proc/sys/kernel/random/boot_id", ()).strip()

    def living(self, tag: str) -> list[Process]:
        return [
            Process(
                pid=int(pid),
                parent=int(parent),
                session=int(session),
                started=int(started),
                owner=int(owner) if owner.isdigit() else None,
                tagged=tagged == "1",
            )
            for pid, parent, session, started, owner, tagged in map(
                str.split, self.ask(_LIVING, [f"{LEASE_VARIABLE}={tag}"]).splitlines()
            )
        ]

    def describe(self, pid: int) -> str:
        return f"pid {pid}"

    def send(self, pids: Collection[int], *signals: signal.Signals) -> None:
        self.ask(_SEND, [" ".join(each.name.removeprefix("SIG") for each in signals), *map(str, pids)])

    def remove_scratch(self, tag: str) -> None:
        self.ask(_REMOVE_SCRATCH, [tag])


Processes = LocalProcesses | RemoteProcesses
_HERE = LocalProcesses()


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


def tagged_with_descendants(living: list[Process]) -> set[int]:
    return _with_descendants({process.pid for process in living if process.tagged}, living)


def end(tag: str, note: Message, *, ours: bool, processes: Processes = _HERE) -> str | None:
    """A run's tag covers all its leases.

    Anyone can write a note, so for another run's lease only the tag in a process's environment gets it killed.
    """
    began = time.monotonic()
    signalled: set[tuple[int, int]] = set()
    killed = False
    while True:
        living = processes.living(tag)
        session = _in_session(note, living, processes)
        roots = {p.pid for p in living if (p.pid, p.started) in signalled or p.tagged}
        to_end = _with_descendants(roots | session if ours else roots, living)
        left = [process for process in living if process.pid in to_end | session]
        waited = time.monotonic() - began
        if not left:
            break
        if waited > _ASK_SECONDS + tree.KILL_SECONDS and (killed or not to_end):
            return ", ".join(processes.describe(process.pid) for process in left[:5])
        if not signalled:  # an agent that is asked ends its own tree, and can follow it better than we can
            processes.send(to_end, signal.SIGTERM, signal.SIGCONT)
        elif waited > _ASK_SECONDS:
            processes.send(to_end, signal.SIGKILL)
            killed = True
        signalled |= {(process.pid, process.started) for process in left if process.pid in to_end}
        time.sleep(0.05)
    processes.remove_scratch(tag)
    return None
