"""Expanding the matrix by the rules of GitHub Actions: the product, then `exclude`, then `include`.

A suite's own `runners` come last, since they can depend on what `include` adds.
"""

import difflib
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from accelci.config.document import Node, Place
from accelci.config.workflow import Workflow, is_one_line
from accelci.names import did_you_mean

MAX_COMBINATIONS = 1024
MAX_KEYS = 100  # the axes, and those that `include` adds
MAX_CELL_NAME = 1000
_ROLES = ("suite", "runner")
_Values = dict[str, Node]


@dataclass(frozen=True)
class Combination:
    """One cell's name and values, before its suite and runner are read."""

    name: str
    values: _Values  # by axis, with whatever `include` added

    @property
    def suite(self) -> str:
        return str(self.values["suite"].value)

    @property
    def runner(self) -> str:
        return str(self.values["runner"].value)


@dataclass(frozen=True)
class Matrix:
    """The combinations to run, and those that `exclude` removed."""

    combinations: list[Combination]
    excluded: dict[str, str]  # why, by the name that the cell would have had
    blanks: _Values  # an empty value for every key: what a cell gets for one that only other cells have


def expand(workflow: Workflow, runners_of: Callable[[str, _Values], Collection[str]]) -> Matrix:
    """`runners_of` gives a suite's `runners`, by its name and a cell's values."""
    node = workflow.matrix or Node({}, Place(workflow.file, 1))
    keys = dict(node.mapping("the matrix"))
    if workflow.matrix and not keys:
        raise node.place.error("the matrix is empty. Leave it out to run every suite on every runner.")
    defined = {"suite": workflow.suites, "runner": workflow.runners}
    only_includes = list(keys) == ["include"]
    excludes, includes = (_entries(key, keys.pop(key, None), defined) for key in ("exclude", "include"))
    names = dict.fromkeys([*_ROLES, *keys, *(key for entry in includes for key in entry.mapping(""))])
    if len(names) > MAX_KEYS:
        raise node.place.error(f"the matrix has more than {MAX_KEYS} keys.")
    axes = {key: _axis(key, values, defined) for key, values in keys.items()}
    for role in reversed(_ROLES):
        if role not in axes:
            axes = {role: [Node(name, named.place) for name, named in defined[role].items()], **axes}
    if math.prod(map(len, axes.values())) + len(includes) > MAX_COMBINATIONS:
        raise node.place.error(f"the matrix has more than {MAX_COMBINATIONS} combinations.")

    rows = [] if only_includes else itertools.product(*axes.values())
    product = [_combination(dict(zip(axes, row, strict=True)), axes) for row in rows]
    kept, excluded = _exclude(product, excludes, axes)
    added = [_combination(_completed(entry, defined), axes) for entry in _include(kept, includes, axes)]
    _check_unique(kept + added)
    blanks = dict.fromkeys(names, Node("", node.place, null=True))
    combinations, unmet = _on_own_runners(kept, added, lambda each: runners_of(each.suite, blanks | each.values))
    if not combinations:
        raise node.place.error("the matrix is empty: no combination is left to run.")
    for combination in combinations:
        excluded.pop(combination.name, None)
    return Matrix(combinations, excluded | unmet, blanks)


def _on_own_runners(
    product: list[Combination], added: list[Combination], runners_of: Callable[[Combination], Collection[str]]
) -> tuple[list[Combination], dict[str, str]]:
    """Those that a suite's `runners` allow. Also why the others are out, where that leaves a suite with no cell."""
    only = {
        each.name: ", ".join(own) for each in product + added if (own := runners_of(each)) and each.runner not in own
    }
    for each in added:
        if each.name in only:
            raise each.values["runner"].place.error(
                f"this entry of 'include' makes the cell {each.name}, but the suite's 'runners' are {only[each.name]}."
            )
    allowed = [each for each in product + added if each.name not in only]
    suites = {each.suite for each in allowed}
    return allowed, {e.name: f"its suite's 'runners' are {only[e.name]}" for e in product if e.suite not in suites}


def _checked(key: str, value: Node, defined: Mapping[str, Mapping[str, Node]]) -> Node:
    """The value, in its definition's own case if it names a suite or a runner."""
    if not re.fullmatch(r"[\w-]+", key):
        raise value.place.error(f"{key!r} cannot name an axis. Use letters, digits, _ and -.")
    if key not in _ROLES:
        return value
    typed = value.text(f"the matrix's {key}")
    folded = typed.casefold()
    for name in [typed] if typed in defined[key] else defined[key]:
        if name.casefold() == folded:
            return replace(value, value=name, null=False)
    raise value.place.error(f"the matrix names an unknown {key} {typed!r}. {did_you_mean(typed, defined[key])}")


def _misspelt(key: str, node: Node, defined: Mapping[str, Mapping[str, Node]]) -> str | None:
    """Taken for a further axis, `suites: [a, b]` would multiply the cells instead of choosing among them."""
    nearest = difflib.get_close_matches(key.lower(), [*_ROLES, "include", "exclude"], n=1, cutoff=0.75)
    if key in _ROLES or not nearest:
        return None
    items = [item.value for item in (node.value if isinstance(node.value, list) else [node])]
    if nearest[0] in _ROLES:
        fits = any(isinstance(item, str) and item in defined[nearest[0]] for item in items)
    else:
        fits = any(isinstance(item, dict) for item in items)
    return nearest[0] if fits else None


def _axis(key: str, node: Node, defined: Mapping[str, Mapping[str, Node]]) -> list[Node]:
    if meant := _misspelt(key, node, defined):
        raise node.place.error(f"unknown key {key!r} in the matrix. Did you mean '{meant}'?")
    values = node.sequence(f"the axis {key!r}")
    if not values:
        raise node.place.error(f"the matrix is empty: the axis {key!r} has no values.")
    for value in values:
        if not isinstance(value.value, str):
            hint = "Attach lists and mappings to it with 'include'."
            raise value.place.error(f"the values of the axis {key!r} name cells, so each must be plain. {hint}")
    return [_checked(key, value, defined) for value in values]


def _entries(key: str, node: Node | None, defined: Mapping[str, Mapping[str, Node]]) -> list[Node]:
    entries = []
    for entry in node.sequence(f"'{key}'") if node else []:
        if not (values := entry.mapping(f"an entry of '{key}'")):
            raise entry.place.error(f"an entry of '{key}' is empty.")
        entries.append(replace(entry, value={name: _checked(name, value, defined) for name, value in values.items()}))
    return entries


class _Index:
    """Finds the combinations that agree with an entry. A set of them is the bits of a number."""

    def __init__(self, combinations: list[Combination], axes: Mapping[str, object]) -> None:
        self._combinations, self._axes = combinations, axes
        self._left = (1 << len(combinations)) - 1
        self._having: Counter[tuple[str, str]] = Counter()
        for at, combination in enumerate(combinations):
            for key in axes:
                self._having[key, str(combination.values[key].value).casefold()] |= 1 << at

    def agreeing(self, entry: _Values, *, remove: bool = False) -> list[Combination]:
        found = self._left
        for key, value in entry.items():
            if key in self._axes:
                found &= self._having[key, value.text(f"a value of the axis {key!r}").casefold()]
        self._left -= found if remove else 0
        return [each for at, each in enumerate(self._combinations) if found >> at & 1] if found else []


def _exclude(
    product: list[Combination], excludes: list[Node], axes: Mapping[str, object]
) -> tuple[list[Combination], dict[str, str]]:
    excluded: dict[str, str] = {}
    left = _Index(product, axes)
    for entry in excludes:
        for combination in left.agreeing(entry.mapping("'exclude'", axes), remove=True):
            excluded.setdefault(combination.name, f"excluded at {entry.place}")
    return [combination for combination in product if combination.name not in excluded], excluded


def _include(kept: list[Combination], includes: list[Node], axes: Mapping[str, object]) -> list[Node]:
    """Extends the combinations that each entry agrees with. Returns the entries that agree with none."""
    unmatched, index = [], _Index(kept, axes)
    for entry in includes:
        values = entry.mapping("")
        matched = index.agreeing(values)
        added = {key: value for key, value in values.items() if key not in axes}
        for combination in matched:
            combination.values.update(added)
        if not matched:
            unmatched.append(entry)
    return unmatched


def _completed(entry: Node, defined: Mapping[str, Mapping[str, Node]]) -> _Values:
    values = dict(entry.mapping(""))
    for role in _ROLES:
        if role not in values and len(defined[role]) > 1:
            raise entry.place.error(f"this entry of 'include' makes a cell of its own, so it must name a {role}.")
        values.setdefault(role, Node(next(iter(defined[role])), entry.place))
    return values


def _combination(values: _Values, axes: Mapping[str, object]) -> Combination:
    parts: list[str] = []
    for key in dict.fromkeys([*_ROLES, *axes, *values]):
        if key in values and isinstance(part := values[key].value, str):
            if len(part) + len(parts) + sum(map(len, parts)) > MAX_CELL_NAME:
                message = f"this value makes a cell's name longer than the limit of {MAX_CELL_NAME:,} characters."
                raise values[key].place.error(message)
            if not is_one_line(part) or "${{" in part:
                raise values[key].place.error(f"{part!r} is part of a cell's name, so it must be one plain line.")
            parts.append(part)
    return Combination("/".join(parts), values)


def _check_unique(combinations: list[Combination]) -> None:
    # Case is ignored, as GitHub ignores it in the name of a status.
    seen: dict[str, Combination] = {}
    for combination in combinations:
        if (first := seen.setdefault(combination.name.casefold(), combination)) is not combination:
            values = combination.values
            culprit = next((v for key, v in values.items() if v is not first.values.get(key)), values["suite"])
            raise culprit.place.error(f"the matrix makes the cell {combination.name!r} twice.")
