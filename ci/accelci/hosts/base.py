"""A machine that owns cards, and the one that accelci itself runs on."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from typing import Protocol

from accelci.agent.wire import Message
from accelci.config.notations import is_local
from accelci.errors import MachineError, ToolMissing
from accelci.hosts import lease_processes
from accelci.vendors.base import Machine

DEFAULT_ENGINE = "unix:///var/run/docker.sock"
TOOL_SECONDS = 20
# `timeout` ends the tool even if we are killed.
_TOOL = 'command -v "$2" >/dev/null || { echo missing; exit; }; echo found; exec timeout -s KILL "$@" </dev/null'
_FINGERPRINT = """for path; do
  if [ -d "$path" ]; then LC_ALL=C TZ=UTC ls -nRA --full-time "$path/" | head -n 5000 | cksum
  elif [ -f "$path" ]; then stat -L -c %s "$path"; head -c 16777216 "$path" | cksum
  elif [ -e "$path" ]; then echo there; else echo missing; fi
done 2>/dev/null"""


class HostLost(MachineError):
    """It cannot be reached, and this process will not try again."""


class Host(Machine, Protocol):
    """Runs commands on one machine, and knows the way to its Docker engine."""

    name: str
    address: str  # from which `registry.host_at` makes it again
    remote: bool

    def shell(self, script: str, args: Sequence[str]) -> "subprocess.Popen[bytes]":
        """Starts `sh` there, out of reach of the terminal's signals, with pipes for its input and output."""

    @property
    def processes(self) -> lease_processes.Processes: ...

    def end_processes(self, tag: str, note: Message, *, ours: bool) -> str | None:
        """Ends what a lease left behind. Returns what would not end, if anything."""
        return lease_processes.end(tag, note, ours=ours, processes=self.processes)

    def check(self) -> None:
        """Raises HostLost unless it answers."""

    def engine_address(self) -> str:
        """Of its Docker engine, as its own processes know it."""

    def route_to(self, engine: str) -> str:
        """The address at which this process reaches an engine there."""

    def _call(self, script: str, args: Sequence[str] = (), seconds: float | None = None) -> tuple[int, str]:
        shell = self.shell(script, args)
        try:
            output = shell.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(shell.pid, signal.SIGKILL)  # not awaited: in a stuck driver it cannot die
            raise
        return shell.returncode, output.decode(errors="replace")

    def fingerprint(self, paths: Sequence[str]) -> str:
        """A text that changes when one of these files or folders does, or comes or goes."""
        return self._call(_FINGERPRINT, paths)[1]

    def run_tool(self, argv: Sequence[str]) -> str:
        command = " ".join(argv)
        try:
            status, said = self._call(_TOOL, [str(TOOL_SECONDS + 1), *argv], TOOL_SECONDS)
        except subprocess.TimeoutExpired:
            advice = "The driver may be stuck: see `dmesg`."
            raise MachineError(f"`{command}` gave no answer in {TOOL_SECONDS} s on {self.name}. {advice}") from None
        found, _, output = said.partition("\n")
        if status:
            self.check()
            words = " ".join(output.split())[-500:]
            raise MachineError(f"`{command}` exited with {status} on {self.name}: {words}. Try it there by hand.")
        if found == "missing":
            advice = "Install the vendor's driver, or add its folder to PATH."
            raise ToolMissing(f"{argv[0]} is not on the PATH of {self.name}. {advice}")
        return output


class LocalHost(Host):
    """The `Host` that starts its commands as child processes."""

    remote = False

    def __init__(self, engine: str | None = None) -> None:
        self.name = socket.gethostname()
        engine = engine or os.environ.get("DOCKER_HOST", "")
        self.address = engine if is_local(engine) else DEFAULT_ENGINE

    def check(self) -> None:
        """It is there as long as we are."""

    def engine_address(self) -> str:
        return self.address

    def route_to(self, engine: str) -> str:
        return engine

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        return {path: os.stat(path).st_gid for path in paths if os.path.exists(path)}

    def cores(self) -> int:
        return len(os.sched_getaffinity(0))

    def shell(self, script: str, args: Sequence[str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            ["/bin/sh", "-c", script, "accelci-lock", *args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )

    @property
    def processes(self) -> lease_processes.Processes:
        return lease_processes.LocalProcesses()
