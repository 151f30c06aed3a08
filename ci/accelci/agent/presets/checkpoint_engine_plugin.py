"""The pytest plugin of the preset `checkpoint-engine`."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any, Generator

import pytest

from ..pytest.records import CONVENTIONS
from . import removed_afterwards

_SCRATCH = ("/dev/shm/checkpoint_engine_tests", "/tmp/checkpoint_engine_tests")


def _uses_p2p(item: pytest.Item) -> bool:
    """An update that names ranks goes from peer to peer; one that names none is a broadcast."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("test_name") == "test_no_error" or any(params.get("rank_list") or ())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.get_closest_marker("gpu"):
            item.stash[CONVENTIONS] = {"gpu": True, "lacks_p2p": _uses_p2p(item) and not find_spec("mooncake")}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    if not item.get_closest_marker("gpu"):
        yield
        return
    # A test that fails leaves gigabytes there, in a folder that the next user could not write to.
    with removed_afterwards([folder for folder in _SCRATCH if not os.path.lexists(folder)]):
        yield
