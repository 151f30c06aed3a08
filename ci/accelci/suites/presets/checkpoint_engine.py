"""Preset `checkpoint-engine`."""

import os
from collections.abc import Sequence
from dataclasses import replace

from accelci.agent.wire import Message
from accelci.model import Attempt
from accelci.suites.base import Test
from accelci.suites.pytest.kind import Pytest

_LOCK = "checkpoint-engine"  # for ports 25400 and 25401, and the two scratch folders
_NO_P2P = "it needs Mooncake's P2P transfer, and the package `mooncake` is not installed"


class CheckpointEngine(Pytest):
    """pytest, with the widths and the lock that checkpoint-engine's tests need."""

    plugin = "checkpoint_engine_plugin"

    def test_of(self, test_id: str, found: Message) -> Test:
        test, devices = super().test_of(test_id, found), self.suite.devices
        if not found.get("gpu"):
            return test
        if test.width is None:
            test = replace(test, width=devices if devices == "all" else max(devices, 2))
        skip = Attempt(outcome="skipped", message=_NO_P2P) if found["lacks_p2p"] else None
        return replace(test, locks=(_LOCK,), result=test.result or skip)

    def environment(self, base: dict[str, str], width: int) -> dict[str, str]:
        # The ranks start from a script in tests/, and would import an installed release instead of this commit.
        tops = (self.suite.root, *self.suite.root.parents)
        for top in (top for top in tops if top.is_relative_to(self.suite.source)):
            if (top / "checkpoint_engine").is_dir():
                return {"PYTHONPATH": os.pathsep.join(filter(None, [str(top), base.get("PYTHONPATH")]))}
        return {}

    def units(self, tests: Sequence[Test], leases: int) -> Sequence[Sequence[Test]]:
        # With `workers`, tests of one unit run side by side, where the lock would not keep them apart.
        return [*super().units([test for test in tests if not test.locks], leases), *([t] for t in tests if t.locks)]
