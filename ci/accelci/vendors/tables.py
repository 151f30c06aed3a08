"""Running a vendor's tool, and reading the boxed tables that it draws."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from accelci.errors import MachineError
from accelci.vendors.base import Machine

T = TypeVar("T")
Row = tuple[str, ...]

_RULE = re.compile(r"[+|][-=+|]{3,}")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NUMBER = re.compile(r"[0-9]{1,18}")
_USAGE = re.compile(r"([^\s/]+)\s*/\s*([^\s/]+)")
_QUOTED_CHARACTERS = 600


class Unreadable(Exception):
    """Says what is wrong with a tool's output."""


def read_tool(machine: Machine, argv: Sequence[str], parse: Callable[[str], T], advice: str) -> T:
    output = _COLOUR.sub("", machine.run_tool(argv))
    try:
        return parse(output)
    except Unreadable as problem:
        printed = f"It printed:\n{output.strip()[:_QUOTED_CHARACTERS]}" if output.strip() else "It printed nothing."
        raise MachineError(
            f"Cannot read the output of `{' '.join(argv)}`: {problem}. Run it on that host, as the same user. "
            f"{advice} If it lists the cards there, report its output as a bug in accelci. {printed}"
        ) from None


@dataclass(frozen=True)
class Table:
    """A header of one or more lines, and the groups of lines that rules divide its body into."""

    header: list[Row]
    groups: list[list[Row]]

    def has(self, label: str) -> bool:
        return self._find(label) is not None

    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group]

    def records(self) -> Iterator[list[Row]]:
        """Each entry has as many lines, and as many cells, as the header."""
        shape = [len(row) for row in self.header]
        for group in self.groups:
            for start in range(0, len(group), len(shape)):
                record = group[start : start + len(shape)]
                if [len(row) for row in record] != shape:
                    raise Unreadable(f"the entry {' | '.join(record[0])!r} does not fit the table's header")
                yield record

    def cell(self, record: list[Row], label: str) -> str:
        """All that stands between the same bars as the label."""
        line, column, _ = self._place(label)
        return record[line][column]

    def word(self, record: list[Row], label: str) -> str:
        """The word under the label, where each label to its left in the cell has one word under it too."""
        line, column, position = self._place(label)
        words = record[line][column].split()
        if position >= len(words):
            raise Unreadable(f"the entry {' | '.join(record[0])!r} has nothing under {label}")
        return words[position]

    def _place(self, label: str) -> tuple[int, int, int]:
        place = self._find(label)
        if place is None:
            raise Unreadable(f"its table has no {label} column")
        return place

    def _find(self, label: str) -> tuple[int, int, int] | None:
        for line, row in enumerate(self.header):
            for column, cell in enumerate(row):
                if label in (labels := _labels(cell)):
                    return line, column, labels.index(label)
        return None


def _labels(cell: str) -> list[str]:
    """`NPU ID` is `NPU`, and units are dropped: `HBM-Usage(MB)` is `HBM-Usage`."""
    return [word for word in re.sub(r"\(.*?\)", " ", cell).split() if word != "ID"]


def tables(output: str, first_label: str) -> list[Table]:
    """The tables that have a header line starting with this label. Lines outside any box are passed over."""
    found: list[Table] = []
    for group in _groups(output):
        starts = [line for line, row in enumerate(group) if _labels(row[0])[:1] == [first_label]]
        if starts:
            found.append(Table(group[starts[0] :], []))
        elif found:
            found[-1].groups.append(group)
    return found


def _groups(output: str) -> Iterator[list[Row]]:
    group: list[Row] = []
    for line in map(str.strip, output.split("\n")):
        if _RULE.fullmatch(line):
            if group:
                yield group
            group = []
        elif line.startswith("|"):
            group.append(tuple(cell.strip() for cell in line[1:].removesuffix("|").split("|")))
    if group:
        raise Unreadable("it ends in the middle of a table")


def optional_number(word: str) -> int | None:
    """None for `NA`, `-` and whatever else a tool writes where it has no figure."""
    return int(word) if _NUMBER.fullmatch(word) else None


def number(word: str, meaning: str) -> int:
    value = optional_number(word)
    if value is None:
        raise Unreadable(f"{word!r} stands where {meaning} should be")
    return value


def usage(cell: str) -> tuple[int | None, int | None]:
    """The cell's last `used / total` pair."""
    pairs = _USAGE.findall(cell.replace("N/A", "NA").replace("MiB", " "))
    used, total = pairs[-1] if pairs else ("", "")
    return optional_number(used), optional_number(total)


def check_ids(ids: Iterable[Hashable]) -> None:
    counts = Counter(ids)
    if not counts:
        raise Unreadable("it lists no device")
    [(commonest, times)] = counts.most_common(1)
    if times > 1:
        raise Unreadable(f"it lists device {commonest} more than once")
