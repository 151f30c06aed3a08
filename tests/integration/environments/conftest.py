import base64
import http.server
import threading
from urllib.parse import urlsplit

import pytest

from rig.image import derive_image
from rig.needs import require
from support.packages import BACKEND, wheel


class Index(http.server.ThreadingHTTPServer):
    """Has versions 1 and 2 of `tiny` and `torch`. It is a proxy too, which answers for any host itself."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.down = False
        self.probes_until_up = None
        self.downloads, self.proxied = [], []


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()
        if self.server.probes_until_up:
            self.server.probes_until_up -= 1
            self.server.down = bool(self.server.probes_until_up)

    def do_GET(self):
        if self.path.startswith("http:"):
            login = base64.b64decode(self.headers.get("Proxy-Authorization", "").removeprefix("Basic ")).decode()
            self.server.proxied.append((urlsplit(self.path).hostname, login))
        name = urlsplit(self.path).path.strip("/").split("/")[-1]
        status, body = 404, b""
        if self.server.down:
            status = 503
        elif name.endswith(".whl"):
            self.server.downloads.append(name.removesuffix("-py3-none-any.whl"))
            status, body = 200, wheel(*name.split("-")[:2])
        elif name in ("tiny", "torch"):
            status, body = 200, "".join(f'<a href="/{name}-{n}-py3-none-any.whl">x</a>' for n in (1, 2)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def index():
    with Index() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def project(project, tmp_path, index):
    """It knows no index and no engine but the tests' own."""
    inherited = ("pip_", "uv_", "http_proxy", "https_proxy", "all_proxy", "no_proxy")
    project.env = {name: value for name, value in project.env.items() if not name.lower().startswith(inherited)}
    project.env |= {"XDG_CONFIG_HOME": str(tmp_path / "user"), "XDG_CONFIG_DIRS": str(tmp_path / "system")}
    project.env["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine.sock"
    project.runner["env"] = {"PIP_CONFIG_FILE": "/dev/null", "PIP_RETRIES": "0", "PIP_NO_CACHE_DIR": "1"}
    project.write("../system/accelci/host.yaml", f"index: http://{index.address}/simple\n")
    project.state = tmp_path / "state"
    return project


@pytest.fixture
def package(project):
    """The project is the package `mine`."""
    project.write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n')
    project.write("backend.py", BACKEND)
    project.write("src/mine.py", "print('first')")
    return project


def _in_engine(project, engine):
    project.prefix = engine.prefix
    project.env["DOCKER_HOST"] = engine.docker_host
    project.runner |= {"backend": "docker", "image": engine.image, "network": "host"}
    yield engine
    project.close()
    for container in engine.containers():
        container.remove(force=True, v=True)
    for volume in engine.volumes():
        volume.remove()
    for image in engine.client.images.list(filters={"label": "accelci.environment"}):
        image.remove(force=True)


@pytest.fixture
def engine(project, rig):
    yield from _in_engine(project, rig)


@pytest.fixture(scope="session")
def session_podman(session_rig):
    from rig.podman import Podman, lacking

    require(lacking() is None, lacking())
    with Podman.start(session_rig) as started:
        yield started


@pytest.fixture
def podman(project, rig, session_podman):
    yield from _in_engine(project, session_podman)


@pytest.fixture
def derive(project, engine):
    """Gives the runner an image on top of the rig's, from a script that root runs and lines of a Dockerfile."""

    def derived(script, *lines):
        project.runner["image"] = derive_image(engine, script, *lines)

    return derived
