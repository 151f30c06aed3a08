"""What a search has seen so far. It is on disk after each trial, so the same command goes on after a kill."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from accelci.agent.guard import remove_folder
from accelci.backends import folder_cache
from accelci.culprits.cards import Place
from accelci.errors import UsageError
from accelci.results.folder import replacing

_KEPT_SECONDS = 2 * 86_400  # after that, the machines may have changed

Result = Literal["passed", "failed", "untestable", "unclear", "machine"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One try of one candidate."""

    candidate: str
    result: Result
    message: str = ""
    signature: str = ""  # of a failure
    place: Place = Place("")  # noqa: RUF009 - it is a tuple
    round: int | None = None  # None in a check of the ends or of the cards


@dataclass(kw_only=True)
class Progress:
    """All of a search that outlives its process."""

    trials: list[Trial] = field(default_factory=list)
    card_seconds: float = 0.0
    test: str = ""  # its id, once a listing has shown it
    places: list[Place] = field(default_factory=list)  # where it can run side by side


class SearchRecord:
    """Owns the file of one search."""

    def __init__(self, folder: Path) -> None:
        self._file, self._adapter = folder / "progress.json", TypeAdapter(Progress)
        self.progress = Progress()
        self.finished = False  # nothing is left to go on with
        with contextlib.suppress(OSError, ValidationError):
            if time.time() - self._file.stat().st_mtime < _KEPT_SECONDS:
                self.progress = self._adapter.validate_json(self._file.read_bytes())
        # The machines may work again.
        self.progress.trials = [trial for trial in self.progress.trials if trial.result != "machine"]

    def save(self) -> None:
        with contextlib.suppress(OSError), replacing(self._file) as file:  # a full disk must not end the round
            file.write(self._adapter.dump_json(self.progress))


@contextlib.contextmanager
def search_record(key: str, test: str) -> Iterator[SearchRecord]:
    folder = folder_cache.folder_of("bisections") / key
    with folder_cache.writing():
        handle = folder_cache.claim(folder, f"an unfinished search for {test}", alone=True)
    if handle is None:
        raise UsageError("the same search is running already. `accelci status` shows it.")
    record = SearchRecord(folder)
    try:
        yield record
    finally:
        if record.finished or not record.progress.trials:
            remove_folder(str(folder))
        os.close(handle)
