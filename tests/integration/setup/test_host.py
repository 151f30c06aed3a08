"""`setup-host` on the folder of a stand-in for an Actions runner, which a second user owns."""

import json
import os
import pwd
import shutil
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from accelci.app.setup.host import actions_runner, hook
from rig.needs import require
from support.actions.api import serving
from support.github import TOKEN
from support.in_process import InProcessProject
from support.project import REPOSITORY

NOBODY = 65534
VARIABLE = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
BASE, HEAD, MERGE = (digit * 40 for digit in "abc")


class Engine(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()


class Host:
    def __init__(self, top, project):
        self.top, self.project = top, project
        self.folder, self.tools, self.hooks = top / "runner", top / "tools", top / "opt/hooks"
        self.env, self.token = self.folder / ".env", project.write("token", f"\ufeff{TOKEN}\r\n")
        self.script = self.hooks / f"{pwd.getpwuid(NOBODY).pw_name}+o+r/job-started.sh"
        self.variables = f"DOCKER_HOST=unix://{top}/engine\r\nACCELCI_LOCKS={top}/shared/locks"
        for folder in (self.folder / "bin", self.tools, top / "shared"):
            folder.mkdir(parents=True)
        (top / "shared").chmod(0o1777)
        self.env.write_bytes(self.variables.encode())
        (self.folder / ".runner").write_text(json.dumps({"gitHubUrl": "https://github.invalid/o/r"}), "utf-8-sig")
        (self.folder / ".path").write_text(f"{self.tools}:/usr/local/bin:/usr/bin:/bin\n")
        self.tool("../runner/bin/Runner.Listener", "echo 2.336.0")
        self.tool("ldconfig", "echo libicuuc.so.72")
        self.tool("accelci", "echo accelci 1.0")
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, NOBODY, NOBODY)

    def tool(self, name, script):
        (self.tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.tools / name).chmod(0o755)

    def add_line(self, line):
        self.env.write_bytes(f"{self.variables}\r\n{line}\r\n".encode())

    def set_up(self, status, *options):
        said = self.project.accelci("setup-host", self.folder, *options).expect(status).output
        assert TOKEN not in said
        return " ".join(said.split())

    def files(self):
        found = {path: path.lstat() for path in self.top.rglob("*")}
        return {path: (each.st_ino, each.st_mode, each.st_size, each.st_mtime_ns) for path, each in found.items()}

    def as_its_user(self, *command, **env):
        env |= dict(line.split("=", 1) for line in self.env.read_text().splitlines())
        env["PATH"] = (self.folder / ".path").read_text().strip()
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        return subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, **user)


@pytest.fixture
def host(tmp_path_factory, monkeypatch):
    require(os.geteuid() == 0, "needs root, to act as a second user")
    mask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as scratch, socketserver.UnixStreamServer(f"{scratch}/engine", Engine) as engine:
        threading.Thread(target=engine.serve_forever, args=[0.01], daemon=True).start()
        made = Host(Path(scratch), InProcessProject(tmp_path_factory.mktemp("admin")))
        made.top.chmod(0o755)
        (made.top / "engine").chmod(0o666)
        monkeypatch.setattr(hook, "FOLDERS", made.hooks)
        monkeypatch.setattr(actions_runner, "_UNITS", made.top)
        yield made
        engine.shutdown()
    os.umask(mask)


def test_the_hook_is_installed_once_where_no_job_can_edit_it(host):
    before = host.files()
    assert "to make 4 changes" in host.set_up(3, "--check", "--token-file", host.token)
    assert host.files() == before

    command = [sys.executable, "-m", "accelci", "setup-host", host.folder, "--token-file=-"]
    command.append(f"--hook-folder={host.script.parent}")
    done = subprocess.run(command, input=TOKEN, umask=0o077, capture_output=True, text=True, env=host.project.env)
    assert (done.returncode, "Restart it" in done.stdout) == (0, True), done
    assert host.env.read_bytes() == f"{host.variables}\r\n{VARIABLE}={host.script}\r\n".encode()
    assert host.env.stat().st_uid == NOBODY
    token = host.script.with_name("token")
    assert (token.stat().st_mode & 0o777, host.as_its_user("cat", token).stdout) == (0o640, f"{TOKEN}\n")
    assert host.as_its_user("find", host.top / "opt", "-writable").stdout == ""

    after = host.files()
    for options in (["--token-file", host.token], [], ["--check"]):
        assert "Restart" not in host.set_up(0, *options)
    assert host.files() == after


@pytest.mark.extended
def test_the_installed_hook_judges_a_fork_as_the_runner_would_start_it(host):
    host.set_up(0, "--token-file", host.token)
    worker = shutil.copy(shutil.which("sh"), host.top / "Runner.Worker")
    event = host.top / "event.json"
    event.write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": HEAD, "repo": None}}}))
    with serving() as github:
        github.add_commit(MERGE, [BASE, HEAD])
        github.add_role("keeper", "write")
        env = github.env | {"GITHUB_TOKEN": "", "GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": str(event)}
        env |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_SHA": MERGE}
        env["GITHUB_WORKFLOW_REF"] = "o/r/.github/workflows/accelci.yml@refs/pull/7/merge"
        job = (worker, "-c", f"bash --noprofile --norc -e -o pipefail ${VARIABLE}; echo the next step ran")
        refused = host.as_its_user(*job, **env)
        assert refused.returncode == -signal.SIGKILL
        github.add_review("keeper", HEAD, "COMMENTED", refused.stdout.rpartition(": ")[2])
        assert (
            host.as_its_user(*job, **env).stdout == f"Admitted: keeper has approved {HEAD[:12]}.\nthe next step ran\n"
        )


def test_a_hook_that_was_installed_by_hand_is_renewed_and_keeps_its_token(host):
    shutil.copytree(REPOSITORY / "runners/hooks", host.hooks).chmod(0o755)
    (host.hooks / "admit.py").write_text("# of an earlier release")
    (host.hooks / "token").write_text(TOKEN)
    host.add_line(f"{VARIABLE}={host.hooks}/job-started.sh")
    before = host.env.read_bytes()
    assert "Restart" not in host.set_up(0)
    assert (host.hooks / "admit.py").read_bytes() == (REPOSITORY / "runners/hooks/admit.py").read_bytes()
    assert ((host.hooks / "token").stat().st_mode & 0o777, (host.hooks / "token").read_text()) == (0o640, TOKEN)
    assert host.env.read_bytes() == before


def test_a_hook_that_a_job_can_edit_is_moved(host):
    editable = shutil.copytree(REPOSITORY / "runners/hooks", host.folder / "hooks")
    host.add_line(f"{VARIABLE}={editable}/job-started.sh")
    assert f"others than root can change {host.folder}" in host.set_up(3, "--hook-folder", editable)
    assert "refuses every fork" in host.set_up(0)
    assert host.env.read_text().splitlines()[2:] == [f"{VARIABLE}={host.script}"]


def test_another_hook_stays_and_can_call_ours(host):
    theirs = host.tools / "job-started.sh"
    host.tool(theirs.name, f"# bash {host.script}")
    host.add_line(f"{VARIABLE}={theirs}")
    before = host.env.read_bytes()
    assert f"another hook is set, and stays: {theirs}" in host.set_up(3)
    assert f"{theirs} is another hook" in host.set_up(3, "--hook-folder", host.tools)
    host.tool(theirs.name, f"bash {host.script} || exit 1")
    assert f"{theirs} calls {host.script}" in host.set_up(0)
    assert host.env.read_bytes() == before


def test_the_service_decides_the_user_and_may_set_a_hook_if_it_is_this_runners(host):
    (host.folder / ".service").write_text("runner.service\n")
    unit = host.top / "runner.service"
    unit.write_text(f'User=root\nEnvironment="{VARIABLE}=/theirs.sh"\nWorkingDirectory={host.folder}\n')
    said = host.set_up(3, "--check")
    assert ("as root ok" in said, "another hook is set, and stays: /theirs.sh" in said) == (True, True)
    unit.write_text("User=root\nWorkingDirectory=/elsewhere\n")
    assert "as root" not in host.set_up(3, "--check")


def test_each_need_is_tried_as_the_runners_user_with_its_path(host):
    host.tool("../runner/bin/Runner.Listener", "echo 2.99.0")
    host.tool("getconf", "echo glibc 2.17")
    host.tool("ldconfig", "true")
    host.tool("git", "echo git version 1.8.3.1")
    host.tool("accelci", "echo broken; exit 1")
    (host.top / "engine").chmod(0o600)
    (host.top / "shared/locks/leases").mkdir(parents=True)
    said = host.set_up(3, "--check")
    for words in ("2.99.0, and 2.327.1", "2.17, and 2.28", "libicu it is missing", f"{host.folder}/.path", "broken"):
        assert words in said
    for words in ("may not use unix://", f"cannot write to {host.top}/shared/locks", "7 problems"):
        assert words in said


def test_a_hook_that_would_end_every_job_is_not_set(host):
    (host.tools / "accelci").unlink()
    for name in ("bash", "flock"):
        (host.tools / name).symlink_to(shutil.which(name))
    (host.folder / ".path").write_text(str(host.tools))
    host.tool("python3", "echo Python 3.5.2")
    said = host.set_up(3)
    assert ("it is 3.5.2, and 3.10 is needed" in said, "it would refuse every job" in said) == (True, True)
    assert VARIABLE not in host.env.read_text()


def test_root_writes_through_no_link_that_the_runners_user_could_not(host):
    shared = host.top / "env"
    shared.write_text(host.variables)
    host.env.unlink()
    host.env.symlink_to(shared)
    assert "Add this line yourself" in host.set_up(3)
    assert VARIABLE not in shared.read_text()
    shared.replace(host.env)  # root's own file
    host.set_up(0)
    assert (VARIABLE in host.env.read_text(), host.env.stat().st_uid) == (True, 0)


def test_bad_input_changes_nothing(host):
    before = host.files()
    assert "is not an Actions runner's folder" in host.set_up(2, host.tools)
    assert "takes the path of a file" in host.set_up(2, "--token-file", TOKEN)
    assert "must hold one token" in host.set_up(2, "--token-file", host.env)
    assert "only letters" in host.set_up(2, "--hook-folder", host.top / "a b")
    assert host.files() == before


@pytest.mark.extended
def test_the_runners_user_can_check_but_not_install(host, project, other_user):
    project.prefix = other_user
    options = ("setup-host", host.folder, "--hook-folder", host.hooks)
    assert "Use sudo" in project.accelci(*options).expect(2).output
    assert "to make 3 changes" in project.accelci(*options, "--check").expect(3).output
