"""Process trees, read from /proc."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Callable, Collection, Iterable, NamedTuple

TERM_SECONDS = 1.0
KILL_SECONDS = 10.0  # a driver can take this long to give back a card's memory
_STRAGGLER_SECONDS = 0.5  # helpers such as multiprocessing's tracker exit just after their parent

_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    """One process, as /proc shows it."""

    pid: int
    parent: int
    session: int
    started: int  # in ticks since boot: with the pid, it names one process for good
    alive: bool


def read_proc(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def inspect(pid: int) -> Process | None:
    fields = read_proc(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    # A zombie whose other threads still run holds everything that it had.
    alive = fields[0] not in (b"Z", b"X") or int(fields[17]) > 1
    return Process(pid, int(fields[1]), int(fields[3]), int(fields[19]), alive)


def all_processes() -> list[Process]:
    found = (inspect(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process]


def command_of(pid: int) -> str:
    words = read_proc(pid, "cmdline").replace(b"\0", b" ") or read_proc(pid, "comm")
    command = " ".join(words.decode(errors="replace").split())
    return command if len(command) <= 200 else f"{command[:197]}..."  # by the dots, the mask knows half a secret


def describe(pid: int) -> str:
    return f"pid {pid} ({command_of(pid)})"


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read_proc(pid, f"task/{thread}/children").split()]


def descendants(spared: Collection[int] = ()) -> list[int]:
    """Of this process. `spared` are children that are left out, with all below them."""
    children: Callable[[int], list[int]] = _listed_children
    if not _KERNEL_LISTS_CHILDREN:
        by_parent: dict[int, list[int]] = {}
        for process in all_processes():
            by_parent.setdefault(process.parent, []).append(process.pid)
        children = lambda pid: by_parent.get(pid, [])  # noqa: E731
    found = [child for child in children(os.getpid()) if child not in spared]
    for pid in found:
        found.extend(children(pid))
    return found


def living_descendants(spared: Collection[int] = ()) -> list[int]:
    return [process.pid for process in map(inspect, descendants(spared)) if process and process.alive]


def any_process_left(spared: Collection[int] = ()) -> bool:
    # Only waitpid proves that nobody is left: a listing can miss a process that keeps forking.
    return reap()[1] and (not spared or bool(descendants(spared)))


def signal_all(pids: Iterable[int], *numbers: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.kill(pid, number)


def adopt_orphans() -> None:
    """Keeps every descendant in our tree, even one that changes session and outlives its parent."""
    try:
        import ctypes
    except ImportError:
        return  # a minimal image: there, orphans come to us anyway, as the container's first process
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> tuple[dict[int, int], bool]:
    """The exit statuses of the children that have ended, negative for a signal, and whether any child is left."""
    statuses: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return statuses, False
        if not pid:
            return statuses, True
        statuses[pid] = status_of(status)


def status_of(waited: int) -> int:
    return -os.WTERMSIG(waited) if os.WIFSIGNALED(waited) else os.WEXITSTATUS(waited)


def await_leftovers(pause: Callable[[float], None] = time.sleep, spared: Collection[int] = ()) -> list[int]:
    """Returns the processes that do not end by themselves."""
    deadline = time.monotonic() + _STRAGGLER_SECONDS
    while any_process_left(spared):
        if time.monotonic() > deadline:
            return living_descendants(spared)
        pause(0.005)
    return []


def end_descendants(pause: Callable[[float], None] = time.sleep, spared: Collection[int] = ()) -> list[int]:
    """Asks, then kills. Returns the processes that would not die."""
    began = time.monotonic()
    signal_all(descendants(spared), signal.SIGTERM, signal.SIGCONT)
    while any_process_left(spared):
        waited = time.monotonic() - began
        if waited > TERM_SECONDS + KILL_SECONDS:
            return living_descendants(spared)
        if waited > TERM_SECONDS:
            signal_all(descendants(spared), signal.SIGKILL)
        pause(0.01)
    return []
