"""Questions about Python's syntax trees."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence

Def = ast.FunctionDef | ast.AsyncFunctionDef
_MUTATING = re.compile(r"set|add|append|extend|insert|update|pop|remove|discard|clear|register|patch|put|store|__set")
_CONTAINER = re.compile(r"(collections\.)?(list|dict|set|bytearray|deque|defaultdict|OrderedDict|Counter)")
# As `add_` of a tensor, `sort` of a list and `train` of a model.
_IN_PLACE = re.compile(r"[a-z]\w*[^_]_|sort|reverse|fill|resize|shuffle|train|eval|half|step|backward")
_COPYING = re.compile(r"(.*\.)?((deep)?copy|clone|array|tensor|dict|list|set|sorted|replace)")
_MAKER = re.compile(r"(.*\.)?(?!TypeVar|Path)_?[A-Z]\w*|(np|numpy|torch|paddle)\..*")
LITERAL_CONTAINERS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


class Unreadable(Exception):
    """It is no Python that this interpreter knows."""


def parse(source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unreadable from None
    tree.body = [part for each in tree.body for part in _one_name_each(each)]
    return tree


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([name]) for name in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
    return [statement]


def dotted(node: ast.AST) -> str:
    """Such as `a.b.c`, also through calls and subscripts."""
    parts = []
    while isinstance(node, ast.Attribute | ast.Call | ast.Subscript):
        parts += [node.attr] if isinstance(node, ast.Attribute) else []
        node = node.func if isinstance(node, ast.Call) else node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def names_in(nodes: Iterable[ast.AST]) -> frozenset[str]:
    """A text may name an attribute or a file."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Attribute):
            found.add(node.attr)
        elif isinstance(node, ast.alias):
            found.add(node.name)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) < 256:
            found.add(node.value.rpartition("/")[2])
    return frozenset(found)


def _is_script_part(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and names_in(ast.walk(node.test)) == {"__name__", "__main__"} and not node.orelse


def run_on_import(statement: ast.AST) -> list[ast.AST]:
    """Its nodes, without the bodies of functions."""
    nodes = [] if _is_script_part(statement) else [statement]
    for node in nodes:  # grows as it goes
        nodes += [*node.decorator_list, node.args] if isinstance(node, Def) else ast.iter_child_nodes(node)
    return nodes


def changed_by(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The dotted names of the attributes and containers that they write to."""
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield dotted(node)
        elif isinstance(node, ast.Call) and dotted(node.func) == "setattr" and node.args:
            yield ".".join([dotted(node.args[0]), *names_in(node.args[1:2])])
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "setdefault":
            yield dotted(node.func.value)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            owner, _, method = dotted(node.value).rpartition(".")
            yield from [owner] if owner not in ("", "self") and _MUTATING.match(method) else ()


def changed_in_place(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """Also the names of arrays and tensors, for which `x += 1` is no mere assignment."""
    yield from changed_by(nodes)
    numbers = (node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant))
    counters = {name for node in numbers for name in bound_by(node.targets)}
    for node in nodes:
        if isinstance(node, ast.AugAssign) and dotted(node.target) not in counters:
            yield dotted(node.target)
        elif isinstance(node, ast.Attribute) and _IN_PLACE.fullmatch(node.attr):
            yield dotted(node)
        elif isinstance(node, ast.keyword) and node.arg in ("out", "inplace"):
            yield f"{node.arg}={ast.unparse(node.value)}"


def is_copy(node: ast.AST) -> bool:
    is_call = isinstance(node, ast.Call) and bool(_COPYING.fullmatch(dotted(node)))
    return is_call or isinstance(node, ast.Slice | ast.Starred) or (isinstance(node, ast.Dict) and None in node.keys)


def bound_by(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, Def | ast.ClassDef):
            found.add(node.name)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
    return found


def _is_container(node: ast.AST | None) -> bool:
    return isinstance(node, LITERAL_CONTAINERS) or (
        isinstance(node, ast.Call) and bool(_CONTAINER.fullmatch(dotted(node)))
    )


def containers_made(nodes: Iterable[ast.AST]) -> set[str]:
    """The names of the containers that they make."""
    made = (node for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign) and _is_container(node.value))
    return {name for node in made for name in bound_by(ast.iter_child_nodes(node))}


def objects_made(nodes: Iterable[ast.AST]) -> set[str]:
    """The names of what they make of containers, arrays and instances of classes."""

    def is_object(node: ast.AST) -> bool:
        return _is_container(node) or (isinstance(node, ast.Call) and bool(_MAKER.fullmatch(dotted(node))))

    assignments = (node for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign))
    made = (node for node in assignments if node.value and any(map(is_object, ast.walk(node.value))))
    return {name for node in made for name in bound_by(ast.walk(node))}


def definitions_in(tree: ast.Module) -> Iterator[tuple[Def, str, str]]:
    """Each with its qualified name and that of the function around it, and before those that it holds."""
    nodes: list[tuple[ast.AST, str, str]] = [(tree, "", "")]
    for node, scope, outer in nodes:  # grows as it goes
        if isinstance(node, Def | ast.ClassDef):
            scope = f"{scope}.{node.name}".lstrip(".")
        if isinstance(node, Def):
            yield node, scope, outer
            outer = scope
        nodes += ((each, scope, outer) for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
