"""A machine that is reached through the system's `ssh`, with the user's settings. It needs sh, coreutils and flock."""

import atexit
import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

from accelci.config.notations import SshAddress, is_local, ssh_address
from accelci.errors import MachineError
from accelci.hosts import lease_processes
from accelci.hosts.base import DEFAULT_ENGINE, Host, HostLost

_LOGIN_SECONDS = 25
_SETTINGS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    # Silence ends the connection after 15 s, before any agent or lock holder gives up on us.
    *("ServerAliveInterval=3", "ServerAliveCountMax=4"),
    # What suits the user's own logins, but not these.
    *("ControlPersist=no", "ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no"),
    *("RemoteCommand=none", "RequestTTY=no", "PermitLocalCommand=no"),
)
# The shell becomes ssh. Its child waits for our end of the pipe to close, as it does even when we are killed.
_ENDS_WITH_US = """\
exec 3<&0
(trap '' TERM; read -r _ <&3; kill 0; rm -rf -- "$0") >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-
"""
_FIT_FOR_SOCKETS = re.compile(r"[\w/.-]{1,60}", re.ASCII)  # their paths are short, and ssh expands some signs
_SESSIONS = 8  # on one connection: sshd allows 10 by default, and frees an ended one a moment after we see it end
_READY = b"accelci-ready\n"  # what the user's start-up files print comes before it
# The script follows on the input, so that the login shell, whichever it is, has only this to parse.
_START = """exec sh -c 'read -r size && script=$(head -c "$size") && echo accelci-ready && eval "$script"'"""
_GROUPS = 'for path; do stat -L -c %g -- "$path" 2>/dev/null || echo -; done'


def _last_words(errors: IO[bytes]) -> str:
    size = os.fstat(errors.fileno()).st_size
    lines = os.pread(errors.fileno(), 2000, max(0, size - 2000)).decode(errors="replace").strip().splitlines()
    return " ".join(line.strip() for line in lines[-2:]).rstrip(".")


class Connection:
    """Owns one multiplexing `ssh` master process, its sessions and its forwarded sockets."""

    def __init__(self, address: SshAddress) -> None:
        """Raises OSError, also from every method, with ssh's own words."""
        if not shutil.which("ssh"):
            raise OSError("ssh is not on the PATH")
        scratch = tempfile.gettempdir()
        self._folder = Path(
            tempfile.mkdtemp(prefix="accelci-ssh-", dir=scratch if _FIT_FOR_SOCKETS.fullmatch(scratch) else "/tmp")
        )
        self._control = self._folder / "ssh"
        self._options = ["-S", str(self._control), *(word for setting in _SETTINGS for word in ("-o", setting))]
        self._options += ["-l", address.user] if address.user else []
        self._options += ["-p", str(address.port)] if address.port else []
        self._host = address.host.strip("[]")
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as ssh
        self._master = subprocess.Popen(
            ["/bin/sh", "-c", _ENDS_WITH_US, self._folder, "ssh", "-M", "-N", *self._options, "--", self._host],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            start_new_session=True,
        )
        self._sessions: list[subprocess.Popen[bytes]] = []
        self._closing = threading.Lock()
        self._closed = False
        deadline = time.monotonic() + _LOGIN_SECONDS
        while not self._control.exists():
            if self._master.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise OSError(_last_words(self._errors) or f"no login within {_LOGIN_SECONDS} s")
            time.sleep(0.01)

    @property
    def open_sessions(self) -> int:
        self._sessions = [session for session in self._sessions if session.poll() is None]
        return len(self._sessions)

    def session(self, command: str, errors: IO[bytes]) -> "subprocess.Popen[bytes]":
        """Where sshd refuses one more, ssh makes a connection for it alone."""
        session = subprocess.Popen(
            ["ssh", "-o", "ControlMaster=no", *self._options, "--", self._host, command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
            start_new_session=True,
        )
        self._sessions.append(session)
        return session

    def forward(self, name: str, target: str) -> Path:
        """A socket here that leads to a socket's path, or to HOST:PORT, there."""
        near = self._folder / name
        request = ["-F", os.devnull, "-S", str(self._control), "-O", "forward", "-L", f"{near}:{target}"]
        done = subprocess.run(
            ["ssh", *request, "--", self._host], stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True
        )
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())
        return near

    def wait(self) -> str:
        """Until it has ended. Returns why."""
        self._master.wait()
        return _last_words(self._errors) or "the connection ended"

    def close(self) -> None:
        """Done when it returns, whichever thread began it."""
        with self._closing:
            if self._closed:
                return
            self._closed = True
            for process in [self._master, *(session for session in self._sessions if session.poll() is None)]:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
            shutil.rmtree(self._folder, ignore_errors=True)
            self._master.wait()


class SshHost(Host):
    """Owns the connections to one machine. Once one is lost, the host stays lost."""

    remote = True

    def __init__(self, address: str) -> None:
        """Raises ValueError."""
        self.address = address
        self._parts = ssh_address(address)
        self.name = address if self._parts.name == socket.gethostname() else self._parts.name
        self._connections: list[Connection] = []
        self._routes: dict[str, str] = {}
        self._lock = threading.RLock()
        self._lost: str | None = None
        atexit.register(self._lose, "accelci is ending")

    def _lose(self, why: str) -> HostLost:
        self._lost = self._lost or why
        for connection in self._connections:
            connection.close()
        return HostLost(self._lost)

    def _unreachable(self, why: object) -> HostLost:
        return self._lose(f"{self.name} cannot be reached: {why}. `ssh` must log in there without asking anything.")

    def _watch(self, connection: Connection) -> None:
        self._lose(f"{self.name} was lost: {connection.wait()}")

    def _free_connection(self) -> Connection:
        if self._lost:
            raise HostLost(self._lost)
        for connection in self._connections:
            if connection.open_sessions < _SESSIONS:
                return connection
        try:
            connection = Connection(self._parts)
        except OSError as error:
            raise self._unreachable(error) from None
        self._connections.append(connection)
        threading.Thread(target=self._watch, args=[connection], daemon=True).start()
        return connection

    def shell(self, script: str, args: Sequence[str]) -> "subprocess.Popen[bytes]":
        command = f"exec {shlex.join(['sh', '-c', script, 'accelci-lock', *args])} 2>&1".encode(errors="replace")
        with tempfile.TemporaryFile() as errors:
            with self._lock:
                session = self._free_connection().session(_START, errors)
            assert session.stdin
            assert session.stdout
            with contextlib.suppress(BrokenPipeError):
                session.stdin.write(b"%d\n%s" % (len(command), command))
            if any(line.endswith(_READY) for line in session.stdout):
                return session
            session.communicate()
            raise self._unreachable(_last_words(errors) or "it did not start `sh`")

    def _ask(self, script: str, args: Sequence[str] = ()) -> str:
        status, output = self._call(script, args)
        if status:
            self.check()
            raise MachineError(f"{self.name} needs sh and coreutils, but said: {output.strip()[-500:]}")
        return output

    def check(self) -> None:
        self._call(":")

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        groups = self._ask(_GROUPS, paths).split() if paths else []
        return {path: int(group) for path, group in zip(paths, groups, strict=True) if group.isdigit()}

    @cached_property
    def _facts(self) -> list[str]:
        return self._ask('unset OMP_NUM_THREADS OMP_THREAD_LIMIT; nproc && echo "${DOCKER_HOST:-}"').split("\n")

    def cores(self) -> int:
        return int(self._facts[0])

    def engine_address(self) -> str:
        return f"unix://{self._parts.socket}" if self._parts.socket else self._facts[1] or DEFAULT_ENGINE

    def route_to(self, engine: str) -> str:
        if not is_local(engine):
            raise MachineError(f"DOCKER_HOST is {engine} on {self.name}, but the engine must be beside the cards.")
        scheme, _, target = engine.rstrip("/").partition("://")
        target += ":2375" if scheme == "tcp" and ":" not in target else ""
        with self._lock:
            if engine not in self._routes:
                try:
                    near = self._free_connection().forward(f"engine-{len(self._routes)}", target)
                except OSError as error:
                    self.check()
                    raise MachineError(f"{engine} on {self.name} cannot be forwarded: {error}") from None
                self._routes[engine] = f"unix://{near}"
            return self._routes[engine]

    @property
    def processes(self) -> lease_processes.Processes:
        return lease_processes.RemoteProcesses(self._ask)
