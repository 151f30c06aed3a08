"""Where a run's events go once they are masked: the journal first, then the results and the display."""

import contextlib
import os
import tempfile
from pathlib import Path

from accelci.causes import Why
from accelci.dispatch.artifacts import Artifacts
from accelci.errors import MachineError
from accelci.events import Emit, Event, Notice, RunFinished, RunStarted, SourceChanged
from accelci.masking.mask import MASK
from accelci.plan.watch import SourceWatch
from accelci.results.fold import RunFold
from accelci.results.folder import Journal, RunFolder, replacing

_SPARE_BYTES = 2 * 1024 * 1024


class Recording:
    """Owns what a run writes into its folder. Keeps some disk in reserve, to say how it ended if it fills the disk."""

    def __init__(self, folder: RunFolder, display: Emit, source: SourceWatch | None = None) -> None:
        self.folder = folder
        self.run_id = ""  # known from the first event
        self.results = RunFold()
        self.trouble: str | None = None  # why the folder cannot be written
        self.artifacts = Artifacts(folder)
        self._source, self._mixed = source, False
        self._names: dict[str, str] = {}  # as they are stored
        self._display = display
        try:
            self._journal: Journal | None = Journal(folder.journal)
            self._spare = tempfile.TemporaryFile(dir=folder.path)  # noqa: SIM115 - it lives until close()
        except OSError as error:
            raise MachineError(self._in_words(error)) from None
        with contextlib.suppress(OSError):
            room = os.fstatvfs(self._spare.fileno())
            os.posix_fallocate(self._spare.fileno(), 0, min(_SPARE_BYTES, room.f_bavail * room.f_frsize // 4))

    def _in_words(self, error: OSError) -> str:
        return f"cannot write to the run's folder {self.folder.path}: {error.strerror}. Make room, or use --out."

    def emit(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self.run_id = event.info.id
        if source := self._source:
            if isinstance(event, RunFinished):
                source.finish()
            if source.changed and not self._mixed:
                self._mixed, cause = True, Why.SOURCE_CHANGED(file=source.changed[0])
                self._store(SourceChanged())
                self._store(Notice(level="warning", text=str(cause), cause=cause))
        self._store(event)

    def _store(self, event: Event) -> None:
        event = MASK.record(event, self._names)
        if self._journal and not self._append(self._journal, event) and not self._append(self._journal, event):
            self._journal = None  # after a gap, what follows could read as a finished run
        self.results(event)
        self._display(event)

    def _append(self, journal: Journal, event: Event) -> bool:
        try:
            journal(event)
        except OSError as error:
            self._failed(error)
            return False
        return True

    def note_output(self, path: Path) -> None:
        """From any thread. The run has copied this file into the checkout, so it is no source."""
        if self._source:
            self._source.copied_in.add(path)

    def keep_log(self, cell: str, name: str, output: bytes) -> str | None:
        """From any thread. Returns its path in the run's folder."""
        try:
            return self.folder.write_log(cell, name, output) if output else None
        except OSError as error:
            self._failed(error)
            return None

    def append_to_log(self, log: str, masked: bytes) -> None:
        with contextlib.suppress(OSError), (self.folder.path / log).open("ab") as file:  # its final text replaces this
            file.write(masked)

    def replace_log(self, log: str, output: bytes) -> None:
        try:
            with replacing(self.folder.path / log) as file:
                file.write(MASK.output(output))
        except OSError as error:
            self._failed(error)

    def _failed(self, error: OSError) -> None:
        self.trouble = self.trouble or self._in_words(error)
        self._spare.close()

    def close(self) -> None:
        self.artifacts.close()
        self._spare.close()
        if self._journal:
            self._journal.close()
