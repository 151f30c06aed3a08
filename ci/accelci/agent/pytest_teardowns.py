"""Tells when a fixture that outlives one test is being torn down, since the process may not live to say so after."""

from __future__ import annotations

from typing import Any, Callable

import pytest
from _pytest.fixtures import FixtureDef


def announce_shared_teardowns(config: pytest.Config, announce: Callable[[int], None]) -> None:
    """With 1 as each begins, and -1 if it ends well. pytest's hooks would cost every fixture of every test."""
    finish = FixtureDef.finish

    def announced(self: Any, request: Any) -> None:
        __tracebackhide__ = True
        if request.scope == "function" or self.cached_result is None or request.config is not config:
            finish(self, request)
        else:
            announce(1)
            finish(self, request)
            announce(-1)

    FixtureDef.finish = announced  # type: ignore[method-assign]
