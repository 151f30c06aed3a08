"""What a test needs of the machine."""

import os

import pytest


def require(condition, reason):
    """Skips unless the condition holds. With ACCELCI_TEST_STRICT=1 everything should be there, so it fails."""
    __tracebackhide__ = True
    if condition:
        return
    if os.environ.get("ACCELCI_TEST_STRICT") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
