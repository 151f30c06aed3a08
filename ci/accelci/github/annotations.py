"""Failures, as notes on the lines where they happened."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from accelci.model import Attempt, Run
from accelci.report.findings import CellTest, by_cause, details_of, failed_attempts, findings_of
from accelci.report.markdown import within_bytes
from accelci.report.text import printable, spelled

_TITLE_BYTES = 255
_MESSAGE_BYTES = 2_000
_DETAILS_BYTES = 8_000
_OTHERS_NAMED = 5
_PATH_CHARACTERS = 1_000


@dataclass(frozen=True, kw_only=True, slots=True)
class Annotation:
    """A failure, and the line where it happened."""

    path: str | None  # in the repository
    line: int
    title: str
    message: str
    details: str


def causes_of(run: Run) -> list[list[CellTest]]:
    return by_cause(findings_of(run).failures)


def annotation_of(group: list[CellTest]) -> Annotation:
    """One for all the failures that share a cause."""
    first, others = group[0], group[1:]
    attempt = next(reversed(failed_attempts(first.test)), Attempt(outcome=first.test.outcome))
    message = within_bytes(printable(first.test.message).strip() or first.test.outcome, _MESSAGE_BYTES)
    if others:
        names = "\n".join(within_bytes(entry.name, _TITLE_BYTES) for entry in others[:_OTHERS_NAMED])
        more = f"\nand {len(others) - _OTHERS_NAMED:,} more" if len(others) > _OTHERS_NAMED else ""
        message += f"\n\n{len(others):,} more with this cause:\n{names}{more}"
    return Annotation(
        path=path_of(group),
        line=attempt.line if attempt.line and 0 < attempt.line < 2**31 else 1,
        title=within_bytes(f"{spelled(first.cell)}: {spelled(first.test.id)}", _TITLE_BYTES),
        message=message,
        details=within_bytes(printable(details_of(attempt)), _DETAILS_BYTES),
    )


def path_of(group: list[CellTest]) -> str | None:
    """None for a file outside the repository, such as an installed package's."""
    file = next((attempt.file for attempt in reversed(failed_attempts(group[0].test))), None)
    if not file or not file.isprintable() or len(file) > _PATH_CHARACTERS:
        return None
    path = PurePosixPath(file)
    return None if path.is_absolute() or ".." in path.parts else str(path)
