"""One login to a machine, through the system's `ssh` with the user's settings."""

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

from accelci.config.notations import SshAddress

LOGIN_SECONDS = 25
_SETTINGS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    # Silence ends the connection after 15 s, before any agent or lock holder gives up on us.
    *("ServerAliveInterval=3", "ServerAliveCountMax=4"),
    # What suits the user's own logins, but not these.
    *("ControlPersist=no", "ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no"),
    *("RemoteCommand=none", "RequestTTY=no", "PermitLocalCommand=no", "LogLevel=INFO"),
)
# The shell becomes ssh. Its child waits for our end of the pipe to close, as it does even when we are killed.
# In bash, TMOUT would end that wait.
_ENDS_WITH_US = """\
unset TMOUT
exec 3<&0
(trap '' TERM; read -r _ <&3; kill 0; rm -rf -- "$0") >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-
"""
_FIT_FOR_SOCKETS = re.compile(r"[\w/.-]{1,60}", re.ASCII)  # their paths are short, and ssh expands some signs
_DROPPED = re.compile(r"exchange_identification|Connection (closed|reset) by")
_REFUSED = re.compile(r"Permission denied \(|Host key verification failed|Too many authentication failures")
_OF_ONE_CHANNEL = re.compile(r"channel \d+: ")


class LoginDropped(OSError):
    """sshd has hung up before the login, as it does while more than `MaxStartups` are under way."""


class LoginRefused(OSError):
    """The host has answered, but one side does not accept the other's key."""


def last_words(errors: IO[bytes], start: int = 0) -> str:
    start = max(start, os.fstat(errors.fileno()).st_size - 2000)
    lines = os.pread(errors.fileno(), 2000, start).decode(errors="replace").strip().splitlines()
    return " ".join([line.strip() for line in lines if not _OF_ONE_CHANNEL.match(line)][-2:]).rstrip(".")


def failure_in(errors: IO[bytes], otherwise: str) -> OSError:
    words = last_words(errors) or otherwise
    if _REFUSED.search(words):
        return LoginRefused(words)
    return LoginDropped(words) if _DROPPED.search(words) else OSError(words)


class Connection:
    """Owns one multiplexing `ssh` master process, its sessions, and a private folder for sockets."""

    def __init__(self, address: SshAddress) -> None:
        """Raises OSError, also from every method, with ssh's own words."""
        if not shutil.which("ssh"):
            raise OSError("ssh is not on the PATH")
        scratch = tempfile.gettempdir()
        self.folder = Path(
            tempfile.mkdtemp(prefix="accelci-ssh-", dir=scratch if _FIT_FOR_SOCKETS.fullmatch(scratch) else "/tmp")
        )
        self._control = self.folder / "ssh"
        self._options = ["-S", str(self._control), *(word for setting in _SETTINGS for word in ("-o", setting))]
        self._options += ["-l", address.user] if address.user else []
        self._options += ["-p", str(address.port)] if address.port else []
        self._host = address.host.strip("[]")
        self._log = (self.folder / "log").open("a+b")  # a host's banner goes to standard error, and not here
        with tempfile.TemporaryFile() as errors:
            master = ["ssh", "-M", "-N", "-E", self._log.name, *self._options, "--", self._host]
            self._master = subprocess.Popen(
                ["/bin/sh", "-c", _ENDS_WITH_US, self.folder, *master],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
            self._sessions: list[subprocess.Popen[bytes]] = []
            self._forwarded: dict[str, Path] = {}
            self._closing = threading.Lock()
            self._closed = False
            self._await_login(errors)
        self._logged_in_at = os.fstat(self._log.fileno()).st_size

    def _await_login(self, errors: IO[bytes]) -> None:
        deadline = time.monotonic() + LOGIN_SECONDS
        while not self._control.exists():
            if (ended := self._master.poll() is not None) or time.monotonic() > deadline:
                self.close()
                if isinstance(of_jump_host := failure_in(errors, ""), LoginRefused):
                    raise of_jump_host
                raise failure_in(self._log, (ended and last_words(errors)) or f"no login within {LOGIN_SECONDS} s")
            time.sleep(0.01)

    @property
    def open_sessions(self) -> int:
        self._sessions = [session for session in self._sessions if session.poll() is None]
        return len(self._sessions)

    def session(self, command: str, errors: IO[bytes]) -> "subprocess.Popen[bytes]":
        """Where sshd refuses one more, ssh makes a connection for it alone. This log level shows no banner then."""
        session = subprocess.Popen(
            ["ssh", "-o", "ControlMaster=no", "-o", "LogLevel=ERROR", *self._options, "--", self._host, command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
            start_new_session=True,
        )
        self._sessions.append(session)
        return session

    def forward(self, target: str) -> Path:
        """A socket here that leads to a socket's path, or to HOST:PORT, there. Only its use shows if sshd allows it."""
        if target not in self._forwarded:
            near = self.folder / f"forward-{len(self._forwarded)}"
            request = ["ssh", "-F", os.devnull, "-S", str(self._control), "-O", "forward", "-L", f"{near}:{target}"]
            try:
                done = subprocess.run(
                    [*request, "--", self._host],
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    start_new_session=True,
                    timeout=LOGIN_SECONDS,
                )
            except subprocess.TimeoutExpired:
                raise OSError(f"ssh gave no answer in {LOGIN_SECONDS} s") from None
            if done.returncode:
                raise OSError(done.stderr.decode(errors="replace").strip())
            self._forwarded[target] = near
        return self._forwarded[target]

    def wait(self) -> str:
        """Until it has ended. Returns why."""
        self._master.wait()
        return last_words(self._log, self._logged_in_at) or "the connection ended"

    def close(self) -> None:
        """Done when it returns, whichever thread began it."""
        with self._closing:
            if self._closed:
                return
            self._closed = True
            for process in [self._master, *(session for session in self._sessions if session.poll() is None)]:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
            shutil.rmtree(self.folder, ignore_errors=True)
            self._master.wait()
