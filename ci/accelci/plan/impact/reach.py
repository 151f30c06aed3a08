"""How far a change to one file reaches: through results that are kept, and through what is done on import."""

from collections.abc import Collection, Iterable

from accelci.plan.impact.caches import cached_as, unseen_caches
from accelci.plan.impact.graph import Code, UsageGraph
from accelci.plan.impact.outline import Outline, Statement
from accelci.plan.impact.state import left_by
from accelci.plan.impact.tables import tables_filled
from accelci.results.usage import PYTEST


class Reach:
    """Owns the uses that one file's change can alter, as they are found."""

    def __init__(self, graph: UsageGraph) -> None:
        self._graph = graph
        self.kept = 0  # the functions that may hand out a result which the change alters
        # The same for a busy global. A test that changes it too has computed its own result.
        self.kept_unless: dict[int, int] = {}
        self._followed: set[Code] = set()
        self._modules: set[str] = set()  # whose top level may now come out differently
        self._wholly: set[str] = set()  # those of them in which any name may
        self._names: set[str] = set()
        self._acting: set[str] = set()

    def from_uses(self, changed: int, functions: Iterable[Code] = ()) -> None:
        """These have changed. A later test may get their result, and run none of them."""
        graph, queue = self._graph, [(changed, set(functions))]
        for bits, start in queue:  # grows as it goes
            chain = self._callers(bits, start)
            if importing := graph.imported_with(bits):
                self._modules.update(importing)
                self._names.update(part for code in chain for part in code.function.name.split("."))
                self._wholly.update(() if chain else importing)
                if any("environ" in code.function.shares for code in chain):
                    self.from_environment()
            keeping = self._keeping(chain)
            for state in (state for state in left_by(graph, graph.used_beside(bits)) if state.naming & chain):
                if state.is_busy:
                    self.kept_unless[state.filling] = state.readers
                else:
                    keeping |= state.naming & chain
                    self.kept |= state.readers
            if more := keeping - self._followed:
                self._followed |= more
                queue.append((found := graph.bits_of_all(more), more))
                self.kept |= found

    def from_environment(self) -> None:
        """A variable may be left with another value. Native code and child processes read those unseen."""
        self.kept |= self._graph.all_of("own")

    def from_new_writes(self, path: str, old: Outline, new: Outline, edited: Collection[str]) -> None:
        """No record shows what an `edited` function or a new one will leave behind, or no longer put back."""
        graph, before = self._graph, {function.name: function for function in old.functions}
        for function in (each for each in new.functions if each.name in edited or each.name not in before):
            earlier = before.get(function.name)
            shares = function.shares | (earlier.shares if earlier else set())
            if "environ" in shares:
                self.from_environment()
            self.kept |= graph.bits_of_all(graph.mentioning(shares))
            if earlier and (function.changes_in_place - earlier.changes_in_place or function.copies < earlier.copies):
                self._from_arguments(Code(path, earlier), function.mentions)

    def _from_arguments(self, code: Code, names: frozenset[str]) -> None:
        """It may now change any shared object that it or a caller names."""
        graph = self._graph
        names = names.union(*(each.function.mentions for each in self._callers(graph.bits_of(code), {code})))
        fixtures = names.intersection(graph.paths("fixture"))  # one may hand out a part of another
        functions = (each for module in graph.modules for each in graph.outline(module).functions)
        names = names.union(*(each.mentions for each in functions if not each.called_as.isdisjoint(fixtures)))
        own_code = graph.all_of("function")  # which pytest's fixtures do not run
        for user, used in graph.record.users.items():
            if user.kind == "fixture" and user.name in names and used & own_code:
                self.kept |= graph.bits(user.name, "fixture")
        for module in graph.modules:
            if objects := names & graph.outline(module).objects:
                scope = graph.with_importers([module])
                self.kept |= graph.bits_of_all(each for each in graph.mentioning(objects) if each.path in scope)

    def _callers(self, bits: int, start: set[Code]) -> set[Code]:
        """With `start`, all that may have been on the stack: they ran in the same test, and call or name the next.

        Only a test's first call of a function is seen. A name stands in for the others, where it leaves no doubt.
        """
        graph = self._graph
        beside, found = graph.used_beside(bits), set(start)
        latest = start | graph.seen_calling(bits)
        while latest:
            found |= latest
            named = graph.mentioning({name for code in latest for name in code.function.called_as} - graph.ambiguous)
            callers = (named | graph.seen_calling(graph.bits_of_all(latest))) - found
            latest = {code for code in callers if graph.bits_of(code) & beside}
        return found

    def _keeping(self, chain: set[Code]) -> set[Code]:
        """Those that may keep what the chain has computed, and those that may read it without a call."""
        graph = self._graph
        found = set(unseen_caches(chain))
        for code in chain:
            if names := cached_as(graph, code):
                # An object can be handed to a module that does not import its class.
                scope = graph.modules if "." in code.function.name else graph.with_importers([code.path])
                found.update(each for each in graph.mentioning(names) if each.path in scope)
                self._modules.update(scope.intersection(graph.naming_on_import(names)))
                self._names |= names
        return found

    def from_top_level(self, path: str) -> None:
        """Any name in this module may have changed."""
        self._modules.add(path)
        self._wholly.add(path)

    def from_statements(self, path: str, statements: Iterable[Statement], opaque: Iterable[str]) -> None:
        """These have changed in a module. In the `opaque` modules, the effect cannot be followed by name."""
        self._modules.update(opaque)
        for statement in statements:
            self._names |= statement.binds
            if statement.acts or statement.may_register:
                self._modules.add(path)
                self._acting.add(path)

    def modules(self) -> set[str]:
        """Also those that import one, and those that hold a table which one of them fills as it is imported."""
        graph, found = self._graph, set[str]()
        while more := graph.with_importers(self._modules) - found:
            found |= more
            self._modules.update(*(tables_filled(graph, each) for each in more))
        return found

    def acting_on_all(self, modules: set[str]) -> str | None:
        """One of them that pytest's own process imports, and that carries the change to something outside itself."""
        graph, names, acting = self._graph, set(self._names), set(self._acting)
        left = {(path, each) for path in modules for each in graph.outline(path).statements}
        while altered := {(path, each) for path, each in left if path in self._wholly or names & each.mentions}:
            left -= altered
            names.update(name for _, each in altered for name in each.binds)
            acting.update(path for path, each in altered if each.acts)
        shared = graph.record.users.get(PYTEST, 0)
        return min((path for path in acting if graph.bits(path, "module") & shared), default=None)
