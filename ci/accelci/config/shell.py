"""Where the words of a shell script are, so that more can be put among them and not into a comment."""

import re
import shlex
from collections.abc import Iterator, Sequence

_SUBSTITUTION = r"\([^()]*\)"
_WORD = rf"""(?:\\[^\n]|\$'(?:\\.|[^'\\])*'|'[^']*'
    |"(?:\\.|\${_SUBSTITUTION}|\$(?!{_SUBSTITUTION})|[^"\\$])*"|[^\s;&|()<>'"\\])+"""
_TOKEN = re.compile(
    rf"""(?P<gap>\#[^\n]*|\\\n|[\s;&])|<<<|<<-?[ \t]*(?P<delimiter>{_WORD})|(?P<word>{_WORD})|\)\#|.""",
    re.DOTALL | re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def _tokens(script: str) -> Iterator[re.Match[str]]:
    """All but comments, what separates commands, and the text of here-documents."""
    at = 0
    delimiters: list[str] = []
    while token := _TOKEN.match(script, at):
        at = token.end()
        if token["delimiter"]:
            delimiters.append(_unquoted(token["delimiter"]))
        while delimiters and token[0] == "\n":
            end = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}$", re.MULTILINE).search(script, at)
            at = end.end() if end else at
        if not token["gap"]:
            yield token


def _unquoted(word: str) -> str:
    return re.sub(r"""['"\\]""", "", word)


def has_open_quote(script: str) -> bool:
    return any(token[0] in ("'", '"') for token in _tokens(script))


def first_words(script: str) -> list[tuple[int, str]]:
    """Up to three, from the first program's name on, each with its place in the script."""
    words = [(token.start(), _unquoted(token[0])) for token in _tokens(script) if token["word"]]
    program = next((index for index, (_, word) in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
    return words[program : program + 3]


def with_arguments(script: str, arguments: Sequence[str]) -> str:
    """They go to its last command."""
    if not arguments:
        return script
    end = max((token.end() for token in _tokens(script)), default=0)
    return f"{script[:end]} {shlex.join(arguments)} {script[end:]}"
