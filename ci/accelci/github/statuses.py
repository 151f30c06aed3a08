"""A run as commit statuses: which it may post, and what each says."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from accelci.errors import UsageError
from accelci.model import Run, Verdict
from accelci.report.describe import cell_in_words, run_in_words, why_left_out
from accelci.report.text import one_line, spelled

State = Literal["success", "failure", "error"]

_STATES: dict[Verdict, State] = {
    "passed": "success",
    "failed": "failure",
    "inconclusive": "error",
    "cancelled": "error",
}
_DESCRIPTION_CHARACTERS = 140
_CONTEXT_CHARACTERS = 255
_FOUR_BYTES = re.compile("[\U00010000-\U0010ffff]")  # GitHub refuses these in a status


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    context: str
    state: State
    description: str


def statuses_of(run: Run) -> list[Status]:
    """In the order to post them: bad news first and an overall pass last, so that a cut never leaves a false green."""
    if run.info.mixed:
        raise UsageError(
            f"run {spelled(run.info.id)} is mixed: the source changed between its results, so it speaks for no commit. "
            "Publish a run of one source."
        )
    cells = sorted(_cell_statuses(run), key=lambda status: status.state == "success")
    if run.info.selection.narrowed:
        return cells
    overall = _status(_context(f"accelci/{run.info.workflow}"), run.verdict, run_in_words(run))
    return [*cells, overall] if overall.state == "success" else [overall, *cells]


def _cell_statuses(run: Run) -> Iterator[Status]:
    # To GitHub, contexts that differ only in case are one, and the last to be posted would win.
    spellings = Counter(cell.name.casefold() for cell in run.info.cells)

    def context(cell: str) -> str:
        return _context(f"accelci/{run.info.workflow}/{cell}", ambiguous=spellings[cell.casefold()] > 1)

    # Some of a cell's tests can show that it fails, and nothing else.
    whole_cells = not run.info.selection.tests
    for result in run.cells:
        if whole_cells or result.verdict == "failed":
            yield _status(context(result.name), result.verdict, cell_in_words(result))
    for cell in run.info.cells:
        if whole_cells and cell.unaffected:
            description = _description(f"Left out: {why_left_out(cell)}")
            yield Status(context=context(cell.name), state="success", description=description)


def _status(context: str, verdict: Verdict, words: str) -> Status:
    return Status(context=context, state=_STATES[verdict], description=_description(f"{verdict.capitalize()}: {words}"))


def _description(text: str) -> str:
    return one_line(_FOUR_BYTES.sub("?", text), _DESCRIPTION_CHARACTERS)


def _context(name: str, *, ambiguous: bool = False) -> str:
    """The name itself where GitHub can take it; otherwise as much as fits, and a digest that keeps it distinct."""
    fit = _FOUR_BYTES.sub("?", spelled(name))
    if fit == name and len(name) <= _CONTEXT_CHARACTERS and not ambiguous:
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{fit[: _CONTEXT_CHARACTERS - len(digest) - 1]}~{digest}"
