"""A machine that is reached through the system's `ssh`, with the user's settings. It needs sh, coreutils and flock."""

import atexit
import contextlib
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from accelci.config.notations import is_local, ssh_address
from accelci.errors import MachineError
from accelci.hosts import lease_processes
from accelci.hosts.base import Host, HostLost, NoAnswer, lines_of
from accelci.hosts.docker_context import ASK_FOR_ENGINE, DEFAULT_ENGINE
from accelci.hosts.relay import Relay
from accelci.hosts.ssh_connection import LOGIN_SECONDS, Connection, LoginDropped, LoginRefused, failure_in

# On one connection. sshd allows 10 by default, and frees an ended one a moment after we see it end.
# The ninth is for short commands, so that running leases are still watched when sshd takes no further login.
_LASTING_SESSIONS, _SESSIONS = 8, 9
_LOGIN_DELAYS = (0.0, 0.3, 0.7, 1.5, 2.5, 4.0)  # before each try
_PING_SECONDS = 5
_READY = b"accelci-ready\n"  # what the user's start-up files print comes before it
# The script follows on the input, so that the login shell, whichever it is, has only this to parse.
_START = """exec sh -c 'read -r size && script=$(head -c "$size") && echo accelci-ready && eval "$script"'"""
_GROUPS = 'for path; do stat -L -c %g -- "$path" 2>/dev/null || echo -; done'
_DIAL = "unset DOCKER_CONTEXT; DOCKER_HOST=$1 exec docker system dial-stdio"  # as `docker --host ssh://` does


def _is_open(route: Path) -> bool:
    """An engine that is slow to answer was still reached."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_PING_SECONDS)
        try:
            probe.connect(str(route))
            probe.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            return bool(probe.recv(1))
        except OSError as error:
            return isinstance(error, TimeoutError)


class SshHost(Host):
    """Owns the connections to one machine. Once one is lost, this object stays lost: a new one may log in again."""

    remote = True

    def __init__(self, address: str) -> None:
        """Raises ValueError."""
        self.address = address
        self._parts = ssh_address(address)
        self.name = address if self._parts.name == socket.gethostname() else self._parts.name
        self._connections: list[Connection] = []
        self._relays: list[Relay] = []
        self._routes: dict[str, str] = {}
        self._lock, self._routing = threading.Lock(), threading.Lock()
        self._lost: str | None = None
        self.refused = False  # it is lost since a key was not accepted
        atexit.register(self._lose, "accelci is ending")

    def _lose(self, why: str) -> HostLost:
        self._lost = self._lost or why
        for connection in self._connections:
            connection.close()
        for relay in self._relays:
            relay.close()
        return HostLost(self._lost)

    def give_up(self, why: str) -> HostLost:
        return self._lose(f"{self.name} was lost: {why}")

    def _unreachable(self, why: object) -> HostLost:
        self.refused |= isinstance(why, LoginRefused)
        return self._lose(f"{self.name} cannot be reached: {why}. `ssh` must log in there without asking anything.")

    def _watch(self, connection: Connection) -> None:
        self.give_up(connection.wait())

    def _connection_with_room(self, most: int) -> Connection:
        if self._lost:
            raise HostLost(self._lost)
        for connection in self._connections:
            if connection.open_sessions < most:
                return connection
        try:
            connection = Connection(self._parts)
        except OSError as error:
            if self._connections or isinstance(error, LoginDropped):
                raise LoginDropped(error) from None
            raise self._unreachable(error) from None
        self._connections.append(connection)
        threading.Thread(target=self._watch, args=[connection], daemon=True).start()
        if self._lost:
            raise self._lose(self._lost)
        return connection

    def shell(self, script: str, args: Sequence[str], *, lasting: bool = False) -> "subprocess.Popen[bytes]":
        command = f"exec {shlex.join(['sh', '-c', script, 'accelci-lock', *args])} 2>&1".encode(errors="replace")
        deadline = time.monotonic() + LOGIN_SECONDS
        for delay in _LOGIN_DELAYS:
            time.sleep(delay)
            try:
                return self._start(command, _LASTING_SESSIONS if lasting else _SESSIONS)
            except LoginDropped as dropped:
                why = str(dropped)
            if time.monotonic() > deadline:
                break
        if self._lost or not self._connections:
            raise self._unreachable(why)
        raise MachineError(f"{self.name} takes no further login: {why}. See MaxStartups in its sshd_config.")

    def _start(self, command: bytes, most_sessions: int) -> "subprocess.Popen[bytes]":
        with tempfile.TemporaryFile() as errors:
            with self._lock:
                session = self._connection_with_room(most_sessions).session(_START, errors)
            assert session.stdin
            with contextlib.suppress(BrokenPipeError):
                session.stdin.write(b"%d\n%s" % (len(command), command))
            try:
                if any(line.endswith(_READY) for line in lines_of(session, LOGIN_SECONDS)):
                    return session
                session.communicate(timeout=LOGIN_SECONDS)
            except subprocess.TimeoutExpired:
                raise self.give_up(f"its login shell did not start `sh` in {LOGIN_SECONDS} s") from None
            failure = failure_in(errors, "it did not start `sh`")
        raise failure if isinstance(failure, LoginDropped) else self._unreachable(failure)

    def _ask(self, script: str, args: Sequence[str] = ()) -> str:
        status, output = self.call(script, args)
        if status:
            self.check()
            raise MachineError(f"{self.name} needs sh and coreutils, but said: {output.strip()[-500:]}")
        return output

    def check(self) -> None:
        try:
            self.call(":")
        except MachineError as error:
            raise self.give_up(str(error)) from None

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        groups = self._ask(_GROUPS, paths).split() if paths else []
        return {path: int(group) for path, group in zip(paths, groups, strict=True) if group.isdigit()}

    @cached_property
    def _facts(self) -> list[str]:
        return self._ask(f"unset OMP_NUM_THREADS OMP_THREAD_LIMIT; nproc && {ASK_FOR_ENGINE}").split("\n")

    def cores(self) -> int:
        return int(self._facts[0])

    def engine_address(self) -> str:
        if self._parts.socket:
            return f"unix://{self._parts.socket}"
        return self._facts[1] if "://" in self._facts[1] else DEFAULT_ENGINE

    def route_to(self, engine: str) -> str:
        if not is_local(engine):
            raise MachineError(f"`docker` uses {engine} on {self.name}, but the engine must be beside the cards.")
        with self._routing:
            if engine not in self._routes:
                self.check()
                self._routes[engine] = f"unix://{self._forward(engine) or self._relay(engine)}"
            return self._routes[engine]

    def _forward(self, engine: str) -> Path | None:
        """This is quicker than a relay, which starts a program there for each connection."""
        scheme, _, target = engine.rstrip("/").partition("://")
        target += ":2375" if scheme == "tcp" and ":" not in target else ""
        with contextlib.suppress(OSError):
            if _is_open(route := self._connections[0].forward(target)):
                return route
        return None

    def _relay(self, engine: str) -> Path:
        with contextlib.suppress(NoAnswer):  # the engine's own requests have limits, and will name it
            status, said = self.call(f"{_DIAL} </dev/null", [engine], _PING_SECONDS)
            if status:
                self.check()
                raise MachineError(
                    f"the Docker engine at {engine} on {self.name} cannot be reached, either through a forwarded "
                    f"socket or with `docker system dial-stdio`: {' '.join(said.split())[-300:].rstrip('.')}. "
                    "Try `docker info` in an SSH command there."
                )
        route = self._connections[0].folder / f"relay-{len(self._relays)}"
        try:
            self._relays.append(Relay(route, partial(self.shell, f"{_DIAL} 2>/dev/null", [engine], lasting=True)))
        except OSError as error:
            raise self.give_up(f"cannot listen at {route}: {error.strerror}") from None
        return route

    @property
    def processes(self) -> lease_processes.Processes:
        return lease_processes.RemoteProcesses(self._ask)
