"""The names through which a piece of code may see a module's top level. Where in doubt, a name counts.

A plain name is one of its own module. The functions here spell the other kinds.
"""

import ast
import re
from collections.abc import Iterator, Sequence

ANY = "**"  # read by code that looks names up at run time
_LOOKS_UP = re.compile(
    r"globals|locals|eval|exec|import_module|__import__|__subclasses__|__globals__|f_globals|runpy|doctest|pkgutil"
    r"|get_type_hints|getmodule|entry_points"
)


def member(name: str) -> str:
    """Read by an attribute, an import or a text."""
    return f".{name}"


def whole(module: str) -> str:
    """Read by code that holds a module as a value, and so may take any name from it."""
    return f"{module}.*"


def tried(module: str) -> str:
    """Read by code that goes on where the module cannot be imported."""
    return f"{module}?"


def reads_of(nodes: Sequence[ast.AST]) -> frozenset[str]:
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute) and not node.attr.startswith("__")}
    # `sys.modules["a"]` says which.
    known = {node.value for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)}
    return frozenset(
        name for node in nodes for name in _reads(node, is_owner=node in owners) if name != ANY or node not in known
    )


def _reads(node: ast.AST, *, is_owner: bool) -> Iterator[str]:
    match node:
        case ast.Attribute(value=ast.Name(id="sys"), attr="modules") | ast.Call(func=ast.Name(id="vars"), args=[]):
            yield ANY
        case ast.Name(id=name, ctx=ast.Load() | ast.Del()) | ast.Attribute(attr=name):
            yield name if isinstance(node, ast.Name) else member(name)
            yield from () if is_owner else [whole(name)]
            # `model.eval()` is no lookup.
            yield from [ANY] if _LOOKS_UP.fullmatch(name) and (name != "eval" or isinstance(node, ast.Name)) else ()
        case ast.AugAssign(target=ast.Name(id=name)):
            yield name
        case ast.alias(name=name, asname=other):
            last = name.rpartition(".")[2]
            yield from [member(last), whole(last)] if other else [member(last)]
        case ast.ImportFrom(module=module, names=[ast.alias(name="*")]):
            yield whole(module.rpartition(".")[2]) if module else ANY
        case ast.Constant(value=str(text)) if re.fullmatch(r"[\w.:/]+", text):
            parts = re.split(r"[.:/]", text.removesuffix(".py"))
            yield from (*map(member, parts), whole(parts[-1]))
        case ast.Try(body=body, handlers=[_, *_]) | ast.With(body=body):
            for each in (part for statement in body for part in ast.walk(statement)):
                if isinstance(each, ast.Import | ast.ImportFrom):
                    names = (getattr(each, "module", None) or "", *(alias.name for alias in each.names))
                    yield from map(tried, ".".join(names).split("."))
