"""How far a change to a module's top level reaches, name by name."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator

from accelci.plan.impact.graph import Code, UsageGraph
from accelci.plan.impact.outline import Function, Statement
from accelci.plan.impact.reads import ANY, member, tried, whole
from accelci.plan.impact.tables import tables_filled

_READ_BY_PYTHON = frozenset({"__getattr__", "__dir__", "__path__", "__class__", "__name__", "__package__"})


class AlteredNames:
    """Owns the names that one file's changed statements alter, in that file and in those that import it.

    Where a statement may do more than bind names, its module is `opaque`: all who import that are affected.
    """

    def __init__(self, graph: UsageGraph, path: str, changed: Collection[Statement]) -> None:
        self._graph, self._scope = graph, sorted(graph.with_importers([path]))
        self._bound: defaultdict[str, set[str]] = defaultdict(set)  # by module
        self._everywhere = {ANY}
        if any(each.may_fail for each in changed):
            self._everywhere.update(tried(_last_name(each)) for each in self._scope)
        self.opaque = {path} if any(self._has_unseen_reader(path, each) for each in changed) else set()
        left = {(module, each) for module in self._scope for each in graph.outline(module).statements}
        altered = {(path, each) for each in changed}
        while altered:
            for module, statement in altered:
                self._alter(module, statement)
            left -= altered
            altered = {each for each in left if self._is_reader(*each)}

    def _is_reader(self, module: str, code: Statement | Function) -> bool:
        own = self._bound.get(module, set())
        if "*" in own and not self._everywhere.isdisjoint(map(member, code.reads)):  # as by `from a import *`
            return True
        return not own.isdisjoint(code.reads) or not self._everywhere.isdisjoint(code.reads)

    def _alter(self, module: str, statement: Statement) -> None:
        graph = self._graph
        outline, binds = graph.outline(module), statement.binds
        if statement.imports_module and statement not in outline.statements:  # a new one can only hide another name
            binds &= {name for each in outline.statements if not each.imports_module for name in each.binds}
        self._bound[module] |= binds
        # Unchanged code elsewhere can import only what was there, but `hasattr` may ask for a new name.
        known = binds & outline.bound if statement.is_import else binds
        self._everywhere.update(map(member, known), [whole(_last_name(module))])
        is_fixture = not statement.reads.isdisjoint(("fixture", member("fixture")))
        is_for_pytest = is_fixture or any(name.startswith("pytest") for name in statement.binds)
        if (
            not statement.only_binds
            or posixpath.basename(module) == "conftest.py"
            or (is_for_pytest and not graph.bits(module, "own"))
            or tables_filled(graph, module, statement)
        ):
            self.opaque.add(module)

    def _has_unseen_reader(self, path: str, statement: Statement) -> bool:
        """Such as Python itself, or a framework that loads the module for its settings."""
        graph = self._graph
        if graph.bits(path, "own") and path.rpartition("/")[2].startswith("test"):
            return False
        if len(self._scope) == 1 or statement.binds & _READ_BY_PYTHON:
            return True
        names = {*statement.binds, *map(member, statement.binds)}
        if not statement.is_data or statement.binds.isdisjoint(graph.outline(path).bound):
            return False
        outlines = [*map(graph.outline, self._scope)]
        by_functions = (function.reads for each in outlines for function in each.functions)
        by_statements = (other.reads for each in outlines for other in each.statements)
        return all(map(names.isdisjoint, (*by_functions, *by_statements)))

    @property
    def modules(self) -> Collection[str]:
        """Those with an altered statement."""
        return self._bound.keys()

    def functions(self) -> Iterator[Code]:
        """Those that read an altered name, or that an altered statement defines."""
        for path in self._scope:
            for function in self._graph.outline(path).functions:
                if function.name.partition(".")[0] in self._bound.get(path, ()) or self._is_reader(path, function):
                    yield Code(path, function)

    def test_files(self) -> Iterator[str]:
        """Those whose tests may differ without a function of theirs that reads a name: by a mark, or as doctests."""
        graph = self._graph
        for path in graph.paths("own"):
            in_examples = map(member, graph.outline(path).in_examples) if path in graph.modules else [ANY]
            if path in self._bound or not self._everywhere.isdisjoint(in_examples):
                yield path


def _last_name(path: str) -> str:
    return posixpath.basename(path.removesuffix(".py").removesuffix("/__init__"))
