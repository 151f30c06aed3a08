"""Which functions may hand a later test a result that an earlier one computed."""

from collections.abc import Collection, Iterator

from accelci.plan.impact.graph import Code, UsageGraph

# A function that branches on one of these may keep its result in a file.
_ON_DISK = frozenset({"exists", "is_file", "isfile", "is_dir", "isdir", "open", "load", "read_text", "read_bytes"})
_WRITING = ("write", "dump", "save", "mkdir", "makedirs", "rename", "copy", "move", "download", "urlretrieve", "to_")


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
