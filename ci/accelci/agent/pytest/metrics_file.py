"""What a test has written to the file that ACCELCI_METRICS names, and what pytest-benchmark has measured of it."""

from __future__ import annotations

import contextlib
import json
import os
import posix  # which a test's mocks of `open` and `os` do not reach
from typing import Any

import pytest

from ..wire import METRICS_BYTES, METRICS_VARIABLE


class MetricsFile:
    """Owns one process's file. The next test may start at once, so only this process knows whose lines are whose."""

    def __init__(self) -> None:
        self._path = os.environ[METRICS_VARIABLE] = f"{os.environ[METRICS_VARIABLE]}-{os.getpid()}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Any:
        yield
        measured = getattr(getattr(item, "funcargs", {}).get("benchmark"), "stats", None)
        if hasattr(measured, "as_dict") and measured:
            entry = measured.as_dict(include_data=False)
            line = json.dumps(
                {"benchmarks": [{key: entry[key] for key in ("name", "stats", "extra_info")}]}, default=str
            )
            handle = posix.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            posix.write(handle, f"\n{line}\n".encode())
            posix.close(handle)

    def take(self, left_out: list[list[str]]) -> list[list[str]]:
        """As properties. The file stays, since a fixture may keep it open.

        `left_out` are the properties that the attempt has no room for. They may be metrics all the same.
        """
        data = b""
        with contextlib.suppress(OSError):
            handle = posix.open(self._path, os.O_RDWR)
            data = posix.read(handle, METRICS_BYTES + 1).lstrip(b"\0")
            posix.ftruncate(handle, 0)
            posix.close(handle)
        recorded = "\n".join(json.dumps({"name": name, "value": value}) for name, value in left_out).encode()
        too_much = f"more than {METRICS_BYTES >> 20} MiB of values".encode()
        texts = (too_much if len(each) > METRICS_BYTES else each for each in (data, recorded) if each)
        return [[METRICS_VARIABLE, each.decode(json.detect_encoding(each), "replace")] for each in texts]
