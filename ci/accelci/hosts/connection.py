"""One multiplexed connection, made by the system's `ssh` with the user's own settings."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

from accelci.config.addresses import SshAddress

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


def last_words(errors: IO[bytes]) -> str:
    size = os.fstat(errors.fileno()).st_size
    lines = os.pread(errors.fileno(), 2000, max(0, size - 2000)).decode(errors="replace").strip().splitlines()
    return " ".join(line.strip() for line in lines[-2:]).rstrip(".")


class Connection:
    """Owns one `ssh` master process, its sessions and its forwarded sockets."""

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
                raise OSError(last_words(self._errors) or f"no login within {_LOGIN_SECONDS} s")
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
        return last_words(self._errors) or "the connection ended"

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
