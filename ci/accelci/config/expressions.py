"""`${{ matrix.NAME }}`: what a runner or a suite is in one cell, within limits on how far it expands."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelci.config.document import MAX_SETTINGS_BYTES, Node, Place, absolute, check_inside, read_document
from accelci.names import did_you_mean

MAX_EXPANDED_BYTES = 16 << 20  # of all cells together

_EXPRESSION = re.compile(r"\$\{\{(?P<inside>.*?)(?P<end>\}\}|\Z)", re.DOTALL)


@dataclass
class _Extent:
    """How large a node is as written, and how often it uses each axis."""

    node: Node  # kept, so that no other node gets its id
    size: int = 0
    uses: Counter[str] = field(default_factory=Counter)

    def add(self, node: Node) -> None:
        self.size += 1
        if isinstance(node.value, str):
            self.size += len(node.value)
            self.uses.update(match["inside"].strip().partition(".")[2] for match in _EXPRESSION.finditer(node.value))
            return
        self.size += sum(map(len, node.value)) if isinstance(node.value, dict) else 0
        for child in node.value.values() if isinstance(node.value, dict) else node.value:
            self.add(child)


class Definitions:
    """Owns the files and the expansions of one workflow's runners and suites. Cells with the same values share one."""

    def __init__(self) -> None:
        self._documents: dict[Path, Node] = {}
        self._extents: dict[int, _Extent] = {}
        self._expanded: dict[Hashable, Node | None] = {}  # None until it is needed
        self._size = 0

    def read(self, written: str, named_at: Place, within: Path | None = None) -> Node:
        file = absolute(written, named_at.file.parent)
        check_inside(file, within, named_at.error)
        if file not in self._documents:
            self._documents[file] = read_document(file, named_at=named_at)
        return self._documents[file]

    def written(self, node: Node, values: Mapping[str, Node], within: Path | None = None) -> Node:
        """The mapping written for a runner or a suite, fetched from its own file if it has one."""
        if not isinstance(node.value, str) or node.null:
            return node
        path = self.expand(node, values).text("a file's path")
        document = self.read(path, node.place, within)
        if document.null:
            raise node.place.error(f"the file {path!r} is empty.")
        return document

    def reserve(self, node: Node, values: Mapping[str, Node]) -> Hashable:
        """Holds an expansion against the limits without making it. Returns what tells it from the others."""
        extent = self._extent(node)
        used = {axis: values[axis] for axis in values if axis in extent.uses}
        key = id(node), *((axis, self._identity(value)) for axis, value in used.items())
        if key not in self._expanded:
            size = extent.size + sum(extent.uses[axis] * self._extent(value).size for axis, value in used.items())
            if used and size > MAX_SETTINGS_BYTES:
                raise node.place.error(f"expressions expand this past the limit of {MAX_SETTINGS_BYTES >> 20} MiB.")
            self._size += size
            if self._size > MAX_EXPANDED_BYTES:
                limit = f"the limit of {MAX_EXPANDED_BYTES >> 20} MiB"
                raise node.place.error(
                    f"the matrix expands the runners and suites past {limit}. Put long lists in files."
                )
            self._expanded[key] = None
        return key

    def expand(self, node: Node, values: Mapping[str, Node]) -> Node:
        key = self.reserve(node, values)
        expanded = self._expanded[key] = self._expanded[key] or _substitute(node, values)
        return expanded

    def _identity(self, value: Node) -> Hashable:
        return (value.value, value.null) if isinstance(value.value, str) else id(self._extent(value).node)

    def _extent(self, node: Node) -> _Extent:
        if id(node) not in self._extents:
            self._extents[id(node)] = _Extent(node)
            self._extents[id(node)].add(node)
        return self._extents[id(node)]


def _substitute(node: Node, values: Mapping[str, Node]) -> Node:
    """A value that is one expression and nothing else takes the matrix value's shape, so it can be a list."""
    if isinstance(node.value, list):
        items = [(child, _substitute(child, values)) for child in node.value]
        return replace(node, value=[item for child, item in items if child.null or not item.null])
    if isinstance(node.value, dict):
        for key, child in node.value.items():
            if "${{" in key:
                raise child.place.error(f"the key {key!r} holds an expression, but only values are substituted.")
        return replace(node, value={key: _substitute(child, values) for key, child in node.value.items()})
    found = list(_EXPRESSION.finditer(node.value))
    if len(found) == 1 and found[0][0] == node.value:
        return _moved(_look_up(found[0], node, values), node)
    return replace(node, value=_EXPRESSION.sub(lambda match: _as_text(match, node, values), node.value))


def holds_expression(node: Node) -> bool:
    if isinstance(node.value, str):
        return "${{" in node.value
    return any(map(holds_expression, node.value.values() if isinstance(node.value, dict) else node.value))


def _look_up(match: re.Match[str], node: Node, values: Mapping[str, Node]) -> Node:
    context, _, axis = match["inside"].strip().partition(".")
    if context != "matrix" or not match["end"] or not re.fullmatch(r"[\w-]+", axis):
        raise node.place.error(f"cannot substitute {match[0][:80]!r}: only ${{{{ matrix.NAME }}}} is supported.")
    if axis not in values:
        raise node.place.error(f"the matrix has no axis {axis!r}. {did_you_mean(axis, values)}")
    return values[axis]


def _as_text(match: re.Match[str], node: Node, values: Mapping[str, Node]) -> str:
    value = _look_up(match, node, values)
    if not isinstance(value.value, str):
        raise node.place.error(f"{match[0]} is a list or a mapping (see {value.place}), so it must stand alone.")
    return value.value


def _moved(value: Node, to: Node) -> Node:
    """Errors then point at the key that was given the value. An empty value leaves that key or item out."""
    if isinstance(value.value, list):
        return Node([_moved(child, to) for child in value.value], to.place)
    if isinstance(value.value, dict):
        return Node({key: _moved(child, to) for key, child in value.value.items()}, to.place)
    return Node(value.value, to.place, value.null or not value.value)
