"""What the frameworks call each vendor's device and collective library."""

import os
from typing import NamedTuple, Optional


class Vendor(NamedTuple):
    name: str
    collectives: str
    torch_device: str
    torch_plugin: Optional[str]
    paddle_device: str
    paddle_backend: str


VENDORS = {
    "cpu": Vendor("cpu", "gloo", "cpu", None, "cpu", "gloo"),
    "ascend": Vendor("ascend", "hccl", "npu", "torch_npu", "npu", "xccl"),
    "mlu": Vendor("mlu", "cncl", "mlu", "torch_mlu", "mlu", "xccl"),
    "nvidia": Vendor("nvidia", "nccl", "cuda", None, "gpu", "nccl"),
}


def leased_vendor() -> Vendor:
    # There is no default: an accelerator runner must never pass on its CPU.
    name = os.environ.get("ACCELCI_VENDOR")
    if name not in VENDORS:
        raise RuntimeError(f"ACCELCI_VENDOR must be one of {', '.join(VENDORS)}, and is {name!r}")
    return VENDORS[name]
