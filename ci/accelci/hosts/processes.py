"""The processes of a host, as far as ending a lease's needs them: read here, or through a shell there."""

import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from accelci.agent import tree
from accelci.agent.guard import remove_folder
from accelci.protocol.client import LEASE_VARIABLE


@dataclass(frozen=True, kw_only=True)
class Process:
    pid: int
    parent: int
    session: int
    started: int
    owner: int | None
    tagged: bool


class Processes(Protocol):
    def boot(self) -> str: ...

    def living(self, tag: str) -> list[Process]:
        """A run's tag covers all its leases."""

    def describe(self, pid: int) -> str: ...

    def send(self, pids: Collection[int], *signals: signal.Signals) -> None: ...

    def remove_scratch(self, tag: str) -> None: ...


class OwnProcesses:
    def boot(self) -> str:
        return tree.read_proc("sys", "kernel/random/boot_id").decode().strip()

    def living(self, tag: str) -> list[Process]:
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
            for each in tree.everyone()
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
class ProcessesInShell:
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
