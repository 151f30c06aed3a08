"""Finds the Python file behind each of Paddle's CTest entries, and reads without importing it what it derives from."""

from __future__ import annotations

import ast
import functools
import os
from typing import Iterator

from .lane import Lane, job_spec
from .wire import Message

# Each starts two trainers, on cards 0 and 1.
_COLLECTIVE_BASES = {
    "CommunicationTestDistBase",
    "TestDistBase",
    "TestMultipleAccelerators",
    "TestMultipleCustomDevices",
    "TestMultipleGpus",
    "TestMultipleXpus",
}


def _find(module: str, folders: tuple[str, ...]) -> str | None:
    name = module if module.endswith(".py") else module.replace(".", "/") + ".py"
    return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None)


@functools.lru_cache(maxsize=None)
def _outline(file: str) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The bases of each class, and the full name of whatever is imported."""
    try:
        with open(file, "rb") as source:
            nodes = list(_statements(ast.parse(source.read())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return {}, {}  # running it will say what is wrong
    classes = {node.name: [*map(_dotted, node.bases)] for node in nodes if isinstance(node, ast.ClassDef)}
    imports = {}
    for node in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            module = getattr(node, "module", None)
            imports.update({n.asname or n.name: f"{module}.{n.name}" if module else n.name for n in node.names})
    return classes, imports


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _dotted(node: ast.expr) -> str:
    return f"{_dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _is_collective(file: str, folders: tuple[str, ...]) -> bool:
    queue = [(file, name) for name in _outline(file)[0]]
    for where, name in queue:
        classes, imports = _outline(where)
        for base in classes.get(name, ()):
            head, dot, rest = base.partition(".")
            module, _, parent = (imports.get(head, head) + dot + rest).rpartition(".")
            if parent in _COLLECTIVE_BASES:
                return True
            home = _find(module, (os.path.dirname(where), *folders)) if module else where
            if home and (home, parent) not in queue:
                queue.append((home, parent))
    return False


def _examine(entry: Message) -> bool:
    folders = tuple(entry["folders"])
    return any(_is_collective(file, folders) for file in {_find(each, folders) for each in entry["modules"]} if file)


def main() -> None:
    Lane(own_output=False).send({"collective": [name for name, entry in job_spec().items() if _examine(entry)]})
