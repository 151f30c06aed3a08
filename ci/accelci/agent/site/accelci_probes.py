"""Puts a probe at the start of each function of the project, as it is imported.

A probe reads one attribute of the built-in `__accelci__`, and drops it. A trace function would slow the frameworks'
own code, displace coverage.py's, and miss the native threads in which PyTorch runs a backward pass.
"""

from __future__ import annotations

import builtins
import sys
from _frozen_importlib_external import (  # type: ignore[import-not-found,unused-ignore]
    SourceFileLoader,
    cache_from_source,
)

TYPE_CHECKING = False  # importing `typing` would double the start of a small process
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, Callable

__builtins__ = dict(vars(builtins))  # type: ignore[assignment]  # a test may mock them while a probe fires

PROBES = "__accelci__"
CACHE_TAG = "accelci1"
_IS_FUNCTION = 1  # CO_OPTIMIZED, which the body of a class lacks
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def read_probe(name: str) -> tuple[str, int]:
    """Its file and its function's first line."""
    line, _, path = name[1:].partition("_")
    return bytes.fromhex(path).decode(errors="surrogateescape"), int(line)


def has_probes(code: CodeType) -> bool:
    return PROBES in code.co_names or any(has_probes(each) for each in code.co_consts if type(each) is type(code))


def unprobed_names(code: CodeType) -> set[str]:
    """Those that its lambdas and comprehensions use, which have no probe of their own."""
    found: set[str] = set()
    for each in code.co_consts:
        if type(each) is type(code) and PROBES not in each.co_names:
            found.update(each.co_names if each.co_flags & _IS_FUNCTION else (), unprobed_names(each))
    return found


def lambda_names(code: CodeType) -> set[str]:
    """Those that its lambdas use. A lambda may be called long after the function that made it."""
    inner = (each for each in code.co_consts if type(each) is type(code) and PROBES not in each.co_names)
    return {
        name
        for each in inner
        for name in ((*each.co_names, *unprobed_names(each)) if each.co_name == "<lambda>" else lambda_names(each))
    }


def takes_probes(source: bytes) -> bool:
    """Numba compiles bytecode, and refuses a probe's `except`."""
    return b"numba" not in source


def add_probes(tree: Any, path: str) -> None:
    import _ast as ast

    suffix, nodes = path.encode(errors="surrogateescape").hex(), [tree]
    for node in nodes:  # grows as it goes
        for block in _BLOCKS:
            nodes += getattr(node, block, ())
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            first = getattr(node.body[0], "value", None) if isinstance(node.body[0], ast.Expr) else None
            at = int(isinstance(first, ast.Constant) and isinstance(first.value, str))
            # On a line that runs next anyway, so that coverage and debuggers see the same lines.
            line = node.body[min(at, len(node.body) - 1)].lineno
            place: Any = {"lineno": line, "end_lineno": line, "col_offset": 0, "end_col_offset": 0}
            read = ast.Attribute(ast.Name(PROBES, ast.Load(), **place), f"f{node.lineno}_{suffix}", ast.Load(), **place)
            # The name is gone as Python exits, and where a function is pickled to a process that does not record.
            missing = ast.ExceptHandler(ast.Name("NameError", ast.Load(), **place), None, [ast.Pass(**place)], **place)
            node.body.insert(at, ast.Try([ast.Expr(read, **place)], [missing], [], [], **place))


def probe_imports(name_of: Callable[[str], str]) -> None:
    """`name_of` gives a file's path in the source, or nothing for one that is not the project's."""
    plain = SourceFileLoader.get_code

    def get_code(loader: Any, module: str) -> Any:
        code = None
        if type(loader) is SourceFileLoader and (name := name_of(loader.path)):
            try:  # noqa: SIM105
                code = _with_probes(loader, name)
            except Exception:  # Python's own loader says what is wrong
                pass
        return code or plain(loader, module)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment,unused-ignore]


def _with_probes(loader: Any, name: str) -> Any:
    import _imp
    import marshal

    source = loader.get_data(loader.path)
    if not takes_probes(source):
        return None
    key = _imp.source_hash(0, source + f"\0{loader.path}\0{name}".encode(errors="surrogateescape"))
    cache = cache_from_source(loader.path, optimization=f"{CACHE_TAG}o{sys.flags.optimize}")
    try:
        if (stored := loader.get_data(cache)).startswith(key):
            return marshal.loads(stored[len(key) :])
    except OSError:
        pass
    import _ast

    tree: Any = compile(source, loader.path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    add_probes(tree, name)
    code = compile(tree, loader.path, "exec", dont_inherit=True)
    if not sys.dont_write_bytecode:
        loader.set_data(cache, key + marshal.dumps(code))
    return code
