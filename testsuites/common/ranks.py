"""One process per device, kept between calls: starting a framework takes longer than most tests."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import time
import traceback
from multiprocessing.connection import Connection, wait
from typing import Any, Callable

CALL_SECONDS = 240


def widths(*counts: int) -> list[Any]:
    """The parameters of a fixture of `Ranks`. The tests of each stay on one worker, so its ranks start once."""
    import pytest  # which a rank itself does not need

    return [pytest.param(n, marks=[pytest.mark.devices(n), pytest.mark.xdist_group(f"ranks-{n}")]) for n in counts]


class OnRanks:
    """Stands for a module that only the ranks import, so that pytest's own process never loads a card's runtime."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name == "pytestmark":  # which pytest looks for as it collects
            raise AttributeError(name)
        return _Function(self._module, name)


class _Function:
    def __init__(self, module: str, name: str) -> None:
        self._module, self.__name__ = module, name

    def __call__(self, *arguments: object) -> Any:
        return getattr(importlib.import_module(self._module), self.__name__)(*arguments)


class RankError(Exception):
    """A rank raised, died or hung."""


def serve(pipe: Connection, rank: int, width: int) -> None:
    node, nodes = int(os.environ.get("ACCELCI_NODE_RANK", 0)), int(os.environ.get("ACCELCI_NODE_COUNT", 1))
    os.environ.update(RANK=str(node * width + rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(nodes * width))
    # A host's name need not resolve in a container. On several hosts, accelci has named the interface.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    while True:
        try:
            function, arguments = pipe.recv()
            pipe.send((function(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Ranks:
    """Starts on the first call, where each rank runs `prepare`, and starts afresh after a call that failed."""

    def __init__(self, width: int, prepare: Callable[[], object]) -> None:
        self.width = width
        self.prepare = prepare
        self.processes: list[multiprocessing.process.BaseProcess] = []
        self.pipes: list[Connection] = []

    def call(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """Runs a module-level function on every rank of this host at once, and returns the results in rank order."""
        try:
            if not self.processes:
                self._start()
                self._exchange(self.prepare, ())
            return self._exchange(function, arguments)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.join()
        self.processes, self.pipes = [], []

    def _start(self) -> None:
        leased = int(os.environ["ACCELCI_DEVICE_COUNT"])
        if leased < self.width:
            raise RankError(f"{self.width} ranks need as many devices, and the lease has {leased}")
        # A forked child cannot use a card that its parent has opened.
        context = multiprocessing.get_context("spawn")
        for rank in range(self.width):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs, rank, self.width), daemon=True)
            process.start()
            theirs.close()
            self.processes.append(process)
            self.pipes.append(ours)

    def _exchange(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> list[Any]:
        for pipe in self.pipes:
            pipe.send((function, arguments))
        results: dict[int, Any] = {}
        deadline = time.monotonic() + CALL_SECONDS
        while waiting := [rank for rank in range(self.width) if rank not in results]:
            ready = wait([self.pipes[rank] for rank in waiting], deadline - time.monotonic())
            if not ready:
                raise RankError(f"ranks {waiting} are still in {function.__name__} after {CALL_SECONDS} s")
            results.update({rank: self._receive(rank) for rank in waiting if self.pipes[rank] in ready})
        return [results[rank] for rank in range(self.width)]

    def _receive(self, rank: int) -> Any:
        try:
            result, failure = self.pipes[rank].recv()
        except (EOFError, ConnectionResetError):
            self.processes[rank].join()
            raise RankError(f"rank {rank} died with exit status {self.processes[rank].exitcode}") from None
        if failure:
            raise RankError(f"rank {rank} failed:\n{failure}")
        return result
