"""Versions as the vendors order them (8.3.RC1 comes before 8.3.0), and ranges of them."""

import operator
import re
from collections.abc import Callable

Part = tuple[int, int, int]  # a stage, which is negative before a release; a number; a later build of it

_ZERO: Part = (0, 0, 0)
_STAGES = {"dev": -5, "t": -4, "alpha": -3, "a": -3, "beta": -2, "rc": -1}
_LATER_BUILDS = ("post", "b", "spc")
_VERSION = re.compile(r"v?([0-9][0-9a-z.-]{0,63})(?:\+\S*)?")
_CLAUSE = re.compile(r"(>=|<=|==|!=|>|<|=|)\s*(.*?)(?:\.\*)?", re.DOTALL)
_OPERATORS: dict[str, Callable[[list[Part], list[Part]], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "!=": operator.ne,
    **dict.fromkeys(("==", "=", ""), operator.eq),
}


def in_range(version: str, written: str) -> bool:
    """Raises ValueError where either cannot be read."""
    parts = _parts(version)
    return all(_OPERATORS[sign](*_comparable(parts, bound)) for sign, bound in _clauses(written))


def check_range(written: str) -> str:
    try:
        _clauses(written)
    except ValueError:
        raise ValueError(f"{written!r} is not a range of versions. Write such as '>=8.3.RC1, <9'") from None
    return written


def _clauses(written: str) -> list[tuple[str, list[Part]]]:
    found = (_CLAUSE.fullmatch(clause.strip()) for clause in written.split(","))
    return [(clause[1], _parts(clause[2])) for clause in found if clause]


def _parts(version: str) -> list[Part]:
    match = _VERSION.fullmatch(version.strip().lower())
    pieces = re.findall(r"([a-z]+)[.-]?([0-9]*)|([0-9]+)", match[1]) if match else []
    if not pieces or any(word and word not in (*_STAGES, *_LATER_BUILDS) for word, _, _ in pieces):
        raise ValueError(f"{version!r} is not a version")
    return [
        (0, 0, int(count or 0) + 1) if word in _LATER_BUILDS else (_STAGES.get(word, 0), int(count or number or 0), 0)
        for word, count, number in pieces
    ]


def _comparable(version: list[Part], bound: list[Part]) -> tuple[list[Part], list[Part]]:
    """As many parts as the bound has, so that `<9` shuts out 9.0.RC1. A preview stays below its release."""
    length = len(bound)
    if 3 <= length < len(version) and version[length] < _ZERO:
        length += 1
    return (version + [_ZERO] * length)[:length], [*bound, _ZERO][:length]
