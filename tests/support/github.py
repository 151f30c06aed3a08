"""A stand-in for GitHub's API on loopback. It holds requests to GitHub's limits, and can be told to misbehave."""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "ghs_token-for-tests"


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: object


@dataclass
class Reply:
    status: int
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


DROP = "close the connection without a reply"
HANG = "never reply"


class GitHub:
    def __init__(self):
        self.requests = []
        self.faults = deque()  # what the next requests get instead: a Reply, DROP, HANG, or None for no fault
        self.statuses = {}  # by repository and commit, then by context: the latest wins
        self.routes = [("POST", r"/api/v3/repos/([^/]+/[^/]+)/statuses/([0-9a-f]{40})", self._create_status)]
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v3"
        self.env = {"GITHUB_API_URL": self.url, "GITHUB_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        self.requests.append(request)
        if self.faults and (fault := self.faults.popleft()):
            return fault
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return Reply(401, {"message": "Bad credentials"})
        for method, pattern, handle in self.routes:
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                return handle(request.body, *match.groups())
        return Reply(404, {"message": "Not Found"})

    def _create_status(self, body, repository, commit):
        context, description = body["context"], body["description"]
        rules = {
            "unknown key": set(body) <= {"state", "context", "description", "target_url"},
            "state is not included in the list": body["state"] in ("error", "failure", "pending", "success"),
            "description is too long": len(description) <= 140,
            "context is too long": len(context) <= 255,
            "4-byte Unicode is not accepted": max(context + description) <= "\uffff",
        }
        if errors := [{"message": message} for message, kept in rules.items() if not kept]:
            return Reply(422, {"message": "Validation Failed", "errors": errors})
        self.statuses.setdefault((repository, commit), {})[context.lower()] = body
        return Reply(201, body)


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        github = self.server.github
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = github.answer(Request(self.command, self.path, dict(self.headers), json.loads(data or "null")))
        if reply == HANG:
            github.closing.wait()
        if reply in (HANG, DROP):
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = _serve

    def log_message(self, *_):
        """The requests are recorded instead."""
