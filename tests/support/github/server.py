"""The server itself: tokens, faults, and each request and reply held to the description where it is installed."""

import json
import re
import threading
from collections import defaultdict, deque
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from requests.structures import CaseInsensitiveDict

from support.github import description
from support.github.labels import put_label
from support.github.messages import DROP, HANG, LOST, Refused, Reply, Request
from support.github.rate_limits import RateLimits
from support.github.repository_settings import Settings
from support.github.routes import ROUTES
from support.github.state import TOKEN, GitHubState

_PREFIX = "/api/v3"


class GitHub(GitHubState):
    def __init__(self, port=0):
        super().__init__()
        self.settings = Settings()
        self.requests = []
        self.rate_limits = RateLimits(hourly=1000)  # those of a workflow's token
        self.violations = []  # of GitHub's rules, by a request or by a reply
        self.faults = deque()  # what the next requests get instead: a Reply, DROP, HANG, LOST, or None for no fault
        self.faults_of = defaultdict(deque)  # likewise, by operation
        self.closing = threading.Event()
        self.lock = threading.Lock()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", each), _Handler) for each in (port, 0)]
        self.origin, self.storage = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        self.url = self.origin + _PREFIX
        self.env = {"GITHUB_API_URL": self.url, "GITHUB_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
        for server in self._servers:
            server.github = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def add_label(self, number, name, login):
        self.pulls[number]["labels"].append({"name": name})
        put_label(self, number, name, login)

    def add_refusal(self, operation):
        self.faults_of[operation].append(Reply(403, {"message": "Resource not accessible by integration"}))

    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def answer(self, request):
        if request.path.startswith("/_"):
            return self._beside_the_api(request)
        self.requests.append(request)
        route = _route_of(request)
        faults = self.faults or self.faults_of[request.operation]
        fault = faults.popleft() if faults else None
        if fault not in (None, LOST):
            return fault
        if route is None:
            self.violations.append(f"{request.method} {request.path}: no such operation")
            return Reply(404, {"message": "Not Found"})
        reply = self._serve(request, *route)
        return DROP if fault else reply

    def _serve(self, request, template, permission, handler, in_path):
        described = description.operation(request.method, template)
        try:
            self._admit(request, permission)
            headers = self.rate_limits.take(request.method != "GET")
            if described and (errors := described.request_errors(request, in_path)):
                raise Refused(422, "Invalid request", errors)
            reply = handler(self, request, **in_path)
            reply.headers = headers | reply.headers
        except Refused as refusal:
            reply = refusal.reply
        if reply.status in (400, 422):
            self.violations.append(f"{request.operation}: {reply.body}")
        if described:
            errors = described.complete(reply) + [f"its id is {described.id}"] * (described.id != request.operation)
            self.violations += [f"the reply to {request.operation}: {error}" for error in errors]
        return reply

    def _admit(self, request, permission):
        if "User-Agent" not in request.headers or request.headers.get("X-GitHub-Api-Version") != "2022-11-28":
            raise Refused(400, "A User-Agent and a known API version are required")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if permission == "app":
            self._admit_app(token)
            return
        token, *granted = token.split(".")
        if token not in self.tokens:
            raise Refused(401, "Bad credentials")
        request.login = self.tokens[token]
        level = "read" if request.method == "GET" else "write"
        enough = {f"{permission}-{each}".replace("_", "-") for each in (level, "write")}
        if (permission in self.withheld and level == "write") or (permission and granted and not enough & {*granted}):
            needed = {"X-Accepted-GitHub-Permissions": f"{permission}={level}"}
            raise Refused(403, "Resource not accessible by integration", headers=needed)

    def _admit_app(self, token):
        import jwt

        try:
            claims = jwt.decode(token, self.app["public_key"], ["RS256"], issuer=str(self.app["id"]))
        except jwt.PyJWTError:
            raise Refused(401, "A JSON web token could not be decoded") from None
        if claims["exp"] - claims["iat"] > 660:
            raise Refused(401, "'Expiration time' claim ('exp') is too far in the future")

    def _beside_the_api(self, request):
        name, _, rest = request.path[2:].partition("/")
        if name == "archives":
            if "Authorization" in request.headers:
                self.violations.append("the token was sent to the artifacts' storage")
            return Reply(200, self.archives[int(rest)])
        if name == "add":
            return Reply(200, {"id": getattr(self, f"add_{rest}")(**request.body)})
        statuses = [
            {"repository": repository, "sha": sha, **status}
            for (repository, sha), latest in self.statuses.items()
            for status in latest.values()
        ]
        kept = {
            key: getattr(self, key)
            for key in ("comments", "checks", "issues", "runs", "reactions", "reruns", "violations")
        }
        requests = [asdict(request) | {"headers": dict(request.headers)} for request in self.requests]
        return Reply(200, {"statuses": statuses, "requests": requests, **kept})


def _route_of(request):
    for operation, method, template, permission, handler in ROUTES:
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template)
        if method == request.method and (match := re.fullmatch(f"(?:{_PREFIX})?{pattern}", request.path)):
            request.operation = operation
            return template, permission, handler, {name: unquote(text) for name, text in match.groupdict().items()}
    return None


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        github, url = self.server.github, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        headers = CaseInsensitiveDict(self.headers.items())
        with github.lock:
            reply = github.answer(Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body))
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

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        """The requests are recorded instead."""
