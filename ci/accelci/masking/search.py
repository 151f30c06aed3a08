"""The forms in which a secret may be printed, and the search for them in a text."""

import base64
import bisect
import html
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

SHORTEST = 4  # masking less would blot out ordinary text, and hide nothing
_PIECE = 8  # the least that counts of a secret which was cut short
# Inside a secret these hide nothing: they are wrapped lines, the zeros of UTF-16, and colours.
_BLANKS = b" \t\r\n\0"
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_GAP = re.compile(rb"(?:[ \t\r\n\0]|\x1b\[[0-9;]*m)+")
# What pytest and accelci write where they have cut a text, without its blanks.
_CUT_BEGINS = (b"...", "…".encode(), b"[accelci:")
_CUT_ENDS_REVERSED = tuple(mark[::-1] for mark in (b"...", "…".encode(), b"leftout]", b"cut]"))
_WORD = 4  # bytes in a C `int`


class Form(NamedTuple):
    """One way in which a secret may be printed."""

    text: bytes
    label: str  # no other form has it, and it tells nothing of the value


class Match(NamedTuple):
    """Where a form, or a piece of it, stands in a text."""

    start: int
    end: int
    form: Form


def forms_of(secret: str, shortest_line: int) -> list[bytes]:
    """Each encoding always has the same place in the list, and the secret itself has the first."""
    raw = secret.encode(errors="surrogateescape")
    in_urls = [quote(raw, safe=""), quote(raw), quote_plus(raw), quote(raw, safe="!*'()")]
    in_markup = html.escape(secret)
    texts = [
        *(secret, secret.strip(), repr(secret)[1:-1], ascii(secret)[1:-1], repr(raw)[2:-1]),
        *(secret.encode("unicode_escape").decode(), secret.replace("'", "'\"'\"'"), secret.replace("'", "'\\''")),
        *(json.dumps(secret)[1:-1], json.dumps(secret)[1:-1].replace("/", "\\/")),
        json.dumps(secret, ensure_ascii=False)[1:-1],
        *in_urls,
        *(re.sub("%..", lambda escape: escape[0].lower(), text) for text in in_urls),
        html.escape(secret, quote=False),
        *(in_markup.replace("&#x27;", apostrophe) for apostrophe in ("&#x27;", "&#39;", "&apos;", "'")),
        *(raw.hex(), raw.hex().upper()),
    ]
    # Encoded twice: a request's body in a traceback or in a JSON log, and an address in the query of another.
    in_json = json.dumps(secret)[1:-1]
    texts += [repr(in_json)[1:-1], json.dumps(in_json)[1:-1], *(quote(text, safe="") for text in in_urls)]
    texts.append(re.sub("[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", in_json))  # as Go writes it
    texts.append(in_markup.replace("&#x27;", "&#39;").replace("&quot;", "&#34;"))  # as Go and Jinja do
    for text in _in_base64(raw):
        texts += [text, text.replace("+", "-").replace("/", "_"), quote(text, safe="")]
    texts += [line for line in map(str.strip, secret.splitlines()) if len(line) >= shortest_line]
    return [raw, *(text.encode(errors="backslashreplace") for text in texts)]


def _in_base64(raw: bytes) -> Iterator[str]:
    """By itself, and within a longer text. There it starts at any of three places, and shares its outer characters."""
    yield base64.b64encode(raw).decode()
    for before in range(3):
        own = base64.b64encode(bytes(before) + raw).decode()[(0, 2, 3)[before] : (before + len(raw)) * 4 // 3]
        yield own if len(own) >= _PIECE else ""


def without_gaps(data: bytes) -> bytes:
    return (_COLOUR.sub(b"", data) if b"\x1b" in data else data).translate(None, _BLANKS)


class Search:
    """Owns an index of forms, so that a text with no secret costs one pass, however many secrets there are."""

    def __init__(self, forms: Iterable[Form]) -> None:
        self._forms: dict[bytes, list[Form]] = {}  # by their text without gaps
        for form in forms:
            self._forms.setdefault(without_gaps(form.text), []).append(form)
        self.longest = max(map(len, self._forms), default=0)
        self._short = [text for text in self._forms if len(text) < _PIECE]
        # Wherever eight bytes stand in a text, four of them fill one of its aligned words.
        self._by_word: dict[int, set[bytes]] = {}
        for text in self._forms.keys() - self._short:
            for end, at in itertools.product((text[:_PIECE], text[-_PIECE:]), range(_WORD)):
                self._by_word.setdefault(int.from_bytes(end[at : at + _WORD], sys.byteorder), set()).add(text)

    def ends_in_head(self, data: bytes) -> bool:
        """Whether a form may go on after it. Most lines end in the first letter of some form, so that is too little."""
        flat = without_gaps(data)
        for form in self._forms:
            head, start = form[: min(SHORTEST, len(form) // 4)], max(-1, len(flat) - len(form))
            while (start := flat.find(head, start + 1)) >= 0:
                if form.startswith(flat[start:]):
                    return True
        return False

    def matches(self, data: bytes) -> list[Match]:
        """In order. They may overlap, but none lies within another."""
        if not self._forms:
            return []
        flat = without_gaps(data)
        words = self._by_word.keys() & memoryview(flat)[: len(flat) // _WORD * _WORD].cast("I")
        if not words and not self._short:
            return []
        likely = set(self._short).union(*(self._by_word[word] for word in words))
        if not (found := [(*span, text) for text in likely for span in _spans(flat, text)]):
            return []
        flat_ends, removed = [], [0]
        for gap in _GAP.finditer(data):
            flat_ends.append(gap.start() - removed[-1])
            removed.append(removed[-1] + len(gap[0]))
        kept: list[Match] = []
        for flat_start, flat_end, text in sorted(found, key=lambda span: (span[0], -span[1], len(span[2]), span[2])):
            start = flat_start + removed[bisect.bisect_right(flat_ends, flat_start)]
            end = flat_end + removed[bisect.bisect_left(flat_ends, flat_end)]
            if not kept or end > kept[-1].end:
                forms = self._forms[text]
                kept.append(Match(start, end, next((f for f in forms if f.text == data[start:end]), forms[0])))
        return kept


def _spans(data: bytes, form: bytes) -> Iterator[tuple[int, int]]:
    """The whole form, and its head or its tail beside the mark of a cut."""
    yield from _heads(data, form, _CUT_BEGINS)
    if form[-_PIECE:] in data:
        for start, end in _heads(data[::-1], form[::-1], _CUT_ENDS_REVERSED):
            yield len(data) - end, len(data) - start


def _heads(data: bytes, form: bytes, cuts: tuple[bytes, ...]) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := data.find(form[:_PIECE], end)) >= 0:
        whole = (there := data[start : start + len(form)]) == form
        shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(form, there, strict=False))
        head = form if whole else bytes(byte for byte, _ in shared).rstrip(b".")
        if whole or (len(head) >= _PIECE and data.startswith(cuts, start + len(head))):
            yield start, (end := start + len(head))
        else:
            end = start + 1
