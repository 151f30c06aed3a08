"""Users' text made fit to show, figures put into words, and tables for a terminal."""

import io
import math
import re
import shlex
import time
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby

from accelci.masking.mask import MASK
from accelci.model import NodeResult

_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([B0])")
_UNUSUAL = re.compile(r"[^\t\n -~]")
# Controls, invisible formatting, halves of surrogate pairs, and Unicode's own line breaks.
_UNPRINTABLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# The Actions runner obeys `::name` at the start of a line, and `##[name]` anywhere in it.
_ACTIONS_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|##(?=\[)", re.MULTILINE)
_YEAR_10000 = 253_402_300_800
_UNLIMITED_COLUMNS = 1 << 30


def _visible(match: re.Match[str]) -> str:
    character = match[0]
    hidden = unicodedata.category(character) in _UNPRINTABLE or character in "\ufffe\uffff"
    return ascii(character)[1:-1] if hidden else character


def printable(text: str) -> str:
    """Without colours, and with what a terminal or XML cannot show spelled as Python spells it."""
    text = _TERMINAL_ESCAPE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNUSUAL.sub(_visible, text)


def spelled(name: str) -> str:
    """A name on one line. Nothing is dropped, so names that differ look different."""
    return name if name.isprintable() else _UNUSUAL.sub(_visible, name).replace("\n", r"\n").replace("\t", r"\t")


def log_safe(text: str) -> str:
    """Fit for a terminal or a job's log, neither of which may take it for a command. Secrets are masked."""
    return _ACTIONS_COMMAND.sub(r"\g<0> ", printable(MASK.text(text)))


def log_safe_json(text: str) -> str:
    """ASCII JSON, spelled so that `log_safe` leaves it as it is, and a parser gives back every character."""
    return text.replace("##[", r"#\u0023[")


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def one_line(text: str, limit: int = 300) -> str:
    return shortened(" ".join(printable(text[: limit * 8]).split()), limit)


def ends_of(text: str, limit: int) -> str:
    """The head and the tail of a long text, and how much lies between."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[{len(text) - limit:,} characters left out]\n{text[head - limit :]}"


def shell_word(word: str) -> str:
    """Quoted so that `log_safe` leaves it as it is, and a shell gives back every character."""
    if word.isprintable():
        return shlex.quote(word).replace("##[", "##''[")
    data = word.encode(errors="surrogatepass")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\#" else f"\\x{b:02x}" for b in data) + "'"


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def duration(seconds: float) -> str:
    if not math.isfinite(seconds) or seconds < 9.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h {minutes % 60:02}m"


def utc(seconds: float, layout: str) -> str:
    """Another tool's file can claim any time at all."""
    return time.strftime(layout, time.gmtime(seconds if 0 <= seconds < _YEAR_10000 else 0))


def place(host: str, devices: Iterable[int]) -> str:
    """Such as `npu-01 [0-3,6]`."""
    runs = [[d for _, d in run] for _, run in groupby(enumerate(sorted(devices)), lambda pair: pair[1] - pair[0])]
    ids = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
    return f"{spelled(host)} [{ids}]".lstrip() if ids else spelled(host)


def places_in_words(host: str, devices: Iterable[int], nodes: Iterable[NodeResult]) -> str:
    """Of an attempt: such as `npu-01 [0-7] + npu-02 [0-7]` where it has nodes."""
    return " + ".join(place(node.host, node.devices) for node in nodes) or place(host, devices)


def table(rows: Iterable[Sequence[str]], *, indent: int = 0) -> list[str]:
    """One line for each row, in columns that also align where a character is wide. Nothing is wrapped or cut."""
    # Imported here, since every command loads this module and few draw a table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(spelled(text)) for text in row))  # Rich never reads a `Text` as markup
    drawn = io.StringIO()
    Console(file=drawn, width=_UNLIMITED_COLUMNS, force_terminal=False, color_system=None).print(grid)
    return [" " * indent + line.rstrip() for line in drawn.getvalue().splitlines()[: grid.row_count]]
