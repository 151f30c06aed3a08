"""What a test leaves behind, and which tests may read it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from accelci.plan.impact.graph import Code, UsageGraph
from accelci.results.usage import User, bits_in, union

_MOST_FILLERS = 100
_FEW_FILLERS = 10  # a global with so few is not busy, even where they are all the tests


class LeftState(NamedTuple):
    """Something that a test was seen to change, and that outlives it."""

    name: str
    filling: int  # that use
    readers: int  # the uses that may read it
    naming: frozenset[Code] = frozenset()  # the functions among those
    is_closure: bool = False  # so only a call of it fills it
    is_busy: bool = False  # so many tests change it that it is rather a log or a counter

    @property
    def unless(self) -> int:
        """A test that changes a busy one too has computed its own result."""
        return self.filling if self.is_busy else 0


def left_by(graph: UsageGraph, uses: int) -> Iterator[LeftState]:
    """All that some of these uses fill."""
    for number in bits_in(uses & graph.fillings):
        kind, name, _ = graph.uses[number]
        if kind == "fills fixture":
            yield LeftState(name, 1 << number, graph.bits(name, "fixture"))
        elif kind == "fills files":
            yield LeftState(f"the files of {name}", 1 << number, graph.bits(name, "files of"))
        elif kind == "fills environment":  # native code and child processes read it unseen
            yield LeftState("the process", 1 << number, graph.all_of("own"))
        else:
            yield _named_state(graph, number)


def _named_state(graph: UsageGraph, number: int) -> LeftState:
    use, fillers = graph.uses[number], graph.fillers[number]
    path, _, name = use.path.rpartition(":")
    scope = graph.with_importers([path]) if path else graph.modules
    naming = frozenset(code for code in graph.mentioning([name]) if code.path in scope)
    # No probe sees the call of a lambda.
    in_lambdas = graph.with_importers(module for module in scope if name in graph.outline(module).in_lambdas)
    return LeftState(
        name,
        filling=1 << number,
        readers=graph.bits_of_all(naming) | graph.bits_of_modules(in_lambdas),
        naming=naming,
        is_closure=use.kind == "fills closure",
        is_busy=fillers > _MOST_FILLERS or fillers > max(_FEW_FILLERS, 0.9 * len(graph.record.tests)),
    )


def later_readers(graph: UsageGraph, selected: Iterable[str], touched: int) -> Iterator[tuple[str, LeftState]]:
    """Whatever a change reaches may leave an altered value for another test, and that test for a third."""
    users, tests, followed = graph.record.users, {*selected}, 0
    fixtures = {user.name: used for user, used in users.items() if user.kind == "fixture"}
    on_import = union(used for user, used in users.items() if user.kind not in ("test", "fixture") and used & touched)
    while True:
        reached = [name for name, used in fixtures.items() if used & touched]
        uses = on_import | union(fixtures[name] for name in reached)
        uses |= union(users.get(User("test", test), 0) for test in tests)
        if not (more := uses & ~followed):
            return
        followed |= more
        touched |= union(graph.bits(name, "fixture") for name in reached)  # another may have asked for one
        for state in (state for state in left_by(graph, more) if not state.is_closure):
            touched |= 0 if state.is_busy else state.readers
            # The collection is over before a test leaves anything.
            readers = graph.tests_using(state.readers, state.unless, while_running=not state.filling & on_import)
            for test in (test for test in readers if test not in tests):
                tests.add(test)
                yield test, state


def earlier_writers(graph: UsageGraph) -> dict[str, list[str]]:
    """By test, those before it in its file that have left something which it reads."""
    states = {each.filling: each for each in left_by(graph, graph.fillings) if not (each.is_closure or each.is_busy)}
    found = defaultdict(list)
    latest: defaultdict[str, dict[int, str]] = defaultdict(dict)  # by file and by filling
    for test, used in graph.tests_while_running.items():
        writers = latest[test.partition("::")[0]]
        found[test] = [writer for filling, writer in writers.items() if used & states[filling].readers]
        fillings = (1 << number for number in bits_in(graph.record.users.get(User("test", test), 0) & graph.fillings))
        writers.update((filling, test) for filling in fillings if filling in states)
    return found
