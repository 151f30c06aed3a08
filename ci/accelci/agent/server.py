"""The agent's loop: it serves one job at a time, and ends everything when its stream closes or goes silent."""

from __future__ import annotations

import contextlib
import json
import os
import select
import selectors
import signal
import socket
import sys
import time
from typing import Callable

from . import surroundings, tree, wire
from .connection import FOLDER_VARIABLE, socket_address
from .job import Job
from .live import LIVE_SECONDS
from .wire import Message

_GATHER_SECONDS = 0.005


class _Hangup(Exception):
    """The stream to accelci has closed or gone silent."""


def _free_port(first: int, count: int) -> int:
    """The lease keeps other runs out of its block, but not other programs. Many tests also take the next port."""
    for port in range(first, first + count - 1):
        with contextlib.suppress(OSError), socket.socket() as one, socket.socket() as two:
            one.bind(("", port))
            two.bind(("", port + 1))
            return port
    return first


class _Server:
    """Owns the stream to accelci, the socket that a job's processes connect to, and the one running job."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        self._selector = selectors.DefaultSelector()
        self._frames = wire.Unpacker()
        self._outgoing = bytearray()
        self._heard = time.monotonic()
        self._job: Job | None = None
        self._kept: set[int] = set()
        self._serve_links: Callable[[Message], None] | None = None
        self._env: dict[str, str] = {}  # a request without variables means those of the one before

        wakeup, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        # Handling SIGINT also undoes a shell's ignoring it, which tests would inherit.
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda *_: None)
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_address(self._folder) as address:
            self._listener.bind(address)
        self._listener.listen(128)
        os.set_blocking(1, False)
        self._selector.register(0, selectors.EVENT_READ, self._read_requests)
        self._selector.register(wakeup, selectors.EVENT_READ, lambda: self._check_exits(wakeup))
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept_peer)

    def run(self) -> None:
        self._write(wire.GREETING)
        environ = {**surroundings.prepare(self._scratch), FOLDER_VARIABLE: self._folder}
        self._send({"op": "hello", "environ": environ, "folder": self._folder})
        self._heard = time.monotonic()
        while time.monotonic() - self._heard < wire.SILENCE_SECONDS:
            patience = self._job.check_batch() if self._job else None
            if self._job and self._job.send_live():
                patience = LIVE_SECONDS if patience is None else min(patience, LIVE_SECONDS)
            self._flush()
            if self._job and self._job.results_come_fast:
                self._job.results_come_fast = False
                time.sleep(_GATHER_SECONDS)
            for key, _ in self._selector.select(1 if patience is None else patience):
                if self._selector.get_map().get(key.fd) is key:  # an earlier handler may have closed it
                    key.data()

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(1, rest) :]
            except BlockingIOError:
                if not select.select([], [1], [], wire.SILENCE_SECONDS)[1]:
                    raise _Hangup from None
            except OSError:
                raise _Hangup from None

    def _send(self, message: Message, payload: bytes = b"") -> None:
        self._outgoing += wire.pack(message, payload)
        if len(self._outgoing) > wire.CHUNK_BYTES:
            self._flush()

    def _flush(self) -> None:
        frames, self._outgoing = bytes(self._outgoing), bytearray()
        self._write(frames)

    def _read_requests(self) -> None:
        data = os.read(0, wire.CHUNK_BYTES)
        if not data:
            raise _Hangup
        self._frames.feed(data)
        for request, payload in iter(self._frames.pop, None):
            self._serve(request, payload)
        self._heard = time.monotonic()

    def _serve(self, request: Message, payload: bytes) -> None:
        op, job = request["op"], self._job
        if op == "ping":
            self._send({"op": "pong"})
        elif op == "spawn":
            self._spawn(request)
        elif op in ("stacks", "sample"):
            from .stacks import take_stacks

            self._send({"op": op, "processes": take_stacks(self._folder, job, may_end=op == "stacks") if job else []})
        elif op in ("get", "put", "list", "survey"):
            from . import files

            files.serve(request, payload, self._send)
        elif op in ("listen", "reach"):
            from .links import Links

            self._serve_links = self._serve_links or Links(self._selector, self._send).serve
            self._serve_links(request)
        elif op == "end_kept":
            self._end_kept()
        elif job is None:
            pass  # it ended by itself, and its `exited` is on the way
        elif op == "tell":
            job.tell(request["pid"], request["body"])
        elif op == "input":
            job.type_in(payload)
        elif op == "resize":
            job.resize(request["rows"], request["columns"])
        elif op in ("kill", "keep"):
            self._kept.update([job.pid] if op == "keep" else [])
            self._job = None
            job.end(None)

    def _end_kept(self) -> None:
        left = [tree.describe(pid) for pid in tree.await_leftovers() if pid not in self._kept]
        self._kept.clear()
        tree.end_descendants()
        self._send({"op": "done", "left": left})

    def _spawn(self, request: Message) -> None:
        self._env = request.get("env", self._env)
        request["env"] = dict(self._env)
        if request.get("ports"):
            request["env"].setdefault("MASTER_PORT", str(_free_port(*request["ports"])))
        if request.get("spec") is not None:
            with open(os.path.join(self._folder, "job.json"), "w", encoding="utf-8") as file:
                json.dump(request["spec"], file)
        try:
            if request.get("make_cwd"):
                os.makedirs(request["cwd"], exist_ok=True)
            self._job = Job(self._selector, self._send, request, self._kept)
        except (OSError, ValueError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
            self._send({"op": "exited", "status": 127, "unstarted": cause})

    def _accept_peer(self) -> None:
        connection, _ = self._listener.accept()
        if self._job:
            self._job.add_peer(connection)
        else:
            connection.close()

    def _check_exits(self, wakeup: int) -> None:
        os.read(wakeup, 4096)
        statuses, _ = tree.reap()
        self._kept.intersection_update(tree.descendants() if self._kept else ())  # pids are used again
        job = self._job
        if job and job.pid in statuses:
            while select.select([self._listener], [], [], 0)[0]:
                self._accept_peer()
            self._job = None
            job.end(statuses[job.pid])
            self._heard = time.monotonic()


def serve(scratch: str) -> None:
    sys.stdout = sys.stderr
    tree.adopt_orphans()
    with contextlib.suppress(_Hangup):
        _Server(scratch).run()
