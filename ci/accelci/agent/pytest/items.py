"""What accelci needs to know of a collected test."""

from __future__ import annotations

from typing import Any

import pytest

from ..wire import Message

# The key in a test's stash for what a preset's plugin has read from it. pytest 6 must get far enough to be refused.
CONVENTIONS: Any = object()


def _marked_width(item: pytest.Item) -> int | str | None:
    marks = [mark for node, mark in item.iter_markers_with_node("devices") if node is item]
    # A parameter's mark comes after the function's, and is the more specific.
    mark = marks[-1] if marks else item.get_closest_marker("devices")
    if mark is None:
        return None
    values = [*mark.args, *mark.kwargs.values()]
    width: Any = values[0] if len(values) == 1 else None
    if width == "all" or (type(width) is int and width >= 0):
        return width  # type: ignore[no-any-return]
    raise ValueError(f"the `devices` mark takes one whole number, 0 or more, or 'all', not {values!r}")


def _xdist_group(item: pytest.Item) -> str | None:
    mark = item.get_closest_marker("xdist_group")
    return mark and f"xdist_group {mark.args[0] if mark.args else mark.kwargs.get('name', 'default')}"


def describe(item: pytest.Item) -> Message:
    """`width` is missing or None where the suite's holds; tests of one `group` must share a process."""
    found: Message = {"file": str(item.path), **item.stash.get(CONVENTIONS, {})}
    try:
        marked = {"width": _marked_width(item), "group": _xdist_group(item)}
    except ValueError as error:
        return {**found, "fault": str(error)}
    return {**found, **{key: value for key, value in marked.items() if value is not None}}


def by_id(items: list[pytest.Item]) -> dict[str, pytest.Item]:
    """Files outside pytest's rootdir can share ids. They are numbered by path, since a plugin may shuffle them."""
    named: dict[str, pytest.Item] = {}
    for item in sorted(items, key=lambda item: str(item.path)):
        name = item.nodeid.encode("utf-8", "backslashreplace").decode()
        if getattr(item.config.option, "loadgroup", False) and _xdist_group(item):
            name = name.rpartition("@")[0]  # xdist's own suffix
        unique, count = name, 1
        while unique in named:
            count += 1
            unique = f"{name} #{count}"
        named[unique] = item
    names = {item: name for name, item in named.items()}
    return {names[item]: item for item in items}
