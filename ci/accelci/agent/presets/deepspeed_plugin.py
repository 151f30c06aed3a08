"""The pytest plugin of the preset `deepspeed`: the conventions of DeepSpeed's tests/unit/common.py."""

from __future__ import annotations

import inspect
import os
from typing import Any, Generator

import pytest

from ..pytest.records import CONVENTIONS, timeout_of
from ..wire import Message
from . import removed_afterwards

_PORTS = 16
_NO_LIMIT_SECONDS = 7 * 86_400
_ALONE = ("sequential", "seq_inference")


def _own_ports() -> range:
    """The lease's, or under `workers` this process's share of them."""
    index, count = map(int, os.environ.get("ACCELCI_PROCESS", "0/1").split("/"))
    share = max(1, _PORTS // count)
    first = int(os.environ["MASTER_PORT"]) + index * share % _PORTS
    return range(first, first + share)


# On import, which is before any conftest. deepspeed_site hands these out, in the ranks too.
_ports = _own_ports()
os.environ["ACCELCI_DEEPSPEED_PORTS"] = " ".join(map(str, _ports))


def _sizes(size: object) -> list[int] | None:
    sizes: Any = size if isinstance(size, (list, tuple, range)) else [size]
    return list(sizes) if sizes and all(isinstance(each, int) and each > 0 for each in sizes) else None


def _checked(size: object) -> list[int]:
    sizes = _sizes(size)
    if sizes is None:
        raise ValueError(f"its world_size must be a number of ranks or a list of them, not {size!r}")
    return sizes


def _own_sizes(item: pytest.Function) -> list[int] | None:
    """None where only running a fixture would tell."""
    for mark in getattr(item.function, "pytestmark", ()):
        if mark.name == "world_size":
            return _checked(mark.args[0] if mark.args else None)
    if "world_size" in inspect.getfullargspec(item.function).args and "world_size" in item.fixturenames:
        return _sizes(item.callspec.params.get("world_size")) if hasattr(item, "callspec") else None
    return _checked(getattr(item.cls, "world_size", 2))


def _conventions(item: pytest.Function) -> Message:
    fixtures = [fixture.func for overrides in item._fixtureinfo.name2fixturedefs.values() for fixture in overrides]
    distributed = [each for each in fixtures if getattr(each, "is_dist_fixture", False)]
    widths = [max(_checked(getattr(each, "world_size", 2))) for each in distributed]
    found: Message = {"alone": any(map(item.get_closest_marker, _ALONE)), "width": max(widths, default=None)}
    if getattr(item.cls, "is_dist_test", False):
        own = _own_sizes(item)
        found["width"] = "all" if own is None else max([*own, *widths])
        if own and len(own) > 1 and not item.get_closest_marker("devices"):
            found["sizes"] = [max([size, *widths]) for size in own]
    if _reuses_ranks(item):
        found["group"] = f"reuse_dist_env {item.parent and item.parent.nodeid}"
    return found


def _reuses_ranks(item: pytest.Item) -> bool:
    reuses = getattr(getattr(item, "cls", None), "reuse_dist_env", False)
    return bool(reuses) and os.environ.get("DS_DISABLE_REUSE_DIST_ENV") != "1"


def _outlast_mark(item: pytest.Function) -> None:
    """The harness's own limit must not cut a longer `timeout` mark short."""
    own, harness = timeout_of(item), item.cls
    if own and getattr(harness, "exec_timeout", None):
        harness.exec_timeout = max(harness.exec_timeout, (own["seconds"] or _NO_LIMIT_SECONDS) + 60)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if isinstance(item, pytest.Function):
            _outlast_mark(item)
            try:
                item.stash[CONVENTIONS] = _conventions(item)
            except ValueError as error:
                item.stash[CONVENTIONS] = {"fault": str(error)}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, Any, None]:
    # The buffers are named by user and port, and the ports are ours alone.
    with removed_afterwards([f"/dev/shm/deepspeed_allreduce_buffer_{os.getuid()}_*_{port}_*" for port in _ports]):
        yield
        if _reuses_ranks(item) and (nextitem is None or nextitem.parent is not item.parent):
            # DeepSpeed keeps the ranks for the whole session, and at its end closes them but keeps their pool.
            pools = getattr(getattr(item, "cls", None), "_pool_cache", {})
            while pools:
                pools.popitem()[1].terminate()
