"""Finds what a test has left in objects that outlive it, as a cache does.

It keeps no reference to the values, so none lives longer for it.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import functools
import gc
import logging
import re
import sys
from contextvars import ContextVar
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Callable, Iterable, Iterator, Mapping, Tuple

_Place = Tuple[str, str, str]  # a module, one of its classes or none, and a name there

_MOST_OBJECTS = 2_000  # of one value, the nearest first
_NOT_FOLLOWED = (str, FunctionType, type, ModuleType, CodeType, FrameType, PurePath, logging.Filterer)
_BY_VALUE = {*map(id, (int, float, complex, str, bytes))}  # a new one often gets the address of the old
_ALWAYS_CHANGING = ("items", "modules", "environ")  # of the session, of `sys` and of `os`


def fingerprint(*values: object) -> int:
    """It changes where a value, or anything that one holds, comes to hold another object."""
    level: list[Any] = [*values]
    found: list[object] = []
    seen: set[int] = set()
    count = 0
    while level and count < _MOST_OBJECTS:
        found.append(len(level))
        count += len(level)
        del level[_MOST_OBJECTS:]
        found += (ids := [*map(id, level)])
        found += [each for each in level if id(type(each)) in _BY_VALUE]
        new = [each for key, each in dict(zip(ids, level)).items() if key not in seen]
        seen.update(ids)
        level = gc.get_referents(*[each for each in new if not issubclass(type(each), _NOT_FOLLOWED)])
        for each in [each for each in new if type(each) is FunctionType]:  # without its globals
            level += [*(each.__closure__ or ()), *(each.__defaults__ or ()), *each.__dict__.values()]
        level += [each.get(None) for each in new if type(each) is ContextVar]
    return hash(tuple(found))


class Globals:
    """Owns the latest fingerprint of each global of the project's modules, and of each attribute of their classes."""

    def __init__(self, module_name: Callable[[str], str]) -> None:
        self._module_name = module_name
        self._looked_at: set[str] = set()
        self._paths: dict[str, str] = {}  # by module
        self._classes: dict[str, list[str]] = {}  # the names of those that a module defines
        self._known: dict[_Place, int] = {}
        self._count = 0
        self._imported: dict[str, set[str]] = {}  # the other packages' modules, by the name that the project gives them
        self._attributes = Attributes()  # of those
        self._not_added: set[str] = set()

    def add_new_modules(self) -> None:
        """As their import has left them."""
        self._known.update(self._fingerprints(self._new_modules(), None))

    def add_other_packages(self) -> None:
        """Before a test. A process that runs none need not pay for them."""
        while self._not_added:
            self._attributes.add(module := self._not_added.pop(), _namespace(module))

    def changed(self, names: set[str]) -> Iterator[tuple[str, str, bool]]:
        """Among these names, each with its file and whether it is a `def`.

        All count as changed in a module that was not added.
        """
        new = self._new_modules()
        for place, found in (*self._fingerprints([*self._paths], names), *self._fingerprints(new, None)):
            module, owner, name = place
            if self._known.get(place) != found and name in names:
                if owner:
                    yield from ((path, _as_written(name), False) for path in self._files_of(_namespace(module)[owner]))
                else:
                    yield self._paths[module], name, _is_def(_namespace(module).get(name))
            self._known[place] = found

    def changed_in_other_packages(self, names: set[str]) -> Iterator[str]:
        for other in {other for name in self._imported.keys() & names for other in self._imported[name]}:
            yield from self._attributes.changed(other, _namespace(other), names)

    def _files_of(self, class_: type) -> set[str]:
        """The code of its bases and of its metaclass reaches its attributes too, through `self` or `cls`."""
        modules = (vars(each).get("__module__") for each in (*_bases(class_), *_bases(type(class_))))
        return {self._paths[module] for module in modules if module in self._paths}

    def _new_modules(self) -> list[str]:
        if self._count == len(sys.modules):
            return []
        self._count, new = len(sys.modules), sys.modules.keys() - self._looked_at
        self._looked_at |= new
        paths = {module: self._module_name(str(_namespace(module).get("__file__"))) for module in new}
        self._paths.update((module, path) for module, path in paths.items() if path)
        ours = [module for module, path in paths.items() if path]
        for module in ours:
            members = [*_namespace(module).items()]
            classes = (each for each in members if issubclass(type(each[1]), type))
            self._classes[module] = [name for name, each in classes if vars(each).get("__module__") == module]
            for name, value in (each for each in members if issubclass(type(each[1]), ModuleType)):
                if (other := str(_vars_of(value).get("__name__"))) not in self._paths:
                    self._imported.setdefault(name, set()).add(other)
                    self._not_added.add(other)
        return ours

    def _fingerprints(self, modules: list[str], names: set[str] | None) -> Iterator[tuple[_Place, int]]:
        taken: dict[int, int] = {}  # many modules import one object
        for module in modules:
            for owner, namespace in self._namespaces(module):
                for name in [*namespace] if names is None else namespace.keys() & names:
                    value = namespace.get(name)
                    if str(name)[:2] == str(name)[-2:] == "__" or issubclass(type(value), ModuleType):
                        continue
                    if owner and not _is_class_data(name, value):
                        continue
                    if id(value) not in taken:
                        taken[id(value)] = fingerprint(value, *self._class_data(value))
                    yield (module, owner, name), taken[id(value)]

    def _namespaces(self, module: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
        namespace = _namespace(module)
        yield "", namespace
        for name in self._classes[module]:
            if issubclass(type(class_ := namespace.get(name)), type):
                yield name, vars(class_)

    def _class_data(self, value: Any) -> list[object]:
        return [
            member
            for base in _bases(value)
            if vars(base).get("__module__") in self._paths
            for name, member in [*vars(base).items()]
            if _is_class_data(name, member)
        ]


class Attributes:
    """Owns the latest fingerprint of each attribute of shared objects that are not the project's."""

    def __init__(self) -> None:
        self._known: dict[object, dict[str, int]] = {}  # by a key for the object

    def add(self, key: object, namespace: dict[str, Any]) -> None:
        if key not in self._known:
            self._known[key] = dict(_attribute_fingerprints(namespace, [*namespace]))

    def changed(self, key: object, namespace: dict[str, Any], names: set[str]) -> Iterator[str]:
        """Among these names, if the object was added."""
        for name, found in _attribute_fingerprints(namespace, namespace.keys() & names if key in self._known else ()):
            if self._known[key].get(name) != found:
                self._known[key][name] = found
                yield name


def _attribute_fingerprints(namespace: dict[str, Any], names: Iterable[str]) -> Iterator[tuple[str, int]]:
    for name in names:
        value: Any = namespace.get(name)
        if _is_pytests(value) and type(value).__name__ == "Stash":
            stashed = (each for key, each in [*value._storage.items()] if id(key) not in _pytests_keys())
            yield name, fingerprint(*stashed)
        elif not (_is_pytests(value) or name in _ALWAYS_CHANGING or issubclass(type(value), ModuleType)):
            yield name, fingerprint(value)


def _is_pytests(value: object) -> bool:
    return str(getattr(type(value), "__module__", "")).startswith(("_pytest.", "pluggy."))


@functools.lru_cache(None)
def _pytests_keys() -> set[int]:
    """The ids of the keys under which pytest keeps its own values in a stash."""
    modules = (name for name in [*sys.modules] if name.startswith("_pytest."))
    return {id(each) for name in modules for each in _namespace(name).values() if type(each).__name__ == "StashKey"}


def _is_def(value: Any) -> bool:
    return type(value) is FunctionType and value.__name__ != "<lambda>"


def _bases(value: Any) -> tuple[type, ...]:
    """With itself, if it is a class."""
    return tuple(type.__getattribute__(value, "__mro__")) if issubclass(type(value), type) else ()


def _is_class_data(name: str, member: Any) -> bool:
    """Not what Python keeps there, nor a method that can hold nothing."""
    is_plain_method = type(member) is FunctionType and not (member.__defaults__ or member.__dict__)
    return not is_plain_method and not name.startswith(("__", "_abc_"))


def _as_written(attribute: str) -> str:
    """Python puts the class's name before a private one."""
    return re.sub(r"^_[A-Z]\w*?(?=__\w)", "", attribute)


def _namespace(module: str) -> dict[str, Any]:
    return _vars_of(sys.modules.get(module))


def _vars_of(module: object) -> dict[str, Any]:
    """A lazy module would load itself on a plain `vars`."""
    return vars(ModuleType)["__dict__"].__get__(module) if issubclass(type(module), ModuleType) else {}
