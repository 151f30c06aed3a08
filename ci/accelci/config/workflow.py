"""A workflow file and its sections, checked with errors that name the line. Runners and suites are loaded by cell."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from accelci.config.document import Node, absolute, check_inside, holds_expression, read_document, substitute
from accelci.config.settings import Header, Settings
from accelci.errors import UsageError
from accelci.names import did_you_mean

Role = Literal["runner", "suite"]
NAME = r"\w[\w.+-]*"
MAX_NAME = 100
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

    def check_keys_of(self, key: str, valid: Collection[str]) -> None:
        if key in self.keys:
            self.keys[key].mapping(f"{self.title}: {key}", valid)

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


@dataclass(frozen=True, kw_only=True)
class Workflow:
    """A workflow's own keys, with its runners and suites still as written."""

    file: Path
    name: str
    timeout: float
    runners: Mapping[str, Node]
    suites: Mapping[str, Node]
    matrix: Node | None


def is_one_line(text: str) -> bool:
    return not re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text)


def read_workflow(file: Path) -> Workflow:
    file = absolute(file.parent, Path.cwd()) / file.name
    return workflow_from(read_document(file), file)


def workflow_from(document: Node, file: Path) -> Workflow:
    section = Section("the workflow", document, (*Header.model_fields, "runners", "suites", "matrix"))
    header = section.validate(Header, {"name": file.stem}, {})
    if not is_one_line(header.name):
        raise section.error("its name must be one line of printable text.", "name")
    default_runners = {"cpu": Node({}, document.place)}
    return Workflow(
        file=file,
        name=header.name,
        timeout=header.timeout,
        suites=_named(section, "suite"),
        runners=_named(section, "runner") if "runners" in document.mapping("") else default_runners,
        matrix=document.mapping("").get("matrix"),
    )


def _named(section: Section, role: Role) -> dict[str, Node]:
    key = f"{role}s"
    named = section.keys[key].mapping(f"'{key}'") if key in section.keys else {}
    if not named:
        raise section.error(f"it needs at least one {role} under '{key}'.", key)
    seen: dict[str, str] = {}
    for name, node in named.items():
        if not re.fullmatch(NAME, name) or len(name) > MAX_NAME:
            rule = f"Use up to {MAX_NAME} letters, digits and _.+-, and start with a letter or a digit."
            raise node.place.error(f"{name!r} cannot name a {role}. {rule}")
        if seen.setdefault(name.casefold(), name) != name:
            raise node.place.error(f"the {key} '{seen[name.casefold()]}' and '{name}' differ only in case.")
    return named


def definition(node: Node, values: Mapping[str, Node], within: Path | None = None) -> Node:
    """The mapping written for a runner or a suite, fetched from its own file if it has one."""
    if not isinstance(node.value, str) or node.null:
        return node
    path = substitute(node, values).text("a file's path")
    file = absolute(path, node.place.file.parent)
    check_inside(file, within, node.place.error)
    document = read_document(file, named_at=node.place)
    if document.null:
        raise node.place.error(f"the file {path!r} is empty.")
    return document
