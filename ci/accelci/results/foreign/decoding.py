"""Bytes to text, piece by piece, in the encoding that chardet names."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

PIECE_BYTES = 256 << 10

# A few words are too little to choose among all encodings, unless the file declares one.
_DECLARATION = re.compile(rb"(?i)\A\s*<\?xml[^>]*=\s*.(?:gb|big5|iso|latin|windows|cp9|cp12|euc|shift|koi)[^>]*>")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "cp1252")
# The words outside ASCII, since the rest would outweigh them. In UTF-16 and UTF-32, that is the whole text.
_WORD = re.compile(rb"(?s)\A.{0,3}\0.*|[A-Za-z]{0,12}[\x80-\xff][0-9@-~\x80-\xff]*")
_SAMPLE_WORDS = 20
# In GBK, half a character would swallow the bracket that starts `]]>` or `[ OK ]`, and a result with it.
_BEFORE_RESULT = re.compile(rb"(?<=[\x80-\xff])(?=\]\]>|\[ )")


def decoded(stream: BinaryIO) -> Iterator[str]:
    import chardet  # slow to import, and most runs read no file

    sample = next((piece for piece in _pieces(stream) if b"\0" in piece[:4] or not piece.isascii()), b"")
    declared = _DECLARATION.findall(sample)
    words = b" ".join(declared + _WORD.findall(sample + stream.read(PIECE_BYTES))[:_SAMPLE_WORDS])
    found = chardet.detect(words, include_encodings=None if declared else _ENCODINGS, compat_names=False)
    encoding = found["encoding"] or "utf-8"
    pieces = (_BEFORE_RESULT.sub(b" ", piece) if encoding == "gb18030" else piece for piece in _pieces(stream))
    return codecs.iterdecode(pieces, encoding, "backslashreplace")


def _pieces(stream: BinaryIO) -> Iterator[bytes]:
    stream.seek(0)
    return iter(partial(stream.read, PIECE_BYTES), b"")
