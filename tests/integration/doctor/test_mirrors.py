"""Doctor's program for mirrors, with the settings of dnf and of a real micromamba."""

import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from accelci.app.doctor import mirrors
from accelci.config.settings import Suite
from rig.needs import require


class Mirror(http.server.BaseHTTPRequestHandler):
    """It is a proxy too, which answers for any host itself."""

    def do_GET(self):
        self.send_error(503 if "/broken" in self.path else 404)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def sites():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield {"up": f"http://127.0.0.1:{server.server_port}", "down": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        server.shutdown()


def ask(folder, tool, prefix=(), **env):
    for name, text in mirrors.FILES.items():
        (folder / name).write_text(text)
    argv, env = [*prefix, sys.executable, "ask_mirrors.py", tool], {"PATH": os.environ["PATH"], "HOME": folder, **env}
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.root
@pytest.mark.parametrize(
    ("main", "repos", "status", "words"),
    [
        ("", "[os]\nbaseurl={up}/$releasever/$basearch/\n[old]\nbaseurl={down}\nenabled=0", 0, "{up}"),
        ("", "[os]\nbaseurl={up}/os\n[epel]\nmetalink={down}/list?repo=%20", 70, "{down} cannot be reached"),
        ("", "[os]\nbaseurl={up}/broken", 70, "{up} answers with status 503"),
        ("", "[os]\nbaseurl={down}/os\n  {up}/os", 0, "{up}"),
        ("", "[os]\nbaseurl={down}/os\nmirrorlist={up}/list", 0, "{up}"),
        ("", "# 内部镜像\r\n[os]\r\nbaseurl={down}/os\r\nenabled=1\r\n", 70, "{down} cannot be reached"),
        ("proxy={up}", "[os]\nbaseurl={down}/os", 0, "{down}"),
        ("proxy={down}", "[os]\nbaseurl={up}/os\nproxy=_none_", 0, "{up}"),
        ("", "[dvd]\nbaseurl=file:///mnt", 0, "none is set"),
    ],
)
def test_dnfs_mirrors_are_asked_as_dnf_would(tmp_path, sites, main, repos, status, words):
    require(os.geteuid() == 0, "needs root, to put its own /etc in place")
    for name, text in {"yum.repos.d/a.repo": repos, "dnf/dnf.conf": f"[main]\n{main}"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(text.format(**sites).encode("gbk"))
    prefix = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -n -t overlay -o "lowerdir=$PWD:/etc" etc /etc && exec "$@"',
        "-",
    ]
    found, said = ask(tmp_path, "dnf", prefix)
    assert (found, words.format(**sites).removeprefix("http://") in said) == (status, True), said


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        ("channels: ['{up}/a']", 0, "{up}"),
        ("channels: ['{up}/a', '{down}/b']", 70, "{down} cannot be reached"),
        ("channels: [conda-forge]\nmirrored_channels: {{conda-forge: ['{down}/a', '{up}/a']}}", 0, "{up}"),
        ("channels: ['{down}/a']\nproxy_servers: {{http: '{up}'}}", 0, "{down}"),
    ],
)
def test_condas_channels_are_asked_as_micromamba_would(tmp_path, sites, settings, status, words):
    (tmp_path / ".condarc").write_text(settings.format(**sites))
    # Whatever else it names must end on this machine.
    found, said = ask(tmp_path, "micromamba", https_proxy=sites["down"])
    assert (found, words.format(**sites).removeprefix("http://") in said) == (status, True), said


def test_a_tool_that_the_set_up_installs_first_is_not_checked(tmp_path):
    assert ask(tmp_path, "conda", PATH=tmp_path) == (1, "there is no conda on the PATH\n")


@pytest.mark.parametrize(
    ("setup", "tools"),
    [
        ("yum -y groupinstall tools && /opt/conda/bin/conda env create", {"yum", "conda"}),
        ("sed -i s/a/b/ /etc/yum.repos.d/*.repo; dnf install -y gcc; mamba install x", {"mamba"}),
        ("conda install --override-channels -c http://127.0.0.1/a x", set()),
    ],
)
def test_a_script_that_chooses_its_own_mirror_is_not_held_to_the_images(setup, tools):
    assert mirrors.package_managers([Suite.model_construct(setup=setup)]) == tools
