"""From a suite's settings to the code that runs it."""

from collections.abc import Sequence

from accelci.config.settings import Suite
from accelci.suites.base import Kind
from accelci.suites.command import Command
from accelci.suites.ctest.kind import CTest
from accelci.suites.presets.checkpoint_engine import CheckpointEngine
from accelci.suites.presets.deepspeed import DeepSpeed
from accelci.suites.presets.paddle import Paddle
from accelci.suites.pytest.kind import Pytest
from accelci.suites.torchrun import Torchrun

_KINDS: dict[str, type[Kind]] = {
    "pytest": Pytest,
    "ctest": CTest,
    "torchrun": Torchrun,
    "command": Command,
    "deepspeed": DeepSpeed,
    "paddle": Paddle,
    "checkpoint-engine": CheckpointEngine,
}


def kind_of(name: str, suite: Suite, vendor: str, changed: Sequence[str]) -> Kind:
    return _KINDS[suite.preset or suite.kind](name=name, suite=suite, vendor=vendor, changed=changed)
