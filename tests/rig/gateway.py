"""Stands between accelci and the real API server: as a proxy with a password, or as a way that has faults."""

import base64
import contextlib
import json
import re
import select
import socket
import socketserver
import ssl
import threading
import time

PASSWORD = "ci:p@ss w0rd"
# The answer of API Priority and Fairness: kubernetes/apiserver pkg/server/filters/priority-and-fairness.go.
THROTTLED = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


class Gateway(socketserver.ThreadingTCPServer):
    """`faults` maps a pattern for `METHOD PATH` to what happens to such requests, in turn.

    A request can be "throttled", "unanswered" with no effect, or "lost" after it has taken effect.
    """

    daemon_threads = True

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.cluster, self.port = cluster, self.server_address[1]
        self.faults, self.requests = {}, []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()

    def kubeconfig(self):
        config = json.loads(self.cluster.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.port}"}
        return json.dumps(config)

    def fault_for(self, request):
        faults = (left for pattern, left in self.faults.items() if left and re.search(pattern, request))
        fault = next(faults, [None]).pop(0)
        self.requests.append((time.monotonic(), request, fault))
        return fault


class _Connection(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b""
        while (line := self.rfile.readline()).strip():
            head += line
        cluster, request = self.server.cluster, head.decode().partition(" HTTP/")[0]
        with contextlib.suppress(OSError), socket.create_connection((cluster.address, 6443)) as server:
            if request.startswith("CONNECT"):
                self._tunnel(request, head, server)
            elif head:
                tls = ssl.create_default_context(cafile=cluster.certificate)
                with tls.wrap_socket(server, server_hostname=cluster.address) as secured:
                    self._pass_on(request, head, secured)

    def _tunnel(self, request, head, server):
        if base64.b64encode(PASSWORD.encode()) not in head:
            return self.request.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        self.server.fault_for(request)
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return self._join(server)

    def _pass_on(self, request, head, server):
        size, body = re.search(rb"(?i)content-length: (\d+)", head), b""
        while size and len(body) < int(size[1]) and (more := self.rfile.read(int(size[1]) - len(body))):
            body += more
        fault = self.server.fault_for(request)
        if fault == "throttled":
            return self.request.sendall(THROTTLED)
        if fault == "unanswered":
            return self.server.closed.wait()
        server.sendall(head + (b"" if b"Upgrade" in head else b"Connection: close\r\n") + b"\r\n" + body)
        return server.recv(1) if fault == "lost" else self._join(server)

    def _join(self, server):
        other = {server: self.request, self.request: server}
        while True:
            for end in select.select(other, [], [])[0]:
                end.settimeout(0.05)  # TLS has messages of its own
                with contextlib.suppress(TimeoutError):
                    if not (data := end.recv(1 << 20)):
                        return
                    other[end].settimeout(None)
                    other[end].sendall(data)
