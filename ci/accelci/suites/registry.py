"""From a suite's settings to the code that runs it."""

from collections.abc import Sequence

from accelci.config.settings import Suite
from accelci.suites.base import Kind
from accelci.suites.command import Command
from accelci.suites.pytest.kind import Pytest

_KINDS: dict[str, type[Kind]] = {"pytest": Pytest, "command": Command}


def kind_of(name: str, suite: Suite, vendor: str, changed: Sequence[str]) -> Kind:
    return _KINDS[suite.preset or suite.kind](name=name, suite=suite, vendor=vendor, changed=changed)
