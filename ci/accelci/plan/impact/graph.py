"""A record beside the source that it was made of: who imports whom, who may call whom, and who used what."""

import posixpath
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from accelci.plan.impact.outline import Function, Outline, outline_of
from accelci.plan.impact.syntax import Unreadable
from accelci.results.usage import SESSION, UsageRecord, Use, User, as_bits, bits_in, union


class Code(NamedTuple):
    """A function, with its file."""

    path: str
    function: Function


class UsageGraph:
    """Owns the indexes of one record. Each is made when a change first needs it. Sets of uses are bits."""

    def __init__(self, record: UsageRecord, tracked: Collection[str], read: Callable[[str], bytes | None]) -> None:
        """`tracked` and `read` are of the record's commit."""
        self.record, self._read = record, read
        self._by_base_name = defaultdict(list)
        for path in tracked:
            self._by_base_name[posixpath.basename(path)].append(path)
        self._tracked = tracked
        self.uses = [*record.numbers]
        self._bits: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for number, use in enumerate(self.uses):
            for path in self._paths_of(use):
                self._bits[use.kind, path].append(number)
                if path != use.path:  # nothing says that a copy has the same lines
                    self._bits["unprobed", path].append(number)
        self.modules = {path for kind, path in self._bits if kind in ("module", "function")}
        self.unreadable: list[str] = []  # the modules that were needed so far, and may hold anything
        self.outline, self.bits_of = cache(self._outline), cache(self._bits_of)
        self._numbers_in, self.ran_on_import = cache(self._numbers_by_function), cache(self._ran_on_import)

    def _paths_of(self, use: Use) -> list[str]:
        """A file that git lacks may be a build's copy of one with the same name."""
        if use.path in self._tracked or use.kind not in ("module", "function", "own") or not use.path.endswith(".py"):
            return [use.path]
        parts = use.path.split("/")
        namesakes = self._by_base_name.get(parts[-1], ())
        for start in range(len(parts) - (parts[-1] == "__init__.py")):
            if found := [path for path in namesakes if f"/{path}".endswith("/" + "/".join(parts[start:]))]:
                return [use.path, *found]
        return [use.path]

    def _outline(self, path: str) -> Outline:
        try:
            return outline_of(self._read(path) or b"")
        except Unreadable:
            self.unreadable.append(path)
            return Outline()

    def bits(self, path: str, *kinds: str) -> int:
        return as_bits(number for kind in kinds for number in self._bits.get((kind, path), ()))

    def all_of(self, *kinds: str) -> int:
        return as_bits(number for number, use in enumerate(self.uses) if use.kind in kinds)

    def paths(self, kind: str) -> list[str]:
        return [path for each, path in self._bits if each == kind]

    # Who used what.

    @cached_property
    def tests(self) -> dict[str, int]:
        """With what their fixtures, their collectors and the session have used."""
        return self._tests_with(("fixture", "collector"), self.record.users.get(SESSION, 0))

    @cached_property
    def tests_while_running(self) -> dict[str, int]:
        """With what their fixtures have used."""
        return self._tests_with(("fixture",), 0)

    def _tests_with(self, kinds: Collection[str], common: int) -> dict[str, int]:
        users = self.record.users
        shared = self.all_of(*kinds)

        @cache
        def inherited(bits: int) -> int:
            found, taken = bits | common, 0
            while more := found & shared & ~taken:  # one fixture may have asked for another
                taken |= more
                for number in bits_in(more):
                    found |= users.get(User(*self.uses[number][:2]), 0)
            return found

        own = {test: users.get(User("test", test), 0) for test in self.record.tests}
        return {test: bits | inherited(bits & shared) for test, bits in own.items()}

    def tests_using(self, bits: int, unless: int = 0, *, while_running: bool = False) -> list[str]:
        tests = self.tests_while_running if while_running else self.tests
        return [test for test, used in tests.items() if used & bits and not used & unless] if bits else []

    @cached_property
    def fillings(self) -> int:
        """The uses that leave something for a later test."""
        return as_bits(number for number, use in enumerate(self.uses) if use.kind.startswith("fills"))

    @cached_property
    def fillers(self) -> Counter[int]:
        """How many users each of those has."""
        return Counter(number for used in self.record.users.values() for number in bits_in(used & self.fillings))

    def used_beside(self, bits: int) -> int:
        """All that the users of these have used."""
        return union(used for used in self.record.users.values() if used & bits)

    def imported_with(self, bits: int) -> list[str]:
        """The modules whose import used any of these."""
        return [user.name for user, used in self.record.users.items() if user.kind == "import" and used & bits]

    def _ran_on_import(self, module: str) -> set[Code]:
        uses = (self.uses[number] for number in bits_in(self.record.users.get(User("import", module), 0)))
        return {code for use in uses if use.kind == "function" and (code := self.code_of(use))}

    # Functions.

    def code_of(self, use: Use) -> Code | None:
        function = self.outline(use.path).function_at(use.line)
        return Code(use.path, function) if function else None

    def _bits_of(self, code: Code) -> int:
        """Without probes, any user of its module may have run it."""
        if ("unprobed", code.path) in self._bits:
            return self.bits(code.path, "function", "module")
        return as_bits(self._numbers_in(code.path).get(code, ()))

    def bits_of_all(self, functions: Iterable[Code]) -> int:
        return union(map(self.bits_of, functions))

    def bits_of_modules(self, paths: Iterable[str]) -> int:
        """Any use of one of them."""
        return union(self.bits(path, "module", "function", "own") for path in paths)

    def _numbers_by_function(self, path: str) -> dict[Code | None, list[int]]:
        found = defaultdict(list)
        for number in self._bits.get(("function", path), ()):
            found[self.code_of(self.uses[number])].append(number)
        return found

    def compiled(self, path: str) -> list[Code | None]:
        """None stands for all of the file."""
        return [self.code_of(self.uses[number]) for number in self._bits.get(("compiled", path), ())]

    def _outlines(self) -> Iterator[tuple[str, Outline]]:
        return ((path, self.outline(path)) for path in sorted(self.modules))

    @cached_property
    def _by_mention(self) -> dict[str, list[Code]]:
        found = defaultdict(list)
        for path, outline in self._outlines():
            for code in (Code(path, function) for function in outline.functions):
                for name in code.function.mentions if self.bits_of(code) else ():
                    found[name].append(code)
        return found

    def mentioning(self, names: Iterable[str]) -> set[Code]:
        """Of the functions that ran."""
        return {code for name in names for code in self._by_mention.get(name, ())}

    @cached_property
    def ambiguous(self) -> set[str]:
        """The names that several functions go by."""
        functions = (each for _, outline in self._outlines() for each in outline.functions)
        counts = Counter(each.name.rpartition(".")[2] for each in functions)
        return {"cls", *(name for name, count in counts.items() if count > 1)}

    def naming_on_import(self, names: Collection[str]) -> list[str]:
        return [path for path, outline in self._outlines() if not outline.named_on_import.isdisjoint(names)]

    @cached_property
    def wrappers(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for plain, name in (pair for _, outline in self._outlines() for pair in outline.wrapped):
            found[plain].add(name)
        return found

    @cached_property
    def _callers(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for caller, used in self.record.calls:
            found[used].append(caller)
        return found

    def seen_calling(self, bits: int) -> set[Code]:
        """Only a test's first call of each function is seen."""
        callers = {caller for number in bits_in(bits) for caller in self._callers.get(number, ())}
        return {code for caller in callers if (code := self.code_of(self.uses[caller]))}

    # Modules.

    @cached_property
    def _by_module_name(self) -> dict[str, list[str]]:
        """Any folder may be on `sys.path`, so a file goes by each end of its path."""
        found = defaultdict(list)
        for path in self.modules:
            for name in self.names_of(path):
                found[name].append(path)
        return found

    def names_of(self, path: str) -> Iterator[str]:
        parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
        for start in range(len(parts)):
            in_package = "/".join([*parts[:start], "__init__.py"]) in self._tracked
            if not (in_package and parts[start] in sys.stdlib_module_names):
                yield ".".join(parts[start:])
        yield "/" + ".".join(parts)

    def imported_by(self, path: str, outline: Outline | None = None) -> set[str]:
        """The names of all modules that it may import, with their packages. A relative one starts with `/`."""
        found, package = set[str](), path.split("/")[:-1]
        for name in (*(outline or self.outline(path)).imports, "."):
            level = len(name) - len(name.lstrip("."))
            parts = [*(package[: len(package) + 1 - level] if level else ()), *filter(None, name.split("."))]
            found.update("/" * bool(level) + ".".join(parts[:end]) for end in range(1, len(parts) + 1))
        return found

    def unused_among(self, names: Collection[str]) -> list[str]:
        """The files that go by one of these names, and that nothing has imported."""
        unused = (path for path in self._tracked if path.endswith(".py") and path not in self.modules)
        return [path for path in unused if any(name in names for name in self.names_of(path))] if names else []

    @cached_property
    def _importers(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for path in self.modules:
            named = (other for name in self.imported_by(path) for other in self._by_module_name.get(name, ()))
            for other in named:
                found[other].add(path)
            loaded = self.bits(path, "module")
            found[path].update(self.imported_with(loaded), (code.path for code in self.seen_calling(loaded)))
            if posixpath.basename(path) == "conftest.py":
                found[path].update(own for own in self.paths("own") if own.startswith(path[: -len("conftest.py")]))
        return found

    def loaders_of(self, paths: Iterable[str]) -> list[Code]:
        """The functions that may import one by a computed name. Only a module's first import is recorded."""
        if all(self.bits(path, "own") for path in paths):
            return []
        functions = (Code(path, each) for path, outline in self._outlines() for each in outline.functions)
        return [code for code in functions if code.function.imports_by_name]

    def with_importers(self, paths: Iterable[str]) -> set[str]:
        queue = [*paths]
        found = set(queue)
        for path in queue:  # grows as it goes
            queue += (more := self._importers.get(path, set()) - found)
            found |= more
        return found
