import math
from types import SimpleNamespace

import pytest

from accelci.suites.pytest.reported import timeout_of


@pytest.mark.parametrize(
    ("seconds", "flags", "suites", "limit"),
    [
        (5, "marked", 100, 5),
        (900, "marked", 100, 900),
        (0, "marked", 100, math.inf),
        (5, "marked enforced", 100, 35),  # pytest-timeout strikes first
        (5, "marked enforced body_only", 100, 105),
        (900, "enforced", 100, 100),
        (900, "enforced", None, 930),
        (5, "enforced", None, 600),
    ],
)
def test_limit(seconds, flags, suites, limit):
    own = {"seconds": seconds, **{flag: flag in flags for flag in ("marked", "enforced", "body_only")}}
    assert timeout_of({"timeout": own}, SimpleNamespace(timeout=suites)) == limit
