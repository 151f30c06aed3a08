"""One command and everything that it starts."""

from __future__ import annotations

import array
import contextlib
import fcntl
import json
import os
import selectors
import socket
import struct
import subprocess
import sys
import termios
import time
from typing import Callable

from . import tree
from .connection import unread_bytes
from .live import LiveOutput
from .matches import MatchKeepingOutput
from .wire import CHUNK_BYTES, BoundedOutput, Message

Send = Callable[[Message, bytes], None]

# In a group of its own, a test's `kill 0` misses the agent. The older way costs a whole fork.
_OWN_GROUP: Message = {"process_group": 0} if sys.version_info >= (3, 11) else {"preexec_fn": os.setpgrp}


def _oom_kills() -> int:
    fields = tree.read_proc(".", "vmstat").split()
    return int(fields[fields.index(b"oom_kill") + 1]) if b"oom_kill" in fields else 0


class Pipe:
    """Output on its way to a bounded buffer, or with `forward`, straight on."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        handle: int,
        patterns: list[str],
        forward: Callable[[bytes], None] | None = None,
    ) -> None:
        self.output = MatchKeepingOutput(patterns) if patterns else BoundedOutput()
        self.read_peers: Callable[[], bool] | None = None
        self.live = LiveOutput()
        self._write = forward or self._keep
        self._selector = selector
        self._handle: int | None = handle
        os.set_blocking(handle, False)
        selector.register(handle, selectors.EVENT_READ, self.read)

    def _keep(self, data: bytes) -> None:
        self.output.write(data)
        self.live.write(data)

    def read(self) -> bytes:
        """One read takes all that a pipe holds, but nothing that was written after a message not yet read."""
        size, heard = CHUNK_BYTES, False
        while self.read_peers and self._handle is not None:
            size = unread_bytes(self._handle)
            if not self.read_peers():
                break
            heard = True
        return self._read(size or CHUNK_BYTES) if size or not heard else b""

    def _read(self, size: int) -> bytes:
        if self._handle is None:
            return b""
        try:
            data = os.read(self._handle, size)
        except BlockingIOError:
            return b""
        except OSError:  # how a terminal says that it has closed
            data = b""
        if data:
            self._write(data)
        else:
            self.close()
        return data

    def take(self) -> bytes:
        self._read(CHUNK_BYTES)
        return self.take_read()

    def take_read(self) -> bytes:
        self.live.restart()
        return self.output.take()

    def close(self) -> None:
        if self._handle is not None:
            self._selector.unregister(self._handle)
            os.close(self._handle)
            self._handle = None


class _Peer:
    """The agent's end of one process's `AgentConnection`, with that process's own output, if it has any."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.pid: int = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        self.pending = bytearray()
        self.pipe: Pipe | None = None

    def reply(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # its death is reported by itself
            self.connection.sendall(json.dumps(message).encode() + b"\n")


class Job:
    """Owns a command's process tree, its output, and the connections that its processes open to the agent."""

    def __init__(self, selector: selectors.BaseSelector, send: Send, request: Message, kept: set[int]) -> None:
        """`kept` are the first processes of earlier jobs that run on. A failed start is OSError or ValueError."""
        self.kept = kept
        self._selector = selector
        self._send = send
        self._peers: dict[int, _Peer] = {}
        self._started_by: dict[int, str] = {}
        self._oom_kills = _oom_kills()
        self._patterns: list[str] = request.get("patterns", [])
        self._batch: tuple[float, int] | None = None  # when it expires, and its number
        self.results_come_fast = False  # so it does not pay to wake up for each
        interactive = request.get("interactive")
        source, sink = os.openpty() if interactive == "terminal" else os.pipe()
        stdin, self._input = subprocess.DEVNULL, -1
        if interactive:
            stdin, self._input = (os.dup(sink), os.dup(source)) if interactive == "terminal" else os.pipe()
        try:
            self._process = subprocess.Popen(
                request["argv"],
                cwd=request["cwd"],
                env=request["env"],
                stdin=stdin,
                stdout=sink,
                stderr=sink,
                **({"preexec_fn": _take_terminal} if interactive == "terminal" else _OWN_GROUP),
            )
        except BaseException:
            os.close(source)
            raise
        finally:
            os.close(sink)
            if interactive:
                os.close(stdin)
        self.pid = self._process.pid
        forward = (lambda data: send({"op": "output"}, data)) if interactive else None
        self.pipe = Pipe(selector, source, self._patterns, forward)

    def type_in(self, data: bytes) -> None:
        """No data is the end of the input."""
        with contextlib.suppress(OSError):
            if data:
                os.write(self._input, data)
            else:
                os.close(self._input)
                self._input = -1

    def resize(self, rows: int, columns: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def add_peer(self, connection: socket.socket) -> None:
        peer = _Peer(connection)
        self._peers[peer.pid] = peer
        self._selector.register(connection, selectors.EVENT_READ, lambda: self._read_peer(peer))

    def tell(self, pid: int, message: Message) -> None:
        """A message with `seconds` is a batch of tests, of which none may start after that time."""
        self._batch, self.results_come_fast = None, False
        if "seconds" in message:
            message["until"] = time.monotonic() + message["seconds"]
            self._batch, self.pipe.read_peers = (message["until"], message["batch"]), self._read_peers
        if pid in self._peers:
            self._peers[pid].reply(message)

    def check_batch(self) -> float | None:
        """Says when a batch has expired, after all that was said in time. Returns how long that is yet."""
        if self._batch and time.monotonic() >= self._batch[0]:
            self._read_peers()
            self._send({"op": "message", "body": {"op": "expired", "batch": self._batch[1]}}, b"")
            self._batch = None
        return self._batch and self._batch[0] - time.monotonic()

    def send_live(self) -> bool:
        """Returns whether more will be due soon."""
        for frame in filter(None, [pipe.live.take_due() for pipe in self.pipes()]):
            self._send(*frame)
        return any(pipe.live.is_pending for pipe in self.pipes())

    def _read_peers(self) -> bool:
        heard = False
        for peer in list(self._peers.values()):
            while self._read_peer(peer):
                heard = True
        return heard

    def _read_peer(self, peer: _Peer) -> bool:
        try:
            data, passed, _, _ = peer.connection.recvmsg(CHUNK_BYTES, socket.CMSG_SPACE(4), socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            data, passed = b"", []
        if not data:
            self._close_peer(peer)
            return False
        for _, _, handle in passed:
            peer.pipe = Pipe(self._selector, array.array("i", handle)[0], self._patterns)
        peer.pending += data
        if b"\n" in data:
            *lines, peer.pending = peer.pending.split(b"\n")
            for line in filter(None, lines):
                self._relay(peer, json.loads(line))
        return True

    def _relay(self, peer: _Peer, body: Message) -> None:
        output, cut = b"", body.pop("cut", None)
        self.results_come_fast = cut == "read" or (self.results_come_fast and body["op"] == "started")
        if peer.pipe and body.get("op") == "started":
            peer.pipe.live.test = body["test"]
        if cut == "read":
            output = self.pipe.take_read()
        elif cut:
            output = (peer.pipe or self.pipe).take()
            # A fixture may keep a process for later tests, so what is a leak only shows when the job ends.
            test: str = body.get("test", "")
            self._started_by = {pid: self._started_by.get(pid, test) for pid in tree.descendants()}
            peer.reply({})
        self._send({"op": "message", "pid": peer.pid, "body": body}, output)

    def _close_peer(self, peer: _Peer) -> None:
        if self._peers.pop(peer.pid, None):
            self._selector.unregister(peer.connection)
            peer.connection.close()
            if peer.pipe:
                self._send({"op": "peer_closed", "pid": peer.pid}, peer.pipe.take())
                peer.pipe.close()

    def pipes(self) -> list[Pipe]:
        return [self.pipe, *(peer.pipe for peer in self._peers.values() if peer.pipe)]

    def _pause(self, seconds: float) -> None:
        for pipe in self.pipes():
            pipe.read()
        time.sleep(seconds)

    def end(self, status: int | None) -> None:
        """Ends the whole tree and reports. `status` is the command's, or None where it is still running."""
        self._process.returncode = status or 0
        # What the peers say after this point is the effect of the kill, not a result.
        self._read_peers()
        self.pipe.read_peers = None
        left = [] if status is None else tree.await_leftovers(self._pause, self.kept)
        leaks = [[self._started_by.get(pid, ""), tree.describe(pid)] for pid in left]
        survivors = tree.end_descendants(self._pause, self.kept)
        for peer in list(self._peers.values()):
            self._close_peer(peer)
        ending = {
            "op": "exited",
            "status": status,
            "out_of_memory": status != 0 and _oom_kills() > self._oom_kills,
            "leaks": leaks,
            "survivors": [tree.describe(pid) for pid in survivors],
        }
        self._send(ending, self.pipe.take())
        self.pipe.close()
        self.type_in(b"")


def _take_terminal() -> None:
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
