"""The machine that accelci itself runs on."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence

from accelci.agent.wire import Message
from accelci.errors import MachineError, ToolMissing
from accelci.hosts import strays

_TOOL_SECONDS = 20


class LocalHost:
    def __init__(self) -> None:
        self.name = socket.gethostname()

    def run_tool(self, argv: Sequence[str]) -> str:
        command = f"`{' '.join(argv)}`"
        if not shutil.which(argv[0]):
            raise ToolMissing(
                f"{argv[0]} is not on the PATH of {self.name}. Install the vendor's driver, or add its folder to PATH."
            )
        try:
            tool = subprocess.Popen(
                ["timeout", "--signal=KILL", str(_TOOL_SECONDS + 1), *argv],  # it must end even if we are killed
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise MachineError(f"{command} cannot be run on {self.name}: {error.strerror}") from None
        try:
            output = tool.communicate(timeout=_TOOL_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(tool.pid, signal.SIGKILL)  # not awaited: in a stuck driver it cannot die
            raise MachineError(
                f"{command} gave no answer in {_TOOL_SECONDS} s on {self.name}. The driver may be stuck: see `dmesg`."
            ) from None
        if tool.returncode:
            said = " ".join(output.split())[-500:]
            raise MachineError(f"{command} exited with {tool.returncode} on {self.name}: {said}. Try it there by hand.")
        return output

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

    def end_processes(self, tag: str, note: Message, *, ours: bool) -> str | None:
        return strays.end(tag, note, ours=ours)
