"""The agent in a pod, as a byte stream."""

import contextlib
import select
import time

import websocket

from accelci.backends.kubernetes.api import Object
from accelci.backends.kubernetes.manifest import CONTAINER
from accelci.backends.kubernetes.pods import Pods, container_of, fate_of
from accelci.backends.local import wait_for
from accelci.errors import MachineError
from accelci.protocol.client import AGENT_ARGUMENTS

_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))  # the first byte of each message
_MESSAGE_BYTES = 256 * 1024
_STATUS_SECONDS = 4.0  # for the node to report what has become of the pod


class PodChannel:
    """Owns a running pod, and the stream of the agent in it."""

    def __init__(self, pods: Pods, pod: Object, python: str) -> None:
        self.name: str = pod["metadata"]["name"]
        self.node: str = pod["spec"]["nodeName"]
        self.image: str = container_of(pod).get("imageID", "")
        self.fate: str | None = None  # known once the stream has been lost
        self._pods, self._containers = pods, pod["spec"]["containers"]
        self._errors = self._status = b""
        try:
            self._stream = pods.api.execute(self.name, CONTAINER, [python, *AGENT_ARGUMENTS])
        except MachineError:
            pods.end(self.name)
            raise

    def granted(self, resource: str) -> int | None:
        """A webhook may have changed what was asked for."""
        [ours] = (container for container in self._containers if container["name"] == CONTAINER)
        amount = ours.get("resources", {}).get("limits", {}).get(resource, "")
        return int(amount) if amount.isdigit() else None

    def read(self, timeout: float) -> bytes | None:
        socket = self._stream.sock
        if socket is None:
            return b""
        decrypted = getattr(socket, "pending", int)()
        if not decrypted and not wait_for(socket.fileno(), select.POLLIN, timeout):
            return None
        try:
            code, message = self._stream.recv_data(control_frame=True)
        except (websocket.WebSocketException, OSError):
            return b""
        if code == websocket.ABNF.OPCODE_CLOSE:
            return b""
        stream, data = (message[:1], bytes(message[1:])) if code == websocket.ABNF.OPCODE_BINARY else (None, b"")
        if stream == _STDERR:
            self._errors = (self._errors + data)[-500:]
        elif stream == _STATUS:
            self._status += data
        return data if data and stream == _STDOUT else None

    def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _MESSAGE_BYTES):
                self._stream.send_binary(_STDIN + data[start : start + _MESSAGE_BYTES])
        except websocket.WebSocketException as error:
            raise OSError(error) from None

    def last_words(self) -> str:
        deadline = time.monotonic() + (0 if b'"Success"' in self._status else _STATUS_SECONDS)
        with contextlib.suppress(MachineError):
            while not (fate := fate_of(self._pods.api.find(f"pods/{self.name}"))) and time.monotonic() < deadline:
                time.sleep(0.2)
            self.fate = fate
        return f"its pod on {self.node} {self.fate}" if self.fate else self._errors.decode(errors="replace")

    def close(self) -> str | None:
        self._stream.shutdown()
        self._pods.end(self.name)
        return None
