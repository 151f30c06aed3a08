"""Lets a listing on a narrow lease count the devices of a wider one, so that it finds the widest tests too.

It changes only what Python is told. The driver still shows the process its own cards, and no other.
"""

from __future__ import annotations

import builtins
import functools
import os
import re
import sys
from typing import Any, Callable

_NO_SUCH_CARD = 1000  # a driver ends its list at such an id, in case a child is given the variable
_COUNTERS = (
    *((f"torch.{name}", "device_count") for name in ("accelerator", "cuda", "mlu", "npu")),
    ("torch_mlu.mlu", "device_count"),
    ("torch_npu.npu", "device_count"),
    ("paddle.base.core", "get_cuda_device_count"),
    ("paddle.base.core", "get_custom_device_count"),
    ("paddle.device", "device_count"),
    ("paddle.device.cuda", "device_count"),
    ("mindspore.hal", "device_count"),
    ("jax", "device_count"),
    ("jax", "local_device_count"),
)
# A framework opens each card that it counts. Its helpers for tests only choose tests by the count.
_FRAMEWORK = re.compile(r"(?:torch|torch_mlu|torch_npu|paddle|mindspore|jax)(?:$|\.(?!testing))")
_LEAVES_PYTHON = ("subprocess.Popen", "os.system", "os.listdir", "os.scandir")
_ASKS_DRIVER = r"device_count"
_ASKS_CONTAINER = r"npu-smi|cnmon|nvidia-smi|'/dev/?'"  # these show a container only its own cards


class FullWidth:
    """Owns one process's answers to how many devices there are, and notes a question that it could not answer."""

    def __init__(self, width: int, variables: list[str], sees_host: bool) -> None:
        """`variables` are those that list the lease's cards."""
        self.unanswered: str | None = None
        self._width, self._held = width, int(os.environ["ACCELCI_DEVICE_COUNT"])
        self._asks = re.compile(_ASKS_DRIVER if sees_host else f"{_ASKS_DRIVER}|{_ASKS_CONTAINER}")
        more = [str(_NO_SUCH_CARD + n) for n in range(width - self._held)]
        shown = {name: ",".join([os.environ[name], *more]) for name in variables if os.environ.get(name)}
        for name, value in {**shown, "ACCELCI_DEVICE_COUNT": str(width)}.items():
            os.environ._data[os.fsencode(name)] = os.fsencode(value)  # type: ignore[attr-defined]  # not `putenv`
        self._import, builtins.__import__ = builtins.__import__, self._import_and_answer
        sys.addaudithook(self._note_question)

    def _import_and_answer(self, *args: Any, **options: Any) -> Any:
        imported = self._import(*args, **options)
        for module, name in _COUNTERS:
            names = vars(sys.modules[module]) if sys.modules.get(module) else {}
            if name in names and not hasattr(names[name], "at_full_width"):
                names[name] = self._answering(names[name])
        return imported

    def _answering(self, count: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(count)
        def answer(*args: Any, **options: Any) -> int:
            found, asker = count(*args, **options), sys._getframe(1).f_globals.get("__name__", "")
            return self._width if found == self._held and not _FRAMEWORK.match(asker) else found

        vars(answer).update(at_full_width=True, cache_clear=getattr(count, "cache_clear", None))
        return answer

    def _note_question(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _LEAVES_PYTHON and (found := self._asks.search(repr(args[:2]))):
            self.unanswered = found[0].strip("'")
