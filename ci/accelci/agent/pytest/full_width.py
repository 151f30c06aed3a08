"""Lets a listing on a narrow lease count the devices of a wider one, so that it finds the widest tests too.

It changes only what Python is told. The driver still shows the process its own cards, and no other.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import mmap
import os
import re
import sys
from multiprocessing.process import BaseProcess
from typing import Any, Callable, Iterator

from .callers import FRAMEWORK, called_by_framework, called_by_project, in_framework, is_framework, is_of_project

_NO_SUCH_CARD = 1000  # a driver ends its list at such an id, in case a child is given the variable
_COUNTERS = (
    *((f"torch.{name}", "device_count") for name in ("accelerator", "cuda", "mlu", "npu")),
    ("torch._C", "_cuda_getDeviceCount"),
    ("torch_npu._C", "_npu_getDeviceCount"),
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
_LISTERS = (  # what these return cannot be made up
    ("jax", "devices"),
    ("jax", "local_devices"),
    ("paddle.device", "get_available_device"),
    ("paddle.device", "get_available_custom_device"),
    ("acl.rt", "get_device_count"),
    ("cupy.cuda.runtime", "getDeviceCount"),
    ("tensorflow._api.v2.config", "list_physical_devices"),
)
_OF_ONE_CARD = tuple(  # a project may try these on a card, to see whether that is there
    (module, name)
    for module in ("torch.cuda", "torch.mlu", "torch.npu", "torch_mlu.mlu", "torch_npu.npu")
    for name in ("get_device_capability", "get_device_name", "get_device_properties", "mem_get_info", "set_device")
)
# They do not tell what they did with a card that they opened, and that may have been a try.
_SILENT_FRAMEWORKS = ("paddle", "mindspore", "jax", "cupy", "tensorflow")
_COMMANDS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty")
# Packages run these as they load, and none knows of cards.
_HARMLESS = re.compile(
    r"(?:\S*/)?(?:git|uname|which|file|df|lscpu|ldconfig|ldd|ld|objdump|cc|c\+\+|gcc|g\+\+|nvcc|ninja|pkg-config|fc-list)"
    r"(?:\s[^;&|`$\n]*)?"
)
_ASKS_DRIVER = r"device_count"
_SCRIPT = re.compile(r"[\w./-]+\.(?:py|sh)\b")  # it may ask anything
_ASKS_TOOL = r"npu-smi|cnmon|nvidia-smi"  # in a container, it shows only that one's cards
_COUNTING_SYMBOLS = (b"GetDeviceCount", b"DeviceGetCount", b"device_count", b"VISIBLE_DEVICES")
_COUNTING_CALL = re.compile(r"(?i)count|_num|getenv")
_CARD_NODE = re.compile(r"/dev/?$|/dev/(?:davinci|nvidia|cambricon_dev)\d")


def _own_libraries() -> Iterator[str]:
    """The native code that is loaded, apart from that of Python, the frameworks and the system."""
    for name, module in [*sys.modules.items()]:
        file = str(vars(module).get("__file__")) if isinstance(module, type(os)) else ""
        if file.endswith(".so") and "/lib-dynload/" not in file and not FRAMEWORK.match(name):
            yield file
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        files = {line.rstrip("\n").split(None, 5)[-1] for line in maps if " r-xp " in line}
    yield from filter(is_of_project, files)


def _can_count(library: str) -> bool:
    with contextlib.suppress(OSError, ValueError), open(library, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return any(content.find(symbol) >= 0 for symbol in _COUNTING_SYMBOLS)
    return False


def _text_of_command(event: str, args: tuple[Any, ...]) -> str:
    """Empty for a fork."""
    command = args[0] if event == "os.system" else args[1] if args else ()
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, (str, bytes, os.PathLike)) else command)]
    return " ".join(words[2:] if words[:2] == ["/bin/sh", "-c"] else words)


class FullWidth:
    """Owns one process's answers to how many devices there are, and notes a question that it could not answer."""

    def __init__(self, width: int, variables: list[str], sees_host: bool) -> None:
        """`variables` are those that list the lease's cards."""
        self.unanswered: str | None = None
        self._unknown_call: str | None = None
        self._width, self._held = width, int(os.environ["ACCELCI_DEVICE_COUNT"])
        self._asks = re.compile(_ASKS_DRIVER if sees_host else f"{_ASKS_DRIVER}|{_ASKS_TOOL}")
        self._sees_host, self._stat = sees_host, os.stat
        if not sees_host:  # `os.path.exists` raises no audit event
            os.stat = self._noting_node
        more = [str(_NO_SUCH_CARD + n) for n in range(width - self._held)]
        shown = {name: ",".join([os.environ[name], *more]) for name in variables if os.environ.get(name)}
        for name, value in {**shown, "ACCELCI_DEVICE_COUNT": str(width)}.items():
            os.environ._data[os.fsencode(name)] = os.fsencode(value)  # type: ignore[attr-defined]  # not `putenv`
        self._start_child = BaseProcess.start
        BaseProcess.start = lambda process: self._noting_child(process)  # type: ignore[method-assign,assignment]
        self._import, builtins.__import__ = builtins.__import__, self._import_and_answer
        sys.addaudithook(self._note_question)

    def may_count(self, *, opened_a_card: bool) -> str | None:
        """What it has run or loaded that could count the devices unseen."""
        for name in ("torch.cuda", "torch.mlu", "torch.npu", "torch_npu.npu"):  # any use of a card may have been a try
            if getattr(sys.modules.get(name), "is_initialized", bool)():
                return name
        libraries = (os.path.basename(each) for each in _own_libraries() if _can_count(each))
        frameworks = (name for name in _SILENT_FRAMEWORKS if opened_a_card and name in sys.modules)
        return self._unknown_call or next(frameworks, None) or next(libraries, None)

    def _import_and_answer(self, *args: Any, **options: Any) -> Any:
        imported = self._import(*args, **options)
        for module, name in (*_COUNTERS, *_LISTERS, *_OF_ONE_CARD):
            names = vars(sys.modules[module]) if sys.modules.get(module) else {}
            if name in names and not hasattr(names[name], "at_full_width"):
                names[name] = self._answering(names[name], (module, name))
        return imported

    def _answering(self, count: Callable[..., Any], where: tuple[str, str]) -> Callable[..., Any]:
        @functools.wraps(count)
        def answer(*args: Any, **options: Any) -> Any:
            by_framework = is_framework(sys._getframe(1))
            try:
                found = count(*args, **options)
            except Exception:
                if where in _OF_ONE_CARD and not by_framework:
                    self.unanswered = ".".join(where)
                raise
            if by_framework or where in _OF_ONE_CARD:
                return found
            if where in _LISTERS:
                self.unanswered = ".".join(where)
                return found
            return self._width if found == self._held else found

        vars(answer).update(at_full_width=True, cache_clear=getattr(count, "cache_clear", None))
        return answer

    def _note_question(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _COMMANDS:
            command = _text_of_command(event, args)
            if found := self._asks.search(command) or (called_by_project() and _SCRIPT.search(command)):
                self.unanswered = found[0]
            elif not _HARMLESS.fullmatch(command.replace("2>&1", "")) and not called_by_framework():
                self._unknown_call = "a command"
        elif event == "ctypes.dlsym" and _COUNTING_CALL.search(str(args[1])) and not in_framework():
            self._unknown_call = str(args[1])
        elif event in ("os.listdir", "os.scandir") and not self._sees_host:
            self._note_node(args[0])

    def _noting_child(self, process: BaseProcess) -> None:
        if called_by_project():
            self.unanswered = "multiprocessing"
        elif not called_by_framework():
            self._unknown_call = "multiprocessing"
        self._start_child(process)

    def _noting_node(self, path: Any, *args: Any, **options: Any) -> os.stat_result:
        self._note_node(path)
        return self._stat(path, *args, **options)

    def _note_node(self, path: object) -> None:
        if isinstance(path, (str, os.PathLike)) and _CARD_NODE.match(str(path)):
            self.unanswered = str(path)
