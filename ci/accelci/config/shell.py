"""Where the words and operators of a shell script are, so that more can be put among them and not into a comment."""

import bisect
import re
import shlex
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_PLAIN = r"\\.|\$\$|`(?:\\.|[^`\\])*`"
_QUOTED = r"\$'(?:\\.|[^'\\])*'|'[^']*'"
_OPENER = r"\$[({]"
_DELIMITER = r"""(?:\\.|'[^']*'|"[^"]*"|[^\s;&|()<>'"\\])+"""
_CODE = rf"""(?P<joint>\\\n)|(?P<gap>[\s;&])|(?P<opener>{_OPENER}|[<>]\(|")
    |(?P<operator><<<|<<-?[ \t]*(?P<delimiter>{_DELIMITER})|[|()<>])|{_PLAIN}|{_QUOTED}|."""
_PIECE_WITHIN = {
    '"': re.compile(rf"(?P<opener>{_OPENER})|{_PLAIN}|.", re.DOTALL),
    "${": re.compile(rf'(?P<opener>{_OPENER}|")|{_PLAIN}|{_QUOTED}|.', re.DOTALL),
}
_PIECE_OF_CODE = re.compile(_CODE, re.DOTALL | re.VERBOSE)
_COMMENT = re.compile(r"(?P<gap>#[^\n]*)")
_CLOSERS = {'"': '"', "{": "}", "(": ")"}
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]|&>|[<>]&|>\|")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


@dataclass(frozen=True)
class _Piece:
    """One token of a shell script."""

    start: int
    end: int
    kind: str | None  # a group's name in the patterns; None for text
    in_word: bool  # it continues a word, with all that is nested in that
    open_quote: bool  # one is still open after it
    substitutions: int  # how many `$(` are open after it


@dataclass
class Token:
    """A word or an operator, outside any quotes and substitutions."""

    start: int
    end: int
    is_word: bool
    inner: list[tuple[int, int]] = field(default_factory=list)  # where the scripts inside its `$(...)` are


def _pieces(script: str) -> Iterator[_Piece]:
    """All but the text of here-documents. A comment, a blank and what ends a command are each a `gap`."""
    at, after_text, lone_quote = 0, False, False
    opened: list[str] = []
    counts: Counter[str] = Counter()  # of `opened`
    delimiters: deque[str] = deque()
    line_ends: dict[str, list[int]] = {}  # by a line's text
    for line in re.finditer(r"^\t*(.*)$", script, re.MULTILINE) if "<<" in script else ():
        line_ends.setdefault(line[1], []).append(line.end())
    while at < len(script):
        pattern = _PIECE_WITHIN.get(opened[-1], _PIECE_OF_CODE) if opened else _PIECE_OF_CODE
        in_code, nested = pattern is _PIECE_OF_CODE, bool(opened)
        found = (in_code and not after_text and _COMMENT.match(script, at)) or pattern.match(script, at)
        assert found
        text, kind, at = found[0], found.lastgroup, found.end()
        lone_quote |= in_code and text == "'"
        if nested and text == _CLOSERS[opened[-1][-1]]:
            counts[opened[-1]] -= 1
            kind = "operator" if opened.pop() == "(" else None
        elif kind == "opener" or (nested and in_code and text == "("):
            opened.append(text)
            counts[text] += 1
        elif delimiter := found.groupdict().get("delimiter"):
            delimiters.append(_unquoted(delimiter))
        while delimiters and in_code and text == "\n":
            ends = line_ends.get(delimiters.popleft(), [])
            at = ends[later] if (later := bisect.bisect_left(ends, at)) < len(ends) else at
        if kind == "joint":
            continue
        in_word = nested or (after_text and kind not in ("operator", "gap"))
        yield _Piece(found.start(), found.end(), kind, in_word, lone_quote or counts['"'] > 0, counts["$("])
        after_text = kind is None


def tokens(script: str) -> list[Token]:
    """Without blanks and comments. The end of a line is an operator."""
    found: list[Token] = []
    depth = inner_start = 0
    for piece in _pieces(script):
        if piece.in_word:
            found[-1].end = piece.end
        elif piece.kind not in ("operator", "gap"):
            found.append(Token(piece.start, piece.end, is_word=True))
        elif script[piece.start] in ";&\n|()<>" and not (found and piece.start < found[-1].end):
            longer = _OPERATOR.match(script, piece.start)
            found.append(Token(piece.start, longer.end() if longer else piece.end, is_word=False))
        if piece.substitutions and not depth:
            inner_start = piece.end
        elif depth and not piece.substitutions:
            found[-1].inner.append((inner_start, piece.start))
        depth = piece.substitutions
    return found


def _unquoted(word: str) -> str:
    return re.sub(r"""\\\n|['"\\]""", "", word)


def has_open_quote(script: str) -> bool:
    return any(piece.open_quote for piece in [*_pieces(script)][-1:])


def first_words(script: str) -> list[tuple[int, str]]:
    """Up to three, from the first program's name on, each with its place in the script."""
    words = [(each.start, _unquoted(script[each.start : each.end])) for each in tokens(script) if each.is_word]
    program = next((index for index, (_, word) in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
    return words[program : program + 3]


def with_arguments(script: str, arguments: Sequence[str]) -> str:
    """They go to its last command."""
    if not arguments:
        return script
    end = max((piece.end for piece in _pieces(script) if piece.kind != "gap"), default=0)
    return f"{script[:end]} {shlex.join(arguments)} {script[end:]}"
