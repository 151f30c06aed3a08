"""`--pdb`: the debugger's input comes from the user's terminal, through the agent."""

from __future__ import annotations

import io
import sys
from typing import Any

import pytest

from ..connection import AgentConnection


class _TerminalInput(io.TextIOBase):
    """Stands for standard input. Each line is asked of accelci, which first shows all that was printed."""

    def __init__(self, agent: AgentConnection) -> None:
        self._agent = agent

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        self._agent.send_with_output({"op": "input"})
        return str(self._agent.receive()["line"])


class Debugging:
    """A plugin that turns pytest's debugger on once the tests begin. A broken file would stop every worker's start."""

    def __init__(self, config: pytest.Config, agent: AgentConnection) -> None:
        self._config, self._agent = config, agent

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        from _pytest.debugging import PdbInvoke

        if not self._config.pluginmanager.has_plugin("pdbinvoke"):
            self._config.option.usepdb = True
            self._config.pluginmanager.register(PdbInvoke(), "pdbinvoke")
            stream: Any = _TerminalInput(self._agent)
            sys.stdin = stream
