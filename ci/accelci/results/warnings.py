"""The warnings of a cell's tests: which are the same, and which are new against the baseline."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from accelci.model import CellResult, NewWarning, Run, TestWarning
from accelci.results.baseline import CellBaseline

# What differs from run to run. Other figures stay, since they tell one operator or type from another.
_VOLATILE = re.compile(
    r"0x[0-9a-f]{6,}|\b(?:pid|fd|port)[=: ]+\d+|\b\d{5,}\b|\b\d+\.\d+ ?(?:m?s|seconds?)\b|\b\d\d:\d\d:\d\d[.\d]*"
    r"|(?<![\w/.])/(?:[^\s/'\"]+/)+|\btmp\w{8}\b",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def digest_of(message: str) -> str:
    """Equal for two warnings of the same text. The history stores it."""
    return hashlib.sha256(_VOLATILE.sub("", message).encode(errors="backslashreplace")).hexdigest()[:16]


@dataclass
class WarningGroup:
    """The warnings of one text."""

    first: TestWarning
    count: int = 0
    tests: dict[tuple[str, str], None] = field(default_factory=dict)  # by cell and id
    collecting: list[str] = field(default_factory=list)  # the cells that gave it outside any test
    new_in: list[str] = field(default_factory=list)  # cells


def _groups_of(cell: CellResult) -> dict[str, WarningGroup]:
    groups: dict[str, WarningGroup] = {}

    def add(warning: TestWarning) -> WarningGroup:
        digest = digest_of(warning.message)
        group = groups.get(digest) or groups.setdefault(digest, WarningGroup(warning))
        group.count += warning.count
        return group

    for session in reversed(cell.sessions):  # each shard and each re-run collects the same files again
        for warning in [each for each in session.warnings or () if digest_of(each.message) not in groups]:
            add(warning).collecting = [cell.name]
    for test in cell.tests:
        for attempt in test.attempts:
            for warning in attempt.warnings:
                add(warning).tests[cell.name, test.id] = None
    return groups


def warning_groups(run: Run) -> list[WarningGroup]:
    """Over all cells: the new ones first, and then the commonest."""
    new = {(each.cell, digest_of(each.message)) for each in run.comparison.new_warnings}
    groups: dict[str, WarningGroup] = {}
    for cell in run.cells:
        for digest, own in _groups_of(cell).items():
            group = groups.setdefault(digest, WarningGroup(own.first))
            group.count += own.count
            group.tests |= own.tests
            group.collecting += own.collecting
            group.new_in += [cell.name] if (cell.name, digest) in new else []
    return sorted(groups.values(), key=lambda group: (not group.new_in, -group.count))


def digests_of(cell: CellResult) -> frozenset[str] | None:
    """None where its warnings were not recorded, as by the first release."""
    listed = [session for session in cell.sessions if session.listed]
    return frozenset(_groups_of(cell)) if listed and all(each.warnings is not None for each in listed) else None


def new_warnings(cell: CellResult, past: CellBaseline) -> Iterator[NewWarning]:
    """A baseline that lacks some tests says nothing of what only those give."""

    def is_known(test: str) -> bool:
        return past.latest[test].outcome != "not_run" if test in past.latest else past.whole

    if past.warnings is not None:
        for digest, group in _groups_of(cell).items():
            if digest not in past.warnings and (group.collecting or any(is_known(test) for _, test in group.tests)):
                yield NewWarning(cell=cell.name, category=group.first.category, message=group.first.message)
