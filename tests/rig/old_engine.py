"""Relays in front of a real engine that make it answer as one of another age. That shows nothing of its own faults."""

import json
import re
import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager, suppress

import docker

_STATED = re.compile(rb'(?<="ApiVersion":")\d\.\d\d')


def _pump(source, sink, change=lambda data: data):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(change(data))
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def with_api_version(api, docker_host):
    """Clients then speak that version, and the engine serves it."""
    return _relay(docker_host, lambda data: _STATED.sub(api.encode(), data))


def with_moved_disk_usage(docker_host):
    """As moby's api/types/system/disk_usage.go has it from API 1.52 on, without the fields that it deprecates."""

    def answer(request):
        if b"/system/df" not in request.partition(b"\r\n")[0]:
            return None
        with docker.APIClient(docker_host) as api:
            body = json.dumps({"VolumeUsage": {"Items": api.df()["Volumes"]} if b"verbose=1" in request else {}})
        return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()

    return _relay(docker_host, answer=answer)


@contextmanager
def _relay(docker_host, change=lambda data: data, answer=lambda request: None):
    """Gives its address. It changes the engine's answers, or answers a connection's first request itself."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            if own := answer(first := self.request.recv(1 << 16)):
                self.request.sendall(own)
                return
            with socket.socket(socket.AF_UNIX) as engine:
                engine.connect(docker_host.removeprefix("unix://"))
                engine.sendall(first)
                asking = threading.Thread(target=_pump, args=[self.request, engine], daemon=True)
                asking.start()
                _pump(engine, self.request, change)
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
