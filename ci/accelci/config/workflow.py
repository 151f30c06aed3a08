"""A workflow file: its own keys, and its runners and suites, which are loaded for one cell at a time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from accelci.config.document import Node, read_document
from accelci.config.expressions import substitute
from accelci.config.files import absolute, check_inside
from accelci.config.settings import Header
from accelci.config.validation import Section

Role = Literal["runner", "suite"]
NAME = r"\w[\w.+-]*"
MAX_NAME = 100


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
