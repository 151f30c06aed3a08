"""Tells `accelci watch --stacks` where each test of a live run is."""

import contextlib
import os
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait

from accelci.agent.wire import Message
from accelci.dispatch.executor.worker import WorkerRun
from accelci.masking.mask import MASK
from accelci.results.folder import socket_of
from accelci.suites.endings import read_hang

_PATIENCE_SECONDS = 15.0


def serve_stacks(run_id: str, workers: Callable[[], Iterable[WorkerRun]]) -> None:
    """Until the process ends. Only the run's user and root get an answer."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_of(run_id))
        listener.listen()
        while True:
            connection, _ = listener.accept()
            with contextlib.suppress(OSError), connection:
                _, user, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if user in (0, os.geteuid()):
                    text = "\n\n".join(_stacks_of(workers())) or "No test is running at this moment."
                    connection.settimeout(_PATIENCE_SECONDS)
                    connection.sendall(MASK.text(text).encode())


def _of_tests(processes: Iterable[Message]) -> list[Message]:
    """Without the process that only starts a suite's `workers`."""
    return [process for process in processes if not process["command"].endswith("/accelci_agent pytest.side_by_side")]


def _stacks_of(workers: Iterable[WorkerRun]) -> Iterator[str]:
    asked = [*filter(None, (worker.sample_stacks() for worker in workers))]
    wait([answer for _, answer in asked], _PATIENCE_SECONDS)
    for what, answer in sorted(asked, key=lambda pair: pair[0]):
        stacks = read_hang(_of_tests(answer.result()), 0).stacks if answer.done() else "Its worker gave no answer."
        yield f"{what}\n{stacks or 'It has no Python process that can tell.'}"
