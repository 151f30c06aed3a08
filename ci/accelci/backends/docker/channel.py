"""The agent in a container, as a byte stream."""

import contextlib
import select
import socket
import struct
import time
from typing import Any

from accelci.agent import tree
from accelci.agent.wire import CHUNK_BYTES, SILENCE_SECONDS
from accelci.backends.docker.engine import Engine, EngineUnreachable
from accelci.backends.local import wait_for
from accelci.errors import MachineError
from accelci.hosts.base import Host

_HEADER = struct.Struct(">BxxxI")  # how Docker interleaves stdout and stderr
_STDOUT = 1


class ContainerChannel:
    """Owns one container and the socket attached to it."""

    def __init__(self, engine: Engine, host: Host, tag: str, settings: dict[str, Any], files: bytes = b"") -> None:
        """`settings` are those of the SDK's `create_container`. The tar archive `files` is unpacked there first."""
        self._engine, self._host, self._tag = engine, host, tag
        self._unread = bytearray()
        self._errors = b""
        self._attached: Any = None
        with engine.doing("create a container"):
            # The SDK sets StdinOnce too: when accelci dies, the agent's input closes and the container ends.
            self.container: str = engine.api.create_container(stdin_open=True, use_config_proxy=False, **settings)["Id"]
        try:
            with engine.doing("start a container"):
                if files:
                    engine.api.put_archive(self.container, "/", files)
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._attached = engine.api.attach_socket(self.container, params=streams)
                self._socket: socket.socket = getattr(self._attached, "_sock", self._attached)
                self._socket.settimeout(SILENCE_SECONDS)
                engine.api.start(self.container)
        except MachineError:
            self._remove()
            raise

    def read(self, timeout: float) -> bytes | None:
        if not wait_for(self._socket.fileno(), select.POLLIN, timeout):
            return None
        try:
            data = self._socket.recv(CHUNK_BYTES)
        except OSError:
            return b""
        self._unread += data
        output = bytearray()
        while len(self._unread) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._unread)
            end = _HEADER.size + size
            if len(self._unread) < end:
                break
            if stream == _STDOUT:
                output += self._unread[_HEADER.size : end]
            else:
                self._errors = (self._errors + self._unread[_HEADER.size : end])[-500:]
            del self._unread[:end]
        return bytes(output) or (None if data else b"")

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def last_words(self) -> str:
        return self._errors.decode(errors="replace")

    def hang_up(self) -> None:
        """Lets the agent end its tree and exit. The container is still there, unless it removes itself."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + tree.TERM_SECONDS + 1
            while time.monotonic() < deadline and self.read(0.1) != b"":
                pass

    def close(self) -> str | None:
        self.hang_up()
        return self._remove()

    def _remove(self) -> str | None:
        if self._attached:
            self._socket.close()
            self._attached.close()
        try:
            return self._engine.remove_container(self.container)
        except EngineUnreachable:
            # With the engine down the container may live on, but the host shows its processes.
            return self._host.end_processes(self._tag, {}, ours=True)
