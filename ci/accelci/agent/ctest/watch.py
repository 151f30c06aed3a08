"""Runs a CTest entry that has rules about its output, and holds them against all of it, not just the part kept.

It is a process of its own so that the entry's time limit also ends a pattern that takes for ever. After a fixture's
set-up it stays as the parent of what that left running, which keeps those processes apart from later entries'.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import re
import select
import subprocess
import sys
import threading
import time
from typing import Iterator, NoReturn

from .. import tree
from ..connection import AgentConnection, job_spec
from ..wire import CHUNK_BYTES, Message

_WINDOW_BYTES = 8 * 1024 * 1024  # longer output is searched in windows that overlap by half
_LATE_LOG_SECONDS = 0.5
_LATE_MATCH_SECONDS = 3.0
_TOKEN = re.compile(rb"\\.|\[\^?\]?[^\]]*\]|.", re.DOTALL)
_SIGNS = {b"$": rb"\Z", b"(": b"(?:", **{sign: sign for sign in (b"^", b".", b"*", b"+", b"?", b"|", b")")}}


def compile_pattern(pattern: str) -> re.Pattern[bytes] | None:
    """CMake's dialect: no counts, no classes such as `\\d`, and the output is one line. A bad one matches nothing."""
    pieces: list[bytes] = []
    for token in _TOKEN.findall(os.fsencode(pattern)):
        if token in (b"[", b"\\", b"[]", b"[^]"):
            return None
        if token.startswith(b"["):
            pieces.append(b"[" + re.sub(rb"[\\\[\]&|~]", rb"\\\g<0>", token[1:-1]) + b"]")
        elif token == b"*" and pieces[-1:] == [b"."] and pieces[-2:-1] in ([], [b"|"]) and b"(?:" not in pieces:
            pieces.pop()  # a leading .* changes nothing, and makes the search quadratic
        else:
            pieces.append(_SIGNS.get(token) or re.escape(token[-1:]))
    try:
        return re.compile(b"".join(pieces), re.DOTALL)
    except re.error:
        return None


class Search:
    """Finds, for each rule, the first of its patterns that the output matches."""

    def __init__(self, rules: dict[str, list[str]]) -> None:
        self._patterns = [(rule, text, compile_pattern(text)) for rule, texts in rules.items() for text in texts]
        self._window = bytearray()
        self._start = 0  # 1 once the window has moved on, which keeps ^ from matching
        self.found: dict[str, str] = {}

    def feed(self, data: bytes) -> None:
        self._window += data
        if len(self._window) > _WINDOW_BYTES:
            self.look(final=False)
            del self._window[: -_WINDOW_BYTES // 2]
            self._start = 1

    def look(self, *, final: bool) -> None:
        text = bytes(self._window).replace(b"\r\n", b"\n")
        if final and text and not text.endswith(b"\n"):
            text += b"\n"
        for rule, source, pattern in self._patterns:
            match = pattern and rule not in self.found and pattern.search(text, self._start)
            if match and (final or match.end() < len(text) or not source.endswith("$")):
                self.found[rule] = source


def _start(command: list[str]) -> subprocess.Popen[bytes]:
    """As for CTest, a script without `#!` is the shell's. Another machine's binary stays an error."""
    try:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        with open(command[0], "rb") as program:
            if b"\0" in program.readline(256):
                raise
    return _start(["/bin/sh", *command])


def _seconds_after_exit(spec: Message, status: int) -> float:
    """How long what an entry has left may keep its output open. CTest waits until the entry's time is up."""
    if status < 0 or not any(spec["rules"].values()):
        return _LATE_LOG_SECONDS
    # A set-up's server never closes it, and nor do the stuck ranks of a test that has failed.
    return _LATE_MATCH_SECONDS if status or spec["may_serve"] else math.inf


def _output(process: subprocess.Popen[bytes], source: int, spec: Message, agent: AgentConnection) -> Iterator[bytes]:
    """Also after the entry's exit, since a filter such as `tee` may still hold some."""
    deadline = math.inf
    while True:
        ended = tree.reap()[0]  # with its orphans, whose end it may be waiting for
        if process.returncode is None and process.pid in ended:
            process.returncode = ended[process.pid]
            deadline = time.monotonic() + _seconds_after_exit(spec, process.returncode)
            agent.send({"lingering": True} if deadline == math.inf else {"status": process.returncode})
        last = time.monotonic() > deadline
        if select.select([source], [], [], 0.05)[0]:
            if not (data := os.read(source, CHUNK_BYTES)):
                return
            yield data
        if last:
            return


def main() -> None:
    spec, agent = job_spec(), AgentConnection()
    for file in spec["required_files"]:
        if not os.path.exists(file):
            agent.send({"unstarted": f"its required file {file} does not exist"})
            return
    if spec["sets_up"]:
        tree.adopt_orphans()
    try:
        process = _start(spec["command"])
    except OSError as error:
        agent.send({"unstarted": f"{spec['command'][0]}: {error.strerror}"})
        return
    assert process.stdout
    source, search, cue = process.stdout.fileno(), Search(spec["rules"]), Search({"cue": spec["cues"]})
    for data in _output(process, source, spec, agent):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        search.feed(data)
        if spec["cues"] and not cue.found:
            cue.feed(data)
            cue.look(final=False)
            if cue.found:
                agent.send({"cue": True})
    while process.returncode is None:  # it has closed its output
        pid, status = os.wait()
        process.returncode = tree.status_of(status) if pid == process.pid else None
    search.look(final=True)
    agent.send({"status": process.returncode, "found": search.found})
    if spec["sets_up"] and tree.await_leftovers():
        agent.send({"serving": True})
        _keep_draining(source)


def _keep_draining(output: int) -> NoReturn:
    """Until the last of them has ended. A server must neither block on its output nor find it closed."""

    def discard() -> None:
        while os.read(output, CHUNK_BYTES):
            pass

    threading.Thread(target=discard, daemon=True).start()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)
