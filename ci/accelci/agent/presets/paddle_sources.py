"""Finds the Python file behind each of Paddle's CTest entries, and reads without importing it what it derives from."""

from __future__ import annotations

import ast
import functools
import os
from typing import Iterator, NamedTuple

from ..connection import AgentConnection, job_spec
from ..wire import Message

# Each starts two trainers, on cards 0 and 1.
_COLLECTIVE_BASES = {
    "CommunicationTestDistBase",
    "TestDistBase",
    "TestMultipleAccelerators",
    "TestMultipleCustomDevices",
    "TestMultipleGpus",
    "TestMultipleXpus",
}


class _Outline(NamedTuple):
    """The classes and imports of one Python file."""

    bases: dict[str, list[str]]  # by class, or by another name that the file gives to one
    imports: dict[str, str]  # the full name of whatever is imported
    starred: list[str]  # the modules of `from ... import *`


def _find(module: str, folders: tuple[str, ...]) -> str | None:
    """The first folder is the one that a relative name starts from."""
    names = [module]
    if not module.endswith(".py"):
        absolute = module.lstrip(".")
        path = os.path.join(*[".."] * (len(module) - len(absolute) - 1), *absolute.split("."))
        names = [f"{path}.py", os.path.join(path, "__init__.py")]
    files = (os.path.join(folder, name) for folder in folders for name in names)
    return next(map(os.path.normpath, filter(os.path.isfile, files)), None)


@functools.lru_cache(maxsize=None)
def _outline(file: str) -> _Outline:
    outline = _Outline({}, {}, [])
    try:
        with open(file, "rb") as source:
            top = ast.parse(source.read())
        nodes = list(_statements(top))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return outline  # running it will say what is wrong
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            outline.bases.setdefault(node.name, []).extend(map(_dotted, node.bases))
        elif isinstance(node, ast.Import):
            outline.imports.update({each.asname or each.name: each.name for each in node.names})
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            outline.imports.update({each.asname or each.name: prefix + each.name for each in node.names})
            if node.names[0].name == "*":
                outline.starred.append(_split(prefix)[0])
    for node in top.body:
        if isinstance(node, ast.Assign) and _dotted(node.value):
            outline.bases.setdefault(_dotted(node.targets[0]), []).append(_dotted(node.value))
    return outline


def _split(name: str) -> tuple[str, str]:
    """Into its module, with the dots of a relative one, and its last part."""
    module, dot, last = name.rpartition(".")
    return module if module.strip(".") else module + dot, last


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _dotted(node: ast.expr) -> str:
    return f"{_dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _is_collective(file: str, folders: tuple[str, ...]) -> bool:
    queue = [(file, base) for bases in _outline(file).bases.values() for base in bases]
    seen = set(queue)
    for where, name in queue:
        outline, near = _outline(where), (os.path.dirname(where), *folders)
        head, dot, rest = name.partition(".")
        module, last = _split(outline.imports.get(head, head) + dot + rest)
        if last in _COLLECTIVE_BASES:
            return True
        leads: list[tuple[str | None, str]] = [(where, base) for base in outline.bases.get(name, ())]
        if module:
            leads.append((_find(module, near), last))
        if head not in outline.bases and head not in outline.imports:
            leads += [(_find(starred, near), name) for starred in outline.starred]
        fresh = {(home, wanted) for home, wanted in leads if home} - seen
        seen |= fresh
        queue += fresh
    return False


def _examine(entry: Message) -> bool:
    folders = tuple(entry["folders"])
    return any(_is_collective(file, folders) for file in {_find(each, folders) for each in entry["modules"]} if file)


def main() -> None:
    AgentConnection().send({"collective": [name for name, entry in job_spec().items() if _examine(entry)]})
