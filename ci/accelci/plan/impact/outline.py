"""What a Python file defines and names, and how two versions of it differ. Comments and layout do not count."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from accelci.plan.impact.reads import reads_of
from accelci.plan.impact.syntax import (
    LITERAL_CONTAINERS,
    Def,
    Unreadable,
    bound_by,
    changed_by,
    changed_in_place,
    containers_made,
    definitions_in,
    dotted,
    is_copy,
    names_in,
    objects_made,
    parse,
    run_on_import,
)

# These neither keep a result nor register what they decorate.
_PLAIN_DECORATOR = re.compile(
    r"(.*\.)?(staticmethod|classmethod|property|setter|getter|deleter|abstract\w+|overload|override|final|wraps"
    r"|(async)?contextmanager|dataclass|total_ordering|fixture|no_grad|inference_mode|patch(\.\w+)?|skip\w*|mark\.\w+)"
)
_COMPILING = re.compile(r"jit|compile|triton|to_static|vectorize|cython|prim_func|(^|[._])(script|kernel)")
_DOTTED = re.compile(r"\.*[A-Za-z_]\w*([.:][A-Za-z_]\w*)*")
_LOADING = re.compile(
    r"(.*\.)?(import_(module|string)|__import__|importorskip|resolve_name|locate|instantiate|get_(class|method|object))"
    r"|sys\.modules\.get"
)
_EXAMPLE = re.compile(r"(?:>>>|^[ \t]*\.\.\.) .*", re.M)
_HARMLESS_CALLS = {"pytest.importorskip", "pytest.skip", "pytest.register_assert_rewrite", "print"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Function:
    """One `def`, at any depth."""

    name: str  # qualified
    outer: str  # the function that holds it, if any
    first: int
    last: int
    called_as: frozenset[str]  # a special method is also called by its class's name
    mentions: frozenset[str]
    reads: frozenset[str]
    tests: frozenset[str]  # the names on which it branches
    stores: frozenset[str]  # the attributes and containers that it changes, and that may outlive the call
    shares: frozenset[str]  # those of them that need no instance: globals, closures and classes
    changes_in_place: frozenset[str]  # the objects that it may have been given
    copies: int  # how many calls of it make a copy
    checks_its_global: bool  # it asks by `hasattr` or `getattr` for one that it also sets
    imports_by_name: bool  # by one that it computes
    takes_self: bool
    decorated: bool  # by something that may keep its results
    compiled: bool


@dataclass(frozen=True, kw_only=True)
class Statement:
    """One at the top level, with all that it holds."""

    binds: frozenset[str]
    mentions: frozenset[str]
    reads: frozenset[str]  # as it runs, so without the bodies of functions
    only_binds: bool  # as far as its text shows
    is_import: bool
    imports_module: bool  # under its own name
    may_fail: bool
    is_data: bool  # no function and no import
    has_base: bool
    acts: bool  # it changes something outside its module
    may_register: bool  # by a decorator, or by an import that nothing else needs


@dataclass(frozen=True, kw_only=True)
class Outline:
    """One version of a file."""

    functions: tuple[Function, ...] = ()  # each before those that it holds
    statements: tuple[Statement, ...] = ()
    imports: frozenset[str] = frozenset()  # and all else that reads like a module's name. A relative one has its dots
    bound: frozenset[str] = frozenset()
    containers: frozenset[str] = frozenset()
    objects: frozenset[str] = frozenset()  # the names of those, and of its other values that can change
    packages: frozenset[str] = frozenset()  # those that its top level imports, beside the standard ones
    named_on_import: frozenset[str] = frozenset()  # outside any function
    in_lambdas: frozenset[str] = frozenset()  # the names in its lambdas, whose calls no probe sees
    in_examples: frozenset[str] = frozenset()  # the words of its doctests
    wrapped: tuple[tuple[str, str], ...] = ()  # `cached = cache(plain)` gives (plain, cached)

    def function_at(self, line: int) -> Function | None:
        return next((each for each in reversed(self.functions) if each.first <= line <= each.last), None)


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Between two versions."""

    functions: frozenset[str]  # those whose body differs, by qualified name
    statements: tuple[Statement, ...]  # of either version, that differ in more than the bodies of functions


def _has_own_decorator(node: Def | ast.ClassDef) -> bool:
    is_test = node.name.startswith(("test_", "Test"))
    return not is_test and not all(_PLAIN_DECORATOR.fullmatch(dotted(each)) for each in node.decorator_list)


def _conditions(node: ast.AST) -> Iterable[ast.AST]:
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        return [node.test]
    if isinstance(node, ast.BoolOp) or (isinstance(node, ast.Call) and dotted(node).endswith(("get", "setdefault"))):
        return [node]
    return node.body if isinstance(node, ast.Try) and node.handlers else ()


def _imports_by_name(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and node.args and _LOADING.fullmatch(dotted(node.func)):
        name = node.args[0]
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) and dotted(node.value) == "sys.modules":
        name = node.slice
    else:
        return False
    return not isinstance(name, ast.Constant) and dotted(name) != "__name__"


def _function(node: Def, name: str, outer: str) -> Function:
    nodes = [*ast.walk(node)]
    declared = {name for each in nodes if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names}
    positional = [*node.args.posonlyargs, *node.args.args][::-1]
    defaults = [*zip(positional, node.args.defaults[::-1], strict=False)]
    defaults += [pair for pair in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True) if pair[1]]  # type: ignore[misc]
    lasting = {argument.arg for argument, default in defaults if isinstance(default, (*LITERAL_CONTAINERS, ast.Call))}
    assigned = (each for each in nodes[1:] if not isinstance(each, ast.alias))
    local = bound_by(assigned) | {each.arg for each in nodes if isinstance(each, ast.arg)}
    local -= {"cls", *declared, *lasting}
    fresh = (containers_made(nodes) & local) | ({"self"} if node.name == "__init__" else set())
    fresh |= {each.arg for each in (node.args.kwarg,) if each}
    stores, shares = set(declared), set(declared)
    for root, *attributes in (each.split(".") for each in changed_by(nodes)):
        names = [name for name in attributes if name not in ("__class__", "__dict__")] or attributes or [root]
        if root and (root not in local or "__class__" in attributes):
            shares.update(names)
        if root not in fresh or "__class__" in attributes:
            stores.update(names)
    asked = [each for each in nodes if isinstance(each, ast.Call) and dotted(each) in ("hasattr", "getattr")]
    is_special = node.name.startswith("__") and node.name.endswith("__")
    return Function(
        name=name,
        outer=outer,
        first=min(each.lineno for each in (node, *node.decorator_list)),
        last=node.end_lineno or node.lineno,
        called_as=frozenset([*name.split(".")[-2:], "cls"] if is_special else [node.name]),
        mentions=names_in(nodes),
        # Whoever calls a module's `__getattr__` names what it wants.
        reads=frozenset(each for each in reads_of(nodes) if name != "__getattr__" or "*" not in each),
        tests=names_in(part for each in nodes for condition in _conditions(each) for part in ast.walk(condition)),
        stores=frozenset(stores),
        shares=frozenset(shares),
        changes_in_place=frozenset(name for name in changed_in_place(nodes) if name.partition(".")[0] not in fresh),
        copies=sum(map(is_copy, nodes)),
        checks_its_global=not shares.isdisjoint(names_in(part for each in asked for part in each.args[1:2])),
        imports_by_name=any(map(_imports_by_name, nodes)),
        takes_self=bool(positional) and positional[-1].arg == "self",
        decorated=_has_own_decorator(node),
        compiled=any(_COMPILING.search(dotted(each)) for each in node.decorator_list),
    )


def _statements(tree: ast.Module) -> Iterator[Statement]:
    on_import = [run_on_import(each) for each in tree.body]
    everything = [node for nodes in on_import for node in nodes]
    imported, own = bound_by(node for node in everything if isinstance(node, ast.alias)), containers_made(everything)
    used = names_in(node for node in ast.walk(tree) if not isinstance(node, ast.alias))
    modules = bound_by(name for node in everything if isinstance(node, ast.Import) for name in node.names)
    defined = bound_by(node for node in tree.body if isinstance(node, Def | ast.ClassDef))
    for statement, nodes in zip(tree.body, on_import, strict=True):
        written = {each.partition(".")[0] for each in changed_by(nodes)}
        calls = {dotted(node) for node in nodes if isinstance(node, ast.Call)} - _HARMLESS_CALLS
        dropped = (node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        definitions = [node for node in nodes if isinstance(node, Def | ast.ClassDef)]
        if not (is_decorated := any(map(_has_own_decorator, definitions))):
            calls -= {dotted(each) for node in definitions for each in node.decorator_list}
        acts = (
            not written.isdisjoint(imported)
            or any(dotted(call).partition(".")[0] not in own for call in dropped if dotted(call) in calls)
            or any(re.search(r"(^|\.)(register|patch|set_|install)\w*$", call) for call in calls)
        )
        classes = [node for node in definitions if isinstance(node, ast.ClassDef)]
        members = {part for node in classes for each in node.body for part in run_on_import(each)}
        receivers = {call.partition(".")[0] for call in calls if "." in call} - modules - {""}  # a method may change it
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        bound = {"__doc__"} if is_text else bound_by(node for node in nodes if node not in members)
        yield Statement(
            binds=frozenset(bound | written | receivers),
            mentions=names_in(ast.walk(statement)),
            reads=reads_of(nodes),
            only_binds=not acts and not is_decorated and written <= own | defined,
            is_data=not is_text and not isinstance(statement, Def | ast.Import | ast.ImportFrom),
            is_import=isinstance(statement, ast.Import | ast.ImportFrom),
            imports_module=isinstance(statement, ast.Import) and not statement.names[0].asname,
            may_fail=any(isinstance(node, ast.alias | ast.Call | ast.Raise | ast.Assert) for node in nodes),
            has_base=any(node.bases or node.keywords for node in classes),
            acts=acts,
            may_register=is_decorated
            or not used.issuperset(bound_by(node for node in nodes if isinstance(node, ast.alias))),
        )


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + each.name for each in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Attribute):
            yield dotted(node).lstrip(".")  # a module that another has imported
        elif isinstance(node, ast.Call):  # as for `import_module`, `importorskip` or `patch`
            texts = (each.value for each in node.args[:1] if isinstance(each, ast.Constant))
            for text in (text for text in texts if isinstance(text, str) and _DOTTED.fullmatch(text)):
                if "." in text or "import" in dotted(node):
                    yield text.replace(":", ".")


def _packages(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


@lru_cache(maxsize=4096)
def outline_of(source: bytes) -> Outline:
    """A run's cells share most of their files."""
    tree = parse(source)
    on_import = [node for each in tree.body for node in run_on_import(each)]
    made = (node for node in on_import if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call))
    return Outline(
        functions=tuple(_function(*each) for each in definitions_in(tree)),
        statements=(statements := tuple(_statements(tree))),
        bound=frozenset(name for each in statements for name in each.binds),
        containers=frozenset(containers_made(on_import)),
        objects=frozenset(objects_made(on_import)),
        imports=frozenset(_imports(tree)),
        packages=frozenset(_packages(on_import)) - sys.stdlib_module_names,
        named_on_import=names_in(node for node in on_import if not isinstance(node, ast.alias)),
        in_lambdas=names_in(part for node in ast.walk(tree) if isinstance(node, ast.Lambda) for part in ast.walk(node)),
        in_examples=frozenset(re.findall(r"\w+", " ".join(_EXAMPLE.findall(source.decode(errors="replace"))))),
        wrapped=tuple(
            (plain, name)
            for node in made
            for plain in names_in(node.value.args)  # type: ignore[attr-defined]
            for name in names_in(node.targets)
        ),
    )


def _texts(source: bytes) -> tuple[dict[str, list[str]], list[str]]:
    """Of the functions' bodies by name, and of the statements without those."""
    tree, bodies = parse(source), dict[str, list[str]]()
    for node, name, _ in reversed([*definitions_in(tree)]):
        bodies.setdefault(name, []).append(" ".join(map(ast.dump, node.body)))
        # These two show without a call of the body.
        yields = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
        node.body = [ast.Expr(ast.Constant(f"{yields} {ast.get_docstring(node, clean=False)}"))]
    return bodies, [*map(ast.dump, tree.body)]


def difference(old: bytes, new: bytes) -> Difference:
    try:
        (old_bodies, before), (new_bodies, after) = _texts(old), _texts(new)
    except RecursionError:
        raise Unreadable from None
    statements = list[Statement]()
    for how, start, end, new_start, new_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if how != "equal":
            statements += (*outline_of(old).statements[start:end], *outline_of(new).statements[new_start:new_end])
    return Difference(
        functions=frozenset(name for name, bodies in old_bodies.items() if bodies != new_bodies.get(name)),
        statements=tuple(statements),
    )
