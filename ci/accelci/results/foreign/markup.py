"""Streams an XML file to the reader for its root. No tree is built, and no entity is ever declared."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from lxml import etree

from accelci.errors import UsageError
from accelci.results.foreign import limits
from accelci.results.foreign.collector import NotResultsError, ResultCollector
from accelci.results.foreign.ctest import DashboardReader
from accelci.results.foreign.junit import JUnitReader

MARKUP_START = re.compile(r"\s*<(?:[?!]|[A-Za-z_][\w.:-]*(?:[\s>/]|$))")
_PROLOG = re.compile(r"\s*(?:<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*>)", re.DOTALL)
_ROOT = re.compile(r"\s*<(!DOCTYPE\s+)?(?:[\w.-]+:)?([^\s<>/\[]+)")
_JUNIT_ROOTS = ("testsuites", "testsuite", "testrun")
_FORBIDDEN = [chr(code) for code in (*range(9), 11, 12, *range(14, 32), 0xFFFE, 0xFFFF)]
_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));")
_LONGEST_REFERENCE = 12
_DECLARES = "it has a DOCTYPE that can declare entities, which are never expanded. Remove it."


class _Target:
    """What lxml calls. It holds the limits, and drops namespaces."""

    def __init__(self, reader: JUnitReader | DashboardReader) -> None:
        self._reader = reader
        # Text comes in a piece for every `&lt;`, which is too often to run Python code.
        self._text: list[str] = []
        self.data = self._text.append
        self.depth = 0
        self.tags = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        self.tags += 1
        if self.depth > limits.DEPTH:
            raise UsageError(f"its elements nest deeper than the limit of {limits.DEPTH}")
        if self._text:
            self.flush()
        self._reader.start(tag.rpartition("}")[2], attributes)

    def end(self, tag: str) -> None:
        self.depth -= 1
        self.tags += 1
        if self._text:
            self.flush()
        self._reader.end(tag.rpartition("}")[2])

    def flush(self) -> None:
        self._reader.data("".join(self._text))
        self._text.clear()

    def doctype(self, *_: object) -> None:
        raise UsageError(_DECLARES)

    def close(self) -> None:
        pass


def read_markup(head: str, rest: Iterable[str], found: ResultCollector) -> None:
    start = 0
    while skipped := _PROLOG.match(head, start):
        start = skipped.end()
    reader = _reader_for(_ROOT.match(head, start), found)
    target = _Target(reader)
    parser = etree.XMLParser(target=target, huge_tree=True, encoding="utf-8")  # type: ignore[call-overload]
    # The declaration and the DOCTYPE stay behind, but not their lines, so that errors name the right one.
    body = "\n" * head.count("\n", 0, start) + head[start:]
    stretch = 0
    try:
        for piece in _legal(chain([body], rest)):
            tags = target.tags
            parser.feed(piece.encode())
            target.flush()
            stretch = stretch + len(piece) if target.tags == tags else 0
            if stretch > limits.TEXT_CHARACTERS:
                raise UsageError(f"it holds a text longer than the limit of {limits.TEXT_CHARACTERS >> 20} MiB")
        parser.close()
    except etree.XMLSyntaxError as error:
        target.flush()
        reader.finish(whole=False)
        found.cut_off(" ".join(error.msg.split()))
    else:
        reader.finish(whole=True)


def _reader_for(root: re.Match[str] | None, found: ResultCollector) -> JUnitReader | DashboardReader:
    if root is None or (root.end() == len(root.string) and root[2] not in _JUNIT_ROOTS):
        raise UsageError("it is XML that ends or breaks before its first element")
    if root[1]:
        raise UsageError(_DECLARES)
    if (tag := root[2][:80]) not in (*_JUNIT_ROOTS, "Site"):
        raise NotResultsError(f"its root is <{tag}>, not JUnit's <testsuites> or <testsuite>, nor CTest's <Site>")
    return JUnitReader(found) if tag in _JUNIT_ROOTS else DashboardReader(found)


def _legal(pieces: Iterable[str]) -> Iterator[str]:
    """Tools copy control characters into their XML, which forbids them. They are spelled out as pytest does."""
    held = ""
    for piece in pieces:
        piece, held = held + piece, ""
        if (open_reference := piece.rfind("&", -_LONGEST_REFERENCE)) >= 0:
            piece, held = piece[:open_reference], piece[open_reference:]
        yield _spelled_out(piece)
    yield _spelled_out(held)


def _spelled_out(piece: str) -> str:
    for character in _FORBIDDEN:
        if character in piece:
            piece = piece.replace(character, f"#x{ord(character):02X}")
    return _REFERENCE.sub(_legal_reference, piece) if "&#" in piece else piece


def _legal_reference(reference: re.Match[str]) -> str:
    code = int(reference[1], 16) if reference[1] else int(reference[2])
    legal = code in (9, 10, 13) or 32 <= code < 0xD800 or 0xE000 <= code < 0xFFFE or 0x10000 <= code < 0x110000
    return reference[0] if legal else f"#x{code:02X}"
