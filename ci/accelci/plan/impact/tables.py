"""Which modules hold a table, such as a registry, that another fills as it is imported."""

from accelci.plan.impact.graph import Code, UsageGraph
from accelci.plan.impact.outline import Statement
from accelci.plan.impact.reads import member

_CLASS_HOOKS = ("__init_subclass__", "__new__", "__init__")  # the last two of a metaclass


def tables_filled(graph: UsageGraph, module: str, statement: Statement | None = None) -> set[str]:
    """By that statement of the module, or by any."""
    ran = _run_by(graph, module, statement) if statement else graph.ran_on_import(module)
    if not (storing := [code for code in ran if code.function.stores]):
        return set()
    holders = {code.path for code in storing if code.function.shares}
    statements = [statement] if statement else graph.outline(module).statements
    read = {name for each in (*statements, *(code.function for code in ran)) for name in each.reads}
    classes = {(code.path, code.function.name.rpartition(".")[0]) for code in storing if code.function.takes_self}
    for other in graph.modules - {module}:
        outline = graph.outline(other)
        # It may have made the object whose method stores, or hold the container that was handed to a function.
        made = {(code.path, code.function.name.rpartition(".")[0]) for code in graph.ran_on_import(other)}
        names = outline.bound if classes & made else outline.containers
        if any(name in read or member(name) in read for name in names) and module in graph.with_importers([other]):
            holders.add(other)
    return holders


def _run_by(graph: UsageGraph, module: str, statement: Statement) -> list[Code]:
    """Of the functions that the module's import ran."""
    ran = graph.ran_on_import(module)
    found = [
        code
        for code in ran
        if not statement.mentions.isdisjoint(code.function.called_as)
        or (statement.has_base and code.function.name.endswith(_CLASS_HOOKS))
    ]
    for code in found:  # grows as it goes
        named = (each for each in ran if not code.function.mentions.isdisjoint(each.function.called_as))
        seen = (each for each in ran if code in graph.seen_calling(graph.bits_of(each)))
        # A closure runs where its maker's result is called, as in `@register("name")`.
        inner = (each for each in ran if (each.path, each.function.outer) == (code.path, code.function.name))
        found += {*named, *seen, *inner}.difference(found)
    return found
