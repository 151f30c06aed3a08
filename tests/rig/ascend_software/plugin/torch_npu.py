"""A stand-in for torch_npu. It opens chips through `ascend_driver.py`, and has torch compute on the CPU.

Like the real one, it cannot be imported without the driver's library on the loader's path, or without CANN, and
torch imports it by itself. The import opens no chip.
(Ascend/pytorch: `torch_npu/__init__.py`, `torch_npu/npu/__init__.py`; vllm-project/vllm-ascend issue 1440)
"""

import functools
import json
import os
import re
import socket
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch
import torch.distributed

__version__ = "2.13.0"
_folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
_folders = [folder for folder in _folders if (folder / "libascend_hal.so").exists()]
if not _folders:
    raise ImportError("libascend_hal.so: cannot open shared object file: No such file or directory")
if "ASCEND_HOME_PATH" not in os.environ:
    raise ImportError("libhccl.so: cannot open shared object file: No such file or directory")


@functools.cache
def _connection():
    driver = socket.socket(socket.AF_UNIX)
    driver.connect(str(_folders[0] / "hal.sock"))
    return driver.makefile("rw")


def _call(*request):
    print(json.dumps(request), file=_connection(), flush=True)
    answer = json.loads(_connection().readline())
    if "error" in answer:
        raise RuntimeError(answer["error"])
    return answer["result"]


@functools.cache
def _nodes():
    return _call("open", os.environ.get("ASCEND_RT_VISIBLE_DEVICES"))


def _use(index):
    if index >= len(_nodes()):
        raise RuntimeError(f"device {index} is not valid, error code is 107001")
    _call("use", _nodes()[index])
    return _nodes()[index]


def _set_device(index):
    _use(index)
    npu.current = index


def _properties(index):
    gigabytes = 64 if _nodes()[index] < 100 else int(re.findall(r"\d+", os.environ.get("ASCEND_VNPU_SPECS", "16"))[-1])
    return SimpleNamespace(total_memory=gigabytes << 30)


def _on_cpu(make):
    @functools.wraps(make)
    def made(*args, device=None, **options):
        kind, _, index = str(device).partition(":")
        if kind == "npu":
            _use(int(index or npu.current))
        return make(*args, device="cpu" if kind == "npu" else device, **options)

    return made


def _to(tensor, *args, **options):
    return tensor if args and str(args[0]).startswith("npu") else _move(tensor, *args, **options)


def _init_process_group(backend, *args, start=torch.distributed.init_process_group, **options):
    if backend == "hccl":
        _call("listen", _use(npu.current), os.environ.get("HCCL_NPU_SOCKET_PORT_RANGE"))
    return start("gloo" if backend == "hccl" else backend, *args, **options)


def _autoload():
    """What torch calls, once it has imported this module."""


if hasattr(torch, "utils"):  # the real one
    torch.utils.rename_privateuse1_backend("npu")
    _move, torch.Tensor.to = torch.Tensor.to, _to
npu = torch.npu = sys.modules["torch.npu"] = ModuleType("torch.npu")
npu.current, npu.set_device, npu.get_device_properties = 0, _set_device, _properties
npu.device_count = lambda: len(_nodes())
npu.is_available = lambda: bool(_nodes())
torch.distributed.init_process_group = _init_process_group
for _name in ("empty", "full", "ones", "zeros"):
    if hasattr(torch, _name):
        setattr(torch, _name, _on_cpu(getattr(torch, _name)))
