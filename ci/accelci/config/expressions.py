"""Substituting `${{ matrix.x }}`."""

import re
from collections.abc import Mapping
from dataclasses import replace

from accelci.config.document import Node
from accelci.names import did_you_mean

_EXPRESSION = re.compile(r"\$\{\{(?P<inside>.*?)(?P<end>\}\}|\Z)", re.DOTALL)


def substitute(node: Node, values: Mapping[str, Node]) -> Node:
    """A value that is one expression and nothing else takes the matrix value's shape, so it can be a list."""
    if isinstance(node.value, list):
        items = [(child, substitute(child, values)) for child in node.value]
        return replace(node, value=[item for child, item in items if child.null or not item.null])
    if isinstance(node.value, dict):
        for key, child in node.value.items():
            if "${{" in key:
                raise child.place.error(f"the key {key!r} holds an expression, but only values are substituted.")
        return replace(node, value={key: substitute(child, values) for key, child in node.value.items()})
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
