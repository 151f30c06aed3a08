"""Matching and suggesting the names that users type."""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache, cached_property
from pathlib import Path

NO_WORKFLOW = "pytest"  # names the workflow and the suite of a run with no workflow file
DEFAULT_WORKFLOW = Path("accelci.yaml")
TYPED_IN: ContextVar[Path] = ContextVar("TYPED_IN")  # where the command was typed, once it has moved to its project

_END = r"$|::|\[|/|(?<=/)"
_END_OF_NAME = re.compile(f"(?={_END})")
_KEY = 8  # letters
_SYNONYMS = {
    **dict.fromkeys(("npu", "huawei", "cann", "davinci", "910b"), "ascend"),
    **dict.fromkeys(("cambricon", "neuware"), "mlu"),
    **dict.fromkeys(("gpu", "cuda"), "nvidia"),
    **dict.fromkeys(("k8s", "kube"), "kubernetes"),
    **dict.fromkeys(("podman", "container"), "docker"),
    "cmake": "ctest",
}


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # Only * and ? are wild: brackets are part of pytest's ids.
    first, *rest = (re.escape(piece).replace(r"\?", ".") for piece in pattern.split("*"))
    # A look-ahead and its back-reference make each inner * atomic, which keeps matching linear.
    inner = "".join(f"(?=(?P<g{n}>.*?{piece}))(?P=g{n})" for n, piece in enumerate(rest[:-1]))
    last = f".*{rest[-1]}" if rest else ""
    return re.compile(f"{first}{inner}{last}(?:{_END})", re.DOTALL)


def _starts(test: str) -> list[int]:
    """Where a name may begin in an id. `test_gather` and `TestZero::test_save` need no path in front."""
    head = test.partition("[")[0]
    return [0, head.partition("::")[0].rfind("/") + 1, *(found.end() for found in re.finditer("::", head))]


def matches(pattern: str, test: str) -> bool:
    """Whether `pattern` names the test, or a folder, file, class or function that holds it."""
    regex = _compiled(pattern)
    return any(regex.match(test, start) for start in _starts(test))


class NamePatterns(tuple[str, ...]):
    """Names and globs, with an index, so that the work for a test does not grow with their number."""

    def matching(self, test: str) -> list[str]:
        """Those that `matches` accepts, in their order."""
        found: set[int] = set()
        if plain := self._plain:
            ends = [end.start() for end in _END_OF_NAME.finditer(test)]
            names = (test[start:end] for start in _starts(test) for end in ends if end - start in self._lengths)
            found.update(plain[name] for name in names if name in plain)
        for size, globs in self._globs.items():
            for key in globs.keys() & {test[at : at + size] for at in range(len(test) - size + 1)}:
                found.update(at for at in globs[key] if matches(self[at], test))
        return [self[at] for at in sorted(found)]

    @cached_property
    def _plain(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self) if "*" not in name and "?" not in name}

    @cached_property
    def _lengths(self) -> set[int]:
        return set(map(len, self._plain))

    @cached_property
    def _globs(self) -> dict[int, dict[str, list[int]]]:
        """Each under a few of its letters, which a test must hold too, and which few other globs are under."""
        by_size: dict[int, dict[str, list[int]]] = defaultdict(dict)
        for at, glob in enumerate(self):
            if glob not in self._plain:
                pieces = re.split(r"[*?]+", glob)
                keys = [p[n : n + _KEY] for p in filter(None, pieces) for n in range(max(len(p) - _KEY, 0) + 1)]
                key = min(keys, key=lambda key: (len(by_size[len(key)].get(key, ())), -len(key)), default="")
                by_size[len(key)].setdefault(key, []).append(at)
        return {size: globs for size, globs in by_size.items() if globs}


def path_in(name: str) -> str:
    """The part of a test's name that may be a file or a folder."""
    path = name.partition("::")[0]
    return "" if re.search(r"[*?\0]", path) else path


def as_typed(path: Path) -> Path:
    """From the folder in which the user is."""
    typed_in = TYPED_IN.get(None)
    return path if path.is_absolute() or typed_in in (None, Path.cwd()) else Path(os.path.relpath(path, typed_in))


def first_match(patterns: Iterable[str], test: str) -> str | None:
    return next((pattern for pattern in patterns if matches(pattern, test)), None)


def storable(text: str) -> str:
    """A byte of a file's name that is not UTF-8 is spelled out, as `\\udccf`, since JSON and SQLite cannot hold it."""
    return text.encode(errors="backslashreplace").decode()


def stored_path(text: str) -> str:
    """The path that `storable` made this text from."""
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda spelled: chr(int(spelled[1], 16)), text)


def probably_meant(typed: str, tests: Iterable[str]) -> str | None:
    """The test, function or file that is spelled most like a name that matches nothing."""
    whole = {name for test in tests for name in (test, test.partition("[")[0], test.partition("::")[0])}
    # The path that all of a file's tests share would outweigh their names.
    owner, _, last = typed.rpartition("::")
    if inside := {name.rpartition("::")[2]: name for name in whole if owner and matches(owner, name) and "::" in name}:
        return next((inside[name] for name in difflib.get_close_matches(last, inside, n=1)), None)
    short = {name.rpartition("::")[2].rpartition("/")[2] for name in whole if "[" not in name}
    return next(iter(difflib.get_close_matches(typed, whole | short, n=1)), None)


def did_you_mean(typed: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid spelling, or else lists them all."""
    choices = sorted(valid)
    typed = typed[:200].lower()
    if nearest := difflib.get_close_matches(
        _SYNONYMS[typed] if _SYNONYMS.get(typed) in choices else typed, choices, n=1
    ):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else ""
