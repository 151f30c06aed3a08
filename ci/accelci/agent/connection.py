"""How a process of a job talks to the agent. Each pytest process, rank and helper opens a connection of its own."""

from __future__ import annotations

import array
import contextlib
import fcntl
import os
import socket
import struct
import sys
import termios
from json import dumps, loads  # by name, which a test's mock of `json` does not reach
from typing import Iterator

from .wire import Message

FOLDER_VARIABLE = "ACCELCI_AGENT"


def job_spec() -> Message:
    with open(os.path.join(os.environ[FOLDER_VARIABLE], "job.json"), encoding="utf-8") as file:
        spec: Message = loads(file.read())
    return spec


@contextlib.contextmanager
def socket_address(folder: str) -> Iterator[str]:
    """A name for the agent's socket that is short enough however deep the folder lies."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{handle}/socket"
    finally:
        os.close(handle)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def unread_bytes(pipe: int) -> int:
    count: int = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, b"\0\0\0\0"))[0]
    return count


class AgentConnection:
    """Owns one process's socket to the agent, which carries a JSON message a line."""

    def __init__(self, *, own_output: bool = False) -> None:
        """With `own_output`, this process's stdout and stderr are kept apart from the rest of the job's."""
        self._socket = socket.socket(socket.AF_UNIX)
        with socket_address(os.environ[FOLDER_VARIABLE]) as address:
            self._socket.connect(address)
        self._postponed = b""
        self._incoming = self._socket.makefile("rb")
        if own_output:
            source, sink = os.pipe()
            self._socket.sendmsg([b"\n"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [source]))])
            for standard in (1, 2):
                os.dup2(sink, standard)
            os.close(source)
            os.close(sink)
        # A forked child that kept the socket open would hide this process's death.
        os.register_at_fork(after_in_child=self._close)

    def send(self, message: Message) -> None:
        lines, self._postponed = self._postponed + dumps(message).encode() + b"\n", b""
        self._socket.sendall(lines)

    def send_with_output(self, message: Message) -> None:
        """Attaches all output since the last such message, and waits, so that no later output joins it."""
        flush_output()
        self.send({**message, "cut": "now"})
        self.receive()

    def send_with_next(self, message: Message) -> None:
        """Like `send_with_output`, where the agent has all the output already, and another message follows at once."""
        self._postponed += dumps({**message, "cut": "read"}).encode() + b"\n"

    def receive(self) -> Message:
        line = self._incoming.readline()
        if not line:
            os._exit(1)
        message: Message = loads(line)
        return message

    def _close(self) -> None:
        handle = self._socket.detach()
        if handle >= 0:
            os.close(handle)
