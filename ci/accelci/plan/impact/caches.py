"""Which functions may hand a later test a result that an earlier one computed."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from accelci.plan.impact.graph import Code, UsageGraph
from accelci.results.usage import bits_in

# A function that branches on one of these may keep its result in a file.
_ON_DISK = frozenset({"exists", "is_file", "isfile", "is_dir", "isdir", "open", "load", "read_text", "read_bytes"})
_WRITING = ("write", "dump", "save", "mkdir", "makedirs", "rename", "copy", "move", "download", "urlretrieve", "to_")
_MOST_FILLERS = 100


def cached_as(graph: UsageGraph, code: Code) -> set[str]:
    """The names of its wrappers, which may give its result without a call of it."""
    function = code.function
    names = {name for each in function.called_as for name in graph.wrappers.get(each, ())}
    return names | (function.called_as if function.decorated and not function.outer else set())


def unseen_caches(chain: Collection[Code]) -> Iterator[Code]:
    """Those in a chain of callers that may find its result where the recorder does not look.

    That is in a file that native code reads, or deep in another package.
    """
    yield from (code for code in chain if code.function.checks_its_global)
    for code in (code for code in chain if code.function.tests & _ON_DISK):
        called = (each for each in chain if each.function.called_as & code.function.mentions)
        if any(name.startswith(_WRITING) for each in (code, *called) for name in each.function.mentions):
            yield code


class FilledGlobal(NamedTuple):
    """One that a test was seen to change."""

    name: str
    filling: int  # that use
    readers: set[Code]
    in_lambdas: list[str]  # the modules with a lambda that names it
    is_closure: bool  # so only a call of it fills it
    is_busy: bool  # so many tests change it that it is rather a log or a counter


def filled_globals(graph: UsageGraph, uses: int) -> Iterator[FilledGlobal]:
    """Those that some of these uses fill."""
    for number in bits_in(uses & graph.all_of("fills", "fills closure")):
        path, _, name = graph.uses[number].path.rpartition(":")
        scope = graph.with_importers([path]) if path else graph.modules
        readers = {code for code in graph.mentioning([name]) if code.path in scope}
        fillers = sum(used >> number & 1 for used in graph.record.users.values())
        in_lambdas = [module for module in scope if name in graph.outline(module).in_lambdas]
        is_closure = graph.uses[number].kind != "fills"
        yield FilledGlobal(name, 1 << number, readers, in_lambdas, is_closure, fillers > _MOST_FILLERS)


class LeftState(NamedTuple):
    """Something that outlives the test that changes it."""

    name: str
    readers: int  # the uses that may read it
    unless: int = 0  # a test with this use changes it too, so it has computed its own result


def left_by(graph: UsageGraph, uses: int) -> Iterator[LeftState]:
    """All that some of these uses fill."""
    for each in (each for each in filled_globals(graph, uses) if not each.is_closure):
        readers = graph.bits_of_all(each.readers) | graph.bits_of_modules(graph.with_importers(each.in_lambdas))
        yield LeftState(each.name, readers, each.filling if each.is_busy else 0)
    for name in (graph.uses[number].path for number in bits_in(uses & graph.all_of("fills fixture"))):
        yield LeftState(name, graph.bits(name, "fixture"))
    if uses & graph.all_of("fills environment"):  # native code and child processes read it unseen
        yield LeftState("os.environ", graph.all_of("own"))
