"""Preset `deepspeed`. What it reads from the tests is in the agent's `presets/deepspeed_plugin.py`."""

import hashlib
import math
import os
from dataclasses import replace
from functools import cached_property

from accelci.agent.wire import Message
from accelci.suites.base import DEFAULT_TIMEOUT, Test
from accelci.suites.pytest.kind import Pytest

_ACCELERATORS = {"cpu": "cpu", "ascend": "npu", "mlu": "mlu", "nvidia": "cuda"}
_CARD_FILTERS = {"ascend": "ASCEND_RT_VISIBLE_DEVICES", "mlu": "MLU_VISIBLE_DEVICES"}
_OP_SOURCES = ("csrc", "op_builder")


class DeepSpeed(Pytest):
    """pytest, with DeepSpeed's world sizes as widths, and the variables that its harness reads."""

    plugin = "deepspeed_plugin"
    start_up = "deepspeed_site"

    def test_of(self, test_id: str, found: Message) -> Test:
        test = super().test_of(test_id, found)
        return replace(test, stages=tuple(found.get("sizes", ())), alone=found.get("alone", False))

    def environment(self, base: dict[str, str], width: int) -> dict[str, str]:
        env = {
            "DS_ACCELERATOR": _ACCELERATORS[self.vendor],
            "LOCAL_SIZE": str(max(width, 1)),  # without it, the CPU accelerator counts NUMA nodes
            # Ours must strike first: DeepSpeed's takes no stacks, and then waits on the stuck ranks.
            "DS_UNITTEST_TIMEOUT": str(math.ceil(self.suite.timeout or DEFAULT_TIMEOUT) + 60),
        }
        if self.vendor in _CARD_FILTERS:
            # Unless this is set, the harness counts the cards itself: it cannot on MLU, and asks npu-smi on Ascend.
            # A pod has no filter, since it sees only its own cards.
            env["CUDA_VISIBLE_DEVICES"] = base.get(_CARD_FILTERS[self.vendor], ",".join(map(str, range(width))))
        if cache := base.get("ACCELCI_CACHE"):
            env["TORCH_EXTENSIONS_DIR"] = f"{cache}/torch_extensions/{self.vendor}-{self._ops_digest}"
        return env

    @cached_property
    def _ops_digest(self) -> str:
        """ninja goes by file times, which say nothing of whether a cached op is this commit's."""
        digest = hashlib.sha256(os.fsencode(self.suite.source))
        for file in sorted(file for folder in _OP_SOURCES for file in (self.suite.source / folder).rglob("*")):
            if file.suffix != ".pyc" and file.is_file() and os.access(file, os.R_OK):
                digest.update(os.fsencode(file) + hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()[:12]
