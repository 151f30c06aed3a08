"""Connects the user's terminal to a shell on each node of a test on several hosts."""

import contextlib
import math
import os
import select
import shutil
import sys
import threading
import time

from accelci.cli.shell_session import INTERACTIVE, attach, raw_terminal
from accelci.protocol.client import AgentClient, Exit
from accelci.suites.base import LeaseContext, in_shell

_NEXT_NODE = b"\x1d"  # Ctrl-]
_GRACE_SECONDS = 2.0  # for the others, once a command has failed on one node
_MOST_UNSEEN = 1 << 20


class NodeShells:
    """Owns which node has the keyboard, and when all must end. Each node's thread calls `attach`.

    On a terminal, the user sees one node's shell at a time. A command runs on all nodes, and each line names its node.
    """

    def __init__(self, command: str | None) -> None:
        self._command = command
        self._terminal = not command and os.isatty(0) and os.isatty(1)
        self._shown = 0
        self._status = 0  # of the node that ended the others
        self._ends_at = math.inf
        self._writing = threading.Lock()

    def attach(self, context: LeaseContext) -> int:
        """Returns the exit status."""
        if context.node_count == 1:
            return attach(context, self._command)
        prompt = r"accelci node $ACCELCI_NODE_RANK [$ACCELCI_DEVICES] \w \$ "
        env = {"TERM": os.environ.get("TERM", "dumb"), "PS1": prompt} if self._terminal else {}
        argv = in_shell(self._command) if self._command else INTERACTIVE
        context.spawn(argv, env=env, interactive="terminal" if self._terminal else "pipes")
        if not self._terminal:
            ended = self._relay_lines(context.agent, context.node_rank)
        elif context.node_rank:
            ended = self._relay_terminal(context)
        else:
            print("Each node has a shell. Ctrl-] goes to the next, and `exit` ends all.", file=sys.stderr, flush=True)
            with raw_terminal():
                ended = self._relay_terminal(context)
        if not ended:
            context.agent.kill()
        return self._status

    def _relay_lines(self, agent: AgentClient, rank: int) -> bool:
        """Only the first node gets the input. Returns whether its shell has ended by itself."""
        inputs, rest = [0] * (rank == 0), b""
        if not inputs:
            agent.send({"op": "input"}, b"")
        while time.monotonic() < self._ends_at:
            if select.select(inputs, [], [], 0)[0]:
                typed = os.read(0, 1024)
                agent.send({"op": "input"}, typed)
                inputs = inputs if typed else []
            if received := agent.receive(time.monotonic() + 0.01):
                *lines, rest = (rest + received.output).split(b"\n")
                lines += [rest] if rest and isinstance(received, Exit) else []
                self._write(b"".join(b"[node %d] %b\n" % (rank, line) for line in lines))
                if isinstance(received, Exit):
                    if received.status:
                        self._end_all(received, _GRACE_SECONDS)
                    return True
        return False

    def _relay_terminal(self, context: LeaseContext) -> bool:
        """What a node prints while another is shown waits for its turn."""
        agent, rank, size, unseen = context.agent, context.node_rank, os.terminal_size((0, 0)), b""
        while time.monotonic() < self._ends_at:
            if size != (size := shutil.get_terminal_size()):
                agent.send({"op": "resize", "rows": size.lines, "columns": size.columns})
            if self._shown == rank and select.select([0], [], [], 0)[0]:
                typed, switch, _ = os.read(0, 1024).partition(_NEXT_NODE)
                if typed or not switch:
                    agent.send({"op": "input"}, typed)
                if switch:
                    self._write(b"\r\n[node %d]\r\n" % ((rank + 1) % context.node_count))
                    self._shown = (rank + 1) % context.node_count
            if received := agent.receive(time.monotonic() + 0.01):
                unseen = (unseen + received.output)[-_MOST_UNSEEN:]
            if self._shown == rank:
                self._write(unseen)
                unseen = b""
            if isinstance(received, Exit):
                self._end_all(received, 0)
                return True
        return False

    def _end_all(self, ended: Exit, seconds: float) -> None:
        if self._ends_at == math.inf:
            status = ended.status or 0
            self._status, self._ends_at = 128 - status if status < 0 else status, time.monotonic() + seconds

    def _write(self, output: bytes) -> None:
        with self._writing, contextlib.suppress(OSError):
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
