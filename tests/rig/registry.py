"""A Docker registry on loopback that serves one image. Engines use plain HTTP there without being told to."""

import hashlib
import json
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

from rig.image import PATH

REPOSITORY = "rig/pulled"
MEDIA = "application/vnd.docker"
MANIFEST = f"{MEDIA}.distribution.manifest.v2+json"


class Registry(ThreadingHTTPServer):
    """`image` can be pulled, as can any other tag of it; `absent_image` cannot. `paths` are those asked for."""

    def __init__(self, archive, architecture):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.image = f"127.0.0.1:{self.server_port}/{REPOSITORY}:latest"
        self.absent_image = f"127.0.0.1:{self.server_port}/rig/absent:latest"
        self.paths = []
        self._blobs = {}
        layer = self._add(f"{MEDIA}.image.rootfs.diff.tar", lambda: archive.open("rb"))
        config = {
            "architecture": architecture,
            "os": "linux",
            "config": {"Env": [f"PATH={PATH}"], "Cmd": ["bash"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._add(f"{MEDIA}.container.image.v1+json", lambda: BytesIO(json.dumps(config).encode())),
            "layers": [layer],
        }
        self._manifest = self._add(MANIFEST, lambda: BytesIO(json.dumps(manifest).encode()))["digest"]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def find(self, path):
        if path.startswith(f"/v2/{REPOSITORY}/manifests/"):
            return self._blobs[self._manifest]
        return self._blobs.get(path.removeprefix(f"/v2/{REPOSITORY}/blobs/"))

    def _add(self, media_type, opener):
        digest = hashlib.sha256()
        with opener() as content:
            while block := content.read(1 << 20):
                digest.update(block)
            descriptor = {"mediaType": media_type, "size": content.tell(), "digest": f"sha256:{digest.hexdigest()}"}
        self._blobs[descriptor["digest"]] = descriptor, opener
        return descriptor


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            # An engine tries TLS first. Hang up on it, rather than wait for a line's end that may never come.
            if self.rfile.peek(1)[:1] == b"\x16":
                self.rfile.read1()
                self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
            else:
                super().handle()

    def do_GET(self):
        self.server.paths.append(self.path)
        if found := self.server.find(self.path):
            descriptor, opener = found
            with opener() as content:
                self._answer(200, descriptor["mediaType"], descriptor["size"], content, descriptor["digest"])
            return
        unknown = {"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown", "detail": self.path}]}
        status, body = (200, b"{}") if self.path == "/v2/" else (404, json.dumps(unknown).encode())
        self._answer(status, "application/json", len(body), BytesIO(body))

    do_HEAD = do_GET

    def _answer(self, status, media_type, size, content, digest=None):
        self.send_response(status)
        self.send_header("Docker-Distribution-API-Version", "registry/2.0")
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(size))
        if digest:
            self.send_header("Docker-Content-Digest", digest)
        self.end_headers()
        if self.command == "GET":
            shutil.copyfileobj(content, self.wfile)

    def log_message(self, *_):
        pass
