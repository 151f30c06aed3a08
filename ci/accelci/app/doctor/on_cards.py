"""The acceptance run's program: `on_cards.py REPORT WORK DEVICE PLUGIN BACKEND NODES`. It starts a rank on each device.

It runs with the tests' Python, which may be 3.8, and imports nothing of accelci. Its last line says why it failed.
"""

from __future__ import annotations

import glob
import importlib
import os
import subprocess
import sys
import time
from typing import Any

NO_FRAMEWORK = 70  # an exit status
HELD_MB = 512  # enough to show in the vendor's tool
_ELEMENTS = 1 << 16  # few enough for their sum to be exact
_RANK = "ACCELCI_ACCEPTANCE_RANK"


def expect(what: str, found: object, right: object) -> None:
    if found != right:
        raise ArithmeticError(f"{what} is {found}, not {right}")


def run_rank(rank: int, width: int, report: str, work: str, kind: str, plugin: str, backend: str, nodes: str) -> None:
    torch: Any = importlib.import_module("torch")
    importlib.import_module(plugin)
    device, memory = kind, None
    if kind != "cpu":
        cards = getattr(torch, kind)
        expect("the number of devices that torch sees", cards.device_count(), width)
        cards.set_device(rank)
        device, memory = f"{kind}:{rank}", cards.get_device_properties(rank).total_memory >> 20
    if nodes:
        expect(f"the number of {nodes}", len(glob.glob(nodes)), width)
    tensor = torch.full((_ELEMENTS,), rank + 1.0, device=device)
    expect("a sum", tensor.sum().item(), _ELEMENTS * (rank + 1))
    if work == "all-reduce":
        ranks: Any = importlib.import_module("torch.distributed")
        ranks.init_process_group(backend)
        ranks.all_reduce(tensor)
        for end in (tensor.min(), tensor.max()):
            expect("an element after the all-reduce", end.item(), width * (width + 1) // 2)
        ranks.destroy_process_group()
    if work == "hold" and kind != "cpu":
        tensor = torch.full((HELD_MB << 18,), 1.0, device=device)
    if rank == 0:
        write(report, str(memory))
    while work == "hold":
        expect("a held element", (tensor.min().item(), tensor.max().item()), (1, 1))
        time.sleep(0.2)


def write(path: str, text: str) -> None:
    with open(f"{path}.new", "w") as file:
        file.write(text)
    os.replace(f"{path}.new", path)


def main(report: str, *arguments: str) -> int:
    width = int(os.environ["ACCELCI_DEVICE_COUNT"])
    if _RANK in os.environ:
        try:
            run_rank(int(os.environ[_RANK]), width, report, *arguments)
        except Exception as error:
            sys.excepthook(*sys.exc_info())
            cause = error.__cause__ or error  # torch wraps the error of a backend that does not load
            write(f"{report}.{os.environ[_RANK]}", f"{type(cause).__name__}: {' '.join(str(cause).split())[:220]}")
            return NO_FRAMEWORK if isinstance(cause, ModuleNotFoundError) else 1
        return 0
    shared = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **os.environ, "WORLD_SIZE": str(width)}
    running = {
        rank: subprocess.Popen(
            [sys.executable, *sys.argv], env={**shared, **dict.fromkeys((_RANK, "RANK", "LOCAL_RANK"), str(rank))}
        )
        for rank in range(width)
    }
    while running:
        time.sleep(0.05)
        for rank in [rank for rank, process in running.items() if process.poll() is not None]:
            if status := running.pop(rank).returncode:
                for other in running.values():
                    other.kill()
                    other.wait()
                print(f"\nrank {rank}: {words_of(f'{report}.{rank}') or f'it ended with status {status}'}")
                return NO_FRAMEWORK if status == NO_FRAMEWORK else 1
    return 0


def words_of(path: str) -> str:
    """A framework prints as it exits, so a rank leaves its error in a file."""
    if not os.path.exists(path):
        return ""
    with open(path) as file:
        return file.read()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
