"""The machine that accelci itself runs on."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence

from accelci.agent.wire import Message
from accelci.config.notations import is_local
from accelci.errors import MachineError
from accelci.hosts import lease_processes
from accelci.hosts.base import DEFAULT_ENGINE, TOOL_SECONDS, tool_failed, tool_missing, tool_stuck


class LocalHost:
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

    def run_tool(self, argv: Sequence[str]) -> str:
        if not shutil.which(argv[0]):
            raise tool_missing(self.name, argv)
        try:
            tool = subprocess.Popen(
                ["timeout", "--signal=KILL", str(TOOL_SECONDS + 1), *argv],  # it must end even if we are killed
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise MachineError(f"`{' '.join(argv)}` cannot be run on {self.name}: {error.strerror}") from None
        try:
            output = tool.communicate(timeout=TOOL_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(tool.pid, signal.SIGKILL)  # not awaited: in a stuck driver it cannot die
            raise tool_stuck(self.name, argv) from None
        if tool.returncode:
            raise tool_failed(self.name, argv, tool.returncode, output)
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
        return lease_processes.end(tag, note, ours=ours)
