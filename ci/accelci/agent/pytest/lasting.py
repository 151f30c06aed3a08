"""Finds what a test has left in the project's globals and in shared fixtures, as a cache does.

It keeps no reference to those objects, so none lives longer for it.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import gc
import logging
import sys
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Callable, Iterator

_MOST_OBJECTS = 2_000  # of one value, the nearest first
_NOT_FOLLOWED = (str, FunctionType, type, ModuleType, CodeType, FrameType, logging.Filterer)


def fingerprint(*values: object) -> int:
    """It changes where a value, or anything that one holds, comes to hold another object."""
    level: list[Any] = [*values]
    found: list[int] = []
    seen: set[int] = set()
    while level and len(found) < _MOST_OBJECTS:
        found.append(len(level))
        del level[_MOST_OBJECTS:]
        found += (ids := [*map(id, level)])
        new = [each for key, each in dict(zip(ids, level)).items() if key not in seen]
        seen.update(ids)
        level = gc.get_referents(*[each for each in new if not issubclass(type(each), _NOT_FOLLOWED)])
        for each in [each for each in new if type(each) is FunctionType]:  # without its globals
            level += [*(each.__closure__ or ()), *(each.__defaults__ or ()), *each.__dict__.values()]
    return hash(tuple(found))


class Globals:
    """Owns the latest fingerprint of each global of the project's modules."""

    def __init__(self, module_name: Callable[[str], str]) -> None:
        self._module_name = module_name
        self._looked_at: set[str] = set()
        self._paths: dict[str, str] = {}  # by module
        self._known: dict[tuple[str, str], int] = {}  # by module and name
        self._count = 0

    def add_new_modules(self) -> None:
        """As their import has left them."""
        for module, name, found in self._fingerprints(self._new_modules(), None):
            self._known[module, name] = found

    def changed(self, names: set[str]) -> Iterator[tuple[str, str, bool]]:
        """Among these names, each with its file and whether it is a function.

        All count as changed in a module that was not added.
        """
        new = self._new_modules()
        for module, name, found in (*self._fingerprints([*self._paths], names), *self._fingerprints(new, None)):
            if self._known.get((module, name)) != found and name in names:
                yield self._paths[module], name, type(_namespace(module).get(name)) is FunctionType
            self._known[module, name] = found

    def _new_modules(self) -> list[str]:
        if self._count == len(sys.modules):
            return []
        self._count, new = len(sys.modules), sys.modules.keys() - self._looked_at
        self._looked_at |= new
        paths = {module: self._module_name(str(_namespace(module).get("__file__"))) for module in new}
        self._paths.update((module, path) for module, path in paths.items() if path)
        return [module for module, path in paths.items() if path]

    def _fingerprints(self, modules: list[str], names: set[str] | None) -> Iterator[tuple[str, str, int]]:
        taken: dict[int, int] = {}  # many modules import one object
        for module in modules:
            namespace = _namespace(module)
            for name in [*namespace] if names is None else namespace.keys() & names:
                if str(name).startswith("__") or issubclass(type(value := namespace.get(name)), ModuleType):
                    continue
                if id(value) not in taken:
                    taken[id(value)] = fingerprint(value, *self._class_data(value))
                yield module, name, taken[id(value)]

    def _class_data(self, value: Any) -> list[object]:
        """Without what Python keeps there, and without the methods that can hold nothing."""
        bases = type.__getattribute__(value, "__mro__") if issubclass(type(value), type) else ()
        return [
            member
            for base in bases
            if vars(base).get("__module__") in self._paths
            for name, member in [*vars(base).items()]
            if not name.startswith(("__", "_abc_"))
            and (type(member) is not FunctionType or member.__defaults__ or member.__dict__)
        ]


def _namespace(module: str) -> dict[str, Any]:
    """A lazy module would load itself on a plain `vars`."""
    found = sys.modules.get(module)
    return vars(ModuleType)["__dict__"].__get__(found) if issubclass(type(found), ModuleType) else {}
