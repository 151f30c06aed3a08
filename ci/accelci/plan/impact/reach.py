"""How far a change to one file reaches: through results that are kept, and through what is done on import."""

from collections.abc import Iterable

from accelci.plan.impact.graph import Code, UsageGraph
from accelci.plan.impact.outline import Statement
from accelci.results.usage import PYTEST, bits_in

# A function that branches on one of these may keep its result in a file.
_ON_DISK = frozenset({"exists", "is_file", "isfile", "is_dir", "isdir", "open", "load", "read_text", "read_bytes"})


class Reach:
    """Owns the uses that one file's change can alter, as they are found."""

    def __init__(self, graph: UsageGraph) -> None:
        self._graph = graph
        self.kept = 0  # the functions that may hand out a result which the change alters
        self._followed: set[Code] = set()
        self._modules: set[str] = set()  # whose top level may now come out differently
        self._wholly: set[str] = set()  # those of them in which any name may
        self._names: set[str] = set()
        self._acting: set[str] = set()

    def from_uses(self, bits: int, functions: Iterable[Code] = ()) -> None:
        """These have changed. A later test may get their result, and run none of them."""
        graph, queue = self._graph, [(bits, set(functions))]
        for bits, start in queue:  # grows as it goes
            chain = self._callers(bits, start)
            if importing := graph.imported_with(bits):
                self._modules.update(importing)
                self._names.update(part for code in chain for part in code.function.name.split("."))
                self._wholly.update(() if chain else importing)
            if more := self._keeping(chain) - self._followed:
                self._followed |= more
                queue.append((found := self._bits_of(more), more))
                self.kept |= found

    def _bits_of(self, functions: Iterable[Code]) -> int:
        bits = 0
        for code in functions:
            bits |= self._graph.bits_of(code)
        return bits

    def _callers(self, bits: int, start: set[Code]) -> set[Code]:
        """With `start`, all that may have been on the stack: they ran in the same test, and call or name the next."""
        graph = self._graph
        beside, found = graph.used_beside(bits), set(start)
        latest = start | graph.seen_calling(bits)
        while latest:
            found |= latest
            named = graph.mentioning({name for code in latest for name in code.function.called_as})
            callers = (named | graph.seen_calling(self._bits_of(latest))) - found
            latest = {code for code in callers if graph.bits_of(code) & beside}
        return found

    def _keeping(self, chain: set[Code]) -> set[Code]:
        """Those that may keep what the chain has computed, and those that may read it without a call."""
        graph = self._graph
        stored = _ON_DISK.union(*(code.function.stores for code in chain))
        found = {code for code in chain if not stored.isdisjoint(code.function.tests)}
        for code in chain:
            function = code.function
            names = {name for each in function.called_as for name in graph.wrappers.get(each, ())}
            names |= function.called_as if function.decorated else set()
            if function.shares:
                found.add(code)
                sharers = graph.with_importers([code.path])
                found.update(each for each in graph.mentioning(function.shares) if each.path in sharers)
            if names:
                found |= graph.mentioning(names)
                self._modules.update(graph.naming_on_import(names))
                self._names |= names
        return found

    def from_top_level(self, path: str, statements: Iterable[Statement] | None) -> None:
        """These have changed in a module. With None, any may have."""
        self._modules.add(path)
        self._wholly.update([path] if statements is None else ())
        for statement in statements or ():
            self._names |= statement.binds
            self._acting.update([path] if statement.acts or statement.may_register else ())

    def modules(self) -> set[str]:
        """Also those that import one, and those that hold a table which one of them fills as it is imported."""
        graph, found = self._graph, set[str]()
        while more := graph.with_importers(self._modules) - found:
            found |= more
            ran = 0
            for user, used in graph.record.users.items():
                ran |= used if user.kind == "import" and user.name in more else 0
            uses = (use for number in bits_in(ran) if (use := graph.uses[number]).kind == "function")
            self._modules.update(use.path for use in uses if (code := graph.code_of(use)) and code.function.stores)
        return found

    def acting_on_all(self, modules: set[str]) -> str | None:
        """One of them that pytest's own process imports, and that carries the change to something outside itself."""
        graph, names, acting = self._graph, set(self._names), set(self._acting)
        left = [(path, each) for path in modules for each in graph.outline(path).statements]
        while True:
            altered = {each: path for path, each in left if path in self._wholly or not names.isdisjoint(each.mentions)}
            if not altered:
                break
            left = [(path, each) for path, each in left if each not in altered]
            names.update(name for each in altered for name in each.binds)
            acting.update(path for each, path in altered.items() if each.acts)
        shared = graph.record.users.get(PYTEST, 0)
        return min((path for path in acting if graph.bits(path, "module") & shared), default=None)
