"""Other tools' result files and console output, as records."""

import itertools
import stat
from pathlib import Path

from accelci.errors import UsageError
from accelci.model import TestResult
from accelci.results.foreign import limits
from accelci.results.foreign.collector import ResultCollector
from accelci.results.foreign.console import cases_in_output, nothing_ran, read_console
from accelci.results.foreign.decoding import decoded
from accelci.results.foreign.limits import Refused, Unrelated
from accelci.results.foreign.markup import is_markup, read_markup

__all__ = ["NotResultsError", "cases_in_output", "nothing_ran", "read_results"]


class NotResultsError(UsageError):
    """The file is something else, so a search of a folder may pass it over."""


def read_results(file: Path, *, name: str | None = None) -> tuple[TestResult, ...]:
    """The tests that a file shows, whatever its format. `name` stands for its path in messages."""
    name = name or str(file)
    found = ResultCollector(name)
    try:
        _read(file, found)
    except Unrelated as why:
        raise NotResultsError(f"{name}: not a result file: {why}") from None
    except Refused as why:
        raise UsageError(f"{name}: {why}") from None
    except OSError as error:
        raise UsageError(f"{name}: cannot be read: {error.strerror}") from None
    return found.results()


def _read(file: Path, found: ResultCollector) -> None:
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Unrelated("it is not a plain file")
    if status.st_size > limits.FILE_BYTES:
        raise Refused(f"it is larger than the limit of {limits.FILE_BYTES >> 30} GiB. Split it.")
    with file.open("rb") as stream:
        pieces = decoded(stream)
        head = next((piece for piece in pieces if piece.strip()), None)
        if head is None:
            raise Refused("it is empty. Did the tool die before it wrote its results?")
        if is_markup(head):
            read_markup(head, pieces, found)
            return
        try:
            read_console(itertools.chain([head], pieces), found)
        except Unrelated as why:
            if file.suffix.lower() == ".xml":  # it may have held results once, so it is not to be passed over
                raise Refused(f"not a result file, or a damaged one: {why}") from None
            raise
