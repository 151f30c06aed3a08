"""A machine that owns cards."""

import subprocess
from collections.abc import Sequence
from typing import Protocol

from accelci.agent.wire import Message
from accelci.errors import MachineError, ToolMissing
from accelci.vendors.base import Machine

DEFAULT_ENGINE = "unix:///var/run/docker.sock"
TOOL_SECONDS = 20


class HostLost(MachineError):
    """It cannot be reached, and this process will not try again."""


class Host(Machine, Protocol):
    """Runs commands on one machine, and knows the way to its Docker engine."""

    name: str
    address: str  # from which `registry.host_at` makes it again
    remote: bool

    def shell(self, script: str, args: Sequence[str]) -> "subprocess.Popen[bytes]":
        """Starts `sh` there, out of reach of the terminal's signals, with pipes for its input and output."""

    def end_processes(self, tag: str, note: Message, *, ours: bool) -> str | None:
        """Ends what a lease left behind. Returns what would not end, if anything."""

    def check(self) -> None:
        """Raises HostLost unless it answers."""

    def engine_address(self) -> str:
        """Of its Docker engine, as its own processes know it."""

    def route_to(self, engine: str) -> str:
        """The address at which this process reaches an engine there."""


def tool_missing(host: str, argv: Sequence[str]) -> ToolMissing:
    return ToolMissing(
        f"{argv[0]} is not on the PATH of {host}. Install the vendor's driver, or add its folder to PATH."
    )


def tool_stuck(host: str, argv: Sequence[str]) -> MachineError:
    return MachineError(
        f"`{' '.join(argv)}` gave no answer in {TOOL_SECONDS} s on {host}. The driver may be stuck: see `dmesg`."
    )


def tool_failed(host: str, argv: Sequence[str], status: int, output: str) -> MachineError:
    said = " ".join(output.split())[-500:]
    return MachineError(f"`{' '.join(argv)}` exited with {status} on {host}: {said}. Try it there by hand.")
