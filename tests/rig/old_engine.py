"""A relay in front of a real engine that lowers the API version which it states.

Clients then speak that version, and the engine serves it. That shows nothing of an old engine's own faults.
"""

import re
import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager, suppress

_STATED = re.compile(rb'(?<="ApiVersion":")\d\.\d\d')


def _pump(source, sink, change=lambda data: data):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(change(data))
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def with_api_version(api, docker_host):
    """Gives the relay's address."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as engine:
                engine.connect(docker_host.removeprefix("unix://"))
                asking = threading.Thread(target=_pump, args=[self.request, engine], daemon=True)
                asking.start()
                _pump(engine, self.request, lambda data: _STATED.sub(api.encode(), data))
                asking.join()

    with (
        tempfile.TemporaryDirectory(prefix="relay-") as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/docker.sock", Relay) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"unix://{folder}/docker.sock"
        finally:
            server.shutdown()
