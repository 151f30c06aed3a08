"""Path patterns, with the rules of `paths` in GitHub Actions."""

import re
from collections.abc import Sequence
from functools import cache

_TOKEN = re.compile(r"(?P<folders>(?<![^/])(?:\*\*/)+)|(?P<stars>\*+)|(?P<set>\[[^]]*\]?)|\\?(?P<char>.)", re.DOTALL)
_SET = re.compile(r"\[(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9])+\]")


def check_pattern(pattern: str) -> None:
    """Raises ValueError for a pattern that is malformed, or that no file could match."""
    if not pattern or pattern.startswith(("/", "./", "../")):
        raise ValueError(f"the pattern {pattern!r} must be a path from the repository's top, such as 'src/**'")
    if pattern.endswith("/"):
        raise ValueError(f"the pattern {pattern!r} matches no file. Did you mean '{pattern}**'?")
    if not is_plain(pattern):
        _compiled(pattern)


def is_plain(pattern: str) -> bool:
    """Whether it matches only itself. A generated map holds many thousands of those, too many to compile."""
    return not re.search(r"[*?+\[\\]", pattern)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    regex, repeatable = "", False
    for token in _TOKEN.finditer(pattern):
        quantifier = token[0] in ("?", "+")
        if quantifier and not repeatable:
            raise ValueError(f"in {pattern!r}, {token[0]} must follow a character, which it repeats")
        regex += token[0] if quantifier else _translate(token)
        repeatable = not quantifier and token.lastgroup in ("set", "char")
    try:
        return re.compile(regex, re.DOTALL)
    except re.error:
        raise ValueError(f"a range in {pattern!r} runs backwards") from None


def _translate(token: re.Match[str]) -> str:
    if token["folders"]:
        return "(?:.*/)?"
    if token["stars"]:
        return "[^/]*" if token[0] == "*" else ".*"
    if token["char"]:
        return re.escape(token["char"])
    if not _SET.fullmatch(token[0]):
        raise ValueError(f"in {token.string!r}, [] may hold only letters, digits and their ranges. Write \\[ for a [")
    return token[0]


def path_matches(pattern: str, path: str) -> bool:
    return _compiled(pattern).fullmatch(path) is not None


def filter_matches(patterns: Sequence[str], path: str) -> bool:
    """The last pattern that matches decides; a leading ! excludes."""
    for pattern in reversed(patterns):
        if path_matches(pattern.removeprefix("!"), path):
            return not pattern.startswith("!")
    return False
