"""Which tests must share a process, by the project's `--dist` and by what its plugins let tests declare."""

from __future__ import annotations

from typing import Iterator

import pytest

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "last", "second_to_last", "third_to_last")
_MARKS = {  # by the plugin that acts on them
    "pytest_order": ("order",),
    "pytest_ordering": ("run", *_ORDINALS),
    "pytest_dependency": ("dependency",),
    "pytest_depends": ("depends",),
}


def _active_marks(config: pytest.Config) -> set[str]:
    packages = {str(getattr(plugin, "__name__", "")).partition(".")[0] for plugin in config.pluginmanager.get_plugins()}
    return {name for package, names in _MARKS.items() if package in packages for name in names}


def _gives_position(mark: pytest.Mark) -> bool:
    """Among all the tests, or beside one in a file that may have no mark of its own."""
    if mark.name in ("dependency", "depends"):
        return False
    return bool(mark.args or mark.name in _ORDINALS or {"index", "order"} & {*mark.kwargs} or "::" in str(mark.kwargs))


def _reaches_other_files(mark: pytest.Mark) -> bool:
    return mark.kwargs.get("scope") in ("session", "package") or mark.name == "depends" or _gives_position(mark)


class Groups:
    """Owns the groups of one collection. Each has a name, and its tests run in the order of the collection."""

    def __init__(self, config: pytest.Config, items: list[pytest.Item], dist: str) -> None:
        self._config, self._items, self._dist = config, items, dist
        names = _active_marks(config)
        marked = [(item, mark) for item in items if names for mark in item.iter_markers() if mark.name in names]
        self._marks, self._marked_files = [mark for _, mark in marked], {item.path for item, _ in marked}
        self._across_files = any(map(_reaches_other_files, self._marks))
        self._merged: dict[str, str] = {}
        keys = {item: [*self._keys(item)] for item in items} if marked or dist != "no" else {}
        for first, *others in filter(None, keys.values()):
            self._merged.update((self._root(other), self._root(first)) for other in others)
        self.names = {item: self._root(found[0]) for item, found in keys.items() if found}

    def _root(self, key: str) -> str:
        while self._merged.get(key, key) != key:
            key = self._merged[key]
        return key

    def _keys(self, item: pytest.Item) -> Iterator[str]:
        """A test that others name need not have a mark, so its whole file counts."""
        if item.path in self._marked_files:
            yield "tests that declare an order" if self._across_files else str(item.path)
        if self._dist == "loadfile":
            yield str(item.path)
        elif self._dist == "loadscope":
            yield item.nodeid.partition("[")[0].rpartition("::")[0] or item.nodeid
        elif self._dist == "loadgroup":
            for mark in item.iter_markers("xdist_group"):
                yield f"xdist_group {mark.args[0] if mark.args else mark.kwargs.get('name', 'default')}"

    def why_plain(self) -> str | None:
        """What would not work, if these tests were spread over workers."""
        option = self._config.option
        if any(map(_gives_position, self._marks)):
            return "order"
        if self._config.pluginmanager.has_plugin("pytest-benchmark"):
            off = (option.benchmark_disable and not option.benchmark_enable) or option.benchmark_skip
            if not off and any("benchmark" in getattr(item, "fixturenames", ()) for item in self._items):
                return "benchmarks"
        return None
