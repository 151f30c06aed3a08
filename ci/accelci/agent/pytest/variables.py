"""Which of the variables that a controller has set its workers inherit.

Under pytest-xdist that is all of them. But this controller sees no card, so a conftest may have set `DEVICE=cpu` or
`TRITON_INTERPRET=1` in it, and tests that inherit those would pass without their card.
"""

from __future__ import annotations

import ast
import functools
import linecache
import os
import re
import sys
import traceback
from typing import Any

_NEVER = ("COV_CORE_", "COVERAGE_", "PYTEST_VERSION", "PYTEST_XDIST_")
_DRAWN = re.compile(r"[0-9a-f]{6,}|\d{4,}|/tmp\w{8}")  # such as a port, a time, a UUID or a temporary folder
_CONTROLLER_HOOK = re.compile(r"pytest_(configure_node|testnode|xdist_)")
_ROLE = re.compile(r"worker(?!s|_count)|slave|xdist|controller|(is|on)_?(master|main|primary)|'master'", re.IGNORECASE)


class SetVariables:
    """Owns the record of where this process has set each variable."""

    def __init__(self) -> None:
        self._before = dict(os.environ)
        self._stacks: dict[str, list[tuple[str, str, int]]] = {}  # by variable: function, file and line
        self._lacks_cards = os.environ.get("ACCELCI_VENDOR", "cpu") != "cpu"
        if self._lacks_cards:
            sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv":
            stack = self._stacks[os.fsdecode(arguments[0])] = []
            for frame, line in traceback.walk_stack(sys._getframe(1)):
                if str(frame.f_globals.get("__name__")).startswith(("_pytest.", "pluggy.")):
                    break
                stack.append((frame.f_code.co_name, frame.f_code.co_filename, line))

    def inherited(self) -> dict[str, tuple[str | None, str]]:
        """Each with its value before. A worker runs the same conftests, and so sets the others for itself."""
        changed = {name: value for name, value in os.environ.items() if self._before.get(name) != value}
        return {
            name: (self._before.get(name), value)
            for name, value in changed.items()
            if not name.startswith(_NEVER) and (not self._lacks_cards or self._is_for_all(name, value))
        }

    def _is_for_all(self, name: str, value: str) -> bool:
        made = os.path.isabs(value) and os.path.exists(value)
        places = self._stacks.get(name, ())
        code = "".join(line for file in {file for _, file, _ in places} for line in linecache.getlines(file))
        drawn = {*_DRAWN.findall(value)} - {*_DRAWN.findall(code)}  # a constant such as 1024 stands in the code
        return made or bool(drawn) or any(_only_in_controller(*place) for place in places)


@functools.lru_cache(maxsize=None)
def _only_in_controller(function: str, file: str, line: int) -> bool:
    """In a controller's hook, or under an `if` that asks for the process's role, or after such a one that returns."""
    if _CONTROLLER_HOOK.match(function):
        return True
    if not _ROLE.search(text := "".join(linecache.getlines(file))):
        return False
    try:
        module = ast.parse(text)
    except (SyntaxError, ValueError):
        return False
    roles = {  # the names that hold an answer
        name.id
        for node in ast.walk(module)
        if isinstance(node, ast.Assign) and _ROLE.search(ast.dump(node.value))
        for name in node.targets
        if isinstance(name, ast.Name)
    }
    around = [node for node in ast.walk(module) if isinstance(node, ast.stmt) and _spans(node, line)]
    earlier = [node for each in around for node in ast.iter_child_nodes(each) if _returns_before(node, line)]
    tests = [node.test for node in (*around, *earlier) if isinstance(node, ast.If)]
    return any(_ROLE.search(ast.dump(t)) or roles & {getattr(n, "id", "") for n in ast.walk(t)} for t in tests)


def _spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _returns_before(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.If) and node.lineno < line and isinstance(node.body[-1], ast.Return)
