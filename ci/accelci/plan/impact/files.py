"""What one changed file means for a cell: the uses that it touches, or why the record cannot tell."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from accelci.causes import Cause, Why
from accelci.plan.impact.graph import Code, UsageGraph
from accelci.plan.impact.names import AlteredNames
from accelci.plan.impact.outline import Difference, difference, outline_of
from accelci.plan.impact.reach import Reach
from accelci.plan.impact.syntax import Unreadable
from accelci.results.usage import BUILD

_NATIVE = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|mlu|cce|hip|cl|ptx|s|asm|rs|go|f90|pyx|pxd)$", re.I)
_BUILD = re.compile(
    r"(^|/)(CMakeLists\.txt|(GNU)?[Mm]akefile|meson\.build|BUILD|setup\.(py|cfg)|pyproject\.toml|\.?(pytest|tox)\.\w+"
    r"|(site|user)customize\.py|MANIFEST\.in|\.coveragerc|\.gitmodules|(Docker|Container)file[^/]*"
    r"|(requirements|constraints)[^/]*\.(txt|in))$|\.(cmake|mk|bzl|bazel|lock|pth)$|^\.github/"
)
_PROSE = re.compile(
    r"\.(md|rst|adoc)$|(^|/)(AUTHORS|CHANGE(LOG|S)|CONTRIBUTORS|COPYING|HISTORY|LICEN[CS]E|NOTICE|README)(\.txt)?$"
)
_RUN_BY_PYTEST = ("conftest.py", "__init__.py")

# Tests run in this order.
FAILED_LATELY, CHANGED_TEST, DIRECT, INDIRECT, OTHER = range(5)


@dataclass(frozen=True)
class ChangedFile:
    """A file that differs from the record's commit. Only a Python file has its content."""

    path: str
    old: bytes | None  # None where there is no such file
    new: bytes | None
    is_plain: bool = True  # not a link, a submodule, a file that cannot be read or one outside the source

    @property
    def is_prose(self) -> bool:
        return bool(_PROSE.search(self.path))


class Touch(NamedTuple):
    """The tests with any of these uses must run."""

    rank: int
    reason: str
    bits: int
    unless: int = 0
    while_running: bool = False  # a use by its collector or by the session does not count


def effects_of(file: ChangedFile, graph: UsageGraph, *, builds: bool) -> Iterator[Touch | Cause]:
    """A cause says why the record cannot account for the file. `builds` is whether the suite has a build."""
    path, reach = file.path, Reach(graph)
    if not file.is_plain:
        yield Why.UNKNOWN_FILE(file=path)
        return
    read = graph.bits(path, "file", "library")
    if read:
        yield Touch(DIRECT, f"it reads or loads {path}", read)
        reach.from_uses(read)
    if None in (file.old, file.new) and (listed := _listing(path, graph)):
        yield Touch(INDIRECT, f"it lists a folder of {path}", listed)
        reach.from_uses(listed)
    if _NATIVE.search(path):
        yield Why.NATIVE_SOURCE(file=path)
    elif _BUILD.search(path) or graph.bits(path, "module") & graph.record.users.get(BUILD, 0):
        yield Why.BUILD_FILE(file=path)
    elif path.endswith(".py"):
        yield from _of_python(file, graph, reach, builds=builds)
    elif file.new is None or not (file.is_prose or (read and file.old is not None)):  # no record shows a `stat`
        yield Why.UNKNOWN_FILE(file=path)
    elif not file.is_prose:  # native code opens files unseen
        named = {posixpath.basename(path)}
        for code in graph.mentioning(named):
            yield Touch(INDIRECT, f"it names {path}", graph.bits_of(code))
        for module in graph.naming_on_import(named):
            reach.from_statements(module, (), [module])
    yield Touch(INDIRECT, f"it may get a kept result that depends on {path}", reach.kept)
    for filling, readers in reach.kept_unless.items():
        yield Touch(INDIRECT, f"it may get a kept result that depends on {path}", readers, unless=filling)
    if modules := reach.modules():
        bits = graph.bits_of_all(graph.loaders_of(modules)) | graph.bits_of_modules(modules)
        yield Touch(INDIRECT, f"it imports code whose top level depends on {path}", bits)
        if acting := reach.acting_on_all(modules):
            yield Why.ACTS_ON_IMPORT(file=path, module=acting)
    for module in graph.unreadable[:1]:
        yield Why.UNREADABLE_PYTHON(file=module)


def _listing(path: str, graph: UsageGraph) -> int:
    """A new file may also bring a new folder."""
    bits = 0
    while path:
        path = posixpath.dirname(path)
        bits |= graph.bits(path or ".", "folder")
    return bits


def _of_python(file: ChangedFile, graph: UsageGraph, reach: Reach, *, builds: bool) -> Iterator[Touch | Cause]:
    path = file.path
    try:
        changed = difference(file.old or b"", file.new or b"")
    except Unreadable:
        yield Why.UNREADABLE_PYTHON(file=path)
        return
    old, new = outline_of(file.old or b""), outline_of(file.new or b"")
    functions = [Code(path, each) for each in old.functions if each.name in changed.functions]
    if path in graph.modules or file.old is None:
        reach.from_new_writes(path, old, new, {code.function.name for code in functions if graph.bits_of(code)})
    if path not in graph.modules:
        yield from _of_unused(file, changed, graph, reach, builds=builds)
        return
    seen_compiled = graph.compiled(path)
    compiled = {each.name for each in (*old.functions, *new.functions) if each.compiled}
    for code in functions:
        if None in seen_compiled or code in seen_compiled or code.function.name in compiled:
            yield Why.COMPILED_FUNCTION(name=code.function.name, file=path)
        if bits := graph.bits_of(code):
            rank = CHANGED_TEST if graph.bits(path, "own") else DIRECT
            yield Touch(rank, f"it runs {code.function.name} in {path}", bits)
            reach.from_uses(bits, [code])
    if file.new is None or (functions and graph.bits(path, "unprobed")):
        reach.from_top_level(path)
    if changed.statements:
        yield Touch(CHANGED_TEST, "its file has changed", graph.bits(path, "own"))
        yield from _of_statements(path, changed, graph, reach)
        if old.packages != new.packages:  # importing one may change others
            reach.from_statements(path, (), [path])
        for module in graph.unused_among(graph.imported_by(path, new) - graph.imported_by(path, old)):
            yield Why.ACTS_ON_IMPORT(file=path, module=module)


def _of_statements(path: str, changed: Difference, graph: UsageGraph, reach: Reach) -> Iterator[Touch]:
    altered, reason = AlteredNames(graph, path, changed.statements), f"it uses a name that depends on {path}"
    functions = [*altered.functions(), *graph.loaders_of(altered.modules)]
    bits = graph.bits_of_all(functions)
    compiled = {code.path for code in functions if code.function.compiled or graph.compiled(code.path)}
    reach.from_statements(path, changed.statements, altered.opaque | compiled)
    reach.from_uses(bits, filter(graph.bits_of, functions))
    yield Touch(DIRECT, reason, bits)
    for file in altered.test_files():
        yield Touch(INDIRECT, reason, graph.bits(file, "own"))
    for module in altered.modules:  # it may fail there, or serve code that is in no file, as after `python -c`
        yield Touch(INDIRECT, f"it imports {module} as it runs", graph.bits(module, "module"), while_running=True)


def _of_unused(
    file: ChangedFile, changed: Difference, graph: UsageGraph, reach: Reach, *, builds: bool
) -> Iterator[Cause]:
    """No test has imported it. That proves something only where its neighbours were seen to be imported."""
    path = file.path
    folder, name = posixpath.split(path)
    is_near = any(module.startswith(f"{folder}/") if folder else "/" not in module for module in graph.modules)
    is_near |= any(
        module.endswith("/__init__.py") and path.startswith(module[: -len("__init__.py")]) for module in graph.modules
    )
    is_test = name.startswith("test_") or name.endswith("_test.py")
    if file.new is None and not is_test:  # a test may ask whether it is there
        yield Why.UNKNOWN_FILE(file=path)
    if not is_near or (builds and file.old is not None and not is_test) or (name in _RUN_BY_PYTEST and not file.old):
        yield Why.UNKNOWN_FILE(file=path)
    if file.old is None:
        if any(each.acts or (each.may_register and not is_test) for each in changed.statements):
            yield Why.ACTS_ON_IMPORT(file=path, module=path)
        if not is_test:
            reach.from_top_level(path)
        names = set(graph.names_of(path))  # an import that failed, or found another file, may now find this one
        for module in (module for module in graph.modules if not names.isdisjoint(graph.imported_by(module))):
            reach.from_top_level(module)
    elif graph.bits(path, "file") and any(each.compiled for each in outline_of(file.old).functions):
        yield Why.COMPILED_FUNCTION(name=name, file=path)
