"""What makes two failures the same one: the exception and its place, whatever the values and the line numbers."""

import posixpath
import re
from collections.abc import Callable, Sequence

from accelci.model import Attempt

_VALUES = re.compile(r"""'[^'\n]*'|"[^"\n]*"|(?<!\w)[-+]?\d[\w.+-]*|\b[0-9a-f]{7,}\b|(?<!\w)/[^\s:]+""")
_EXCEPTION = re.compile(r"(in \w+: )?(?:(assert)\b|([A-Za-z_][\w.<>]*)(?::|$))")
_RAISED = re.compile(r"^[\w.]*(?:Error|Exception)\b(?=:|$)", re.MULTILINE)
# As pytest writes a frame, and as Python does.
_FRAME = re.compile(r'^(?:([^\s:]+\.\w+):(\d+):(?: |$)| *File "([^"\n]+)", line (\d+))', re.MULTILINE)
_FUNCTION = re.compile(r"\s*(?:async\s+)?def\s+(\w+)")
_STATUS = re.compile(r"exited with status \d+|was killed by [^:(]*")

ReadLines = Callable[[str], Sequence[str]]  # a file of the source, as a traceback names it. Any other has no lines


def _without_values(text: str) -> str:
    return " ".join(_VALUES.sub("#", text).split())


def _place(file: str, line: int, read: ReadLines) -> str:
    """Its function and its statement, and how many like that one come before it there."""
    lines, name = read(file)[:line], posixpath.basename(file)
    if not 0 < line == len(lines):
        return name
    start = next((at for at in reversed(range(line)) if _FUNCTION.match(lines[at])), 0)
    function, statements = (
        _FUNCTION.match(lines[start]),
        [_without_values(each.partition("  #")[0]) for each in lines[start:]],
    )
    return f"{name} {function[1] if function else ''} {statements[-1]} {statements.count(statements[-1])}"


def signature_of(attempt: Attempt, output: str, read: ReadLines) -> str:
    """`output` is the end of what it printed, which counts where it has no traceback of its own."""
    if attempt.timed_out:
        return "timeout"
    first, text = attempt.message.strip().partition("\n")[0], attempt.details or output
    ended, named, raised = _STATUS.search(first), _EXCEPTION.match(first), _RAISED.findall(text)
    frames = [(found[1] or found[3], int(found[2] or found[4])) for found in _FRAME.finditer(text)]
    if attempt.line and named:
        kind = f"{named[1] or ''}{'AssertionError' if named[2] else named[3]}"
    elif ended and "killed" in ended[0]:
        kind, frames = ended[0], frames[:1] if "most recent call first" in text else []
    elif raised and frames:
        kind = raised[-1]
    else:  # with no exception, only its words tell one failure from another
        kind = f"{ended[0] if ended else ''} {_without_values(first)}"
        frames = frames if attempt.details else []  # in plain output, they may be those of warnings
    places = [(attempt.file, attempt.line)] if attempt.file and attempt.line else []
    return " | ".join(dict.fromkeys([kind, *(_place(*place, read) for place in [*places, *frames[-1:]])]))


def is_alike(message: str, other: str) -> bool:
    """Going by their first lines alone, which is all that the history keeps."""
    one, two = (_EXCEPTION.match(each.replace("AssertionError: ", "assert ")) for each in (message, other))
    return one.groups() == two.groups() if one and two else _without_values(message) == _without_values(other)
