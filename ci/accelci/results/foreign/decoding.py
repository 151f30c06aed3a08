"""Bytes to text, piece by piece. What is valid UTF-8 is read as that, and chardet names the encoding of the rest."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

PIECE_BYTES = 256 << 10

_SAMPLE_WORDS = 500
_UTF_16_OR_32 = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|(?:[^\0]\0){4}|(?:\0[^\0]){4}")
_UTF_8_MARKS = re.compile(rb"\A(?:\xef\xbb\xbf)+")
_UTF_8_TRAILING = bytes(range(0x80, 0xC0))
_LEGACY_DECLARATION = re.compile(
    rb"(?i)\A\s*<\?xml[^>]*=\s*.(?:gb|big5|iso|latin|windows|cp9|cp12|euc|shift|koi)[^>]*>"
)
# A few words are too little to choose among all encodings.
_UNDECLARED = ("gb18030", "cp1252")
# A word with a byte outside ASCII. It ends before `]]>` and `[ OK ]`, so that no encoding can swallow a result.
_WORD = re.compile(rb"([A-Za-z]{0,12}[\x80-\xff](?:(?!\]\]>|\[ )[0-9@-~\x80-\xff])*)")


def decoded(stream: BinaryIO) -> Iterator[str]:
    head = stream.read(PIECE_BYTES)
    if _UTF_16_OR_32.match(head):
        stream.seek(0)
        yield from codecs.iterdecode(iter(partial(stream.read, PIECE_BYTES), b""), _detect(head, None), "replace")
        return
    encoding = "utf-8"
    # chardet is shown only the words in question: the ASCII around them would outweigh them.
    if words := dict.fromkeys(islice(_words_not_in_utf_8(stream), _SAMPLE_WORDS)):
        declaration = _LEGACY_DECLARATION.findall(head)
        encoding = _detect(b" ".join([*declaration, *words]), None if declaration else _UNDECLARED)
    for piece in _pieces(stream):
        yield _decode(piece, encoding)


def _detect(sample: bytes, among: tuple[str, ...] | None) -> str:
    import chardet  # slow to import, and few files need it

    return chardet.detect(sample, include_encodings=among, compat_names=False)["encoding"] or "cp1252"


def _pieces(stream: BinaryIO) -> Iterator[bytes]:
    """The whole file without its byte order marks, cut between words."""
    stream.seek(0)
    held = _UTF_8_MARKS.sub(b"", stream.read(PIECE_BYTES))
    while more := stream.read(PIECE_BYTES):
        # A word that is longer than a piece is cut where a character of UTF-8 starts.
        end = max(map(held.rfind, b" \n>")) + 1 or len(held.rstrip(_UTF_8_TRAILING)) - 1
        yield held[:end]
        held = held[end:] + more
    yield held


def _as_utf_8(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def _words_not_in_utf_8(stream: BinaryIO) -> Iterator[bytes]:
    for piece in _pieces(stream):
        if _as_utf_8(piece) is None:
            yield from (word for word in _WORD.findall(piece) if _as_utf_8(word) is None)


def _decode(piece: bytes, encoding: str) -> str:
    """Word by word, so that a name reads the same wherever it stands, and a stray byte spoils one word."""
    if encoding == "utf-8" or piece.isascii():
        return piece.decode(errors="backslashreplace")
    return "".join(_decode_word(word, encoding) for word in _WORD.split(piece))


def _decode_word(word: bytes, encoding: str) -> str:
    text = _as_utf_8(word)
    # A short word in GBK can be valid UTF-8 too, but only as characters of two bytes.
    if text is None or (encoding == "gb18030" and max(text, default="") < "\u0800"):
        return word.decode(encoding, "backslashreplace")
    return text
