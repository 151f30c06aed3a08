"""Users' text in GitHub's Markdown. It goes only into code, where no markup, mention or link is live."""

import re
from urllib.parse import quote

from accelci.report.text import printable, spelled

# Parsers stop counting backticks somewhere, so no run of them may call for a very long delimiter.
_LONG_RUN = re.compile(r"`{16}(?=`)")
_BACKTICKS = re.compile(r"`+")


def size(text: str) -> int:
    return len(text.encode(errors="backslashreplace"))


def within_bytes(text: str, limit: int) -> str:
    """Its head, and how much is missing. GitHub counts its limits in bytes."""
    if size(text) <= limit:
        return text
    room = limit - size(_missing(len(text)))
    head = text[:room].encode(errors="backslashreplace")[:room].decode(errors="ignore")
    return head + _missing(len(text) - len(head))


def _missing(characters: int) -> str:
    return f" [{characters:,} more characters]"


def _fenced(text: str, shortest: int) -> tuple[str, str]:
    text = _LONG_RUN.sub(r"\g<0> ", text)
    return text, "`" * max([shortest, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def code(text: str, limit: int = 400) -> str:
    """On one line."""
    text, fence = _fenced(within_bytes(spelled(text), limit).strip() or " ", 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def table_code(text: str, limit: int = 400) -> str:
    """A table is split into cells before its code is found."""
    return code(text, limit).replace("|", r"\|")


def block(text: str, language: str = "text") -> str:
    text, fence = _fenced(printable(text), 3)
    return f"{fence}{language}\n{text}\n{fence}"


def link_to(words: str, url: str) -> str:
    return f"[{words}]({quote(url, safe=':/?#@!$&*+,;=%~', errors='replace')})"
