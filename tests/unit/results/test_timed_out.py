"""Only a test that ran until its limit tells how long it takes."""

import pytest

from support.runs import attempt


@pytest.mark.parametrize(
    ("message", "timed_out"),
    [
        ("timed out after 0.5 s: process 7 is in `wait`", True),
        ("Timeout", True),
        ("Failed: Timeout >3.0s", True),
        ("Failed: Timeout (>3.0s) from pytest-timeout.", True),
        ("TimeoutError", False),
        ("TimeoutError: no answer", False),
        ("Failed: Timeout is not set", False),
        ("timed out connecting", False),
    ],
)
def test_only_a_limit_is_a_timeout(message, timed_out):
    assert attempt("failed", message).timed_out is timed_out
