"""The files that people write, however their editor saved them, and YAML as a tree that remembers its lines.

Every scalar stays the text that was written, so `3.10` and `on` survive. The key that holds it decides its type.
"""

import codecs
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from accelci.errors import UsageError
from accelci.names import did_you_mean

MAX_SETTINGS_BYTES = 1 << 20
MAX_LIST_BYTES = 16 << 20
UNDECODABLE = "\N{REPLACEMENT CHARACTER}"

# UTF-32's mark begins with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
MAX_DEPTH = 32
_NULLS = ("", "~", "null", "Null", "NULL")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(frozen=True, slots=True)
class Place:
    """A line of a file."""

    file: Path
    line: int

    def __str__(self) -> str:
        return f"{shown(self.file)}:{self.line}"

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self}: {message.strip()}")


def shown(path: Path) -> str:
    """The path from the current folder, where it lies below that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def absolute(written: str | Path, folder: Path) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(written)))


def check_inside(path: Path, checkout: Path | None, refuse: Callable[[str], UsageError], prefix: str = "") -> None:
    """`checkout` is a fork's, or None in a trusted run. This comes before any read, since errors quote files."""
    if checkout is None:
        return
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(checkout) or ".git" in real.relative_to(checkout).parts:
        raise refuse(f"{prefix}{shown(path)} leads outside the source, which an untrusted run does not allow.")
    for folder in (real, *real.parents):
        if folder == checkout:
            return
        # Started in or below such a folder, git would obey the `config` there, which can name programs to run.
        if os.path.lexists(folder / "HEAD") and any(os.path.lexists(folder / n) for n in ("objects", "commondir")):
            raise refuse(f"{prefix}{shown(folder)} is a bare git repository, which an untrusted run does not enter.")


def read_text(file: Path, limit: int, named_at: Place | None = None) -> str:
    """Bytes that are not text come back as UNDECODABLE: harmless in a comment, and refused anywhere else."""
    refuse = named_at.error if named_at else UsageError
    try:
        with file.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise refuse(f"cannot read {shown(file)}: {error.strerror}.") from None
    if len(data) > limit:
        raise refuse(f"{shown(file)} is larger than the limit of {limit >> 20} MiB.")
    return decode(data, file)


def decode(data: bytes, file: Path) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    text = data.decode(encoding, errors="replace").lstrip("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Place(file, line).error("this is not text: it holds a NUL byte. Save the file as UTF-8.")
    return text


def require_decoded(text: str, place: Place) -> str:
    if UNDECODABLE in text:
        raise place.error(f"'{text[:80]}' is not valid UTF-8. Save the file as UTF-8.")
    return text


@dataclass(frozen=True, slots=True)
class Node:
    """A YAML value, with the line that it was written on."""

    value: "str | list[Node] | dict[str, Node]"
    place: Place  # of its key, if it has one
    null: bool = False  # written as nothing, `~` or `null`

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value

    def at(self, *path: str | int) -> "Node":
        """The node at the end of `path`, or the last one on the way that exists."""
        node = self
        for step in path:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
        return node

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.place.error(f"{what} must be a single value, not {self._shape()}.")
        return self.value

    def sequence(self, what: str) -> "list[Node]":
        """One value stands for a list of one."""
        if isinstance(self.value, dict):
            raise self.place.error(f"{what} must be a list, not a mapping.")
        return self.value if isinstance(self.value, list) else [] if self.null else [self]

    def mapping(self, what: str, keys: Collection[str] | None = None) -> "dict[str, Node]":
        if self.null:
            return {}
        if not isinstance(self.value, dict):
            raise self.place.error(f"{what} must be a mapping of keys to values, not {self._shape()}.")
        for key, child in self.value.items():
            if keys is not None and key not in keys:
                raise child.place.error(f"unknown key {key!r} in {what}. {did_you_mean(key, keys)}")
        return self.value

    def _shape(self) -> str:
        if isinstance(self.value, str):
            return repr(self.value[:60])
        return "a list" if isinstance(self.value, list) else "a mapping"


def read_document(file: Path, limit: int = MAX_SETTINGS_BYTES, named_at: Place | None = None) -> Node:
    return parse_document(read_text(file, limit, named_at), file, limit)


def parse_document(text: str, file: Path, limit: int = MAX_SETTINGS_BYTES) -> Node:
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        place = Place(file, text.count("\n", 0, control.start()) + 1)
        raise place.error(f"the control character {control[0]!r} is not allowed in YAML.")
    try:
        return _Builder(file, yaml.parse(text, _LOADER), limit).document()
    except yaml.MarkedYAMLError as error:
        lines = text.split("\n")
        marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
        context = f" {error.context} from line {marks[-1] + 1}" if error.context else ""
        # The parser often notices only on the line after the mistake.
        hint = _hint(lines[line] for line in [*marks, max(marks[0] - 1, 0)])
        raise Place(file, marks[0] + 1).error(f"not valid YAML: {error.problem}{context}. {hint}") from None


def _hint(lines: Iterable[str]) -> str:
    hints = {
        "\t": "Indent with spaces, not tabs.",
        "```": "Remove the Markdown fence.",
        "${{": "Inside [...] or {...}, put quotes around a value that holds ${{ }}.",
        "*": "Put quotes around a value that starts with *.",
        "!": "Put quotes around a value that starts with !.",
        "\N{FULLWIDTH COLON}": "Write ':' in place of the full-width colon.",
        "\N{NO-BREAK SPACE}": "Replace the no-break spaces with plain ones.",
    }
    return next((hint for line in lines for sign, hint in hints.items() if sign in line), "")


class _Builder:
    """Works from the parser's events, so that it can stop a file that nests or expands without end."""

    def __init__(self, file: Path, events: Iterator[Any], limit: int) -> None:
        self._file = file
        self._events = events
        self._limit = limit
        self._size = 0  # as if every alias were written out
        self._deepest = 0
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # with its size and its height

    def document(self) -> Node:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if found and not node.null:
                    raise node.place.error("a second YAML document starts here. Remove the '---' above it.")
                found = found if node.null else node
        return found or Node("", Place(self._file, 1), null=True)

    def _node(self, event: Any, depth: int) -> Node:
        place = Place(self._file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise place.error(f"YAML tags such as '{event.tag}' are not allowed. {_hint(['!'])}")
        size, deepest, self._deepest = self._size, self._deepest, 0
        self._grow(1, depth, place)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, place)
        else:
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            node = Node(children if isinstance(event, yaml.SequenceStartEvent) else _pairs(children), place)
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - size, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _scalar(self, event: yaml.ScalarEvent, place: Place) -> Node:
        if "\0" in event.value:
            raise place.error("a value cannot hold a NUL character.")
        self._size += len(event.value)
        null = not event.style and not event.tag and event.value in _NULLS
        return Node(require_decoded(event.value, place), place, null)

    def _alias(self, name: str, place: Place, depth: int) -> Node:
        if name not in self._anchors:
            raise place.error(f"the alias *{name} has no finished anchor before it. {_hint(['*'])}")
        node, size, height = self._anchors[name]
        self._grow(size, depth + height, place)
        return replace(node, place=place)

    def _grow(self, size: int, depth: int, place: Place) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise place.error(f"values are nested more than {MAX_DEPTH} deep.")
        if self._size > self._limit:
            raise place.error(f"aliases expand this file past the limit of {self._limit >> 20} MiB.")


def _pairs(children: list[Node]) -> dict[str, Node]:
    pairs: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a key")
        if name in pairs:
            raise key.place.error(f"the key {name!r} is written twice, first on line {pairs[name].place.line}.")
        pairs[name] = Node(value.value, key.place, value.null)
    if merge := pairs.pop("<<", None):
        for base in merge.value if isinstance(merge.value, list) else [merge]:
            pairs |= {name: node for name, node in base.mapping("what << merges").items() if name not in pairs}
    return pairs
