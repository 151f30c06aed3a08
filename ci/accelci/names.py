"""Matching and suggesting the names that users type."""

import difflib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

DEFAULT_WORKFLOW = Path("accelci.yaml")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # Only * and ? are wild: brackets are part of pytest's ids.
    first, *rest = (re.escape(piece).replace(r"\?", ".") for piece in pattern.split("*"))
    # A look-ahead and its back-reference make each inner * atomic, which keeps matching linear.
    inner = "".join(f"(?=(?P<g{n}>.*?{piece}))(?P=g{n})" for n, piece in enumerate(rest[:-1]))
    last = f".*{rest[-1]}" if rest else ""
    return re.compile(rf"{first}{inner}{last}(?:$|::|\[|/|(?<=/))", re.DOTALL)


def matches(pattern: str, test: str) -> bool:
    """Whether `pattern` names the test, or a folder, file, class or function that holds it."""
    regex = _compiled(pattern)
    if regex.match(test):
        return True
    # `test_gather` and `TestZero::test_save` need no path in front.
    parts = test.partition("[")[0].split("::")
    starts = [parts[0].rfind("/") + 1]
    starts += [len("::".join(parts[:n])) + 2 for n in range(1, len(parts))]
    return any(regex.match(test, start) for start in starts if start)


def first_match(patterns: Iterable[str], test: str) -> str | None:
    return next((pattern for pattern in patterns if matches(pattern, test)), None)


def did_you_mean(typed: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid spelling, or else lists them all."""
    choices = sorted(valid)
    if nearest := difflib.get_close_matches(typed.lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else ""
