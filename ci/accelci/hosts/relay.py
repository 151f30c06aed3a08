"""A socket that leads to a program's input and output, for hosts whose sshd forwards nothing."""

import contextlib
import socket
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

from accelci.agent.wire import CHUNK_BYTES
from accelci.errors import MachineError


class Relay:
    """Owns a listening socket, and joins each of its connections to a new process."""

    def __init__(self, path: Path, start: "Callable[[], subprocess.Popen[bytes]]") -> None:
        """Raises OSError. Where `start` raises MachineError, that connection is closed."""
        self._start, self._listener = start, socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(MachineError, OSError):
            process = self._start()
            assert process.stdout
            sender = threading.Thread(target=_send, args=[client, process], daemon=True)
            sender.start()
            with process.stdout, contextlib.suppress(OSError):
                while data := process.stdout.read(CHUNK_BYTES):
                    client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
            sender.join()


def _send(client: socket.socket, process: "subprocess.Popen[bytes]") -> None:
    """The end of the input is passed on by itself: a container's output goes on after it."""
    assert process.stdin
    with process.stdin, contextlib.suppress(OSError):
        while data := client.recv(CHUNK_BYTES):
            while data:
                data = data[process.stdin.write(data) :]
