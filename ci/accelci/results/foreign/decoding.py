"""Bytes to text, piece by piece. The bytes are trusted over what the file declares."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

PIECE_BYTES = 256 << 10

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DECLARED = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.-]{1,40})["']""")
_LEGACY = re.compile(r"gb|big5|cp\d|iso8859|euc_|shift_jis|koi8|mac-")
_CHINESE_IN_GBK = re.compile(rb"[\xb0-\xf7][\xa1-\xfe]")
_WIDE_IN_UTF8 = re.compile(rb"[\xe0-\xf4][\x80-\xbf]{2}")


def decoded(stream: BinaryIO) -> Iterator[str]:
    head = stream.read(PIECE_BYTES)
    rest = iter(partial(stream.read, PIECE_BYTES), b"")
    if wide := _wide_encoding(head):
        yield from codecs.iterdecode(chain([head], rest), wide, "replace")
        return
    while head.startswith(codecs.BOM_UTF8):
        head = head[len(codecs.BOM_UTF8) :]
    declared = _declared_encoding(head)
    for piece in _whole_characters(chain([head], rest)):
        yield _decode(piece, declared)


def _wide_encoding(head: bytes) -> str | None:
    if marked := next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None):
        return marked
    even, odd = head[0:16:2], head[1:16:2]
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if odd and all(odd) and not any(even) else None


def _declared_encoding(head: bytes) -> str | None:
    """Only one that keeps ASCII as it is, since the declaration itself was legible as ASCII."""
    declaration = _DECLARED.match(head)
    try:
        name = codecs.lookup(declaration[1].decode()).name if declaration else ""
    except LookupError:
        return None
    if not _LEGACY.match(name) or b"<a/>".decode(name, "replace") != "<a/>":
        return None
    return "gb18030" if name.startswith("gb") else name


def _whole_characters(pieces: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for piece in pieces:
        piece = held + piece
        # No encoding has these bytes inside a character.
        end = max(map(piece.rfind, b" \n>")) + 1
        if len(piece) - end > PIECE_BYTES:
            end = next((at for at in range(len(piece) - 1, len(piece) - 5, -1) if piece[at] >> 6 != 2), len(piece))
        held = piece[end:]
        yield piece[:end]
    yield held


def _decode(piece: bytes, declared: str | None) -> str:
    if piece.isascii():
        return piece.decode()
    # A short Chinese word in GBK can be valid UTF-8 too, but only as characters of two bytes.
    if declared != "gb18030" or _WIDE_IN_UTF8.search(piece):
        try:
            return piece.decode()
        except UnicodeDecodeError:
            pass
    stray = len(piece) - len(piece.decode(errors="ignore").encode())
    high = len(piece) - len(piece.decode("ascii", "ignore"))
    if stray * 4 < high and _WIDE_IN_UTF8.search(piece):
        return piece.decode(errors="backslashreplace")
    if declared:
        return piece.decode(declared, "backslashreplace")
    if len(_CHINESE_IN_GBK.findall(piece)) * 4 >= high:
        text = piece.decode("gb18030", "backslashreplace")
        if text.count("]]>") == piece.count(b"]]>"):  # a stray byte can swallow a bracket
            return text
    return piece.decode("cp1252" if stray == high else "utf-8", "backslashreplace")
