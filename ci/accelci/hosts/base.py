"""A machine that owns cards, and the one that accelci itself runs on."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from accelci.agent.wire import Message
from accelci.config.notations import is_local
from accelci.errors import MachineError, ToolMissing, UsageError
from accelci.hosts import lease_processes
from accelci.hosts.docker_context import DEFAULT_ENGINE as DEFAULT_ENGINE
from accelci.hosts.docker_context import current_engine
from accelci.vendors.base import Machine

TOOL_SECONDS = 20
ANSWER_SECONDS = 30  # for a script of ours. The lock folder's may wait 20 s for its turn
_FINGERPRINT_SECONDS = 300  # the folders may be large, and on a network
# `timeout` ends the tool even if we are killed.
_TOOL = 'command -v "$2" >/dev/null || { echo missing; exit; }; echo found; exec timeout -s KILL "$@" </dev/null'
_FINGERPRINT = """for path; do
  if [ -d "$path" ]; then LC_ALL=C TZ=UTC ls -nRA --full-time "$path/" | head -n 5000 | cksum
  elif [ -f "$path" ]; then stat -L -c %s "$path"; head -c 16777216 "$path" | cksum
  elif [ -e "$path" ]; then echo there; else echo missing; fi
done 2>/dev/null"""


class HostLost(MachineError):
    """It cannot be reached, and all that this process had started there is cut off."""


class NoAnswer(MachineError):
    """A script on a host has not ended in time."""


def lines_of(process: "subprocess.Popen[bytes]", seconds: float) -> Iterator[bytes]:
    """Takes no more of its output than the lines that are asked for. Raises TimeoutExpired."""
    assert process.stdout
    deadline, line, output = time.monotonic() + seconds, b"", select.poll()
    output.register(process.stdout, select.POLLIN)
    while (left := deadline - time.monotonic()) > 0 and output.poll(1000 * left):
        byte = process.stdout.read(1)
        line += byte
        if byte in (b"\n", b""):
            yield line
            line = b""
        if not byte:
            return
    raise subprocess.TimeoutExpired(process.args, seconds)


def kill(process: "subprocess.Popen[bytes]") -> None:
    """It is not awaited: in a stuck driver or file system it cannot die."""
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


class Host(Machine, Protocol):
    """Runs commands on one machine, and knows the way to its Docker engine."""

    name: str
    address: str  # from which `registry.host_at` makes it again
    remote: bool

    def shell(self, script: str, args: Sequence[str], *, lasting: bool = False) -> "subprocess.Popen[bytes]":
        """Starts `sh` there, out of reach of the terminal's signals, with pipes for its input and output.

        A `lasting` one may stay for the whole run.
        """

    def give_up(self, why: str) -> MachineError:
        """For a host that is left in an unknown state. Cuts off all that this process has there, if it can."""
        return MachineError(why)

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

    def call(self, script: str, args: Sequence[str] = (), seconds: float | None = None) -> tuple[int, str]:
        """Returns the script's status and output. Raises NoAnswer."""
        shell, seconds = self.shell(script, args), seconds or ANSWER_SECONDS
        try:
            output = shell.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            kill(shell)
            raise NoAnswer(f"a command on {self.name} gave no answer in {seconds:g} s") from None
        return shell.returncode, output.decode(errors="replace")

    def fingerprint(self, paths: Sequence[str]) -> str:
        """A text that changes when one of these files or folders does, or comes or goes."""
        return self.call(_FINGERPRINT, paths, _FINGERPRINT_SECONDS)[1]

    def run_tool(self, argv: Sequence[str]) -> str:
        command = " ".join(argv)
        try:
            status, said = self.call(_TOOL, [str(TOOL_SECONDS + 1), *argv], TOOL_SECONDS)
        except NoAnswer:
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
        with contextlib.suppress(UsageError):  # it may need no engine
            engine = engine or current_engine()
        self.address = engine if engine and is_local(engine) else DEFAULT_ENGINE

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

    def shell(self, script: str, args: Sequence[str], *, lasting: bool = False) -> "subprocess.Popen[bytes]":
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
