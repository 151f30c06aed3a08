"""Where the words of a shell script are, so that more can be put among them and not into a comment."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


@dataclass(frozen=True)
class _Piece:
    """One token of a shell script."""

    start: int
    end: int
    kind: str | None  # a group's name in the patterns; None for text
    in_word: bool  # it continues a word, with all that is nested in that
    open_quote: bool  # one is still open after it


def _pieces(script: str) -> Iterator[_Piece]:
    """All but comments, what separates the outermost commands, and the text of here-documents."""
    at, after_text, lone_quote = 0, False, False
    opened: list[str] = []
    delimiters: list[str] = []
    while at < len(script):
        pattern = _PIECE_WITHIN.get(opened[-1], _PIECE_OF_CODE) if opened else _PIECE_OF_CODE
        in_code, nested = pattern is _PIECE_OF_CODE, bool(opened)
        found = (in_code and not after_text and _COMMENT.match(script, at)) or pattern.match(script, at)
        assert found
        text, kind, at = found[0], found.lastgroup, found.end()
        lone_quote |= in_code and text == "'"
        if nested and text == _CLOSERS[opened[-1][-1]]:
            kind = "operator" if opened.pop() == "(" else None
        elif kind == "opener" or (nested and in_code and text == "("):
            opened.append(text)
        elif delimiter := found.groupdict().get("delimiter"):
            delimiters.append(_unquoted(delimiter))
        while delimiters and in_code and text == "\n":
            end = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}$", re.MULTILINE).search(script, at)
            at = end.end() if end else at
        if kind == "joint":
            continue
        if kind != "gap":
            in_word = nested or (after_text and kind != "operator")
            yield _Piece(found.start(), found.end(), kind, in_word, lone_quote or '"' in opened)
        after_text = kind is None


def _unquoted(word: str) -> str:
    return re.sub(r"""\\\n|['"\\]""", "", word)


def has_open_quote(script: str) -> bool:
    return any(piece.open_quote for piece in [*_pieces(script)][-1:])


def first_words(script: str) -> list[tuple[int, str]]:
    """Up to three, from the first program's name on, each with its place in the script."""
    spans: list[tuple[int, int]] = []
    for piece in _pieces(script):
        if piece.in_word or piece.kind != "operator":
            spans.append((spans.pop()[0] if piece.in_word else piece.start, piece.end))
    words = [(start, _unquoted(script[start:end])) for start, end in spans]
    program = next((index for index, (_, word) in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
    return words[program : program + 3]


def with_arguments(script: str, arguments: Sequence[str]) -> str:
    """They go to its last command."""
    if not arguments:
        return script
    end = max((piece.end for piece in _pieces(script)), default=0)
    return f"{script[:end]} {shlex.join(arguments)} {script[end:]}"
