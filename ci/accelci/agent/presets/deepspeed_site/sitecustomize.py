"""Loaded by every Python process of a `deepspeed` suite. It patches some modules, if and when they are imported."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from typing import Any, Iterator

# Each rank of each test imports these, and spends a sixth of that time searching what they keep for garbage.
_HEAVY = ("torch", "torch._dynamo", "torch._inductor.compile_fx", "torch_npu", "torch_mlu", "deepspeed")
_NEVER = 1 << 30


def _leased_port(*_: object, **__: object) -> str:
    import socket

    ports = os.environ["ACCELCI_DEEPSPEED_PORTS"].split()
    for port in ports:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as torch's store does
            probe.bind(("", int(port)))
            return port
    raise OSError(f"none of the lease's ports, {ports[0]} to {ports[-1]}, is free")


def _use_leased_ports(module: Any) -> None:
    """DeepSpeed takes the first free port from 29500, as does every other lease at that moment."""
    if hasattr(module, "get_master_port") and "ACCELCI_DEEPSPEED_PORTS" in os.environ:
        module.get_master_port = _leased_port


def _lock_builds_with_flock(module: Any) -> None:
    """torch's lock is a file that a killed build leaves behind, and that all later ones wait on for ever."""
    import fcntl

    def try_acquire(baton: Any) -> bool:
        baton.fd = os.open(f"{baton.lock_file_path}.flock", os.O_CREAT | os.O_RDWR, 0o666)
        fcntl.flock(baton.fd, fcntl.LOCK_EX)
        return True  # each builds in turn, which costs little once the work is done

    def release(baton: Any) -> None:
        fcntl.flock(baton.fd, fcntl.LOCK_UN)
        os.close(baton.fd)

    module.FileBaton.try_acquire, module.FileBaton.release = try_acquire, release


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(_NEVER)
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this makes every object old without a search
            gc.freeze()
            gc.unfreeze()
        if gc.get_threshold()[0] == _NEVER:
            gc.set_threshold(*before)


class _PatchFinder:
    """An import hook that gives the modules of interest a `_PatchingLoader`."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "torch.utils.file_baton":
            patch = _lock_builds_with_flock
        elif name.rpartition(".")[2] == "common":
            patch = _use_leased_ports
        elif name in _HEAVY:
            patch = None
        else:
            return None
        others = [finder for finder in sys.meta_path if finder is not _PatchFinder and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader, patch)  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    """Imports a module with garbage collection off, and then patches it."""

    def __init__(self, loader: Any, patch: Any) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        with _without_garbage_collection():
            self._loader.exec_module(module)
        if self._patch:
            self._patch(module)


sys.meta_path.insert(0, _PatchFinder)

_hidden = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if "/accelci_agent/" not in entry])
if _hidden and _hidden.loader:
    sys.modules["sitecustomize"] = module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules["sitecustomize"])
