"""Other tools' result files and console output, as records."""

import itertools
import stat
from pathlib import Path

from accelci.errors import UsageError
from accelci.model import TestResult
from accelci.results.foreign import limits
from accelci.results.foreign.collector import NotResultsError, ResultCollector
from accelci.results.foreign.console import cases_in_output, nothing_ran, read_console
from accelci.results.foreign.decoding import decoded
from accelci.results.foreign.markup import MARKUP_START, read_markup

__all__ = ["NotResultsError", "cases_in_output", "nothing_ran", "read_results"]


def read_results(file: Path, *, name: str | None = None) -> tuple[TestResult, ...]:
    """The tests that a file shows, whatever its format. `name` stands for its path in messages."""
    name = name or str(file)
    found = ResultCollector(name)
    try:
        _read(file, found)
    except NotResultsError as why:
        raise NotResultsError(f"{name}: not a result file: {why}") from None
    except UsageError as why:
        raise UsageError(f"{name}: {why}") from None
    except OSError as error:
        raise UsageError(f"{name}: cannot be read: {error.strerror}") from None
    return found.results()


def _read(file: Path, found: ResultCollector) -> None:
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise NotResultsError("it is not a plain file")
    if status.st_size > limits.FILE_BYTES:
        raise UsageError(f"it is larger than the limit of {limits.FILE_BYTES >> 30} GiB. Split it.")
    with file.open("rb") as stream:
        pieces = decoded(stream)
        head = next((piece for piece in pieces if piece.strip()), None)
        if head is None:
            raise UsageError("it is empty. Did the tool die before it wrote its results?")
        if MARKUP_START.match(head):
            read_markup(head, pieces, found)
            return
        try:
            read_console(itertools.chain([head], pieces), found)
        except NotResultsError as why:
            if file.suffix.lower() == ".xml":  # it may have held results once, so it is not to be passed over
                raise UsageError(f"not a result file, or a damaged one: {why}") from None
            raise
