"""Validating a mapping as settings, with errors that point at the line."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from accelci.config.document import Node
from accelci.config.expressions import holds_expression
from accelci.config.settings import Settings
from accelci.errors import UsageError
from accelci.names import did_you_mean

S = TypeVar("S", bound=Settings)

_EXPECTED = {
    "string_type": "a single value",
    "path_type": "a path",
    "tuple_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "text or a mapping",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


class Section:
    """The keys written for one runner, suite or workflow. A key with no value counts as left out."""

    def __init__(self, title: str, node: Node, keys: Collection[str]) -> None:
        self.title = title
        self.node = node
        self.keys = {key: child for key, child in node.mapping(title, keys).items() if not child.null}
        self.folder = node.place.file.parent

    def without_expressions(self) -> "Section":
        plain = {key: node for key, node in self.keys.items() if not holds_expression(node)}
        return Section(self.title, Node(plain, self.node.place), plain)

    def error(self, message: str, *path: str | int) -> UsageError:
        return self.node.at(*path).place.error(f"{self.title}: {message}")

    def choice(self, key: str, valid: Collection[str]) -> str | None:
        value = self.keys[key].text(f"{self.title}: {key}") if key in self.keys else None
        if value is not None and value not in valid:
            raise self.error(f"unknown {key} {value!r}. {did_you_mean(value, valid)}", key)
        return value

    def validate(self, model: type[S], defaults: Mapping[str, Any], loaded: Mapping[str, Any]) -> S:
        """`loaded` holds the keys that were read some other way."""
        written = {key: node.plain() for key, node in self.keys.items() if key in model.model_fields}
        try:
            return model.model_validate({**defaults, **written, **loaded})
        except ValidationError as invalid:
            first = min(invalid.errors(), key=lambda error: self.node.at(*error["loc"]).place.line)
            key = ".".join(step for step in first["loc"] if isinstance(step, str) and step != "[key]")
            cause = _cause(first)
            raise self.error(f"{key}: {cause}{'' if cause[-1] in '.?' else '.'}", *first["loc"]) from None


def _cause(error: ErrorDetails) -> str:
    kind, given, context = error["type"], error["input"], error.get("ctx", {})
    found = "a list" if isinstance(given, list) else "a mapping" if isinstance(given, dict) else repr(given)
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = context["expected"].split("'")[1::2]
        return f"cannot be {found}. {did_you_mean(given if isinstance(given, str) else '', choices)}"
    if kind == "greater_than_equal":
        return f"must be {context['ge']} or more, not {given}"
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}, not {found}"
    plain = {"string_too_short": "must not be empty", "missing": "is missing", "extra_forbidden": "unknown key"}
    return plain.get(kind, error["msg"])
