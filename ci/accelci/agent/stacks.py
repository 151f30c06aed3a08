"""The stack of every Python process in a job that hangs."""

from __future__ import annotations

import contextlib
import json
import linecache
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from typing import Callable, List

from . import tree
from .job import Job
from .wire import Message

DUMP_SIGNAL = 59  # a real-time signal that nothing else uses; sitecustomize registers it

_Threads = List[List[List[object]]]  # each thread as frames, and each frame as file, line and function

_BUDGET_SECONDS = 10.0
_LONGEST_LINE = 300  # a longer one is left out, since a part of a secret could not be masked
_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*$", re.MULTILINE)
_RANK_VARIABLES = (b"RANK", b"PADDLE_TRAINER_ID", b"OMPI_COMM_WORLD_RANK", b"LOCAL_RANK")


def take_stacks(folder: str, job: Job, *, may_end: bool) -> list[Message]:
    """For each process: its rank, and its threads with the main one first, each as frames from the innermost out."""
    deadline = time.monotonic() + _BUDGET_SECONDS
    pids = tree.living_descendants(job.kept)
    found: list[Message] = []
    folders = {pid: _folder_of(pid) for pid in filter(_is_python, pids)}  # while they live
    for pid in folders:
        process = tree.inspect(pid)
        entry: Message = {"pid": pid, "parent": process and process.parent, "command": tree.command_of(pid)}
        threads = _by_py_spy(pid) or _by_signal(pid, folder) if time.monotonic() < deadline else []
        environ = dict(each.partition(b"=")[::2] for each in tree.read_proc(pid, "environ").split(b"\0"))
        top = os.fsdecode(environ.get(b"ACCELCI_SOURCE", b""))
        found.append({**entry, "rank": _rank_of(pid, environ, folder), "threads": threads, "top": top})
    if may_end and not all(entry["threads"] for entry in found):
        # Stopped, the others cannot react to a peer's end before their own turn.
        tree.signal_all(pids, signal.SIGSTOP)
        for entry in found:
            if not entry["threads"] and time.monotonic() < deadline:
                entry["threads"] = _by_abort(entry["pid"], job)
    linecache.checkcache()
    return [{**entry, "sources": _sources_of(entry["threads"], folders[entry["pid"]])} for entry in found]


def _folder_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/cwd")
    return ""


def _sources_of(threads: _Threads, folder: str) -> dict[str, str]:
    """By `FILE:LINE`. They are read here, since a test can name any file, and accelci's host may hide that from it."""
    sources = {}
    for file, line, _ in (frame for frames in threads for frame in frames):
        path = os.path.join(folder, str(file))
        with contextlib.suppress(SyntaxError, ValueError):  # it is no Python source
            text = linecache.getline(path, int(str(line))).strip() if os.path.isfile(path) else ""
            if 0 < len(text) <= _LONGEST_LINE:
                sources[f"{file}:{line}"] = text
    return sources


def _is_python(pid: int) -> bool:
    with contextlib.suppress(OSError):
        if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith(("python", "pypy")):
            return True
    return _handles(pid, DUMP_SIGNAL)


def _handles(pid: int, number: int) -> bool:
    caught = re.search(rb"SigCgt:\s*(\w+)", tree.read_proc(pid, "status"))
    return bool(caught and int(caught.group(1), 16) >> (number - 1) & 1)


def _rank_of(pid: int, environ: dict[bytes, bytes], folder: str) -> int | None:
    with contextlib.suppress(OSError), open(os.path.join(folder, f"rank-{pid}"), "rb") as note:
        environ[b"RANK"] = note.read()
    return next((int(environ[name]) for name in _RANK_VARIABLES if environ.get(name, b"").isdigit()), None)


def _by_py_spy(pid: int) -> _Threads:
    if not shutil.which("py-spy"):
        return []
    try:
        dump = subprocess.run(["py-spy", "dump", "--json", "--pid", str(pid)], capture_output=True, timeout=3)
        threads = sorted(json.loads(dump.stdout), key=lambda thread: thread.get("os_thread_id") != pid)
        return [[[frame["filename"], frame["line"], frame["name"]] for frame in thread["frames"]] for thread in threads]
    except (OSError, ValueError, KeyError, subprocess.TimeoutExpired):
        return []


def _by_signal(pid: int, folder: str) -> _Threads:
    if not _handles(pid, DUMP_SIGNAL):
        return []
    with open(os.path.join(folder, "stacks"), "rb") as dumps:
        dumps.seek(0, os.SEEK_END)
        tree.signal_all([pid], DUMP_SIGNAL, signal.SIGCONT)
        return _await_dump(dumps.read)


def _by_abort(pid: int, job: Job) -> _Threads:
    """For a process whose PYTHONPATH was replaced: PYTHONFAULTHANDLER still prints its stack as it dies."""
    if not _handles(pid, signal.SIGABRT):
        return []
    with contextlib.suppress(OSError):
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
    tree.signal_all([pid], signal.SIGABRT, signal.SIGCONT)
    return _await_dump(lambda: b"".join(pipe.read() for pipe in job.pipes()))


def _await_dump(read: Callable[[], bytes]) -> _Threads:
    text = b""
    for _ in range(30):
        time.sleep(0.03)
        more = read()
        if b"most recent call first" in text and not more:
            break
        text += more
    threads = _THREAD.split(text.decode(errors="replace"))[:0:-1]  # faulthandler prints the main thread last
    return [[[file, int(line), function] for file, line, function in _FRAME.findall(thread)] for thread in threads]
